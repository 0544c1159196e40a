#include "core/import/onnx/operator.h"

const onnx_operator_t *const onnx_families[] = {onnx_activation_ops,
                                                onnx_attention_ops,
                                                onnx_constant_ops,
                                                onnx_control_ops,
                                                onnx_einsum_ops,
                                                onnx_elementwise_ops,
                                                onnx_index_ops,
                                                onnx_loss_ops,
                                                onnx_matrix_ops,
                                                onnx_norm_ops,
                                                onnx_pad_ops,
                                                onnx_quantize_ops,
                                                onnx_recurrent_ops,
                                                onnx_reduce_ops,
                                                onnx_resize_ops,
                                                onnx_sample_ops,
                                                onnx_sequence_ops,
                                                onnx_shape_ops,
                                                onnx_signal_ops,
                                                onnx_slice_ops,
                                                onnx_window_ops,
                                                onnx_detection_ops,
                                                onnx_determinant_ops,
                                                onnx_unique_ops,
                                                NULL};

const onnx_operator_t *const onnx_training_families[] = {
    onnx_state_ops,           onnx_optimizer_ops, onnx_gradient_ops,
    onnx_window_gradient_ops, onnx_random_ops,    NULL};

const onnx_operator_t *const onnx_ge_families[] = {ge_activation_ops,
                                                   ge_collective_ops,
                                                   ge_control_ops,
                                                   ge_elementwise_ops,
                                                   ge_gear_ops,
                                                   ge_index_ops,
                                                   ge_reduce_ops,
                                                   ge_matrix_ops,
                                                   ge_norm_ops,
                                                   ge_shape_ops,
                                                   ge_state_ops,
                                                   ge_window_ops,
                                                   NULL};

ged_map_t onnx_index_operators(ged_arena_t *arena) {
  ged_map_t index = {0};
  for (size_t i = 0; onnx_families[i]; i++)
    for (const onnx_operator_t *op = onnx_families[i]; op->name; op++)
      ged_map_put(&index, arena, op->name, (void *)op);
  return index;
}

static const onnx_operator_t *search(const onnx_operator_t *const *families, const char *name) {
  for (; *families; families++)
    for (const onnx_operator_t *op = *families; op->name; op++)
      if (strcmp(op->name, name) == 0) return op;
  return NULL;
}

const onnx_operator_t *onnx_find_operator(const ged_map_t *index, const Onnx__NodeProto *node) {
  if (onnx_is_standard_domain(node->domain)) return ged_map_get(index, node->op_type);
  if (strcmp(node->domain, ONNX_TRAINING_DOMAIN) == 0)
    return search(onnx_training_families, node->op_type);
  return strcmp(node->domain, ONNX_GE_DOMAIN) == 0 ? search(onnx_ge_families, node->op_type) : NULL;
}

bool onnx_is_ge_op(const Onnx__NodeProto *node, const char *name) {
  return strcmp(node->op_type, name) == 0 && strcmp(node->domain, ONNX_GE_DOMAIN) == 0;
}

bool onnx_is_training_op(const Onnx__NodeProto *node, const char *name) {
  return strcmp(node->domain, ONNX_TRAINING_DOMAIN) == 0 && strcmp(node->op_type, name) == 0;
}

bool onnx_is_standard_domain(const char *domain) {
  return !*domain || strcmp(domain, "ai.onnx") == 0;
}

const char *onnx_node_name(const Onnx__NodeProto *node, ged_arena_t *arena) {
  if (*node->name) return node->name;
  for (size_t i = 0; i < node->n_output; i++)
    if (*node->output[i]) return ged_arena_printf(arena, "%s_%s", node->op_type, node->output[i]);
  return node->op_type;
}

ged_status_t onnx_blame(ged_status_t status, const Onnx__NodeProto *node, ged_arena_t *arena) {
  if (!status) return GED_OK;
  return ged_status_wrap(status, "node \"%s\" (%s)", onnx_node_name(node, arena), node->op_type);
}
