/* Constant folding: computes at compile time the nodes whose inputs are all constants, and replaces
 * them by their results. Constants are stored in the plan, so a large result of small inputs, such
 * as a broadcast, is left to be computed when the plan is loaded. */
#include "core/ir/fold.h"
#include "passes/passes.h"

/* A result may be this large whatever its inputs are. Larger ones are left to the load program. */
enum { SMALL_BYTES = 4096 };

static bool worth_folding(const ged_node_t *node) {
  if (ged_op_is(node->op, GED_BOUNDARY | GED_RANDOM | GED_COLLECTIVE) || ged_node_pinned(node) ||
      node->body)
    return false;
  int64_t read = 0, written = ged_type_bytes(&node->outputs->type);
  if (node->outputs->data && written <= SMALL_BYTES) return true; /* Perhaps from a shape. */
  for (uint32_t i = 0; i < node->input_count; i++) {
    if (ged_input(node, i)->producer->op != GED_OP_CONST) return false;
    read += ged_type_bytes(&ged_input(node, i)->type);
  }
  return (written <= SMALL_BYTES || written <= read) && !ged_node_is_open(node);
}

static void replace_by_constants(ged_graph_t *graph, ged_node_t *node) {
  for (uint32_t i = 0; i < node->output_count; i++) {
    ged_node_t *constant = ged_node_create(graph, GED_OP_CONST, 0, 1);
    constant->origin = node->origin;
    constant->outputs->type = node->outputs[i].type;
    constant->outputs->data = node->outputs[i].data;
    ged_node_move(constant, node->block, node);
    ged_replace_uses(&node->outputs[i], constant->outputs);
  }
  ged_node_erase(node);
}

ged_status_t ged_pass_fold_constants(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  GED_EACH_NODE (&graph->root, node) {
    if (!worth_folding(node)) continue;
    if (!node->outputs->data && graph->env.evaluate && ged_fold_affordable(graph, node))
      GED_TRY(ged_fold_node(graph, node));
    if (node->outputs->data) replace_by_constants(graph, node);
  }
  return GED_OK;
}
