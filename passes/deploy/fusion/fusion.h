/* Collective fusion: duplicates merge, and small tensors travel together in buckets. */
#pragma once
#include "core/builder.h"

/* Moves each all-reduce up to where its input is ready, so that they are issued in that order. All
 * ranks that meet in them must have this one graph. */
void ged_issue_when_ready(ged_graph_t *graph, ged_arena_t *scratch);

/* Fuses alike in `count` graphs that issue the same collectives, and in their subgraphs. */
GED_MUST_USE ged_status_t ged_fuse_collectives(ged_graph_t *const *graphs, size_t count,
                                               ged_arena_t *scratch);

/* With those of its subgraphs. */
uint32_t ged_count_collectives(const ged_graph_t *graph);

/* Whether a node is cheap enough to move with a collective. */
static inline bool ged_is_light(const ged_node_t *node) {
  return ged_op_is(node->op, GED_ELEMENTWISE) || ged_ops[node->op].view;
}
