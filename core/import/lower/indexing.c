#include "core/import/lower/indexing.h"

#include "core/import/lower/axes.h"

/* Each place is sent to the entry that its rank among them gives, and all the others to a spare
 * first entry. */
ged_value_t *emit_true_places(import_node_t *n, ged_value_t *x) {
  ged_dim_t size = dim_count(n, x);
  ged_value_t *chosen = cast(n, cast(n, RESHAPE(n, x, size), GED_BOOL), GED_I64);
  ged_value_t *ranks = mul(n, chosen, ged_emit_with(n->b, GED_OP_CUMSUM, chosen, GED_INT(0)));
  ged_value_t *places = emit_full(n, &(ged_type_t){GED_I64, 1, {dim_add(n, size, 1)}}, 0);
  places = emit_scatter(n, GED_SCATTER_ASSIGN, places, ranks, emit_iota(n, size, 0, 1), 0);
  ged_value_t *total = emit_reduce(n, GED_OP_REDUCE_SUM, chosen, 1);
  const ged_dim_t *count = ged_emit_measure(n->b, total, IMPORT_UNSIGNED);
  return count ? emit_slice(n, places, 0, 1, 1, *count) : NULL;
}

ged_value_t *emit_arg_extreme(import_node_t *n, ged_opcode_t op, ged_value_t *x, int axis,
                              bool last) {
  if (extent(x, axis) == 0) return import_fail(n, "axis %d is empty", axis);
  bool largest = op == GED_OP_REDUCE_MAX;
  if (!largest && is_float(x)) { /* NaN wins either way, and TopK ranks it highest. */
    x = unary(n, GED_OP_NEG, x);
    largest = true;
  }
  import_check_dim(n, "k", 1, 0, extent(x, axis));
  ged_value_t *index = emit_ranking(n, last ? emit_reverse(n, x, axis) : x, axis, 1, largest);
  return last ? sub(n, emit_dim_value(n, dim_sub(n, extent(x, axis), 1), GED_I64), index) : index;
}

static ged_value_t *cumulate(import_node_t *n, ged_value_t *x, int axis, bool exclusive,
                             bool reverse) {
  if (reverse) x = emit_reverse(n, x, axis);
  if (exclusive) x = emit_slice(n, emit_pad_axis(n, x, axis, 1, 0, 0), axis, 0, 1, extent(x, axis));
  x = ged_emit_with(n->b, GED_OP_CUMSUM, x, GED_INT(axis));
  return reverse ? emit_reverse(n, x, axis) : x;
}

ged_value_t *emit_cumsum(import_node_t *n, ged_value_t *x, ged_value_t *along, bool exclusive,
                         bool reverse) {
  ged_dim_t axis = import_open_axis(n, import_dim(n, along, IMPORT_SIGNED, 0), rank_of(x));
  if (ged_dim_known(axis)) return cumulate(n, x, (int)axis, exclusive, reverse);
  return reshape_as(n, cumulate(n, emit_around_axis(n, x, axis), 1, exclusive, reverse),
                    type_of(x));
}

ged_value_t *emit_triangle(import_node_t *n, ged_value_t *x, ged_value_t *k, bool upper) {
  if (!import_check_rank(n, "the input", x, 2, GED_MAX_RANK)) return NULL;
  ged_value_t *rows = emit_iota(n, extent(x, rank_of(x) - 2), 0, 2);
  ged_value_t *diagonal = sub(n, emit_iota(n, extent(x, rank_of(x) - 1), 1, 2), rows);
  ged_value_t *kept =
      upper ? binary(n, GED_OP_LESS_EQUAL, k, diagonal) : binary(n, GED_OP_LESS_EQUAL, diagonal, k);
  return where(n, kept, x, like(n, x, 0));
}
