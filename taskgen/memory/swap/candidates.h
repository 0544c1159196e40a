/* What the steps of swapping hand each other. A swap candidate is a tensor that takes device memory
 * and may leave it. Time is the position of a job in the program. */
#pragma once
#include "taskgen/memory/swap/usage_tree.h"
#include "taskgen/schedule/schedule.h"

/* A variable of a class of ranks. All its programs agree on where it lives. */
typedef struct {
  const char *name;
  int64_t bytes;
  bool swapped; /* It lives on the host. */
} ged_state_t;

typedef struct {
  ged_state_t *data;
  size_t size;
} ged_states_t;

typedef struct {
  uint32_t time;
  bool reads, writes;
} ged_touch_t;

typedef struct {
  ged_buffer_t *buffer; /* A real one; NULL for a variable that only other programs have. */
  ged_state_t *state;   /* If it is a variable. */
  int64_t size;         /* In the arena. */
  GED_VEC(ged_touch_t) touches;
  /* Its gaps are numbered from here, one after each touch. A variable's last reaches round to its
   * first touch in the next step, and it has that one even if nothing touches it. */
  size_t first_gap;
} ged_swap_candidate_t;

/* The times at which a swap candidate could be away. Those from the program's length on are the
 * next step's. It is empty if the swap candidate cannot leave. */
typedef struct {
  const ged_swap_candidate_t *candidate;
  uint32_t from, to;
} ged_gap_t;

typedef struct {
  ged_plan_builder_t *build;
  ged_schedule_t *program;
  uint32_t length; /* At least 1. */
  GED_VEC(ged_swap_candidate_t) candidates;
  GED_VEC(ged_gap_t) gaps;
  const ged_gap_t **largest_first, **earliest_first; /* Those that are not empty... */
  size_t open_gaps;                                  /* ...and how many they are. */
} ged_swap_problem_t;

/* Some touches of a swap candidate, for which it has one place in the arena. */
typedef struct {
  const ged_swap_candidate_t *candidate;
  uint32_t first, last;  /* The times of the touches. */
  bool fetched, saved;   /* Whether a transfer precedes and follows them. */
  uint32_t birth, death; /* When it holds the place. */
  int64_t offset;
} ged_residency_t;

typedef GED_VEC(ged_residency_t) ged_residencies_t; /* Each swap candidate's together, in order. */

/* A placement that swaps. */
typedef struct {
  bool *away; /* By gap. */
  ged_residencies_t residencies;
  int64_t arena; /* The device's part. */
  int64_t total; /* With the variables that stay on the device. */
} ged_swap_schedule_t;

/* Its home's gap: the one that is taken if a variable lives on the host. */
static inline size_t ged_home_gap(const ged_swap_candidate_t *candidate) {
  return candidate->first_gap + (candidate->touches.size ? candidate->touches.size - 1 : 0);
}

/* lodgers.c: surveys a unit's step. */
ged_swap_problem_t ged_find_swap_candidates(ged_plan_builder_t *build, ged_states_t states,
                                            ged_arena_t *arena);

/* Below, `away` says of each gap whether it is taken. The bytes on the device at each time: */
ged_usage_tree_t ged_occupancy(const ged_swap_problem_t *swap_problem, const bool *away,
                               ged_arena_t *arena);

/* Adds bytes to the times of a gap. */
void ged_raise_gap(const ged_swap_problem_t *swap_problem, ged_usage_tree_t *usage_tree,
                   const ged_gap_t *gap, int64_t bytes);

/* The stays, each as brief as it can be. A variable that lives on the device has none. */
ged_residencies_t ged_list_residencies(const ged_swap_problem_t *swap_problem, const bool *away,
                                       ged_arena_t *arena);

/* choose.c: gaps that keep the occupancy at a level, and move few bytes. Where no choice does, all
 * gaps there are taken. */
bool *ged_choose_gaps(const ged_swap_problem_t *swap_problem, int64_t level, ged_arena_t *arena);

/* rota.c: the swap schedule within `room` that moves the fewest bytes of those tried. If even the
 * one that takes every gap is too large, that one. */
GED_MUST_USE ged_status_t ged_find_swap_schedule(const ged_swap_problem_t *swap_problem,
                                                 int64_t room, ged_arena_t *arena,
                                                 ged_swap_schedule_t *out);

/* transfers.c: changes the program to follow a swap schedule. */
void ged_follow_swap_schedule(const ged_swap_problem_t *swap_problem,
                              const ged_swap_schedule_t *swap_schedule, ged_arena_t *scratch);
