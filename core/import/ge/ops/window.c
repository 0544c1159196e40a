/* Convolutions and pools. Whatever their layouts, they are lowered as NCHW, between transposes.
 */
#include "core/import/ge/ops/ops.h"
#include "core/import/lower/pool.h"
#include "core/import/lower/window_gradient.h"

enum { RANK = 4, SPATIAL = 2 };

/* Each of N, C, H and W has that axis in the layout. A filter's features are its N. */
typedef const int64_t *layout_t;
static const int64_t nchw[] = {0, 1, 2, 3}, nhwc[] = {0, 3, 1, 2}, hwcn[] = {3, 2, 0, 1};

static layout_t image_layout(import_node_t *n) { return ge_channels_last(n) ? nhwc : nchw; }

static layout_t filter_layout(import_node_t *n) {
  static const char *const names[] = {"NCHW", "NHWC", "HWCN"};
  static const layout_t layouts[] = {nchw, nhwc, hwcn};
  if (!onnx_has(n, "filter_layout")) return ge_channels_last(n) ? hwcn : nchw;
  return layouts[ONNX_CHOOSE(n, "filter_layout", names)];
}

/* One image may come without its N. */
static ged_value_t *as_nchw(import_node_t *n, ged_value_t *x, layout_t layout) {
  if (rank_of(x) == RANK - 1) x = emit_unsqueeze(n, x, 0);
  return import_check_rank(n, "an operand", x, RANK, RANK) ? emit_transpose(n, x, layout, RANK)
                                                           : NULL;
}

static ged_value_t *from_nchw(import_node_t *n, ged_value_t *x, layout_t layout) {
  int64_t back[RANK];
  for (int axis = 0; axis < RANK; axis++) back[layout[axis]] = axis;
  return emit_transpose(n, x, back, RANK);
}

/* A result in the layout and the rank of an image that the op took. */
static ged_value_t *as_image(import_node_t *n, ged_value_t *y, const ged_value_t *image) {
  return emit_squeeze(n, from_nchw(n, y, image_layout(n)),
                      axis_range(0, rank_of(image) == RANK - 1));
}

/* Some entries of an attribute that lists four, or an empty list if it is not given. */
static import_ints_t pick(import_node_t *n, const char *name, const int64_t *places, size_t count) {
  import_ints_t list = onnx_ints(n, name);
  if (!list.given || !import_check_count(n, name, list.count, RANK)) return (import_ints_t){0};
  int64_t *picked = GED_NEW(n->importer->scratch, int64_t, count);
  for (size_t i = 0; i < count; i++) picked[i] = list.data[places[i]];
  return (import_ints_t){picked, count, true};
}

/* Strides and dilations follow the image's layout, and pads are top, bottom, left, right. */
static bool conv_window(import_node_t *n, const ged_value_t *x, const ged_value_t *filter,
                        window_t *w) {
  ge_only(n, "offset_x", 0);
  layout_t spatial = image_layout(n) + SPATIAL;
  window_lists_t lists = {.strides = pick(n, "strides", spatial, SPATIAL),
                          .dilations = pick(n, "dilations", spatial, SPATIAL),
                          .pads = pick(n, "pads", IMPORT_LIST(0, 2, 1, 3))};
  return window_make(n, &lists, x, filter, w);
}

static int64_t groups_of(import_node_t *n) {
  return window_check_groups(n, onnx_int(n, "groups", 1));
}

static ged_value_t *lower_conv(import_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n)),
              *filter = as_nchw(n, n->in[1], filter_layout(n));
  ged_value_t *bias = n->in[2] ? cast(n, n->in[2], dtype_of(x)) : NULL;
  window_t w;
  if (!conv_window(n, x, filter, &w)) return NULL;
  return as_image(n, window_convolve(n, x, filter, bias, w, groups_of(n)), n->in[0]);
}

/* A tensor of dy's type, of the shape that an input lists. */
static ged_value_t *stand_in(import_node_t *n, ged_value_t *sizes, const ged_value_t *dy,
                             layout_t layout) {
  import_dims_t shape = import_dims(n, sizes, IMPORT_UNSIGNED);
  ged_type_t type;
  return import_make_type(n, dtype_of(dy), shape.data, shape.count, &type)
             ? as_nchw(n, emit_full(n, &type, 0), layout)
             : NULL;
}

/* In NCHW. The first input lists its shape. */
static ged_value_t *input_gradient(import_node_t *n, ged_value_t *filter, ged_value_t *dy) {
  ged_value_t *x = stand_in(n, n->in[0], dy, image_layout(n));
  filter = as_nchw(n, filter, filter_layout(n));
  dy = as_nchw(n, dy, image_layout(n));
  window_t w;
  return conv_window(n, x, filter, &w) ? emit_conv_input_gradient(n, dy, x, filter, w, groups_of(n))
                                       : NULL;
}

static ged_value_t *lower_conv_input(import_node_t *n) {
  return as_image(n, input_gradient(n, n->in[1], n->in[2]), n->in[2]);
}

static ged_value_t *lower_conv_transpose(import_node_t *n) {
  onnx_ignore(n, "output_padding"); /* The listed shape includes it. */
  ged_value_t *y = input_gradient(n, n->in[2], n->in[1]);
  if (n->in[3] && y)
    y = add(n, y, emit_per_index(n, "the bias", cast(n, n->in[3], dtype_of(y)), y, 1));
  return as_image(n, y, n->in[1]);
}

