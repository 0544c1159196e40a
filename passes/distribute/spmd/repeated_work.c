/* Finds arithmetic that every rank does in full, for a warning. Along the data axis only what
 * follows from a gather counts, since work on weights alone is expected to be repeated. */
#include "core/target/cost.h"
#include "passes/distribute/spmd/propagation.h"

const char *ged_describe_repeated_work(const ged_propagation_t *propagation, ged_arena_t *arena) {
  double total = 0, repeated = 0;
  const ged_node_t *first = NULL;
  bool *gathered = GED_NEW(arena, bool, propagation->graph->node_ids);
  GED_EACH_NODE (&propagation->graph->root, node) {
    if (ged_op_is(node->op, GED_BOUNDARY)) continue;
    bool whole = propagation->nodes[node->id].kind == GED_WORK_AS_IS &&
                 propagation->values[node->outputs->id].kind == GED_WHOLE;
    if (propagation->even_ranks) gathered[node->id] = whole && ged_ops[node->op].flops;
    for (uint32_t i = 0; whole && !propagation->even_ranks && i < node->input_count; i++) {
      const ged_value_t *input = ged_input(node, i);
      gathered[node->id] |=
          gathered[input->producer->id] || propagation->values[input->id].kind == GED_SPLIT;
    }
    if (gathered[node->id] && !first) first = node;
    if (!ged_ops[node->op].flops || ged_node_is_open(node)) continue;
    double flops = ged_node_flops(propagation->graph, node, arena);
    total += flops;
    if (gathered[node->id]) repeated += flops;
  }
  if (repeated <= 0.1 * total) return NULL;
  return ged_arena_printf(arena,
                          "every rank repeats %.0f%% of the arithmetic, from node \"%s\" (%s) "
                          "on, which needs whole inputs",
                          100 * repeated / total, first->origin.name, ged_ops[first->op].name);
}
