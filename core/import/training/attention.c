/* Scaled dot-product attention and its gradient, as the core's composites of the same meaning. The
 * scale is a constant input, since an attribute would round it to f32. */
#include "core/import/training/training.h"
#include "core/ir/composites/composites.h"

/* `inputs` holds all but the mask, which is the node's input after the scale. */
static ged_value_t *attend(import_node_t *n, ged_value_t **inputs, size_t scale_input) {
  import_reals_t scale = import_known_reals(n, n->in[scale_input]);
  const ged_value_t *q = inputs[GED_ATTENTION_Q], *k = inputs[GED_ATTENTION_K];
  if (!import_check_count(n, "the scale", scale.count, 1) || !import_check_rank(n, "q", q, 4, 4) ||
      !import_check_rank(n, "k", k, 4, 4))
    return NULL;
  const ged_value_t scores = {
      .type = {dtype_of(q), 4, {extent(q, 0), extent(q, 1), extent(q, 2), extent(k, 2)}}};
  ged_value_t *mask = n->in[scale_input + 1];
  if (mask)
    inputs[GED_ATTENTION_MASK] = emit_raise_rank(n, emit_fitting(n, "the mask", mask, &scores), 4);
  ged_attr_t attrs[] = {GED_REAL(*scale.data), GED_REAL(onnx_real(n, "softcap", 0)), GED_INT(-1),
                        GED_INT(onnx_flag(n, "causal", false) ? 0 : -1)};
  ged_value_t *results = ged_emit_composite(n->b, n->op->core, inputs, attrs);
  for (int i = 1; results && i < ged_ops[n->op->core].result_count; i++)
    onnx_set(n, (size_t)i, results + i);
  return results;
}

enum { FORWARD_SCALE = 3, BACKWARD_SCALE = 6 };

static ged_value_t *lower_attention(import_node_t *n) {
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[0], n->in[1], n->in[2]};
  return attend(n, inputs, FORWARD_SCALE);
}

static ged_value_t *lower_gradient(import_node_t *n) {
  enum { DY, Q, K, V, Y, LOG_SUMS };
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[Q], n->in[K], n->in[V]};
  inputs[GED_ATTENTION_DY] = n->in[DY];
  inputs[GED_ATTENTION_Y] = n->in[Y];
  inputs[GED_ATTENTION_LOG_SUMS] = n->in[LOG_SUMS];
  return attend(n, inputs, BACKWARD_SCALE);
}

const onnx_operator_t training_attention_ops[] = {
    {"Attention", lower_attention, 0, 4, 5, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES,
     ONNX_INPUT(FORWARD_SCALE), GED_OP_ATTENTION},
    {"AttentionBackward", lower_gradient, 0, 7, 8, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES,
     ONNX_INPUT(BACKWARD_SCALE), GED_OP_ATTENTION_GRADIENT},
    {0},
};
