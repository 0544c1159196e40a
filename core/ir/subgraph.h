/* Control flow in the IR: Case and While, the nodes that own graphs as their branches or body.
 *
 * A subgraph is closed: it reads no value of the graph around it. It takes its owner's arguments
 * through its Input nodes and gives results through its Output nodes, in order; it may also name
 * weights and variables itself. It assigns to no variable and reads no queue. So each can be
 * compiled by itself (passes/partition/). The symbolic dimensions of its owner's graph mean the
 * same within it. The branches of a Case that chooses among gears (shape buckets) have rules of
 * their own; see gears.h. */
#pragma once
#include "core/ir/builder.h"

/* An empty graph that shares the dimensions of `parent`, and is destroyed with its root. */
ged_graph_t *ged_subgraph_create(ged_graph_t *parent);

/* Like ged_subgraph_create, for a graph that stands in for `parent` instead of lying within it. So
 * no symbol counts as coming from outside. */
ged_graph_t *ged_sibling_create(ged_graph_t *parent);

/* Whether a node is a collective or uses a stash (stash.h), or holds such a node at any depth.
 * Others then wait for it, even if nothing reads its results. */
bool ged_node_communicates(const ged_node_t *node);

/* Adds a Case, which runs the branch that `index` numbers, or the last if the index is out of
 * range. `index` is a scalar i32 or i64. An extent on which the branches' results differ becomes a
 * new symbol. */
ged_node_t *ged_emit_case(ged_builder_t *b, ged_value_t *index, ged_value_t *const *arguments,
                          size_t argument_count, ged_graph_t *const *branches, size_t branch_count);

/* Adds a While, which runs `body` as long as a scalar bool holds: at first `condition`, and then
 * the body's first result. The body's next `carried` results replace its first arguments for the
 * next iteration, and in the end are the node's first results. The others are collected from all
 * iterations along a new axis 0, whose extent is a new symbol.
 *
 * Where a carried extent changes, the body's input has a new symbol, and so has the result. */
ged_node_t *ged_emit_while(ged_builder_t *b, ged_value_t *condition, ged_value_t *const *arguments,
                           size_t argument_count, size_t carried, ged_graph_t *body);
