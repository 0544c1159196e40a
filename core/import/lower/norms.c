#include "core/import/lower/norms.h"

/* The shape of x from `axis` on. */
static ged_type_t row_of(const ged_value_t *x, int axis) {
  ged_type_t row = {dtype_of(x), rank_of(x) - axis};
  memcpy(row.dims, type_of(x)->dims + axis, (size_t)row.rank * sizeof *row.dims);
  return row;
}

/* x with the axes from `axis` on as one. */
static ged_value_t *as_rows(import_node_t *n, ged_value_t *x, int axis) {
  if (!x) return NULL;
  ged_type_t rows = x->type;
  rows.dims[axis] = dim_span(n, x, axis, rows.rank);
  rows.rank = axis + 1;
  return reshape_as(n, x, &rows);
}

/* A parameter that broadcasts to one row, as a vector of the row's length. */
static ged_value_t *as_vector(import_node_t *n, ged_value_t *parameter, const ged_type_t *row) {
  return as_rows(n, emit_expand(n, parameter, row), 0);
}

ged_value_t *emit_layer_norm(import_node_t *n, ged_value_t *x, int axis, ged_value_t *scale,
                             ged_value_t *bias, double epsilon) {
  scale = scale ? emit_fitting(n, "the scale", scale, x) : like(n, x, 1);
  bias = bias ? emit_fitting(n, "the bias", bias, x) : like(n, x, 0);
  if (!import_ok(n)) return NULL;
  ged_type_t type = x->type, row = row_of(x, axis);
  bool varies = rank_of(scale) > row.rank || rank_of(bias) > row.rank; /* From row to row. */
  if (varies || dtype_of(scale) != type.dtype || dtype_of(bias) != type.dtype) x = emit_widen(n, x);
  scale = cast(n, scale, dtype_of(x));
  bias = cast(n, bias, dtype_of(x));
  ged_value_t *inputs[3] = {as_rows(n, x, axis)};
  inputs[1] = as_vector(n, varies ? like(n, x, 1) : scale, &row);
  inputs[2] = as_vector(n, varies ? like(n, x, 0) : bias, &row);
  ged_value_t *y =
      reshape_as(n, ged_emit_composite(n->b, GED_OP_LAYER_NORM, inputs, &GED_REAL(epsilon)), &type);
  return cast(n, varies ? add(n, mul(n, y, scale), bias) : y, type.dtype);
}

ged_value_t *emit_rms_norm(import_node_t *n, ged_value_t *x, int axis, ged_value_t *scale,
                           double epsilon) {
  scale = emit_fitting(n, "the scale", scale, x);
  if (!import_ok(n)) return NULL;
  ged_type_t row = row_of(x, axis);
  bool varies = rank_of(scale) > row.rank; /* From row to row. */
  ged_value_t *inputs[2] = {as_rows(n, x, axis)};
  inputs[1] = as_vector(n, varies ? like(n, scale, 1) : scale, &row);
  ged_value_t *y = reshape_as(
      n, ged_emit_composite(n->b, GED_OP_RMS_NORM, inputs, &GED_REAL(epsilon)), &x->type);
  return varies ? mul(n, y, scale) : y;
}

row_statistics_t emit_row_statistics(import_node_t *n, ged_value_t *x, int axis, double epsilon) {
  x = emit_widen(n, x);
  ged_covariance_t rows = ged_emit_covariance(n->b, x, x, axis_range(axis, rank_of(x)));
  return (row_statistics_t){rows.mean_a,
                            ged_emit_inverse_deviation(n->b, rows.covariance, epsilon)};
}

static ged_value_t *per_row(import_node_t *n, ged_value_t *statistic, const ged_value_t *x,
                            int axis) {
  ged_type_t shape = *type_of(x);
  for (int i = axis; i < shape.rank; i++) shape.dims[i] = 1;
  return as_rows(n, emit_expand(n, cast(n, statistic, ged_widened_dtype(shape.dtype)), &shape),
                 axis);
}

norm_gradients_t emit_layer_norm_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                          int axis, ged_value_t *scale,
                                          row_statistics_t statistics) {
  ged_type_t row = row_of(x, axis);
  ged_value_t *inputs[5] = {as_rows(n, emit_shaped_as(n, "dy", dy, x), axis)};
  inputs[1] = as_rows(n, x, axis);
  inputs[2] = as_vector(n, scale, &row);
  inputs[3] = per_row(n, statistics.mean, x, axis);
  inputs[4] = per_row(n, statistics.inverse_deviation, x, axis);
  ged_value_t *results = ged_emit_composite(n->b, GED_OP_LAYER_NORM_GRADIENT, inputs, NULL);
  if (!results) return (norm_gradients_t){0};
  norm_gradients_t gradients = {reshape_as(n, results, &x->type)};
  gradients.dscale = reshape_as(n, results + 1, &row);
  gradients.dbias = reshape_as(n, results + 2, &row);
  return gradients;
}

ged_value_t *emit_per_channel(import_node_t *n, const char *what, ged_value_t *vector,
                              const ged_value_t *x, int axis) {
  return cast(n, emit_index_vector(n, what, vector, x, axis), ged_widened_dtype(dtype_of(x)));
}
