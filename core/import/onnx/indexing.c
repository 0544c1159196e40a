#include "core/import/onnx/indexing.h"

/* Each place is sent to the entry that its rank among them gives, and all the others to a spare
 * first entry. */
ged_value_t *onnx_true_places(onnx_node_t *n, ged_value_t *x) {
  ged_dim_t size = dim_count(n, x);
  ged_value_t *chosen = cast(n, cast(n, RESHAPE(n, x, size), GED_BOOL), GED_I64);
  ged_value_t *ranks = mul(n, chosen, ged_emit_with(n->b, GED_OP_CUMSUM, chosen, GED_INT(0)));
  ged_value_t *places = onnx_full(n, &(ged_type_t){GED_I64, 1, {dim_add(n, size, 1)}}, 0);
  places = onnx_scatter(n, GED_SCATTER_ASSIGN, places, ranks, onnx_iota(n, size, 0, 1), 0);
  ged_value_t *total = onnx_reduce(n, GED_OP_REDUCE_SUM, chosen, 1);
  const ged_dim_t *count = ged_emit_measure(n->b, total, ONNX_UNSIGNED);
  return count ? onnx_slice(n, places, 0, 1, 1, *count) : NULL;
}
