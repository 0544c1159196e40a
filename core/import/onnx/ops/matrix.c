/* Matrix products. */
#include <math.h>

#include "core/import/onnx/node.h"

static ged_value_t *lower_matmul(import_node_t *n) { return emit_product(n, n->in[0], n->in[1]); }

static ged_value_t *lower_gemm(import_node_t *n) {
  ged_value_t *a = n->in[0], *b = n->in[1], *c = n->in[2];
  double alpha = onnx_real(n, "alpha", 1), beta = onnx_real(n, "beta", 1);
  onnx_ignore(n, "broadcast"); /* Opset 6 asks for what later ones always do. */
  bool any_rank = n->opset >= 29;
  if (!import_check_rank(n, "A", a, any_rank ? 1 : 2, any_rank ? GED_MAX_RANK : 2) ||
      !import_check_rank(n, "B", b, 2, 2))
    return NULL;
  if (!is_float(a) && (alpha != trunc(alpha) || beta != trunc(beta)))
    return import_unsupported(n, "a fractional alpha or beta is not supported for integers");
  if (onnx_flag(n, "transA", false) && rank_of(a) > 1)
    a = emit_move_axis(n, a, rank_of(a) - 1, rank_of(a) - 2);
  if (onnx_flag(n, "transB", false)) b = TRANSPOSE(n, b, 1, 0);
  if (alpha != 1) { /* The product may leave a 16-bit type's range, and alpha bring it back. */
    a = emit_widen(n, a);
    b = emit_widen(n, b);
    c = emit_widen(n, c);
  }
  ged_value_t *y = scaled(n, emit_product(n, a, b), alpha);
  if (c && beta != 0) y = add(n, y, scaled(n, emit_fitting(n, "C", c, y), beta));
  return cast(n, y, dtype_of(n->in[0]));
}

const onnx_operator_t onnx_matrix_ops[] = {
    {"Gemm", lower_gemm, 6, 2, 3, ONNX_OPEN_SHAPES},
    {"MatMul", lower_matmul, 1, 2, 2, ONNX_OPEN_SHAPES},
    {0},
};
