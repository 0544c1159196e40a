/* The pipeline's schedule: which passes a stage runs, and what it exchanges, in each *tick*, or
 * iteration of its loop. It is one forward, one backward (1F1B), and with virtual stages Megatron's
 * interleaved form of that. This module only computes the table; loop_builder.c writes the loop.
 *
 * A *chunk* is a run of layers. Of p stages with v chunks each, stage s has the model's chunks s,
 * s + p, s + 2p and so on. Here they are numbered within their stage, from 0.
 *
 * Ticks repeat once the pipeline is full, so the table is *folded*: it has one period of those, to
 * be run several times, and its length does not grow with the number of micro-batches. */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"

enum { GED_NO_CHUNK = -1 };

/* One pass of a tick. */
typedef struct {
  int64_t chunk; /* GED_NO_CHUNK if the stage has none to run. */
  int64_t micro_batch;
} ged_scheduled_pass_t;

typedef struct {
  ged_scheduled_pass_t forward, backward;
} ged_tick_t;

/* What a stage sends or receives at one point of each tick. */
typedef struct {
  bool backward; /* It is the gradients of a backward pass, and not a forward pass's activations. */
  int64_t age;   /* The pass is that of this tick, 0, or of the last, 1. */
} ged_message_t;

typedef enum { GED_RUN_FORWARD, GED_RUN_BACKWARD, GED_EXCHANGE } ged_action_kind_t;

typedef struct {
  ged_action_kind_t kind;
  ged_message_t sent, received; /* Of an exchange: a pass's results, and another's operands. */
} ged_action_t;

enum { GED_TICK_ACTIONS = 4 };

typedef struct {
  const ged_action_t *actions; /* Those of every tick, in order. */
  const ged_tick_t *ticks;     /* ticks[-1] exists, and is idle. */
  int64_t tick_count;
  /* The `period` ticks that end before `period_end` run `repeats` more times. Each repetition adds
   * `group` to all later numbers of micro-batches. */
  int64_t period, period_end, repeats, group;
} ged_stage_schedule_t;

/* The schedule of one of `stages`, each of which has `chunks`. */
ged_stage_schedule_t ged_schedule_stage(int64_t stage, int64_t stages, int64_t chunks,
                                        int64_t micro_batches, ged_arena_t *arena);

/* The most forward passes whose backward pass is yet to come, of the chunks for which `counted`
 * holds. */
int64_t ged_most_in_flight(const ged_stage_schedule_t *schedule, const bool *counted);