static ged_value_t *lower_conv_filter(import_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n)),
              *filter = stand_in(n, n->in[1], n->in[2], filter_layout(n));
  ged_value_t *dy = as_nchw(n, n->in[2], image_layout(n));
  window_t w;
  if (!conv_window(n, x, filter, &w)) return NULL;
  return from_nchw(n, emit_conv_filter_gradient(n, dy, x, filter, w, groups_of(n)),
                   filter_layout(n));
}

static bool pool_window(import_node_t *n, const window_lists_t *lists, const ged_value_t *x,
                        window_t *w) {
  if (!onnx_require(n, "ksize") || !window_make(n, lists, x, NULL, w)) return false;
  w->ceil_mode = onnx_flag(n, "ceil_mode", false);
  return import_ok(n);
}

/* A max pool's lists are [1, h, w, 1], whatever the layout is. */
static bool max_pool_window(import_node_t *n, const ged_value_t *x, window_t *w) {
  window_lists_t lists = {
      pick(n, "ksize", IMPORT_LIST(1, 2)), pick(n, "strides", IMPORT_LIST(1, 2)),
      pick(n, "dilation", IMPORT_LIST(1, 2)), pick(n, "pads", IMPORT_LIST(1, 2, 1, 2))};
  return pool_window(n, &lists, x, w);
}

/* As in PyTorch, argmax holds each maximum's place in its own channel: row * width + column. */
static ged_value_t *lower_max_pool(import_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n));
  ged_dtype_t dtype = ge_dtype(n, "dtype", GED_I32);
  window_t w;
  if (!max_pool_window(n, x, &w)) return NULL;
  ged_value_t *y = emit_pool(n, GED_OP_MAX_POOL, x, w);
  if (onnx_wants(n, 1)) {
    if (dtype != GED_I32 && dtype != GED_I64)
      return import_unsupported(n, "argmax is supported only as i32 or i64");
    ged_value_t *plane = emit_dim_value(n, dim_max(n, dim_span(n, x, 2, RANK), 1), GED_I64);
    ged_value_t *places = as_image(n, emit_max_pool_indices(n, x, y, w, false), n->in[0]);
    onnx_set(n, 1, cast(n, binary(n, GED_OP_MOD, places, plane), dtype));
  }
  return as_image(n, y, n->in[0]);
}

/* The gradient finds the maxima in x again, which is faster than computing argmax. */
static ged_value_t *lower_max_pool_grad(import_node_t *n) {
  onnx_ignore(n, "dtype");
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n));
  ged_value_t *dy = as_nchw(n, n->in[1], image_layout(n));
  window_t w;
  return max_pool_window(n, x, &w) ? as_image(n, emit_max_pool_gradient(n, dy, x, w), n->in[0])
                                   : NULL;
}

/* An average pool's lists are as a convolution's. */
static bool average_pool_window(import_node_t *n, const ged_value_t *x, window_t *w) {
  static const char *const modes[] = {"CALCULATED"};
  layout_t spatial = image_layout(n) + SPATIAL;
  ONNX_CHOOSE(n, "padding_mode", modes);
  ge_only(n, "global_pooling", false);
  ge_only(n, "divisor_override", 0);
  window_lists_t lists = {pick(n, "ksize", spatial, SPATIAL), pick(n, "strides", spatial, SPATIAL),
                          .pads = pick(n, "pads", IMPORT_LIST(0, 2, 1, 3))};
  return pool_window(n, &lists, x, w);
}

static bool counts_padding(import_node_t *n) { return !onnx_flag(n, "exclusive", true); }

static ged_value_t *lower_average_pool(import_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n));
  window_t w;
  if (!average_pool_window(n, x, &w)) return NULL;
  return as_image(n, emit_average_pool(n, x, w, counts_padding(n)), n->in[0]);
}

static ged_value_t *lower_average_pool_grad(import_node_t *n) {
  ged_value_t *dy = emit_widen(n, n->in[1]), *x = stand_in(n, n->in[0], dy, image_layout(n));
  dy = as_nchw(n, dy, image_layout(n));
  window_t w;
  if (!average_pool_window(n, x, &w)) return NULL;
  ged_value_t *dx = emit_average_pool_gradient(n, dy, x, w, counts_padding(n));
  return as_image(n, cast(n, dx, dtype_of(n->in[1])), n->in[1]);
}

const onnx_operator_t ge_window_ops[] = {
    {"AvgPoolV2", lower_average_pool, 0, 1, 1, GE_OPEN},
    {"AvgPoolV2Grad", lower_average_pool_grad, 0, 2, 2, GE_OPEN, ONNX_INPUT(0)},
    {"Conv2D", lower_conv, 0, 2, 3, GE_OPEN},
    {"Conv2DBackpropFilter", lower_conv_filter, 0, 3, 3, GE_OPEN, ONNX_INPUT(1)},
    {"Conv2DBackpropInput", lower_conv_input, 0, 3, 3, GE_OPEN, ONNX_INPUT(0)},
    {"Conv2DTranspose", lower_conv_transpose, 0, 3, 4, GE_OPEN, ONNX_INPUT(0)},
    {"MaxPoolGradWithArgmaxV1", lower_max_pool_grad, 0, 2, 3, GE_OPEN},
    {"MaxPoolWithArgmaxV1", lower_max_pool, 0, 1, 1, GE_OPEN},
    {0},
};
