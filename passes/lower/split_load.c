/* Divides a graph between the load program, which runs once, and the step, which runs for each
 * batch. Whatever depends on weights and constants alone is marked at_load. Its results lie in the
 * weight region, device memory that lasts as long as the loaded plan, and each weight that the step
 * reads as it is gets copied there. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* A client's weights exist only while the load program runs. */
static ged_status_t keep_resident(ged_graph_t *graph, ged_node_t *weight) {
  ged_builder_t b = ged_builder_before(graph, weight->next);
  b.origin = weight->origin.name;
  ged_value_t *copy = ged_emit_unary(&b, GED_OP_COPY, weight->outputs);
  if (!copy) return ged_builder_finish(&b);
  copy->producer->at_load = true;
  ged_replace_uses(weight->outputs, copy);
  ged_use_set(copy->producer->inputs, weight->outputs);
  return GED_OK;
}

ged_status_t ged_pass_split_load(ged_graph_t *graph, ged_arena_t *scratch) {
  GED_EACH_NODE (&graph->root, node) ged_mark_at_load(node);
  bool *step_reads = GED_NEW(scratch, bool, graph->value_ids); /* Itself, or through views. */
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    if (node->op == GED_OP_WEIGHT && step_reads[node->outputs->id])
      GED_TRY(keep_resident(graph, node));
    if (node->at_load && !(ged_ops[node->op].view && step_reads[node->outputs->id])) continue;
    for (uint32_t i = 0; i < node->input_count; i++) step_reads[ged_input(node, i)->id] = true;
  }
  return GED_OK;
}
