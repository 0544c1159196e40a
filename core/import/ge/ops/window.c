/* Convolutions and pools. Whatever their layouts, they are lowered as NCHW, between transposes.
 */
#include "core/import/ge/ops/ops.h"
#include "core/import/onnx/write.h"

enum { RANK = 4, SPATIAL = 2 };

/* Each of N, C, H and W has that axis in the layout. A filter's features are its N. */
typedef const int64_t *layout_t;
static const int64_t nchw[] = {0, 1, 2, 3}, nhwc[] = {0, 3, 1, 2}, hwcn[] = {3, 2, 0, 1};

static layout_t image_layout(onnx_node_t *n) { return ge_channels_last(n) ? nhwc : nchw; }

static layout_t filter_layout(onnx_node_t *n) {
  static const char *const names[] = {"NCHW", "NHWC", "HWCN"};
  static const layout_t layouts[] = {nchw, nhwc, hwcn};
  if (!onnx_has(n, "filter_layout")) return ge_channels_last(n) ? hwcn : nchw;
  return layouts[ONNX_CHOOSE(n, "filter_layout", names)];
}

/* One image may come without its N. */
static ged_value_t *as_nchw(onnx_node_t *n, ged_value_t *x, layout_t layout) {
  if (rank_of(x) == RANK - 1) x = onnx_unsqueeze(n, x, 0);
  return onnx_check_rank(n, "an operand", x, RANK, RANK) ? onnx_transpose(n, x, layout, RANK)
                                                         : NULL;
}

static ged_value_t *from_nchw(onnx_node_t *n, ged_value_t *x, layout_t layout) {
  int64_t back[RANK];
  for (int axis = 0; axis < RANK; axis++) back[layout[axis]] = axis;
  return onnx_transpose(n, x, back, RANK);
}

/* A result in the layout and the rank of an image that the op took. */
static ged_value_t *as_image(onnx_node_t *n, ged_value_t *y, const ged_value_t *image) {
  return onnx_squeeze(n, from_nchw(n, y, image_layout(n)),
                      axis_range(0, rank_of(image) == RANK - 1));
}

/* Some entries of a list of four, under ONNX's name for them. */
static Onnx__AttributeProto *pick(onnx_node_t *n, const char *name, int64_t fallback,
                                  const char *onnx_name, const int64_t *places, size_t count) {
  onnx_ints_t list = onnx_ints(n, name);
  bool given = list.given && onnx_check_count(n, name, list.count, RANK);
  int64_t *picked = GED_NEW(n->importer->scratch, int64_t, count);
  for (size_t i = 0; i < count; i++) picked[i] = given ? list.data[places[i]] : fallback;
  return onnx_new_ints(n->importer->scratch, onnx_name, picked, count);
}

static ged_value_t *apply_conv(onnx_node_t *n, const char *op, ged_value_t *const *inputs,
                               size_t count) {
  ge_only(n, "offset_x", 0);
  layout_t spatial = image_layout(n) + SPATIAL;
  return ge_apply(n, op, inputs, count,
                  GE_WITH(pick(n, "strides", 1, "strides", spatial, SPATIAL),
                          pick(n, "dilations", 1, "dilations", spatial, SPATIAL),
                          pick(n, "pads", 0, "pads", ONNX_LIST(0, 2, 1, 3)),
                          onnx_new_int(n->importer->scratch, "group", onnx_int(n, "groups", 1))));
}

static ged_value_t *lower_conv(onnx_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n)),
              *filter = as_nchw(n, n->in[1], filter_layout(n));
  ged_value_t *bias = n->in[2] ? cast(n, n->in[2], dtype_of(x)) : NULL;
  return as_image(n, apply_conv(n, "Conv", GE_VALUES(x, filter, bias)), n->in[0]);
}

/* A tensor of dy's type, of the shape that an input lists. */
static ged_value_t *stand_in(onnx_node_t *n, ged_value_t *sizes, const ged_value_t *dy,
                             layout_t layout) {
  onnx_dims_t shape = onnx_dims(n, sizes, ONNX_UNSIGNED);
  ged_type_t type;
  return onnx_make_type(n, dtype_of(dy), shape.data, shape.count, &type)
             ? as_nchw(n, onnx_full(n, &type, 0), layout)
             : NULL;
}

/* In NCHW. The first input lists its shape. */
static ged_value_t *input_gradient(onnx_node_t *n, ged_value_t *filter, ged_value_t *dy) {
  ged_value_t *x = stand_in(n, n->in[0], dy, image_layout(n));
  filter = as_nchw(n, filter, filter_layout(n));
  return apply_conv(n, "ged.ConvBackwardInput",
                    GE_VALUES(as_nchw(n, dy, image_layout(n)), filter, x));
}

