/* Recognises the sums that a pipeline's loop carries. That loop is a While from the start, so a sum
 * is a carried value that passes through the Cases of the body, and is only added to. Whoever finds
 * one may start it from another value, or change what its terms are. */
#pragma once
#include "core/ir/graph.h"

typedef struct {
  ged_graph_t *graph;
  ged_node_t *node;
  uint32_t term; /* Which input of the Add that is. */
} ged_addition_t;

/* Set `scratch`, and zero the rest. */
typedef struct {
  ged_arena_t *scratch;
  ged_map_t inputs; /* From a subgraph to its inputs' values, by index. */

  /* Of the latest sum that was found. */
  GED_VEC(ged_value_t *) values; /* All that it passes through. */
  GED_VEC(ged_addition_t) additions;
} ged_sum_finder_t;

/* Follows a total, which has one reader, back through one While or several. Returns the edge by
 * which the first takes its zeros, or NULL if the total is no such sum. */
ged_use_t *ged_find_carried_sum(ged_sum_finder_t *finder, ged_value_t *total);

/* Whether a value is a constant 0, or a view of one. */
bool ged_is_zeros(const ged_value_t *x);

static inline bool ged_is_float_cast(const ged_node_t *node) {
  return node->op == GED_OP_CAST && ged_dtype_in(ged_input(node, 0)->type.dtype, GED_FLOATS) &&
         ged_dtype_in(node->outputs->type.dtype, GED_FLOATS);
}
