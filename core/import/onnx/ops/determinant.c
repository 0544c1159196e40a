/* Det, by Gaussian elimination with partial pivoting, on all matrices at once. */
#include "core/import/lower/indexing.h"
#include "core/import/onnx/iterate.h"

enum { MATRICES, PRODUCT };

/* Swaps the row with the largest entry of column k into row k, and clears the column below it. */
static void eliminate(import_node_t *n, onnx_loop_t *loop, ged_value_t *k) {
  ged_value_t *a = loop->carried[MATRICES], *rows = emit_iota(n, extent(a, 1), 1, 3);
  k = RESHAPE(n, k, 1);
  ged_value_t *sizes = unary(n, GED_OP_ABS, emit_gather(n, a, k, 2));
  ged_value_t *best =
      emit_ranking(n, where(n, less(n, rows, k), like(n, a, -1), sizes), 1, 1, true);
  ged_value_t *swapped = where(n, equal(n, rows, best), k, rows);
  swapped = where(n, equal(n, rows, k), best, swapped);
  a = emit_gather_elements(n, a, emit_expand(n, swapped, type_of(a)), 1);
  ged_value_t *row = emit_gather(n, a, k, 1), *pivot = emit_gather(n, row, k, 2);
  ged_value_t *factors = divide(n, emit_gather(n, a, k, 2), pivot);
  factors = where(n, with(n, GED_OP_EQUAL, pivot, 0), pivot, factors);
  loop->carried[MATRICES] = sub(n, a, mul(n, factors, row)); /* Rows up to k are done with. */
  pivot = where(n, equal(n, best, k), pivot, unary(n, GED_OP_NEG, pivot));
  loop->carried[PRODUCT] = mul(n, loop->carried[PRODUCT], pivot);
}

static ged_value_t *lower_determinant(import_node_t *n) {
  ged_value_t *x = n->in[0];
  if (!import_check_rank(n, "X", x, 2, GED_MAX_RANK)) return NULL;
  ged_type_t shape = x->type;
  shape.rank -= 2;
  ged_dim_t count = dim_span(n, x, 0, shape.rank), size = extent(x, shape.rank);
  if (!need_equal(n, size, extent(x, shape.rank + 1)))
    return import_fail(n, "X, %s, does not hold square matrices", TYPE_TEXT(n, x));
  if (size == 0) return emit_full(n, &shape, 1);
  onnx_loop_t loop = {{cast(n, RESHAPE(n, x, count, size, size), GED_F64)}};
  loop.carried[PRODUCT] = emit_full(n, &(ged_type_t){GED_F64, 3, {count, 1, 1}}, 1);
  onnx_iterate(n, size, eliminate, &loop);
  return cast(n, reshape_as(n, loop.carried[PRODUCT], &shape), shape.dtype);
}

const onnx_operator_t onnx_determinant_ops[] = {
    {"Det", lower_determinant, 11, 1, 1, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {0},
};
