/* Chooses the stashes (core/ir/stash.h) of one stage's loop. All that travels between its passes
 * and its exchanges waits in one.
 *
 * The stage's chunks share them: the n-th tensor of one type that any chunk keeps for its backward
 * pass lies in the same stash, in that chunk's queue. So a stage of like layers has room for just
 * as many passes as its schedule ever has in flight, whichever chunks those are of. */
#pragma once
#include "core/ir/stash.h"
#include "passes/distribute/pipeline/schedule.h"
#include "passes/distribute/pipeline/stage_builder.h"

/* A chunk's passes, and for each flow the stashes of the tensors that enter and that leave them. */
typedef struct {
  /* The forward pass and the backward pass. The model's last chunk has one pass for both. */
  const ged_stage_graph_t *passes[2];
  ged_stash_t **in[GED_FLOW_SUM], **out[GED_FLOW_SUM];
} ged_chunk_t;

/* The pass of a chunk that takes a flow, and the one that gives it. */
static inline const ged_stage_graph_t *ged_taker(const ged_chunk_t *chunk, ged_flow_t flow) {
  return chunk->passes[flow != GED_FLOW_ACTIVATION];
}

static inline const ged_stage_graph_t *ged_giver(const ged_chunk_t *chunk, ged_flow_t flow) {
  return chunk->passes[flow == GED_FLOW_GRADIENT];
}

/* Fills `in` and `out` of a stage's chunks, for the graph's loop of that number. */
void ged_choose_stashes(ged_chunk_t *chunks, int64_t count, const ged_stage_schedule_t *schedule,
                        int64_t loop, ged_arena_t *arena);
