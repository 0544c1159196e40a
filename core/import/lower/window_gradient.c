#include "core/import/lower/window_gradient.h"

#include "core/import/lower/pool.h"

/* dy in the shape of the forward op's result, which it must have. NULL after an error. */
static ged_value_t *check_dy(import_node_t *n, ged_value_t *dy, const ged_value_t *forward) {
  if (!import_ok(n)) return NULL;
  if (dtype_of(forward) == dtype_of(dy) && need_shape(n, type_of(forward), type_of(dy)))
    return reshape_as(n, dy, type_of(forward));
  return import_fail(n, "dy is %s, and the forward operator gives %s", TYPE_TEXT(n, dy),
                     TYPE_TEXT(n, forward));
}

/* Spreads dy back over the input: the transposed convolution, cropped or extended to fit. */
static ged_value_t *spread(import_node_t *n, ged_value_t *dy, ged_value_t *filter, window_t w,
                           int64_t groups) {
  for (int i = 0; i < w.count && dy; i++) {
    ged_dim_t last = dim_mul(n, dim_sub(n, extent(dy, 2 + i), 1), w.strides[i]);
    w.after[i] =
        dim_sub(n, dim_add(n, last, window_reach(&w, i)), dim_add(n, w.before[i], w.input[i]));
  }
  return window_emit(n, GED_OP_CONV_TRANSPOSE, (ged_value_t *[]){dy, filter}, &w, GED_INT(groups));
}

ged_value_t *emit_conv_input_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                      ged_value_t *filter, window_t w, int64_t groups) {
  dy = check_dy(n, dy, window_convolve(n, x, filter, NULL, w, groups));
  window_auto_pad(n, &w);
  return spread(n, dy, filter, w, groups);
}

ged_value_t *emit_conv_filter_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                       ged_value_t *filter, window_t w, int64_t groups) {
  dy = check_dy(n, dy, window_convolve(n, x, filter, NULL, w, groups));
  if (!dy) return NULL;
  window_auto_pad(n, &w);
  ged_type_t image = x->type; /* The forward op has settled its channels. */
  image.dims[1] = dim_mul(n, extent(filter, 1), groups);
  ged_value_t *inputs[] = {dy, reshape_as(n, x, &image)};
  return window_emit(n, GED_OP_CONV_FILTER_GRADIENT, inputs, &w,
                     GED_INTS(filter->type.dims, filter->type.rank));
}

ged_value_t *emit_max_pool_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x, window_t w) {
  window_auto_pad(n, &w);
  w = window_round_up(n, w);
  return window_emit(n, GED_OP_MAX_POOL_GRADIENT, (ged_value_t *[]){dy, x}, &w,
                     GED_INTS(w.kernel, w.count));
}

/* Adds each element of dy to all of its window: a depthwise transposed convolution by ones. */
static ged_value_t *spread_evenly(import_node_t *n, ged_value_t *dy, const window_t *w) {
  if (!dy) return NULL;
  ged_type_t filter = {dtype_of(dy), rank_of(dy), {extent(dy, 1), 1}};
  memcpy(filter.dims + 2, w->kernel, (size_t)w->count * sizeof *w->kernel);
  return spread(n, dy, emit_full(n, &filter, 1), *w, extent(dy, 1));
}

/* The same, one axis at a time, so that the filters grow with the window's sides and not its area.
 */
static ged_value_t *spread_by_axes(import_node_t *n, ged_value_t *dy, const window_t *w) {
  for (int i = 0; i < w->count; i++) {
    ged_type_t result = *type_of(dy);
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

ged_value_t *emit_average_pool_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                        window_t w, bool counts_padding) {
  dy = check_dy(n, dy, emit_pool(n, GED_OP_AVG_POOL, x, w));
  if (!dy) return NULL;
  if (elements(x) == 0) return x;
  window_auto_pad(n, &w);
  ged_value_t *counts = window_counts(n, &w, dy, counts_padding);
  ged_value_t *shares = divide(n, dy, with(n, GED_OP_MAX, counts, 1));
  ged_type_t planes = *type_of(dy);
  if (!ged_dim_known(planes.dims[1])) { /* Groups cannot be open, so each channel is an image. */
    planes.dims[0] = dim_span(n, dy, 0, 2);
    planes.dims[1] = 1;
  }
  enum { SMALL_WINDOW = 64 }; /* Up to this many elements, one pass is faster. */
  bool small = ged_dim_product(NULL, w.kernel, w.count) <= SMALL_WINDOW;
  ged_value_t *dx = (small ? spread_evenly : spread_by_axes)(n, reshape_as(n, shares, &planes), &w);
  return reshape_as(n, dx, type_of(x));
}
