/* Unique, by sorting the slices along an axis, which are the rows of a matrix here. */
#include "core/import/lower/indexing.h"
#include "core/import/onnx/iterate.h"

static ged_value_t *sorting(import_node_t *n, ged_value_t *keys) {
  return emit_ranking(n, keys, 0, extent(keys, 0), false);
}

/* The sort is stable, so going from the last column to the first orders whole rows. */
static void sort_by_column(import_node_t *n, onnx_loop_t *loop, ged_value_t *column) {
  ged_value_t *keys = emit_gather(n, emit_gather(n, *loop->fixed, column, 1), *loop->carried, 0);
  *loop->carried = emit_gather(n, *loop->carried, sorting(n, keys), 0);
}

/* Whether each of the sorted rows differs from the one before. */
static ged_value_t *starts_group(import_node_t *n, ged_value_t *rows) {
  ged_value_t *places = emit_iota(n, extent(rows, 0), 0, 1);
  ged_value_t *before = emit_gather(n, rows, with(n, GED_OP_SUB, places, 1), 0);
  ged_value_t *differs = unary(n, GED_OP_NOT, equal(n, rows, before));
  differs = emit_squeeze(n, emit_reduce(n, GED_OP_REDUCE_MAX, differs, 1U << 1), 1U << 1);
  return binary(n, GED_OP_OR, differs, with(n, GED_OP_EQUAL, places, 0));
}

/* values[i] at order[i], for an order that is a permutation. */
static ged_value_t *placed(import_node_t *n, ged_value_t *values, ged_value_t *order) {
  return emit_scatter(n, GED_SCATTER_ASSIGN, values, order, values, 0);
}

static ged_value_t *lower_unique(import_node_t *n) {
  ged_value_t *x = onnx_has(n, "axis") ? n->in[0] : emit_along(n, n->in[0], 0, 1);
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  ged_value_t *rows = emit_move_axis(n, x, axis, 0);
  rows = RESHAPE(n, rows, extent(rows, 0), dim_span(n, rows, 1, rank_of(rows)));
  if (is_float(rows)) rows = with(n, GED_OP_ADD, rows, 0); /* -0 sorts as 0. */
  onnx_loop_t loop = {{emit_iota(n, extent(rows, 0), 0, 1)}, {rows}, .backwards = true};
  onnx_iterate(n, extent(rows, 1), sort_by_column, &loop);
  ged_value_t *order = *loop.carried, *starts = starts_group(n, emit_gather(n, rows, order, 0));
  ged_value_t *firsts = emit_gather(n, order, emit_true_places(n, starts), 0);
  ged_value_t *groups = ged_emit_with(n->b, GED_OP_CUMSUM, cast(n, starts, GED_I64), GED_INT(0));
  groups = placed(n, with(n, GED_OP_SUB, groups, 1), order);
  if (!onnx_flag(n, "sorted", true)) {
    ged_value_t *by_first = sorting(n, firsts);
    groups = emit_gather(n, placed(n, emit_iota(n, extent(firsts, 0), 0, 1), by_first), groups, 0);
    firsts = emit_gather(n, firsts, by_first, 0);
  }
  ged_value_t *zeros = emit_full(n, type_of(firsts), 0), *ones = emit_full(n, type_of(groups), 1);
  onnx_set(n, 1, firsts);
  onnx_set(n, 2, groups);
  onnx_set(n, 3, emit_scatter(n, GED_SCATTER_ADD, zeros, groups, ones, 0));
  return emit_gather(n, x, firsts, axis);
}

const onnx_operator_t onnx_unique_ops[] = {
    {"Unique", lower_unique, 11, 1, 1, ONNX_OPEN_SHAPES},
    {0},
};
