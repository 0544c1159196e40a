#include "core/import/onnx/batch_label.h"

/* Takes the attribute off a node. NULL if it has none. */
static const Onnx__AttributeProto *take_label(Onnx__NodeProto *node) {
  for (size_t i = 0; i < node->n_attribute; i++) {
    Onnx__AttributeProto *attribute = node->attribute[i];
    if (strcmp(attribute->name, "_batch_label") != 0) continue;
    node->attribute[i] = node->attribute[--node->n_attribute];
    return attribute;
  }
  return NULL;
}

static ged_status_t refuse_label(size_t gear_count) {
  if (!gear_count) return ged_invalid("it has a _batch_label, and no option gives gears");
  return ged_invalid("its _batch_label must be one of Batch_0 to Batch_%zu", gear_count - 1);
}

ged_status_t onnx_select_gear(Onnx__GraphProto *graph, const ged_options_t *options,
                              ged_arena_t *arena) {
  ged_map_t labels = {0}; /* To whether each is this gear's. */
  bool *selected = GED_NEW(arena, bool, options->gears.count);
  for (size_t gear = 0; gear < options->gears.count; gear++) {
    selected[gear] = gear == options->gear;
    ged_map_put(&labels, arena, ged_arena_printf(arena, "Batch_%zu", gear), &selected[gear]);
  }
  size_t kept = 0;
  for (size_t i = 0; i < graph->n_node; i++) {
    const Onnx__AttributeProto *label = take_label(graph->node[i]);
    const bool *stays =
        label && label->s.len ? ged_map_find(&labels, label->s.data, label->s.len) : NULL;
    if (label && !stays)
      return onnx_blame(refuse_label(options->gears.count), graph->node[i], arena);
    if (!label || *stays) graph->node[kept++] = graph->node[i];
  }
  graph->n_node = kept;
  return GED_OK;
}
