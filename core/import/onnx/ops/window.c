/* Convolutions and pools. */
#include "core/import/onnx/window.h"
#include "core/import/lower/indexing.h"
#include "core/import/lower/pool.h"

static ged_value_t *lower_conv(import_node_t *n) {
  return onnx_convolve(n, n->in[0], n->in[1], n->in[2]);
}

/* The extent that the windows at all of an axis's elements cover. */
static ged_dim_t covered(import_node_t *n, ged_dim_t input, int64_t stride, int64_t reach) {
  return dim_add(n, dim_mul(n, dim_sub(n, input, 1), stride), reach);
}

static ged_value_t *lower_conv_transpose(import_node_t *n) {
  window_t w;
  ged_dim_t extra[MAX_SPATIAL];
  if (!window_read(n, n->in[0], n->in[1], &w)) return NULL;
  window_read_list(n, "output_padding", w.count, 0, INT32_MAX, extra);
  import_ints_t shape = onnx_ints(n, "output_shape");
  if (shape.count == (size_t)w.count + 2) shape = (import_ints_t){shape.data + 2, shape.count - 2};
  if (shape.count && !import_check_count(n, "output_shape", shape.count, (size_t)w.count))
    return NULL;
  for (int i = 0; i < w.count; i++) {
    if (shape.count && !import_check_range(n, "output_shape", shape.data[i], 0, IMPORT_MAX_EXTENT))
      return NULL;
    if (shape.count || w.auto_pad >= PAD_SAME_UPPER) {
      ged_dim_t full = covered(n, w.input[i], w.strides[i], window_reach(&w, i) + extra[i]);
      ged_dim_t wanted = shape.count ? shape.data[i] : dim_mul(n, w.input[i], w.strides[i]);
      window_share_padding(n, &w, i, dim_max(n, dim_sub(n, full, wanted), 0));
      if (shape.count) extra[i] = dim_add(n, extra[i], dim_max(n, dim_sub(n, wanted, full), 0));
    }
    w.after[i] = dim_sub(n, w.after[i], extra[i]);
  }
  ged_value_t *y = window_emit(n, GED_OP_CONV_TRANSPOSE, n->in, &w, GED_INT(window_groups(n)));
  return n->in[2] ? add(n, y, emit_per_index(n, "the bias", n->in[2], y, 1)) : y;
}

/* Col2Im's columns are [images, places in a block, blocks]. */
typedef struct {
  window_t w;
  ged_dim_t images, taps;
  ged_dim_t grid[MAX_SPATIAL]; /* Blocks along each axis. */
} columns_t;

/* Adds each entry to its place in the padded image. */
static ged_value_t *scatter_columns(import_node_t *n, const columns_t *c) {
  const window_t *w = &c->w;
  ged_type_t padded = {dtype_of(n->in[0]), 1 + w->count, {c->images}};
  ged_value_t *places = ged_emit_scalar(n->b, GED_I64, 0);
  for (int i = 0; i < w->count; i++) {
    padded.dims[1 + i] = dim_add(n, w->input[i], w->before[i] + w->after[i]);
    ged_value_t *tap = emit_iota(n, w->kernel[i], i, 2 * w->count);
    ged_value_t *block = emit_iota(n, c->grid[i], w->count + i, 2 * w->count);
    places = mul(n, places, emit_dim_value(n, padded.dims[1 + i], GED_I64));
    places = add(n, places, scaled(n, tap, (double)w->dilations[i]));
    places = add(n, places, scaled(n, block, (double)w->strides[i]));
  }
  ged_value_t *zeros = emit_full(n, &padded, 0);
  ged_value_t *entries = RESHAPE(n, n->in[0], c->images, dim_count(n, places));
  places = emit_expand(n, emit_along(n, places, 1, 2), type_of(entries));
  zeros = RESHAPE(n, zeros, c->images, dim_span(n, zeros, 1, padded.rank));
  ged_value_t *y =
      reshape_as(n, emit_scatter(n, GED_SCATTER_ADD, zeros, places, entries, 1), &padded);
  for (int i = 0; i < w->count; i++) y = emit_slice(n, y, 1 + i, w->before[i], 1, w->input[i]);
  return y;
}

static ged_value_t *lower_col2im(import_node_t *n) {
  ged_value_t *x = n->in[0];
  import_dims_t image = import_dims(n, n->in[1], 0), block = import_dims(n, n->in[2], 0);
  if (!import_check_range(n, "the length of image_shape", (int64_t)image.count, 1, MAX_SPATIAL) ||
      !import_check_count(n, "block_shape", block.count, image.count) ||
      !import_check_rank(n, "the input", x, 3, 3))
    return NULL;
  columns_t c = {{(int)image.count, .input = image.data}, .taps = 1};
  window_read_spacing(n, &c.w);
  ged_type_t result = {0, 2 + c.w.count, {extent(x, 0)}};
  for (int i = 0; i < c.w.count; i++) {
    if (!import_check_dim(n, "block_shape", block.data[i], 1, MAX_STEP) ||
        !import_check_dim(n, "image_shape", image.data[i], 1, INT32_MAX))
      return NULL;
    c.taps = dim_mul(n, c.taps, c.w.kernel[i] = block.data[i]);
    result.dims[2 + i] = image.data[i];
    ged_dim_t padded = dim_add(n, image.data[i], c.w.before[i] + c.w.after[i]);
    ged_dim_t room = dim_sub(n, padded, covered(n, block.data[i], c.w.dilations[i], 1));
    const char *reason = "the block is larger than the padded image";
    if (!need_at_most(n, 0, room, reason)) return import_fail(n, "%s", reason);
    c.grid[i] = dim_add(n, dim_div(n, room, c.w.strides[i]), 1);
  }
  result.dims[1] = dim_div(n, extent(x, 1), c.taps);
  c.images = dim_mul(n, result.dims[0], result.dims[1]);
  return reshape_as(n, scatter_columns(n, &c), &result);
}

