/* Device placement for an accelerator: marks the ops that it lacks to run on the host CPU, and
 * inserts a Transfer wherever a value must change memory.
 *
 * Every value lies in one memory: that of the engine which computes it, or of what it is a view of.
 * Whatever enters or leaves the graph is the device's. */
#include "core/ir/builder.h"
#include "passes/passes.h"

static bool runs_on_host(ged_graph_t *graph, const ged_target_t *target, const ged_node_t *node,
                         ged_arena_t *scratch) {
  if (ged_ops[node->op].view) return ged_input(node, 0)->producer->on_host;
  if (!ged_is_kernel(node)) return false;
  ged_call_t call = ged_node_call(graph, node, scratch);
  return !ged_target_computes(target, &call, &node->outputs->type);
}

/* The transfer serves all later readers in that memory too. That of a constant runs at load. */
static ged_status_t transfer(ged_graph_t *graph, ged_use_t *use, ged_value_t **transferred) {
  if (!*transferred) {
    const ged_node_t *source = use->value->producer, *reader = use->node;
    ged_builder_t b = ged_builder_before(graph, use->node);
    b.origin = (source->on_host ? source : reader)->origin.name;
    *transferred = ged_emit_unary(&b, GED_OP_TRANSFER, use->value);
    if (!*transferred) return ged_builder_finish(&b);
    (*transferred)->name = use->value->name;
    ged_node_t *node = (*transferred)->producer;
    node->on_host = reader->on_host;
    node->at_load = source->at_load;
    node->is_update = reader->is_update;
    node->stream_label = source->at_load ? NULL : reader->stream_label;
  }
  ged_use_set(use, *transferred);
  return GED_OK;
}

ged_status_t ged_pass_place(ged_graph_t *graph, const ged_options_t *options,
                            ged_arena_t *scratch) {
  const ged_target_t *target = options->target;
  if (!target->accelerator) return GED_OK;
  ged_value_t **transferred = GED_NEW(scratch, ged_value_t *, graph->value_ids);
  GED_EACH_NODE (&graph->root, node) {
    node->on_host = runs_on_host(graph, target, node, scratch);
    for (ged_use_t *use = node->inputs; use < node->inputs + node->input_count; use++)
      if (use->value->producer->on_host != node->on_host)
        GED_TRY(transfer(graph, use, &transferred[use->value->id]));
  }
  return GED_OK;
}
