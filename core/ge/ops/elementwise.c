/* Arithmetic, activations and their gradients. */
#include "core/ge/ops/ops.h"
#include "core/onnx/write.h"

static ged_value_t *lower_identity(onnx_node_t *n) { return n->in[0]; }
static ged_value_t *lower_unary(onnx_node_t *n) { return unary(n, n->op->core, n->in[0]); }
static ged_value_t *lower_binary(onnx_node_t *n) {
  return binary(n, n->op->core, n->in[0], n->in[1]);
}
static ged_value_t *lower_greater_equal(onnx_node_t *n) {
  return binary(n, GED_OP_LESS_EQUAL, n->in[1], n->in[0]);
}
static ged_value_t *lower_select(onnx_node_t *n) { return where(n, n->in[0], n->in[1], n->in[2]); }
static ged_value_t *lower_ones_like(onnx_node_t *n) { return onnx_full(n, &n->in[0]->type, 1); }

static ged_value_t *lower_cast(onnx_node_t *n) {
  onnx_require(n, "dst_type");
  return cast(n, n->in[0], ge_dtype(n, "dst_type", GED_F32));
}

static ged_value_t *lower_add_n(onnx_node_t *n) {
  ge_only(n, "N", (int64_t)n->input_count);
  ged_value_t *sum = n->in[0];
  for (size_t i = 1; i < n->input_count; i++) sum = add(n, sum, onnx_tensor(n, i));
  return sum;
}

static ged_value_t *lower_masked_fill(onnx_node_t *n) {
  return where(n, cast(n, n->in[1], GED_BOOL), cast(n, n->in[2], dtype_of(n->in[0])), n->in[0]);
}

static ged_value_t *lower_relu_grad(onnx_node_t *n) {
  return where(n, less(n, like(n, n->in[1], 0), n->in[1]), n->in[0], like(n, n->in[0], 0));
}

/* These take (y, dy). */
static ged_value_t *lower_saved_result_grad(onnx_node_t *n) {
  onnx_ignore(n, "complex_conj");
  return ge_apply(n, n->op->core == GED_OP_TANH ? "ged.TanhBackward" : "ged.SigmoidBackward",
                  GE_VALUES(n->in[1], n->in[0]), NULL);
}

static ged_value_t *lower_gelu_grad(onnx_node_t *n) {
  return ge_apply(n, "ged.GeluBackward", n->in, 2,
                  GE_WITH(onnx_new_string(n->importer->scratch, "approximate", "tanh")));
}

static ged_value_t *lower_tril(onnx_node_t *n) {
  int64_t diagonal = onnx_int(n, "diagonal", 0);
  return ge_apply(n, "Trilu",
                  GE_VALUES(n->in[0], ged_emit_const(n->b, &(ged_type_t){GED_I64}, &diagonal)),
                  GE_WITH(onnx_new_int(n->importer->scratch, "upper", 0)));
}

const onnx_operator_t ge_elementwise_ops[] = {
    {"Add", lower_binary, 0, 2, 2, GE_OPEN, .core = GED_OP_ADD},
    {"AddN", lower_add_n, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {"Cast", lower_cast, 0, 1, 1, GE_OPEN},
    {"Equal", lower_binary, 0, 2, 2, GE_OPEN, .core = GED_OP_EQUAL},
    {"Gelu", lower_unary, 0, 1, 1, GE_OPEN, .core = GED_OP_GELU_TANH},
    {"GeluGrad", lower_gelu_grad, 0, 2, 3, GE_OPEN},
    {"GreaterEqual", lower_greater_equal, 0, 2, 2, GE_OPEN},
    {"Identity", lower_identity, 0, 1, 1, GE_OPEN},
    {"MaskedFill", lower_masked_fill, 0, 3, 3, GE_OPEN},
    {"Mul", lower_binary, 0, 2, 2, GE_OPEN, .core = GED_OP_MUL},
    {"OnesLike", lower_ones_like, 0, 1, 1, GE_OPEN | ONNX_LAST_IS_TYPE},
    {"RealDiv", lower_binary, 0, 2, 2, GE_OPEN, .core = GED_OP_DIV},
    {"Relu", lower_unary, 0, 1, 1, GE_OPEN, .core = GED_OP_RELU},
    {"ReluGrad", lower_relu_grad, 0, 2, 2, GE_OPEN},
    {"SelectV2", lower_select, 0, 3, 3, GE_OPEN},
    {"Sigmoid", lower_unary, 0, 1, 1, GE_OPEN, .core = GED_OP_SIGMOID},
    {"SigmoidGrad", lower_saved_result_grad, 0, 2, 2, GE_OPEN, .core = GED_OP_SIGMOID},
    {"Sub", lower_binary, 0, 2, 2, GE_OPEN, .core = GED_OP_SUB},
    {"Tanh", lower_unary, 0, 1, 1, GE_OPEN, .core = GED_OP_TANH},
    {"TanhGrad", lower_saved_result_grad, 0, 2, 2, GE_OPEN, .core = GED_OP_TANH},
    {"TensorMove", lower_identity, 0, 1, 1, GE_OPEN},
    {"Tril", lower_tril, 0, 1, 1, GE_OPEN},
    {0},
};