static ged_value_t *lower_max_pool(import_node_t *n) {
  window_t w;
  if (!window_read_pool(n, n->in[0], &w)) return NULL;
  bool by_columns = onnx_flag(n, "storage_order", false);
  ged_value_t *y = emit_pool(n, GED_OP_MAX_POOL, n->in[0], w);
  if (onnx_wants(n, 1)) onnx_set(n, 1, emit_max_pool_indices(n, n->in[0], y, w, by_columns));
  return y;
}

static ged_value_t *lower_max_unpool(import_node_t *n) {
  ged_value_t *x = n->in[0];
  if (!import_check_rank(n, "X", x, 3, GED_MAX_RANK) || !onnx_require(n, "kernel_shape"))
    return NULL;
  ged_type_t type = x->type;
  int spatial = type.rank - 2;
  int64_t kernel[GED_MAX_RANK], strides[GED_MAX_RANK], pads[2 * GED_MAX_RANK];
  window_read_list(n, "kernel_shape", spatial, 1, INT32_MAX, kernel);
  window_read_list(n, "strides", spatial, 1, MAX_STEP, strides);
  window_read_list(n, "pads", 2 * spatial, 0, INT32_MAX, pads);
  for (int i = 0; i < spatial; i++)
    type.dims[2 + i] =
        covered(n, extent(x, 2 + i), strides[i], kernel[i] - pads[i] - pads[spatial + i]);
  import_dims_t shape = import_dims(n, n->in[2], 0);
  if (shape.given && !import_make_type(n, dtype_of(x), shape.data, shape.count, &type)) return NULL;
  ged_value_t *zeros = emit_along(n, emit_full(n, &type, 0), 0, 1);
  ged_value_t *places = emit_along(n, n->in[1], 0, 1), *values = emit_along(n, x, 0, 1);
  return reshape_as(n, emit_scatter(n, GED_SCATTER_ASSIGN, zeros, places, values, 0), &type);
}

static ged_value_t *lower_average_pool(import_node_t *n) {
  window_t w;
  if (!window_read_pool(n, n->in[0], &w)) return NULL;
  return emit_average_pool(n, n->in[0], w, onnx_flag(n, "count_include_pad", false));
}

static double norm_order(import_node_t *n) {
  int64_t p = onnx_int(n, "p", 2);
  return import_check_range(n, "p", p, 1, INT32_MAX) ? (double)p : 1;
}

static ged_value_t *norm_terms(import_node_t *n) {
  return with(n, GED_OP_POW, unary(n, GED_OP_ABS, n->in[0]), norm_order(n));
}

static ged_value_t *lower_lp_pool(import_node_t *n) {
  window_t w;
  if (!window_read_pool(n, n->in[0], &w)) return NULL;
  ged_value_t *sums = emit_sum_pool(n, norm_terms(n), w);
  return with(n, GED_OP_POW, sums, 1 / norm_order(n));
}

static ged_value_t *reduce_image(import_node_t *n, ged_value_t *x) {
  if (!import_check_rank(n, "X", x, 2, GED_MAX_RANK)) return NULL;
  return emit_reduce(n, n->op->core, x, axis_range(2, rank_of(x)));
}

static ged_value_t *lower_global_pool(import_node_t *n) { return reduce_image(n, n->in[0]); }

static ged_value_t *lower_global_lp_pool(import_node_t *n) {
  return with(n, GED_OP_POW, reduce_image(n, norm_terms(n)), 1 / norm_order(n));
}

const onnx_operator_t onnx_window_ops[] = {
    {"AveragePool", lower_average_pool, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"Col2Im", lower_col2im, 18, 3, 3, ONNX_WIDENS | ONNX_OPEN_SHAPES,
     ONNX_INPUT(1) | ONNX_INPUT(2)},
    {"Conv", lower_conv, 1, 2, 3, ONNX_OPEN_SHAPES},
    {"ConvTranspose", lower_conv_transpose, 1, 2, 3, ONNX_OPEN_SHAPES},
    {"GlobalAveragePool", lower_global_pool, 1, 1, 1, ONNX_OPEN_SHAPES, .core = GED_OP_REDUCE_MEAN},
    {"GlobalLpPool", lower_global_lp_pool, 2, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES,
     .core = GED_OP_REDUCE_SUM},
    {"GlobalMaxPool", lower_global_pool, 1, 1, 1, ONNX_OPEN_SHAPES, .core = GED_OP_REDUCE_MAX},
    {"LpPool", lower_lp_pool, 2, 1, 1, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"MaxPool", lower_max_pool, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"MaxUnpool", lower_max_unpool, 9, 2, 3, ONNX_OPEN_SHAPES, ONNX_INPUT(2)},
    {0},
};
