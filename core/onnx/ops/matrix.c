/* Matrix products. */
#include <math.h>

#include "core/onnx/emit.h"

/* A vector counts as a row on the left and as a column on the right. */
static ged_value_t *product(onnx_node_t *n, ged_value_t *a, ged_value_t *b) {
  if (!onnx_check_rank(n, "A", a, 1, GED_MAX_RANK) || !onnx_check_rank(n, "B", b, 1, GED_MAX_RANK))
    return NULL;
  bool row = rank_of(a) == 1, column = rank_of(b) == 1;
  if (row) a = onnx_unsqueeze(n, a, 0);
  if (column) b = onnx_unsqueeze(n, b, 1);
  ged_value_t *y = onnx_matmul(n, a, b);
  if (!y) return NULL;
  return onnx_squeeze(n, y,
                      (unsigned)row << (rank_of(y) - 2) | (unsigned)column << (rank_of(y) - 1));
}

static ged_value_t *lower_matmul(onnx_node_t *n) { return product(n, n->in[0], n->in[1]); }

/* An 8-bit matrix as i32, less its zero point: a scalar, or one per row of A or column of B. */
static ged_value_t *centered(onnx_node_t *n, ged_value_t *x, ged_value_t *zero, bool per_row) {
  x = cast(n, x, GED_I32);
  if (!zero) return x;
  if (elements(zero) == 1)
    zero = onnx_as_scalar(n, zero);
  else if (per_row && rank_of(zero) == 1)
    zero = onnx_unsqueeze(n, zero, 1);
  return sub(n, x, onnx_fitting(n, "a zero point", cast(n, zero, GED_I32), x));
}

static ged_value_t *lower_matmul_integer(onnx_node_t *n) {
  ged_value_t *a = centered(n, n->in[0], n->in[2], true);
  return product(n, a, centered(n, n->in[1], n->in[3], false));
}

static ged_value_t *lower_gemm(onnx_node_t *n) {
  ged_value_t *a = n->in[0], *b = n->in[1], *c = n->in[2];
  double alpha = onnx_real(n, "alpha", 1), beta = onnx_real(n, "beta", 1);
  onnx_ignore(n, "broadcast"); /* Opset 6 asks for what later ones always do. */
  if (!onnx_check_rank(n, "A", a, 2, 2) || !onnx_check_rank(n, "B", b, 2, 2)) return NULL;
  if (!is_float(a) && (alpha != trunc(alpha) || beta != trunc(beta)))
    return onnx_unsupported(n, "a fractional alpha or beta is not supported for integers");
  if (onnx_flag(n, "transA", false)) a = TRANSPOSE(n, a, 1, 0);
  if (onnx_flag(n, "transB", false)) b = TRANSPOSE(n, b, 1, 0);
  ged_value_t *y = scaled(n, onnx_matmul(n, a, b), alpha);
  if (!c || beta == 0) return y;
  return add(n, y, scaled(n, onnx_fitting(n, "C", c, y), beta));
}

const onnx_operator_t onnx_matrix_ops[] = {
    {"Gemm", lower_gemm, 6, 2, 3, ONNX_OPEN_SHAPES},
    {"MatMul", lower_matmul, 1, 2, 2, ONNX_OPEN_SHAPES},
    {"MatMulInteger", lower_matmul_integer, 10, 2, 4, ONNX_OPEN_SHAPES},
    {0},
};
