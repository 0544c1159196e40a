#include "core/import/onnx/node.h"

onnx_item_t onnx_item(import_node_t *n, size_t index) {
  return onnx_symbol_item(n->importer, index < n->input_count ? n->vertex->inputs[index] : NULL);
}

onnx_item_t onnx_empty_sequence(import_node_t *n) {
  return (onnx_item_t){.sequence = GED_NEW(n->importer->scratch, import_values_t, 1)};
}

ged_value_t *onnx_optional_tensor(import_node_t *n, size_t index) {
  onnx_item_t item = onnx_item(n, index);
  if (!item.sequence) return item.tensor;
  return import_fail(n, "input \"%s\" is a sequence, and must be a tensor",
                     n->vertex->inputs[index]->name);
}

ged_value_t *onnx_tensor(import_node_t *n, size_t index) {
  ged_value_t *value = onnx_optional_tensor(n, index);
  return value ? value : import_fail(n, "input %zu is required", index);
}

bool onnx_wants(const import_node_t *n, size_t index) {
  return index < n->output_count && n->vertex->outputs[index] && n->vertex->outputs[index]->used;
}

void onnx_set_item(import_node_t *n, size_t index, onnx_item_t item) {
  if (index < n->output_count && n->vertex->outputs[index]) n->vertex->outputs[index]->item = item;
}

void onnx_set(import_node_t *n, size_t index, ged_value_t *value) {
  onnx_set_item(n, index, (onnx_item_t){value});
}

import_dims_t onnx_dims_operand(import_node_t *n, const char *attribute, size_t input,
                                int64_t least) {
  return n->in[input] ? import_dims(n, n->in[input], least)
                      : import_clamp_all(n, onnx_ints(n, attribute));
}
