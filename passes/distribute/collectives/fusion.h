/* Collective fusion, also known as gradient bucketing or an all-reduce combiner.
 *
 * Each collective pays a link's latency, and a training step has one for every gradient. So
 * duplicates are merged, and small tensors are concatenated into a *bucket*, sent by one collective
 * and sliced apart again. All-reduces are first moved up to where their inputs are ready, so that
 * they can overlap the backward pass.
 *
 * Ranks deadlock unless they issue the same collectives in the same order. So moving and fusing
 * take the `count` graphs of all ranks that communicate, decide once for all, and change nothing if
 * those differ in how many collectives they have. */
#pragma once
#include "core/ir/builder.h"
#include "core/target/cost.h"

/* Moves each all-reduce up to where its input is ready, if that gives one order in all graphs. */
void ged_issue_when_ready(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch);

/* Makes one all-reduce of two that follow one another along different axes of the mesh. */
void ged_merge_sums(ged_graph_t *graph, const ged_mesh_t *mesh);

/* Merges duplicates and fuses buckets. `same_branches` says that all ranks take the same branches,
 * so that subgraphs may be fused too. */
GED_MUST_USE ged_status_t ged_fuse_collectives(ged_graph_t *const *graphs, size_t count,
                                               bool same_branches, const ged_cost_model_t *costs,
                                               ged_arena_t *scratch);

/* Counts a graph's collectives, with those of its subgraphs. */
uint32_t ged_count_collectives(const ged_graph_t *graph);

/* Whether a node is cheap enough to move with a collective. */
static inline bool ged_is_light(const ged_node_t *node) {
  return ged_op_is(node->op, GED_ELEMENTWISE) || ged_ops[node->op].view;
}
