/* The state and the individual checks that the verifier's files share. Code outside core/verify
 * uses verify.h.
 *
 * verify.c calls the checks in order: the plan's interface; for each program its indices, buffers
 * and tasks; and last the paths between programs. A plan for several devices is checked class by
 * class (core/plan/ranks.h), and then across ranks. Each check returns the first fault that it
 * finds, and relies on those before it: once the indices are known to be in range, later checks use
 * them freely.
 *
 * proto/ged/v1/plan.proto defines the words. In short, a *program* is a list of tasks without
 * branches, a *step* is one execution of the graph, a *slot* carries a value from one program to
 * another, and a buffer's *space* is the kind of memory that it lies in, such as the weight region
 * or the *arena* of intermediate tensors. */
#pragma once
#include "core/plan/stashes.h"
#include "core/plan/task.h"
#include "core/target/target.h"

typedef struct {
  const Ged__V1__Plan *plan;
  const ged_target_t *target;
  ged_arena_t scratch;
  ged_arena_t task_scratch; /* Rewound for each task. */
  /* From an offset in the weight region to the first buffer that a kernel used there. */
  ged_map_t weight_buffers;
  ged_map_t loaded; /* Offset in the weight region to the count of bytes that loading wrote. */
  GED_VEC(Ged__V1__TensorInfo *) feeds; /* The tensors of all input queues, in order. */
  const bool *swapped_slots;            /* By slot. NULL for an instance, which may use none. */
  const ged_stash_place_t *stashes;     /* The same. */
  const Ged__V1__Move **stash_moves;    /* By slot: scratch for one program's moves. */
  bool instance; /* Only one program is checked, and its weights are known to be loaded. */

  /* Of the program at hand. */
  size_t number; /* Its index in the plan. */
  const Ged__V1__Program *program;
  const Ged__V1__Gear *gear; /* NULL if it belongs to none. */
  bool loading, open;     /* Whether it is the load program, and whether it has dynamic shapes. */
  uint32_t *stream_tasks; /* By stream: how many of its tasks have been seen. */
  /* From the space and index of a tensor that a run supplies to the first buffer that names it. */
  ged_map_t run_buffers;
  bool *written;    /* By buffer: whether a kernel writes it. */
  bool *read_first; /* By buffer: whether it is read before any kernel writes it. */
  uint64_t *valid;  /* By buffer: how many of its first bytes hold a value. */
  ged_map_t parts;  /* The ranges that have been written beyond those first bytes. */
  size_t *marks;    /* By buffer: scratch for comparing lists of buffers. */
  size_t mark;      /* The value in `marks` of the comparison that is under way. */
} ged_verifier_t;

static inline bool ged_is_swapped_slot(const ged_verifier_t *v, uint32_t slot) {
  return v->swapped_slots && slot < v->plan->n_slots && v->swapped_slots[slot];
}

static inline bool ged_is_stash(const ged_verifier_t *v, uint32_t slot) {
  return v->stashes && v->stashes[slot].depth;
}

/* Checks the declarations of the plan's tensors, variables, queues and gears (shape buckets). */
GED_MUST_USE ged_status_t ged_verify_interface(ged_verifier_t *v);

/* Fills `feeds` with the tensors of all input queues, in order. */
void ged_list_feeds(ged_verifier_t *v);

/* Sets `gear` from the program's batch label, which names the gear that it belongs to. */
GED_MUST_USE ged_status_t ged_verify_label(ged_verifier_t *v);

/* The plan's declaration of the input, queue tensor, output or slot with that space and index, or
 * NULL if there is none. */
const Ged__V1__TensorInfo *ged_declared(const ged_verifier_t *v, Ged__V1__Space space,
                                        uint32_t index);

/* Checks that every size, symbol and buffer that the program refers to exists. Fills `written` and
 * `read_first`. */
GED_MUST_USE ged_status_t ged_verify_references(ged_verifier_t *v);

/* Checks that each buffer lies within its space, and has the size of the tensor that it stands
 * for. Fills `valid`. */
GED_MUST_USE ged_status_t ged_verify_buffers(ged_verifier_t *v);

/* Checks that a kernel task is valid, stays in bounds and reads only what was written, and notes
 * what it writes. Tasks are given in their program's order. */
GED_MUST_USE ged_status_t ged_verify_kernel(ged_verifier_t *v, const Ged__V1__Task *task,
                                            ged_arena_t *scratch);

/* Checks that a kernel's buffers are in memory that its engine (host or device) can address.
 * Only a Transfer may touch both kinds. */
GED_MUST_USE ged_status_t ged_verify_addressing(ged_verifier_t *v, const Ged__V1__Task *task);

/* Checks that a buffer is marked as swapped out to the host if and only if it is a swapped
 * variable or lies in the arena's last `swap_bytes`. */
GED_MUST_USE ged_status_t ged_verify_swapped(const ged_verifier_t *v,
                                             const Ged__V1__Buffer *buffer);

/* Checks that an accelerator's arena has its device buffers first and its host buffers after
 * them. */
GED_MUST_USE ged_status_t ged_verify_arena_parts(const ged_verifier_t *v);

/* Check how a program starts (the values that it moves between slots, and the symbols that it
 * binds) and the control task that ends it. */
GED_MUST_USE ged_status_t ged_verify_start(const ged_verifier_t *v);
GED_MUST_USE ged_status_t ged_verify_control(const ged_verifier_t *v, const Ged__V1__Task *task);

/* Once the first `count` programs have passed by themselves, checks that on every path through
 * them each slot and symbol has a value when it is used, and each output when the step ends. */
GED_MUST_USE ged_status_t ged_verify_paths(ged_verifier_t *v, size_t count);

/* These check the plan's list of stashes, and fill `stashes`; that a program uses each as its move
 * says; and, once all programs have passed, that none ever overflows or is read while empty. */
GED_MUST_USE ged_status_t ged_verify_stash_list(ged_verifier_t *v);
GED_MUST_USE ged_status_t ged_verify_stash_uses(const ged_verifier_t *v);
GED_MUST_USE ged_status_t ged_verify_stash_depths(ged_verifier_t *v);

/* A rank class: ranks that run the same programs, from `first` up to `end`. `leader` is the first
 * class of its pipeline stage. */
typedef struct {
  uint32_t first, end, leader;
} ged_rank_span_t;

/* How many ranks of a checked mesh are at each place of its data axis. They are of one class. */
uint32_t ged_data_stride(const Ged__V1__Deployment *deployment);

/* Whether a checked collective's group always lies at one place of the data axis. Its ranks then
 * run the same programs, so they reach it together, and it can be no part of a deadlock. */
bool ged_stays_within_class(const Ged__V1__Deployment *deployment, const Ged__V1__Task *task);

/* For a plan for several devices, whose classes have passed by themselves; `spans` has one entry
 * for each class. These check that each rank's tensors are the whole plan's or shards of them,
 * and that the ranks of each group issue matching collectives. */
GED_MUST_USE ged_status_t ged_verify_shards(ged_verifier_t *v, const ged_rank_span_t *spans);
GED_MUST_USE ged_status_t ged_verify_collectives(ged_verifier_t *v, const ged_rank_span_t *spans);

/* Runs all checks of a plan for several devices. */
GED_MUST_USE ged_status_t ged_verify_deployment(const Ged__V1__Plan *plan, ged_budget_t *budget);

/* Once all else has passed, checks that the pipeline stages' sends and receives pair up in
 * number, order and type, and cannot deadlock. */
GED_MUST_USE ged_status_t ged_verify_exchanges(const Ged__V1__Plan *plan, ged_budget_t *budget);
