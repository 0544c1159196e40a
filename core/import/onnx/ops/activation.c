/* Activations that are not one core op. */
#include "core/import/onnx/node.h"

static ged_value_t *is_negative(import_node_t *n, ged_value_t *x) {
  return with(n, GED_OP_LESS, x, 0);
}

static ged_value_t *lower_leaky_relu(import_node_t *n) {
  ged_value_t *x = n->in[0];
  double alpha = onnx_real(n, "alpha", 0.01F);
  ged_value_t *leak = scaled(n, x, alpha);
  if (alpha > 0 && alpha <= 1) return binary(n, GED_OP_MAX, x, leak);
  return where(n, is_negative(n, x), leak, x);
}

static ged_value_t *lower_prelu(import_node_t *n) {
  ged_value_t *x = n->in[0], *leak = mul(n, x, emit_fitting(n, "the slope", n->in[1], x));
  return where(n, is_negative(n, x), leak, x);
}

/* x, or alpha * (exp(x * rate) - 1) below zero. */
static ged_value_t *exponential_unit(import_node_t *n, double alpha, double rate) {
  ged_value_t *x = n->in[0], *below = scaled(n, emit_expm1(n, scaled(n, x, rate)), alpha);
  return where(n, is_negative(n, x), below, x);
}

static ged_value_t *lower_elu(import_node_t *n) {
  return exponential_unit(n, onnx_real(n, "alpha", 1), 1);
}

static ged_value_t *lower_selu(import_node_t *n) {
  ged_value_t *unit = exponential_unit(n, onnx_real(n, "alpha", 1.67326319F), 1);
  return scaled(n, unit, onnx_real(n, "gamma", 1.05070102F));
}

static ged_value_t *lower_celu(import_node_t *n) {
  double alpha = onnx_real(n, "alpha", 1);
  return alpha == 0 ? import_fail(n, "alpha is 0") : exponential_unit(n, alpha, 1 / alpha);
}

static ged_value_t *lower_hard_sigmoid(import_node_t *n) {
  return hard_sigmoid(n, n->in[0], onnx_real(n, "alpha", 0.2F), onnx_real(n, "beta", 0.5F));
}

static ged_value_t *lower_hard_swish(import_node_t *n) { return hard_swish(n, n->in[0]); }

static ged_value_t *lower_swish(import_node_t *n) {
  ged_value_t *x = n->in[0];
  return mul(n, x, unary(n, GED_OP_SIGMOID, scaled(n, x, onnx_real(n, "alpha", 1))));
}

static ged_value_t *lower_mish(import_node_t *n) {
  return mul(n, n->in[0], unary(n, GED_OP_TANH, unary(n, GED_OP_SOFTPLUS, n->in[0])));
}

static ged_value_t *lower_softsign(import_node_t *n) {
  return divide(n, n->in[0], with(n, GED_OP_ADD, unary(n, GED_OP_ABS, n->in[0]), 1));
}

static ged_value_t *lower_thresholded_relu(import_node_t *n) {
  ged_value_t *x = n->in[0], *above = less(n, like(n, x, onnx_real(n, "alpha", 1)), x);
  return where(n, above, x, like(n, x, 0));
}

static ged_value_t *lower_shrink(import_node_t *n) {
  double bias = onnx_real(n, "bias", 0), bound = onnx_real(n, "lambd", 0.5F);
  ged_value_t *x = is_float(n->in[0]) ? n->in[0] : cast(n, n->in[0], GED_F64);
  ged_value_t *high =
      where(n, less(n, like(n, x, bound), x), with(n, GED_OP_SUB, x, bias), like(n, x, 0));
  ged_value_t *y = where(n, with(n, GED_OP_LESS, x, -bound), with(n, GED_OP_ADD, x, bias), high);
  return cast(n, y, dtype_of(n->in[0]));
}

static ged_value_t *lower_gelu(import_node_t *n) {
  static const char *const forms[] = {"none", "tanh"};
  return unary(n, ONNX_CHOOSE(n, "approximate", forms) ? GED_OP_GELU_TANH : GED_OP_GELU, n->in[0]);
}

static ged_value_t *gated(import_node_t *n, ged_value_t *gate) {
  return mul(n, gate, emit_shaped_as(n, "B", n->in[1], n->in[0]));
}

static ged_value_t *lower_geglu(import_node_t *n) { return gated(n, lower_gelu(n)); }
static ged_value_t *lower_swiglu(import_node_t *n) { return gated(n, lower_swish(n)); }

/* The input and its axis. Before opset 13, all axes from the given one on count as one. */
static ged_value_t *softmax_input(import_node_t *n, int *out_axis) {
  ged_type_t shape = n->in[0]->type;
  int axis = *out_axis = import_axis(n, onnx_int(n, "axis", n->opset < 13 ? 1 : -1), shape.rank);
  if (n->opset >= 13 || !import_ok(n)) return n->in[0];
  shape.dims[axis] = dim_span(n, n->in[0], axis, shape.rank);
  shape.rank = axis + 1;
  return reshape_as(n, n->in[0], &shape);
}

static ged_value_t *lower_softmax(import_node_t *n) {
  int axis;
  ged_value_t *x = softmax_input(n, &axis);
  return reshape_as(n, ged_emit_with(n->b, n->op->core, x, GED_INT(axis)), &n->in[0]->type);
}

static ged_value_t *lower_hardmax(import_node_t *n) {
  int axis;
  ged_value_t *x = softmax_input(n, &axis);
  if (elements(x) == 0) return n->in[0];
  ged_attr_t attrs[] = {GED_INT(axis), GED_INT(dim_min(n, extent(x, axis), 1)), GED_INT(true)};
  ged_value_t *top = ged_emit(n->b, GED_OP_TOP_K, &x, 1, attrs);
  if (!top) return NULL;
  ged_value_t *chosen = equal(n, top + 1, emit_iota(n, extent(x, axis), axis, rank_of(x)));
  return reshape_as(n, cast(n, chosen, dtype_of(x)), &n->in[0]->type);
}

const onnx_operator_t onnx_activation_ops[] = {
    {"Celu", lower_celu, 12, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"Elu", lower_elu, 6, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"GeGLU", lower_geglu, 29, 2, 2, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"Gelu", lower_gelu, 20, 1, 1, ONNX_OPEN_SHAPES},
    {"HardSigmoid", lower_hard_sigmoid, 6, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"HardSwish", lower_hard_swish, 14, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"Hardmax", lower_hardmax, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"LeakyRelu", lower_leaky_relu, 6, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"LogSoftmax", lower_softmax, 1, 1, 1, ONNX_OPEN_SHAPES, .core = GED_OP_LOG_SOFTMAX},
    {"Mish", lower_mish, 18, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"PRelu", lower_prelu, 7, 2, 2, ONNX_OPEN_SHAPES},
    {"Selu", lower_selu, 6, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"Shrink", lower_shrink, 9, 1, 1, ONNX_WIDENS | ONNX_OPEN_SHAPES},
    {"Softmax", lower_softmax, 1, 1, 1, ONNX_OPEN_SHAPES, .core = GED_OP_SOFTMAX},
    {"Softsign", lower_softsign, 1, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"SwiGLU", lower_swiglu, 28, 2, 2, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"Swish", lower_swish, 24, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"ThresholdedRelu", lower_thresholded_relu, 10, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {0},
};
