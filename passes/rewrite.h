/* The driver for peephole passes, which replace one node at a time by something that equals it.
 *
 * A pass gives a rule. The driver visits the nodes once, in order, redirects the readers of each
 * node that the rule replaces, and erases it. A *pinned* node, one with control edges or a stream
 * label (a name that ties it to a device stream), must keep its place and is never offered to a
 * rule. The driver also maintains each node's at_load flag (it depends on constants and weights
 * alone), by which rules tell what is computed only once. */
#pragma once
#include "core/ir/builder.h"

/* Returns a value that equals the node's one result, built with `b`, or NULL to leave it. */
typedef ged_value_t *ged_rule_fn(ged_builder_t *b, ged_node_t *node);

/* Applies a rule to each unpinned node with one result, in order, and keeps at_load up to date in
 * the nodes visited so far and those that the rule has made. */
GED_MUST_USE ged_status_t ged_rewrite(ged_graph_t *graph, ged_rule_fn *rule);

/* Drops a reshape that changes nothing, and merges one with a reshape before it. */
ged_rule_fn ged_simplify_reshape;

/* Sets a node's at_load from its inputs'. */
void ged_mark_at_load(ged_node_t *node);

/* The unpinned node of that op which produces a value, or NULL. */
static inline ged_node_t *ged_produced_by(const ged_value_t *value, ged_opcode_t op) {
  return value->producer->op == op && !ged_node_pinned(value->producer) ? value->producer : NULL;
}
