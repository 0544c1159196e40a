#include "passes/rewrite.h"

void ged_mark_at_load(ged_node_t *node) {
  node->at_load =
      node->op == GED_OP_CONST || node->op == GED_OP_WEIGHT ||
      !(ged_op_is(node->op, GED_BOUNDARY | GED_RANDOM | GED_COLLECTIVE) || ged_node_pinned(node));
  for (uint32_t i = 0; i < node->input_count; i++)
    node->at_load &= ged_input(node, i)->producer->at_load;
  if (node->at_load && ged_node_is_open(node)) node->at_load = false;
}

/* Erases a node, and those of its producers that only it kept alive, so that use counts stay true
 * for the rules that look at them. */
static void erase_with_producers(ged_node_t *node) {
  ged_node_t *producers[GED_MAX_INPUTS] = {0};
  for (uint32_t i = 0; i < node->input_count && i < GED_COUNT(producers); i++)
    producers[i] = ged_input(node, i)->producer;
  ged_node_erase(node);
  for (size_t i = 0; i < GED_COUNT(producers) && producers[i]; i++) {
    ged_node_t *producer = producers[i];
    if (producer->block && !ged_op_is(producer->op, GED_BOUNDARY | GED_COLLECTIVE) &&
        producer->output_count == 1 && !producer->outputs->uses)
      ged_node_erase(producer);
  }
}

ged_status_t ged_rewrite(ged_graph_t *graph, ged_rule_fn *rule) {
  GED_EACH_NODE (&graph->root, node) {
    ged_mark_at_load(node);
    if (node->output_count != 1 || ged_op_is(node->op, GED_BOUNDARY) || ged_node_pinned(node))
      continue;
    ged_node_t *before = node->previous;
    ged_builder_t b = ged_builder_before(graph, node);
    ged_value_t *replacement = rule(&b, node);
    GED_TRY(ged_status_wrap(ged_builder_finish(&b), "node \"%s\"", node->origin.name));
    for (ged_node_t *made = before ? before->next : graph->root.first; made != node;
         made = made->next)
      ged_mark_at_load(made);
    if (!replacement) continue;
    ged_replace_uses(node->outputs, replacement);
    erase_with_producers(node);
  }
  return GED_OK;
}