static ged_value_t *lower_conv_input(onnx_node_t *n) {
  return as_image(n, input_gradient(n, n->in[1], n->in[2]), n->in[2]);
}

static ged_value_t *lower_conv_transpose(onnx_node_t *n) {
  onnx_ignore(n, "output_padding"); /* The listed shape includes it. */
  ged_value_t *y = input_gradient(n, n->in[2], n->in[1]);
  if (n->in[3] && y)
    y = add(n, y, onnx_per_index(n, "the bias", cast(n, n->in[3], dtype_of(y)), y, 1));
  return as_image(n, y, n->in[1]);
}

static ged_value_t *lower_conv_filter(onnx_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n)),
              *filter = stand_in(n, n->in[1], n->in[2], filter_layout(n));
  ged_value_t *dy = as_nchw(n, n->in[2], image_layout(n));
  return from_nchw(n, apply_conv(n, "ged.ConvBackwardFilter", GE_VALUES(dy, x, filter)),
                   filter_layout(n));
}

/* Its lists are [1, h, w, 1], whatever the layout is. */
static ged_value_t *apply_pool(onnx_node_t *n, size_t result, const char *op,
                               ged_value_t *const *inputs, size_t count) {
  onnx_require(n, "ksize");
  ged_value_t *y = ge_apply_for(
      n, result, op, inputs, count,
      GE_WITH(pick(n, "ksize", 1, "kernel_shape", ONNX_LIST(1, 2)),
              pick(n, "strides", 1, "strides", ONNX_LIST(1, 2)),
              pick(n, "dilation", 1, "dilations", ONNX_LIST(1, 2)),
              pick(n, "pads", 0, "pads", ONNX_LIST(1, 2, 1, 2)),
              onnx_new_int(n->importer->scratch, "ceil_mode", onnx_flag(n, "ceil_mode", false))));
  return as_image(n, y, n->in[0]);
}

/* As in PyTorch, argmax holds each maximum's place in its own channel: row * width + column. */
static ged_value_t *lower_max_pool(onnx_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n));
  ged_dtype_t dtype = ge_dtype(n, "dtype", GED_I32);
  if (x && onnx_wants(n, 1)) {
    ged_value_t *plane = onnx_dim_value(n, dim_max(n, dim_span(n, x, 2, RANK), 1), GED_I64);
    ged_value_t *places = binary(n, GED_OP_MOD, apply_pool(n, 1, "MaxPool", &x, 1), plane);
    if (dtype != GED_I32 && dtype != GED_I64)
      return onnx_unsupported(n, "argmax is supported only as i32 or i64");
    onnx_set(n, 1, cast(n, places, dtype));
  }
  return apply_pool(n, 0, "MaxPool", &x, 1);
}

/* It finds the maxima in x again, which is faster than computing argmax. */
static ged_value_t *lower_max_pool_grad(onnx_node_t *n) {
  onnx_ignore(n, "dtype");
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n));
  return apply_pool(n, 0, "ged.MaxPoolBackward",
                    GE_VALUES(as_nchw(n, n->in[1], image_layout(n)), x));
}

/* Its lists are as a convolution's. */
static ged_value_t *apply_average(onnx_node_t *n, const char *op, ged_value_t *const *inputs,
                                  size_t count) {
  static const char *const modes[] = {"CALCULATED"};
  ged_arena_t *arena = n->importer->scratch;
  layout_t spatial = image_layout(n) + SPATIAL;
  onnx_require(n, "ksize");
  ONNX_CHOOSE(n, "padding_mode", modes);
  ge_only(n, "global_pooling", false);
  ge_only(n, "divisor_override", 0);
  return ge_apply(
      n, op, inputs, count,
      GE_WITH(pick(n, "ksize", 1, "kernel_shape", spatial, SPATIAL),
              pick(n, "strides", 1, "strides", spatial, SPATIAL),
              pick(n, "pads", 0, "pads", ONNX_LIST(0, 2, 1, 3)),
              onnx_new_int(arena, "ceil_mode", onnx_flag(n, "ceil_mode", false)),
              onnx_new_int(arena, "count_include_pad", !onnx_flag(n, "exclusive", true))));
}

static ged_value_t *lower_average_pool(onnx_node_t *n) {
  ged_value_t *x = as_nchw(n, n->in[0], image_layout(n));
  return as_image(n, apply_average(n, "AveragePool", &x, 1), n->in[0]);
}

static ged_value_t *lower_average_pool_grad(onnx_node_t *n) {
  ged_value_t *x = stand_in(n, n->in[0], n->in[1], image_layout(n));
  ged_value_t *dy = as_nchw(n, n->in[1], image_layout(n));
  return as_image(n, apply_average(n, "ged.AveragePoolBackward", GE_VALUES(dy, x)), n->in[1]);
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
