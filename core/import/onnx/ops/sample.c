/* Reading x[N, C, spatial...] at the points of a grid or of a deformed kernel, and making grids. */
#include "core/import/onnx/sampler.h"

/* From -1 to 1 over an axis, into elements. */
static ged_value_t *in_elements(import_node_t *n, ged_value_t *at, ged_dim_t size, bool corners) {
  ged_value_t *half = scaled(n, emit_dim_value(n, dim_sub(n, size, corners), dtype_of(at)), 0.5);
  at = mul(n, with(n, GED_OP_ADD, at, 1), half);
  return corners ? at : with(n, GED_OP_SUB, at, 0.5);
}

static ged_value_t *lower_grid_sample(import_node_t *n) {
  static const char *const methods[] = {"linear", "nearest", "cubic", "bilinear", "", "bicubic"};
  static const char *const paddings[] = {"zeros", "border", "reflection"};
  ged_value_t *x = n->in[0], *grid = n->in[1], *positions[MAX_SPATIAL];
  int rank = rank_of(x);
  sampler_t s = {(sample_method_t)(ONNX_CHOOSE(n, "mode", methods) % 3),
                 (sample_outside_t)ONNX_CHOOSE(n, "padding_mode", paddings),
                 onnx_flag(n, "align_corners", false), .spatial = rank - 2, x->type.dims + 2};
  if (!import_check_rank(n, "X", x, 3, 2 + MAX_SPATIAL)) return NULL;
  if (rank_of(grid) != rank || !need_equal(n, extent(grid, 0), extent(x, 0)) ||
      !need_equal(n, extent(grid, rank - 1), s.spatial))
    return import_fail(n, "the grid, %s, does not fit %s", TYPE_TEXT(n, grid), TYPE_TEXT(n, x));
  if (s.method != SAMPLE_NEAREST && !is_float(x))
    return import_unsupported(n, "only mode \"nearest\" is supported for integers");
  s.image = RESHAPE(n, x, extent(x, 0), extent(x, 1), dim_span(n, x, 2, rank));
  ged_value_t *points =
      RESHAPE(n, grid, extent(x, 0), 1, dim_span(n, grid, 1, rank - 1), s.spatial);
  ged_type_t shape = n->in[0]->type;
  for (int axis = 0; axis < s.spatial; axis++) { /* A point lists the innermost axis first. */
    ged_value_t *at = emit_pick(n, points, 3, s.spatial - 1 - axis);
    positions[axis] = in_elements(n, at, s.extents[axis], s.align_corners);
    shape.dims[2 + axis] = extent(grid, 1 + axis);
  }
  return reshape_as(n, onnx_sample(n, &s, positions), &shape);
}

/* Each element's position from -1 to 1, along one axis of `shape`. */
static ged_value_t *grid_line(import_node_t *n, const ged_type_t *shape, int axis) {
  bool corners = onnx_flag(n, "align_corners", false);
  ged_dim_t span = dim_max(n, dim_sub(n, shape->dims[axis], corners), 1);
  ged_value_t *at = cast(n, emit_iota(n, shape->dims[axis], axis, shape->rank), shape->dtype);
  at = with(n, GED_OP_ADD, scaled(n, at, 2), !corners);
  at = divide(n, at, emit_dim_value(n, span, shape->dtype));
  return emit_expand(n, with(n, GED_OP_SUB, at, 1), shape);
}

static ged_value_t *lower_affine_grid(import_node_t *n) {
  ged_value_t *theta = n->in[0];
  import_dims_t size = import_dims(n, n->in[1], 0);
  int spatial = (int)size.count - 2;
  ged_type_t image;
  if (!import_check_range(n, "the length of size", spatial + 2, 4, 2 + MAX_SPATIAL) ||
      !import_make_type(n, dtype_of(theta), size.data + 2, (size_t)spatial, &image))
    return NULL;
  if (!need_shape(n, &theta->type, &(ged_type_t){0, 3, {size.data[0], spatial, spatial + 1}}))
    return import_fail(n, "theta, %s, does not fit size %s", TYPE_TEXT(n, theta),
                       import_dims_text(n, size));
  ged_value_t *columns[MAX_SPATIAL + 1];
  ged_dim_t dims[2 + MAX_SPATIAL] = {extent(theta, 0)};
  for (int axis = 0; axis < spatial; axis++) {
    columns[spatial - 1 - axis] = grid_line(n, &image, axis);
    dims[1 + axis] = image.dims[axis];
  }
  columns[spatial] = emit_full(n, &image, 1);
  dims[1 + spatial] = spatial;
  ged_value_t *points = emit_stack(n, columns, (size_t)spatial + 1, spatial);
  points = RESHAPE(n, points, dim_count(n, *columns), spatial + 1);
  return emit_reshape(n, emit_matmul(n, points, TRANSPOSE(n, theta, 0, 2, 1)), dims, size.count);
}

