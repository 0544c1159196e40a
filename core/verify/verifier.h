/* The verifier's state, and its parts. */
#pragma once
#include "core/plan/task.h"
#include "core/target/target.h"

typedef struct {
  const Ged__V1__Plan *plan;
  const ged_target_t *target;
  ged_arena_t scratch;
  ged_arena_t brief; /* For one task. */
  ged_map_t
      residents;    /* Offset in the weight region to the first buffer that a kernel used there. */
  ged_map_t loaded; /* Offset in the weight region to the count of bytes that loading wrote. */
  GED_VEC(Ged__V1__TensorInfo *) feeds;
  bool instance; /* Only one program is checked, and its weights are known to be loaded. */

  /* Of the program at hand. */
  size_t number;
  const Ged__V1__Program *program;
  const Ged__V1__Gear *gear; /* NULL if it belongs to none. */
  bool loading, open;
  uint32_t *stream_tasks;
  ged_map_t handed; /* The space and index of what a run hands in, to the first buffer there. */
  bool *written;    /* By buffer: whether a kernel writes it. */
  uint64_t *valid;  /* By buffer: how many of its first bytes hold a value. */
  ged_map_t parts;  /* What has been written beyond those. */
  size_t *marks;    /* By buffer: scratch for comparing lists of buffers. */
  size_t mark;
} ged_verifier_t;

/* The plan's tensors, variables, queues and gears. */
GED_MUST_USE ged_status_t ged_verify_interface(ged_verifier_t *v);

/* Fills `feeds`. */
void ged_list_feeds(ged_verifier_t *v);

/* Sets `gear` from the program's batch label. */
GED_MUST_USE ged_status_t ged_verify_label(ged_verifier_t *v);

/* What a step's input, queue tensor, output or slot is declared as. NULL if there is none such. */
const Ged__V1__TensorInfo *ged_declared(const ged_verifier_t *v, Ged__V1__Space space,
                                        uint32_t index);

/* That every size, symbol and buffer that the program refers to exists. Fills `written`. */
GED_MUST_USE ged_status_t ged_verify_references(ged_verifier_t *v);

/* That each buffer lies within its space, and has the size of what it stands for. Fills `valid`. */
GED_MUST_USE ged_status_t ged_verify_buffers(ged_verifier_t *v);

/* Checks that a kernel task is valid, stays in bounds and reads only what was written, and notes
 * what it writes. Tasks are given in their program's order. */
GED_MUST_USE ged_status_t ged_verify_kernel(ged_verifier_t *v, const Ged__V1__Task *task,
                                            ged_arena_t *scratch);

/* That a kernel's buffers are in the memory of its engine, and only a transfer joins the two. */
GED_MUST_USE ged_status_t ged_verify_reach(ged_verifier_t *v, const Ged__V1__Task *task);

/* That a buffer is in swap memory just if it is a swapped variable, or in the arena's top. */
GED_MUST_USE ged_status_t ged_verify_swapped(const ged_verifier_t *v,
                                             const Ged__V1__Buffer *buffer);

/* That an accelerator's arena is cut in two: the device's part, and above it the host's. */
GED_MUST_USE ged_status_t ged_verify_arena_parts(const ged_verifier_t *v);

/* A program's moves and bindings, and a control task, each by itself. */
GED_MUST_USE ged_status_t ged_verify_start(const ged_verifier_t *v);
GED_MUST_USE ged_status_t ged_verify_control(const ged_verifier_t *v, const Ged__V1__Task *task);

/* Once the first `count` programs have passed by themselves: that on every path through them each
 * slot and symbol has a value when it is used, and each output when the step ends. */
GED_MUST_USE ged_status_t ged_verify_paths(ged_verifier_t *v, size_t count);

/* The ranks of a class, and the first class of their stage. */
typedef struct {
  uint32_t first, end, leader;
} ged_rank_span_t;

/* Of a deployed plan whose classes have passed by themselves; `spans` has one for each. That the
 * ranks' tensors are the whole plan's, and that a stage's replicas issue matching collectives. */
GED_MUST_USE ged_status_t ged_verify_shares(ged_verifier_t *v, const ged_rank_span_t *spans);
GED_MUST_USE ged_status_t ged_verify_collectives(ged_verifier_t *v, const ged_rank_span_t *spans);

/* ranks.c: all of a plan that has a deployment. */
GED_MUST_USE ged_status_t ged_verify_deployment(const Ged__V1__Plan *plan, ged_budget_t *budget);

/* exchanges.c: once all else has passed, that the stages' sends and receives pair up in number,
 * order and type, and cannot deadlock. */
GED_MUST_USE ged_status_t ged_verify_exchanges(const Ged__V1__Plan *plan, ged_budget_t *budget);
