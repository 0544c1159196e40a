/* Constant folding: computes at compile time the values that depend only on constants.
 *
 * Importers use it to read operands such as a Reshape's target shape, and the fold constants pass
 * to shrink a graph. It fills a value's `data`, and changes no node. The arithmetic is done by the
 * host's portable kernels, through the graph's `evaluate` callback, so it is written once. A graph
 * has a fixed budget of work for folding, so that no model can make a compile run for long. */
#pragma once
#include "core/ir/graph.h"

/* Whether the graph has enough of its folding budget left to compute this node. */
bool ged_fold_affordable(ged_graph_t *graph, const ged_node_t *node);

/* Sets `data` on a node's results from its inputs' `data`, all of which must be set. The node
 * itself stays. GED_RESOURCE_EXHAUSTED past the budget. */
GED_MUST_USE ged_status_t ged_fold_node(ged_graph_t *graph, ged_node_t *node);

/* Sets value->data, folding whatever it depends on, or leaves it NULL if it depends on something
 * that only a run knows, such as an input, a weight, a random op, a collective or a symbolic
 * dimension; *out_blocker is then that value. Importers follow shape arithmetic with it. */
GED_MUST_USE ged_status_t ged_fold_value(ged_graph_t *graph, ged_value_t *value,
                                         const ged_value_t **out_blocker);
