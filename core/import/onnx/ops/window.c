/* Convolutions and pools. */
#include "core/import/onnx/window.h"
#include "core/import/onnx/indexing.h"

/* About how many nodes finding the indices takes for each place of the kernel. */
enum { STEPS_PER_TAP = 8 };

static ged_value_t *lower_conv(onnx_node_t *n) {
  return window_convolve(n, n->in[0], n->in[1], n->in[2]);
}

/* The extent that the windows at all of an axis's elements cover. */
static ged_dim_t covered(onnx_node_t *n, ged_dim_t input, int64_t stride, int64_t reach) {
  return dim_add(n, dim_mul(n, dim_sub(n, input, 1), stride), reach);
}

static ged_value_t *lower_conv_transpose(onnx_node_t *n) {
  window_t w;
  ged_dim_t extra[MAX_SPATIAL];
  if (!window_read(n, n->in[0], n->in[1], &w)) return NULL;
  window_read_list(n, "output_padding", w.count, 0, INT32_MAX, extra);
  onnx_ints_t shape = onnx_ints(n, "output_shape");
  if (shape.count == (size_t)w.count + 2) shape = (onnx_ints_t){shape.data + 2, shape.count - 2};
  if (shape.count && !onnx_check_count(n, "output_shape", shape.count, (size_t)w.count))
    return NULL;
  for (int i = 0; i < w.count; i++) {
    if (shape.count && !onnx_check_range(n, "output_shape", shape.data[i], 0, ONNX_MAX_EXTENT))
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
  return n->in[2] ? add(n, y, onnx_per_index(n, "the bias", n->in[2], y, 1)) : y;
}

/* Col2Im's columns are [images, places in a block, blocks]. */
typedef struct {
  window_t w;
  ged_dim_t images, taps;
  ged_dim_t grid[MAX_SPATIAL]; /* Blocks along each axis. */
} columns_t;

/* Adds each entry to its place in the padded image. */
static ged_value_t *scatter_columns(onnx_node_t *n, const columns_t *c) {
  const window_t *w = &c->w;
  ged_type_t padded = {dtype_of(n->in[0]), 1 + w->count, {c->images}};
  ged_value_t *places = ged_emit_scalar(n->b, GED_I64, 0);
  for (int i = 0; i < w->count; i++) {
    padded.dims[1 + i] = dim_add(n, w->input[i], w->before[i] + w->after[i]);
    ged_value_t *tap = onnx_iota(n, w->kernel[i], i, 2 * w->count);
    ged_value_t *block = onnx_iota(n, c->grid[i], w->count + i, 2 * w->count);
    places = mul(n, places, onnx_dim_value(n, padded.dims[1 + i], GED_I64));
    places = add(n, places, scaled(n, tap, (double)w->dilations[i]));
    places = add(n, places, scaled(n, block, (double)w->strides[i]));
  }
  ged_value_t *zeros = onnx_full(n, &padded, 0);
  ged_value_t *entries = RESHAPE(n, n->in[0], c->images, dim_count(n, places));
  places = onnx_expand(n, onnx_along(n, places, 1, 2), onnx_type(entries));
  zeros = RESHAPE(n, zeros, c->images, dim_span(n, zeros, 1, padded.rank));
  ged_value_t *y =
      reshape_as(n, onnx_scatter(n, GED_SCATTER_ADD, zeros, places, entries, 1), &padded);
  for (int i = 0; i < w->count; i++) y = onnx_slice(n, y, 1 + i, w->before[i], 1, w->input[i]);
  return y;
}

static ged_value_t *lower_col2im(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_dims_t image = onnx_dims(n, n->in[1], 0), block = onnx_dims(n, n->in[2], 0);
  if (!onnx_check_range(n, "the length of image_shape", (int64_t)image.count, 1, MAX_SPATIAL) ||
      !onnx_check_count(n, "block_shape", block.count, image.count) ||
      !onnx_check_rank(n, "the input", x, 3, 3))
    return NULL;
  columns_t c = {{(int)image.count, .input = image.data}, .taps = 1};
  window_read_spacing(n, &c.w);
  ged_type_t result = {0, 2 + c.w.count, {extent(x, 0)}};
  for (int i = 0; i < c.w.count; i++) {
    if (!onnx_check_dim(n, "block_shape", block.data[i], 1, MAX_STEP) ||
        !onnx_check_dim(n, "image_shape", image.data[i], 1, INT32_MAX))
      return NULL;
    c.taps = dim_mul(n, c.taps, c.w.kernel[i] = block.data[i]);
    result.dims[2 + i] = image.data[i];
    ged_dim_t padded = dim_add(n, image.data[i], c.w.before[i] + c.w.after[i]);
    ged_dim_t room = dim_sub(n, padded, covered(n, block.data[i], c.w.dilations[i], 1));
    const char *reason = "the block is larger than the padded image";
    if (!need_at_most(n, 0, room, reason)) return onnx_fail(n, "%s", reason);
    c.grid[i] = dim_add(n, dim_div(n, room, c.w.strides[i]), 1);
  }
  result.dims[1] = dim_div(n, extent(x, 1), c.taps);
  c.images = dim_mul(n, result.dims[0], result.dims[1]);
  return reshape_as(n, scatter_columns(n, &c), &result);
}

static ged_value_t *pool(onnx_node_t *n, ged_opcode_t op, ged_value_t *x, window_t *w) {
  window_auto_pad(n, w);
  window_t rounded = window_round_up(n, *w);
  return window_emit(n, op, &x, &rounded, GED_INTS(w->kernel, w->count));
}

/* The element of each window at one place of the kernel, from an x that is already padded. */
static ged_value_t *tap_of(onnx_node_t *n, ged_value_t *x, const window_t *w, int64_t tap,
                           const ged_value_t *y) {
  for (int i = w->count - 1; i >= 0; tap /= w->kernel[i--])
    x = onnx_slice(n, x, 2 + i, tap % w->kernel[i] * w->dilations[i], w->strides[i],
                   extent(y, 2 + i));
  return x;
}

/* Each element's place in its own channel, which may count as column-major: [1, 1, ...]. */
static ged_value_t *number_elements(onnx_node_t *n, const ged_value_t *x, bool by_columns) {
  ged_type_t stored = x->type;
  int64_t perm[2 + MAX_SPATIAL];
  for (int axis = 0; axis < stored.rank; axis++) {
    perm[axis] = by_columns && axis >= 2 ? stored.rank + 1 - axis : axis;
    stored.dims[axis] = axis < 2 ? 1 : extent(x, (int)perm[axis]);
  }
  ged_value_t *places = reshape_as(n, onnx_iota(n, dim_span(n, x, 2, stored.rank), 0, 1), &stored);
  return onnx_transpose(n, places, perm, (size_t)stored.rank);
}

/* Where in the flattened input each window's first maximum is. NaN counts as the greatest. */
static ged_value_t *max_indices(onnx_node_t *n, const window_t *w, ged_value_t *y) {
  ged_value_t *x = n->in[0];
  ged_value_t *places = number_elements(n, x, onnx_flag(n, "storage_order", false));
  int64_t taps = 1;
  for (int i = 0; i < w->count; i++) {
    x = onnx_pad_axis(n, x, 2 + i, w->before[i], w->after[i], 0);
    places = onnx_pad_axis(n, places, 2 + i, w->before[i], w->after[i], -1);
    taps = ged_dim_mul(NULL, taps, w->kernel[i]);
  }
  if (!onnx_unroll(n, ged_dim_mul(NULL, taps, STEPS_PER_TAP))) return NULL;
  ged_value_t *indices = like(n, places, -1);
  while (taps-- > 0) {
    ged_value_t *place = tap_of(n, places, w, taps, y);
    ged_value_t *inside = less(n, like(n, place, -1), place);
    ged_value_t *value = tap_of(n, x, w, taps, y), *wins = equal(n, value, y);
    if (is_float(x)) wins = binary(n, GED_OP_OR, wins, unary(n, GED_OP_IS_NAN, value));
    indices = where(n, binary(n, GED_OP_AND, inside, wins), place, indices);
  }
  ged_value_t *channel =
      mul(n, onnx_iota(n, extent(x, 0), 0, rank_of(x)), onnx_dim_value(n, extent(x, 1), GED_I64));
  channel = add(n, channel, onnx_iota(n, extent(x, 1), 1, rank_of(x)));
  ged_value_t *plane = onnx_dim_value(n, dim_span(n, n->in[0], 2, rank_of(x)), GED_I64);
  return where(n, with(n, GED_OP_LESS, indices, 0), indices,
               add(n, mul(n, channel, plane), indices));
}

static ged_value_t *lower_max_pool(onnx_node_t *n) {
  window_t w;
  if (!window_read(n, n->in[0], NULL, &w)) return NULL;
  onnx_ignore(n, "storage_order"); /* It concerns only the indices. */
  ged_value_t *y = pool(n, GED_OP_MAX_POOL, n->in[0], &w);
  w = window_round_up(n, w);
  if (onnx_wants(n, 1)) onnx_set(n, 1, max_indices(n, &w, y));
  return y;
}

static ged_value_t *lower_max_unpool(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  if (!onnx_check_rank(n, "X", x, 3, GED_MAX_RANK) || !onnx_require(n, "kernel_shape")) return NULL;
  ged_type_t type = x->type;
  int spatial = type.rank - 2;
  int64_t kernel[GED_MAX_RANK], strides[GED_MAX_RANK], pads[2 * GED_MAX_RANK];
  window_read_list(n, "kernel_shape", spatial, 1, INT32_MAX, kernel);
  window_read_list(n, "strides", spatial, 1, MAX_STEP, strides);
  window_read_list(n, "pads", 2 * spatial, 0, INT32_MAX, pads);
  for (int i = 0; i < spatial; i++)
    type.dims[2 + i] =
        covered(n, extent(x, 2 + i), strides[i], kernel[i] - pads[i] - pads[spatial + i]);
  onnx_dims_t shape = onnx_dims(n, n->in[2], 0);
  if (shape.given && !onnx_make_type(n, dtype_of(x), shape.data, shape.count, &type)) return NULL;
  ged_value_t *zeros = onnx_along(n, onnx_full(n, &type, 0), 0, 1);
  ged_value_t *places = onnx_along(n, n->in[1], 0, 1), *values = onnx_along(n, x, 0, 1);
  return reshape_as(n, onnx_scatter(n, GED_SCATTER_ASSIGN, zeros, places, values, 0), &type);
}

/* Turns means over the input's elements into sums or, if `padded_mean`, into means that count the
 * padding. */
static ged_value_t *reweigh(onnx_node_t *n, ged_value_t *means, const window_t *w,
                            bool padded_mean) {
  bool pads = false, may_miss = false; /* A window that misses the input has no mean. */
  for (int i = 0; i < w->count; i++) {
    int64_t most = ged_dim_most(dim_table(n), dim_max(n, w->before[i], w->after[i]));
    pads |= most > 0;
    may_miss |= most >= w->kernel[i];
  }
  if (padded_mean && !pads) return means;
  ged_value_t *y = onnx_widen(n, means), *factor = window_counts(n, w, y, false);
  if (padded_mean) factor = divide(n, factor, window_counts(n, w, y, true));
  y = mul(n, y, factor);
  if (may_miss) y = where(n, with(n, GED_OP_EQUAL, factor, 0), like(n, y, 0), y);
  return cast(n, y, dtype_of(means));
}

static ged_value_t *lower_average_pool(onnx_node_t *n) {
  window_t w;
  if (!window_read(n, n->in[0], NULL, &w)) return NULL;
  ged_value_t *y = pool(n, GED_OP_AVG_POOL, n->in[0], &w);
  return onnx_flag(n, "count_include_pad", false) ? reweigh(n, y, &w, true) : y;
}

static double norm_order(onnx_node_t *n) {
  int64_t p = onnx_int(n, "p", 2);
  return onnx_check_range(n, "p", p, 1, INT32_MAX) ? (double)p : 1;
}

static ged_value_t *norm_terms(onnx_node_t *n) {
  return with(n, GED_OP_POW, unary(n, GED_OP_ABS, n->in[0]), norm_order(n));
}

static ged_value_t *lower_lp_pool(onnx_node_t *n) {
  window_t w;
  if (!window_read(n, n->in[0], NULL, &w)) return NULL;
  ged_value_t *sums = reweigh(n, pool(n, GED_OP_AVG_POOL, norm_terms(n), &w), &w, false);
  return with(n, GED_OP_POW, sums, 1 / norm_order(n));
}

static ged_value_t *reduce_image(onnx_node_t *n, ged_value_t *x) {
  if (!onnx_check_rank(n, "X", x, 2, GED_MAX_RANK)) return NULL;
  return onnx_reduce(n, n->op->core, x, axis_range(2, rank_of(x)));
}

static ged_value_t *lower_global_pool(onnx_node_t *n) { return reduce_image(n, n->in[0]); }

static ged_value_t *lower_global_lp_pool(onnx_node_t *n) {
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
