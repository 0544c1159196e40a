/* The data and functions behind *swap* (swap.h), which makes a plan fit a device by copying idle
 * tensors to the host's memory, and back before they are needed. They take the *step program*,
 * which runs the graph once (taskgen/schedule/schedule.h), with its *jobs* (kernel launches) in
 * order, choose what to move and when, and insert the copies. Time is a job's position in that
 * order.
 *
 * A *candidate* is a tensor in device memory that could be moved to the host. A *gap* is the time
 * between two of its accesses. A gap is *evicted* if the tensor spends it on the host, and a
 * *residency* is a stretch that the tensor spends on the device, between evicted gaps.
 *
 * candidates.c lists the candidates and their gaps. evictions.c chooses the gaps to evict so that
 * the bytes on the device stay under a *ceiling*. swap_schedule.c searches for a ceiling at which
 * the residencies can be given offsets within the limit. transfers.c inserts the copies. */
#pragma once
#include "taskgen/memory/swap/usage_tree.h"
#include "taskgen/schedule/schedule.h"

/* A variable on one device, or a slot (movable_slots.h), which counts as one here. All that
 * device's programs agree on where it lives. */
typedef struct {
  const char *name; /* NULL for a slot. */
  int64_t bytes;
  bool swapped; /* The variable lives on the host between steps. */
  uint32_t slot;
  int64_t waiting_bytes; /* Of a stash: those of its tensors that no program is using. */
  /* In a pipeline's stage: whether its loop uses it, so that it would move for each micro-batch. */
  enum { GED_NO_PIPELINE, GED_OUTSIDE_LOOP, GED_WITHIN_LOOP } use;
} ged_swap_variable_t;

typedef struct {
  ged_swap_variable_t *data;
  size_t size;
  ged_buffer_t **slot_buffers; /* Of the program at hand, by slot. */
} ged_swap_variables_t;

typedef struct {
  uint32_t time;
  bool reads, writes;
} ged_buffer_access_t;

typedef struct {
  /* The buffer that owns the tensor's memory. NULL for a variable that only other programs have. */
  ged_buffer_t *buffer;
  ged_swap_variable_t *variable; /* NULL unless the candidate is a variable. */
  /* The bytes that it takes in the arena, the block that a program's buffers share. */
  int64_t size;
  GED_VEC(ged_buffer_access_t) accesses;
  /* The candidate's gaps are numbered from here, one after each access. A variable's last gap
   * reaches round to its first access in the next step, and it has that one even if nothing
   * accesses it. */
  size_t first_gap;
} ged_swap_candidate_t;

/* The times at which a candidate could be on the host. Those from the program's length on are the
 * next step's. A gap is empty if the candidate cannot leave. */
typedef struct {
  const ged_swap_candidate_t *candidate;
  uint32_t from, to;
} ged_gap_t;

/* All that could be evicted from one program. */
typedef struct {
  ged_plan_builder_t *build;
  ged_schedule_t *program;
  uint32_t length; /* The number of jobs, or 1 if there is none. */
  GED_VEC(ged_swap_candidate_t) candidates;
  GED_VEC(ged_gap_t) gaps;
  const ged_gap_t **largest_first, **earliest_first; /* The gaps that are not empty... */
  size_t usable_gaps;                                /* ...and how many they are. */
} ged_swap_problem_t;

/* Consecutive accesses of a candidate, for which it has one place in the arena. */
typedef struct {
  const ged_swap_candidate_t *candidate;
  uint32_t first, last;         /* The times of the first and last access. */
  bool swapped_in, swapped_out; /* Whether a transfer precedes and follows them. */
  uint32_t birth, death;        /* The times between which it holds the place. */
  int64_t offset;
} ged_residency_t;

typedef GED_VEC(ged_residency_t) ged_residencies_t; /* Each candidate's together, in order. */

/* A complete decision: what is evicted, and where everything lies meanwhile. */
typedef struct {
  bool *evicted; /* By gap. */
  ged_residencies_t residencies;
  int64_t arena; /* The bytes of the arena that are on the device. */
  int64_t total; /* `arena`, plus the variables that stay on the device. */
} ged_swap_schedule_t;

/* The number of a variable's last gap, which is evicted if the variable lives on the host. */
static inline size_t ged_gap_between_steps(const ged_swap_candidate_t *candidate) {
  return candidate->first_gap + (candidate->accesses.size ? candidate->accesses.size - 1 : 0);
}

/* candidates.c: lists the candidates of a build's step program, with their accesses and gaps. */
ged_swap_problem_t ged_find_swap_candidates(ged_plan_builder_t *build,
                                            ged_swap_variables_t variables, ged_arena_t *arena);

/* The bytes on the device at each time. Here and below, `evicted` is indexed by gap. */
ged_usage_tree_t ged_occupancy(const ged_swap_problem_t *problem, const bool *evicted,
                               ged_arena_t *arena);

/* The bytes that evicting a gap frees at all times: those that wait in a stash. */
static inline int64_t ged_waiting_bytes(const ged_swap_problem_t *problem, const ged_gap_t *gap) {
  const ged_swap_candidate_t *candidate = gap->candidate;
  bool between_steps = (size_t)(gap - problem->gaps.data) == ged_gap_between_steps(candidate);
  return candidate->variable && between_steps ? candidate->variable->waiting_bytes : 0;
}

/* Takes a gap's bytes out of the occupancy, or puts them back. */
void ged_evict_gap(const ged_swap_problem_t *problem, ged_usage_tree_t *usage, const ged_gap_t *gap,
                   bool evicted);

/* The residencies, each as brief as it can be. A variable that lives on the device has none. */
ged_residencies_t ged_list_residencies(const ged_swap_problem_t *problem, const bool *evicted,
                                       ged_arena_t *arena);

/* evictions.c: chooses gaps whose eviction keeps the occupancy under a ceiling and moves few bytes,
 * and returns a flag for each gap. At a time where no choice is enough, all gaps are evicted. */
bool *ged_choose_evictions(const ged_swap_problem_t *problem, int64_t ceiling, ged_arena_t *arena);

/* swap_schedule.c: the schedule within `available_bytes` that moves the fewest bytes of those
 * tried. If even the one that evicts every gap is too large, gives that one. */
GED_MUST_USE ged_status_t ged_find_swap_schedule(const ged_swap_problem_t *problem,
                                                 int64_t available_bytes, ged_arena_t *arena,
                                                 ged_swap_schedule_t *out);

/* transfers.c: changes the program to follow a swap schedule. */
void ged_follow_swap_schedule(const ged_swap_problem_t *problem,
                              const ged_swap_schedule_t *schedule, ged_arena_t *scratch);
