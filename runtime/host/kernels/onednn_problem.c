#include "runtime/host/kernels/onednn_problem.h"

#include <string.h>

/* NULL strides leave the layout to oneDNN. A description that it refuses is left zeroed, and is
 * refused again by whatever it is given to. */
static dnnl_memory_desc_t describe(const ged_type_t *type, const int64_t *strides) {
  dnnl_memory_desc_t layout = {0};
  dnnl_dims_t dims = {0}, steps = {0};
  dnnl_data_type_t element = type->dtype == GED_BF16 ? dnnl_bf16 : dnnl_f32;
  memcpy(dims, type->dims, sizeof type->dims);
  if (strides) {
    memcpy(steps, strides, sizeof type->dims);
    dnnl_memory_desc_init_by_strides(&layout, type->rank, dims, element, steps);
  } else {
    dnnl_memory_desc_init_by_tag(&layout, type->rank, dims, element, dnnl_format_tag_any);
  }
  return layout;
}

static dnnl_memory_desc_t describe_image(const ged_type_t *type) {
  return describe(type, ged_layout_channels_last(NULL, type).strides);
}

static bool is_image(const ged_problem_t *problem, int role) {
  return ged_problem_has_window(problem) && (role == GED_SOURCE || role == GED_RESULT);
}

bool ged_problem_in_place(const ged_problem_t *problem, int role) {
  if (!is_image(problem, role)) return true;
  const ged_tensor_t *image = &problem->tensors[role];
  ged_layout_t actual = ged_tensor_layout(image);
  ged_layout_t dense = ged_layout_channels_last(NULL, &image->type);
  return ged_same_strides(&image->type, &actual, &dense);
}

dnnl_memory_desc_t ged_problem_layout(const ged_problem_t *problem, int role) {
  const ged_tensor_t *tensor = &problem->tensors[role];
  bool dense_image = is_image(problem, role) && ged_problem_in_place(problem, role);
  return dense_image ? describe_image(&tensor->type) : describe(&tensor->type, tensor->strides);
}

int ged_problem_argument(const ged_problem_t *problem, int role) {
  static const int usual[] = {DNNL_ARG_WEIGHTS, DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_BIAS};
  static const int gradient[] = {DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, 0};
  return (problem->kind == GED_PROBLEM_FILTER_GRADIENT ? gradient : usual)[role];
}

/* For the gradient of a strided 1x1 filter, oneDNN 2.6 packs the image into scratch as if each
 * pixel had at least a vector of channels, and sizes the scratch by those that it has. */
static bool overruns_scratch(const ged_problem_t *problem) {
  enum { VECTOR = 16 };
  const int64_t *strides = problem->window.strides;
  const ged_type_t *filter = &problem->tensors[GED_WEIGHTS].type;
  int taps = filter->rank - (problem->tensors[GED_SOURCE].type.rank - 2); /* Their first axis. */
  return problem->kind == GED_PROBLEM_FILTER_GRADIENT &&
         (strides[0] > 1 || strides[1] > 1 || strides[2] > 1) &&
         ged_type_span(filter, taps, filter->rank) == 1 && filter->dims[taps - 1] < VECTOR;
}

static dnnl_status_t describe_windowed(const ged_problem_t *problem, const dnnl_memory_desc_t *bias,
                                       ged_descriptor_t *out) {
  const ged_problem_window_t *w = &problem->window;
  dnnl_dims_t strides = {0}, gaps = {0}, kernel = {0}, before = {0}, after = {0};
  memcpy(strides, w->strides, sizeof w->strides);
  memcpy(gaps, w->gaps, sizeof w->gaps);
  memcpy(kernel, w->kernel, sizeof w->kernel);
  memcpy(before, w->before, sizeof w->before);
  memcpy(after, w->after, sizeof w->after);
  dnnl_memory_desc_t x = describe_image(&problem->tensors[GED_SOURCE].type);
  dnnl_memory_desc_t y = describe_image(&problem->tensors[GED_RESULT].type);
  if (problem->kind == GED_PROBLEM_AVG_POOL)
    return dnnl_pooling_forward_desc_init(&out->pool, dnnl_forward_inference,
                                          dnnl_pooling_avg_exclude_padding, &x, &y, strides, kernel,
                                          before, after);
  dnnl_memory_desc_t filter = describe(&problem->tensors[GED_WEIGHTS].type, NULL);
  if (problem->kind == GED_PROBLEM_FILTER_GRADIENT)
    return dnnl_dilated_convolution_backward_weights_desc_init(
        &out->conv, dnnl_convolution_direct, &x, &filter, NULL, &y, strides, gaps, before, after);
  if (problem->kind == GED_PROBLEM_CONV_TRANSPOSE)
    return dnnl_dilated_deconvolution_forward_desc_init(&out->conv, dnnl_forward_inference,
                                                        dnnl_deconvolution_direct, &x, &filter,
                                                        bias, &y, strides, gaps, before, after);
  return dnnl_dilated_convolution_forward_desc_init(&out->conv, dnnl_forward_inference,
                                                    dnnl_convolution_direct, &x, &filter, bias, &y,
                                                    strides, gaps, before, after);
}

bool ged_problem_describe(const ged_problem_t *problem, ged_descriptor_t *out) {
  memset(out, 0, sizeof *out);
  dnnl_memory_desc_t vector = ged_problem_layout(problem, GED_BIAS);
  const dnnl_memory_desc_t *bias = problem->tensors[GED_BIAS].type.rank ? &vector : NULL;
  if (ged_problem_has_window(problem))
    return !overruns_scratch(problem) && describe_windowed(problem, bias, out) == dnnl_success;
  dnnl_memory_desc_t x = ged_problem_layout(problem, GED_SOURCE);
  dnnl_memory_desc_t w = ged_problem_layout(problem, GED_WEIGHTS);
  dnnl_memory_desc_t y = ged_problem_layout(problem, GED_RESULT);
  return dnnl_matmul_desc_init(&out->matmul, &x, &w, bias, &y) == dnnl_success;
}

void ged_settle_unit_axes(ged_tensor_t *tensor) {
  int64_t inner = 1;
  for (int axis = tensor->type.rank - 1; axis >= 0; axis--) {
    if (tensor->type.dims[axis] == 1) tensor->strides[axis] = inner;
    if (tensor->type.dims[axis] * tensor->strides[axis] > inner)
      inner = tensor->type.dims[axis] * tensor->strides[axis];
  }
}
