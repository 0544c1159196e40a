#include "core/import/onnx/batch_label.h"

/* The index of a node's label among its attributes, or their count. */
static size_t find_label(const Onnx__NodeProto *node) {
  size_t i = 0;
  while (i < node->n_attribute && strcmp(node->attribute[i]->name, "_batch_label") != 0) i++;
  return i;
}

static bool has_labels(const Onnx__GraphProto *graph) {
  for (size_t i = 0; i < graph->n_node; i++)
    if (find_label(graph->node[i]) < graph->node[i]->n_attribute) return true;
  return false;
}

/* Replaces a node by a copy without its label, and gives that. NULL if it has none. */
static const Onnx__AttributeProto *take_label(Onnx__NodeProto **node, ged_arena_t *arena) {
  size_t index = find_label(*node);
  if (index == (*node)->n_attribute) return NULL;
  const Onnx__AttributeProto *label = (*node)->attribute[index];
  Onnx__NodeProto *copy = *node = ged_arena_copy(arena, *node, sizeof **node);
  copy->attribute = ged_arena_copy(arena, copy->attribute, copy->n_attribute * sizeof(void *));
  copy->attribute[index] = copy->attribute[--copy->n_attribute];
  return label;
}

static ged_status_t refuse_label(size_t gear_count) {
  if (!gear_count) return ged_invalid("it has a _batch_label, and no option gives gears");
  return ged_invalid("its _batch_label must be one of Batch_0 to Batch_%zu", gear_count - 1);
}

ged_status_t onnx_select_gear(const Onnx__ModelProto **model, const ged_options_t *options,
                              ged_arena_t *arena) {
  if (!has_labels((*model)->graph)) return GED_OK;
  Onnx__ModelProto *copy = ged_arena_copy(arena, *model, sizeof **model);
  Onnx__GraphProto *graph = copy->graph = ged_arena_copy(arena, copy->graph, sizeof *graph);
  graph->node = ged_arena_copy(arena, graph->node, graph->n_node * sizeof(void *));
  *model = copy;
  ged_map_t labels = {0}; /* To whether each is this gear's. */
  bool *selected = GED_NEW(arena, bool, options->gears.count);
  for (size_t gear = 0; gear < options->gears.count; gear++) {
    selected[gear] = gear == options->gear;
    ged_map_put(&labels, arena, ged_arena_printf(arena, "Batch_%zu", gear), &selected[gear]);
  }
  size_t kept = 0;
  for (size_t i = 0; i < graph->n_node; i++) {
    const Onnx__AttributeProto *label = take_label(&graph->node[i], arena);
    const bool *stays =
        label && label->s.len ? ged_map_find(&labels, label->s.data, label->s.len) : NULL;
    if (label && !stays)
      return onnx_blame(refuse_label(options->gears.count), graph->node[i], arena);
    if (!label || *stays) graph->node[kept++] = graph->node[i];
  }
  graph->n_node = kept;
  return GED_OK;
}
