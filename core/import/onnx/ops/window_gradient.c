/* Gradients of convolutions and pools. A tensor that is given by its shape alone is stood in for by
 * zeros, so that the forward op can check the node; nothing reads that op's result. */
#include "core/import/onnx/window.h"

/* GE's lowerings, whose shapes may be open, give their own as a last input. */
static ged_value_t *stand_in(onnx_node_t *n, const char *attribute) {
  if (n->in[n->op->max_inputs - 1]) return n->in[n->op->max_inputs - 1];
  ged_type_t type;
  return onnx_shape(n, attribute, dtype_of(n->in[0]), &type) ? onnx_full(n, &type, 0) : NULL;
}

static bool check_dy(onnx_node_t *n, const ged_value_t *forward) {
  ged_value_t *dy = n->in[0];
  if (forward && (dtype_of(forward) != dtype_of(dy) || !need_shape(n, &forward->type, &dy->type)))
    onnx_fail(n, "dy is %s, and the forward operator gives %s", TYPE_TEXT(n, dy),
              TYPE_TEXT(n, forward));
  n->in[0] = reshape_as(n, dy, onnx_type(forward));
  return onnx_ok(n);
}

static bool read_conv(onnx_node_t *n, ged_value_t *x, ged_value_t *filter, window_t *w) {
  if (!window_read(n, x, filter, w)) return false;
  window_auto_pad(n, w);
  ged_value_t *inputs[] = {x, filter};
  return check_dy(n, window_emit(n, GED_OP_CONV, inputs, w, GED_INT(window_groups(n))));
}

/* Spreads dy back over the input: the transposed convolution, cropped or extended to fit. */
static ged_value_t *spread(onnx_node_t *n, ged_value_t *dy, ged_value_t *filter, window_t w,
                           int64_t groups) {
  for (int i = 0; i < w.count && dy; i++) {
    ged_dim_t last = dim_mul(n, dim_sub(n, extent(dy, 2 + i), 1), w.strides[i]);
    w.after[i] =
        dim_sub(n, dim_add(n, last, window_reach(&w, i)), dim_add(n, w.before[i], w.input[i]));
  }
  return window_emit(n, GED_OP_CONV_TRANSPOSE, (ged_value_t *[]){dy, filter}, &w, GED_INT(groups));
}

static ged_value_t *lower_conv_input(onnx_node_t *n) {
  window_t w;
  if (!read_conv(n, stand_in(n, "input_shape"), n->in[1], &w)) return NULL;
  return spread(n, n->in[0], n->in[1], w, window_groups(n));
}

static ged_value_t *lower_conv_filter(onnx_node_t *n) {
  window_t w;
  ged_value_t *filter = stand_in(n, "filter_shape");
  if (!read_conv(n, n->in[1], filter, &w)) return NULL;
  ged_type_t image = n->in[1]->type; /* The forward op has settled its channels. */
  image.dims[1] = dim_mul(n, extent(filter, 1), window_groups(n));
  n->in[1] = reshape_as(n, n->in[1], &image);
  return window_emit(n, GED_OP_CONV_FILTER_GRADIENT, n->in, &w,
                     GED_INTS(filter->type.dims, filter->type.rank));
}

static ged_value_t *lower_max_pool(onnx_node_t *n) {
  window_t w;
  if (!window_read(n, n->in[1], NULL, &w)) return NULL;
  window_auto_pad(n, &w);
  w = window_round_up(n, w);
  return window_emit(n, GED_OP_MAX_POOL_GRADIENT, n->in, &w, GED_INTS(w.kernel, w.count));
}

/* Adds each element of dy to all of its window: a depthwise transposed convolution by ones. */
static ged_value_t *spread_evenly(onnx_node_t *n, ged_value_t *dy, const window_t *w) {
  if (!dy) return NULL;
  ged_type_t filter = {dtype_of(dy), rank_of(dy), {extent(dy, 1), 1}};
  memcpy(filter.dims + 2, w->kernel, (size_t)w->count * sizeof *w->kernel);
  return spread(n, dy, onnx_full(n, &filter, 1), *w, extent(dy, 1));
}

/* The same, one axis at a time, so that the filters grow with the window's sides and not its area.
 */
static ged_value_t *spread_by_axes(onnx_node_t *n, ged_value_t *dy, const window_t *w) {
  for (int i = 0; i < w->count; i++) {
    ged_type_t result = *onnx_type(dy);
    result.dims[2 + i] = w->input[i];
    window_t line = *w;
    line.input = result.dims + 2;
    for (int other = 0; other < w->count; other++) {
      if (other == i) continue;
      line.kernel[other] = line.strides[other] = line.dilations[other] = 1;
      line.before[other] = 0;
    }
    dy = spread_evenly(n, dy, &line);
  }
  return dy;
}

static ged_value_t *lower_average_pool(onnx_node_t *n) {
  window_t w;
  ged_value_t *x = stand_in(n, "input_shape");
  if (!window_read(n, x, NULL, &w)) return NULL;
  window_auto_pad(n, &w);
  window_t rounded = window_round_up(n, w);
  if (!check_dy(n, window_emit(n, GED_OP_AVG_POOL, &x, &rounded, GED_INTS(w.kernel, w.count))))
    return NULL;
  if (elements(x) == 0) return x;
  ged_value_t *dy = n->in[0];
  ged_value_t *counts = window_counts(n, &w, dy, onnx_flag(n, "count_include_pad", false));
  ged_value_t *shares = divide(n, dy, with(n, GED_OP_MAX, counts, 1));
  ged_type_t planes = *onnx_type(dy);
  if (!ged_dim_known(planes.dims[1])) { /* Groups cannot be open, so each channel is an image. */
    planes.dims[0] = dim_span(n, dy, 0, 2);
    planes.dims[1] = 1;
  }
  enum { SMALL_WINDOW = 64 }; /* Up to this many elements, one pass is faster. */
  bool small = ged_dim_product(NULL, w.kernel, w.count) <= SMALL_WINDOW;
  ged_value_t *dx = (small ? spread_evenly : spread_by_axes)(n, reshape_as(n, shares, &planes), &w);
  return reshape_as(n, dx, onnx_type(x));
}

const onnx_operator_t onnx_window_gradient_ops[] = {
    {"AveragePoolBackward", lower_average_pool, 0, 1, 2, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"ConvBackwardFilter", lower_conv_filter, 0, 2, 3, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"ConvBackwardInput", lower_conv_input, 0, 2, 3, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"MaxPoolBackward", lower_max_pool, 0, 2, 2, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {0},
};
