/* Collective fusion: duplicates merge, and small tensors travel together in buckets. */
#pragma once
#include "core/ir/builder.h"
#include "core/target/cost.h"

/* Both take `count` graphs that meet in their collectives, and decide once for all. They change
 * nothing if the graphs differ in how many they have. */

/* Moves each all-reduce up to where its input is ready, if that gives one order in all graphs. */
void ged_issue_when_ready(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch);

/* `in_step` says that all ranks take the same branches, so that subgraphs may be fused too. */
GED_MUST_USE ged_status_t ged_fuse_collectives(ged_graph_t *const *graphs, size_t count,
                                               bool in_step, const ged_cost_model_t *costs,
                                               ged_arena_t *scratch);

/* With those of its subgraphs. */
uint32_t ged_count_collectives(const ged_graph_t *graph);

/* Whether a node is cheap enough to move with a collective. */
static inline bool ged_is_light(const ged_node_t *node) {
  return ged_op_is(node->op, GED_ELEMENTWISE) || ged_ops[node->op].view;
}