/* Where a plain convolution with the result `y` reads along axis i: [taps * outputs]. */
static ged_value_t *regular_positions(import_node_t *n, const window_t *w, const ged_type_t *y,
                                      int i) {
  ged_type_t all = {0, 2 * w->count};
  for (int axis = 0; axis < w->count; axis++) {
    all.dims[axis] = w->kernel[axis];
    all.dims[w->count + axis] = y->dims[2 + axis];
  }
  ged_value_t *tap = scaled(n, emit_iota(n, w->kernel[i], i, all.rank), (double)w->dilations[i]);
  ged_value_t *output = emit_iota(n, y->dims[2 + i], w->count + i, all.rank);
  output = with(n, GED_OP_SUB, scaled(n, output, (double)w->strides[i]), (double)w->before[i]);
  return emit_along(n, emit_expand(n, cast(n, add(n, tap, output), y->dtype), &all), 0, 1);
}

/* An operand with the images and positions of `y`, and this many channels. */
static ged_value_t *per_output(import_node_t *n, const char *what, ged_value_t *value, ged_type_t y,
                               ged_dim_t channels) {
  y.dims[1] = channels;
  if (need_shape(n, &value->type, &y)) return value;
  return import_fail(n, "%s is %s, and needs shape %s", what, TYPE_TEXT(n, value),
                     import_dims_text(n, (import_dims_t){y.dims, (size_t)y.rank}));
}

/* Samples the columns of the convolution, and multiplies them by the filter. The plain convolution
 * checks the node and gives its shape; nothing reads its result. */
static ged_value_t *lower_deform_conv(import_node_t *n) {
  enum { X, W, OFFSET, BIAS, MASK };
  window_t w;
  if (!window_read(n, n->in[X], n->in[W], &w)) return NULL;
  int64_t groups = window_groups(n), sets = onnx_int(n, "offset_group", 1);
  ged_value_t *x = n->in[X], *plain = window_emit(n, GED_OP_CONV, n->in, &w, GED_INT(groups));
  if (!import_check_range(n, "offset_group", sets, 1, INT32_MAX)) return NULL;
  const ged_type_t *y = &plain->type;
  ged_dim_t taps = dim_span(n, n->in[W], 2, y->rank), outputs = dim_span(n, plain, 2, y->rank);
  ged_dim_t images = dim_mul(n, y->dims[0], sets), points = dim_mul(n, taps, outputs);
  ged_value_t *offsets =
      per_output(n, "the offset", n->in[OFFSET], *y, dim_mul(n, taps, sets * w.count));
  offsets = RESHAPE(n, offsets, images, taps, w.count, outputs);
  ged_value_t *positions[MAX_SPATIAL];
  for (int i = 0; i < w.count; i++) {
    positions[i] = RESHAPE(n, emit_pick(n, offsets, 2, i), images, 1, points);
    positions[i] = add(n, positions[i], regular_positions(n, &w, y, i));
  }
  sampler_t s = {SAMPLE_LINEAR, OUTSIDE_ZEROS, .spatial = w.count, w.input};
  s.image = RESHAPE(n, x, images, dim_div(n, extent(x, 1), sets), dim_span(n, x, 2, y->rank));
  ged_value_t *columns = onnx_sample(n, &s, positions);
  if (n->in[MASK]) {
    ged_value_t *mask = per_output(n, "the mask", n->in[MASK], *y, dim_mul(n, taps, sets));
    columns = mul(n, columns, RESHAPE(n, mask, images, 1, points));
  }
  ged_dim_t depth = dim_span(n, n->in[W], 1, y->rank);
  columns = RESHAPE(n, columns, y->dims[0], groups, depth, outputs);
  ged_value_t *filter = RESHAPE(n, n->in[W], groups, y->dims[1] / groups, depth);
  ged_value_t *sums = reshape_as(n, emit_matmul(n, filter, columns), y);
  return n->in[BIAS] ? add(n, sums, emit_per_index(n, "the bias", n->in[BIAS], sums, 1)) : sums;
}

const onnx_operator_t onnx_sample_ops[] = {
    {"AffineGrid", lower_affine_grid, 20, 2, 2, ONNX_REAL | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"DeformConv", lower_deform_conv, 19, 3, 5, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"GridSample", lower_grid_sample, 16, 2, 2, ONNX_WIDENS | ONNX_OPEN_SHAPES},
    {0},
};
