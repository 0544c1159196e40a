/* Convolutions and pools. */
#include "core/ir/ops/rules.h"

static ged_status_t need_pads(const ged_call_t *call, int attr, int64_t least) {
  for (int i = 0; i < call->attrs[attr].count; i++) {
    ged_dim_t pad = call->attrs[attr].ints[i];
    if (ged_dim_entry(call->dims, pad)
            ? !ged_need_at_most(call, least, pad, "a pad is {1}, less than {0}")
            : pad < least || pad > INT32_MAX)
      return ged_need_range(call, attr, least, INT32_MAX);
  }
  return GED_OK;
}

static ged_status_t check_window(const ged_call_t *call, int64_t least_pad) {
  int spatial = call->inputs[0]->rank - 2;
  if (spatial < 1 || spatial > 3) return ged_refuse_inputs(call, "the rank must be 3, 4 or 5");
  for (int attr = GED_WINDOW_STRIDES; attr <= GED_WINDOW_AFTER; attr++) {
    GED_TRY(ged_need_count(call, attr, spatial));
    GED_TRY(attr < GED_WINDOW_BEFORE ? ged_need_range(call, attr, 1, INT32_MAX)
                                     : need_pads(call, attr, least_pad));
  }
  return GED_OK;
}

static int64_t window(const ged_call_t *call, int attr, int axis) {
  return call->attrs[attr].ints[axis - 2];
}

/* From a window's first element to its last. */
static ged_dim_t reach(const ged_call_t *call, const int64_t *kernel, int axis) {
  return ged_dim_mul(NULL, kernel[axis - 2] - 1, window(call, GED_WINDOW_DILATIONS, axis));
}

static ged_dim_t padding(const ged_call_t *call, int axis) {
  return ged_dim_add(call->dims, window(call, GED_WINDOW_BEFORE, axis),
                     window(call, GED_WINDOW_AFTER, axis));
}

static ged_status_t slide(const ged_call_t *call, const int64_t *kernel, ged_type_t *result) {
  for (int axis = 2; axis < result->rank; axis++) {
    ged_dim_t padded = ged_dim_add(call->dims, result->dims[axis], padding(call, axis));
    ged_dim_t span = ged_dim_add(NULL, reach(call, kernel, axis), 1);
    if (!ged_need_at_most(call, span, padded,
                          "the window of {0} is larger than the padded input of {1}"))
      return ged_refuse_inputs(call, "the window is larger than the padded input");
    ged_dim_t room = ged_dim_sub(call->dims, padded, span);
    ged_dim_t moves = ged_dim_div(call->dims, room, window(call, GED_WINDOW_STRIDES, axis));
    result->dims[axis] = ged_dim_add(call->dims, moves, 1);
  }
  return GED_OK;
}

static ged_status_t check_filter(const ged_call_t *call, int64_t least_pad) {
  const ged_type_t *w = call->inputs[1];
  GED_TRY(ged_need_same_dtype(call, 0, 1));
  GED_TRY(check_window(call, least_pad));
  GED_TRY(ged_need_range(call, GED_WINDOW_GROUPS, 1, INT32_MAX));
  if (w->rank != call->inputs[0]->rank || !ged_type_known(w) || ged_type_span(w, 2, w->rank) == 0)
    return ged_refuse_inputs(call, "the filter needs the input's rank and a kernel of known size");
  if (w->dims[0] % call->attrs[GED_WINDOW_GROUPS].ints[0] != 0)
    return ged_refuse_inputs(call, "the groups do not divide the filter");
  return GED_OK;
}

ged_status_t ged_infer_conv(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *w = call->inputs[1];
  GED_TRY(check_filter(call, 0));
  if (!ged_need_equal(call, results->dims[1],
                      ged_dim_mul(NULL, w->dims[1], call->attrs[GED_WINDOW_GROUPS].ints[0])))
    return ged_refuse_inputs(call, "the input's channels are not the filter's times the groups");
  results->dims[1] = w->dims[0];
  return slide(call, w->dims + 2, results);
}

ged_status_t ged_infer_conv_transpose(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *w = call->inputs[1];
  GED_TRY(check_filter(call, -INT32_MAX));
  if (!ged_need_equal(call, results->dims[1], w->dims[0]))
    return ged_refuse_inputs(call, "the input's channels are not the filter's");
  results->dims[1] = ged_dim_mul(NULL, w->dims[1], call->attrs[GED_WINDOW_GROUPS].ints[0]);
  for (int axis = 2; axis < results->rank; axis++) {
    ged_dim_t last = ged_dim_mul(call->dims, ged_dim_add(call->dims, results->dims[axis], -1),
                                 window(call, GED_WINDOW_STRIDES, axis));
    last = ged_dim_add(call->dims, last, reach(call, w->dims + 2, axis));
    results->dims[axis] =
        ged_dim_sub(call->dims, ged_dim_add(call->dims, last, 1), padding(call, axis));
  }
  return GED_OK;
}

ged_status_t ged_infer_pool(const ged_call_t *call, ged_type_t *results) {
  GED_TRY(check_window(call, 0));
  GED_TRY(ged_need_count(call, GED_WINDOW_KERNEL, results->rank - 2));
  GED_TRY(ged_need_range(call, GED_WINDOW_KERNEL, 1, INT32_MAX));
  ged_dim_t taps = 1;
  for (int axis = 2; axis < results->rank; axis++)
    taps = ged_dim_mul(NULL, taps, window(call, GED_WINDOW_KERNEL, axis));
  if (taps > INT32_MAX) return ged_invalid("the window has more than %d elements", INT32_MAX);
  return slide(call, call->attrs[GED_WINDOW_KERNEL].ints, results);
}

double ged_flops_conv(const ged_call_t *call, const ged_type_t *result) {
  const ged_type_t *w = call->inputs[1];
  return 2.0 * (double)ged_type_elements(result) * (double)ged_type_span(w, 1, w->rank);
}

double ged_flops_conv_transpose(const ged_call_t *call, const ged_type_t *result) {
  (void)result;
  return ged_flops_conv(call, call->inputs[0]);
}

double ged_flops_pool(const ged_call_t *call, const ged_type_t *result) {
  double flops = (double)ged_type_elements(result);
  for (int axis = 2; axis < result->rank; axis++)
    flops *= (double)window(call, GED_WINDOW_KERNEL, axis);
  return flops;
}
