#include "runtime/host/kernels/onednn/problem.h"

#include <string.h>

/* NULL strides leave the layout to oneDNN. */
static dnnl_status_t describe(const ged_type_t *type, const int64_t *strides,
                              dnnl_memory_desc_t *out) {
  dnnl_dims_t dims = {0}, dnnl_strides = {0};
  dnnl_data_type_t element = type->dtype == GED_BF16 ? dnnl_bf16 : dnnl_f32;
  memcpy(dims, type->dims, sizeof type->dims);
  *out = NULL;
  if (!strides)
    return dnnl_memory_desc_create_with_tag(out, type->rank, dims, element, dnnl_format_tag_any);
  memcpy(dnnl_strides, strides, sizeof type->dims);
  return dnnl_memory_desc_create_with_strides(out, type->rank, dims, element, dnnl_strides);
}

dnnl_status_t ged_onednn_describe(const ged_tensor_t *tensor, dnnl_memory_desc_t *out) {
  return describe(&tensor->type, tensor->strides, out);
}

static ged_tensor_t dense_image(const ged_type_t *type) {
  ged_layout_t layout = ged_layout_channels_last(NULL, type);
  return ged_tensor(type, &layout);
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

ged_tensor_t ged_problem_tensor(const ged_problem_t *problem, int role) {
  const ged_tensor_t *tensor = &problem->tensors[role];
  bool dense = is_image(problem, role) && ged_problem_in_place(problem, role);
  return dense ? dense_image(&tensor->type) : *tensor;
}

ged_problem_t ged_problem_without_copies(const ged_problem_t *problem) {
  ged_problem_t inner = *problem;
  /* A filter gradient cannot accumulate by itself, and where there is a copy, that does it. */
  inner.accumulates = problem->accumulates && problem->kind != GED_PROBLEM_FILTER_GRADIENT &&
                      ged_problem_in_place(problem, GED_RESULT);
  if (!ged_problem_has_window(problem)) return inner;
  inner.tensors[GED_SOURCE] = dense_image(&problem->tensors[GED_SOURCE].type);
  inner.tensors[GED_RESULT] = dense_image(&problem->tensors[GED_RESULT].type);
  inner.tensors[GED_WEIGHTS] = (ged_tensor_t){problem->tensors[GED_WEIGHTS].type};
  return inner;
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

static dnnl_status_t choose(const ged_problem_t *problem, const dnnl_memory_desc_t *tensors,
                            dnnl_engine_t engine, const_dnnl_primitive_attr_t attributes,
                            dnnl_primitive_desc_t *out) {
  const ged_problem_window_t *w = &problem->window;
  dnnl_dims_t strides = {0}, gaps = {0}, kernel = {0}, before = {0}, after = {0};
  memcpy(strides, w->strides, sizeof w->strides);
  memcpy(gaps, w->gaps, sizeof w->gaps);
  memcpy(kernel, w->kernel, sizeof w->kernel);
  memcpy(before, w->before, sizeof w->before);
  memcpy(after, w->after, sizeof w->after);
  const_dnnl_memory_desc_t x = tensors[GED_SOURCE], y = tensors[GED_RESULT];
  const_dnnl_memory_desc_t weights = tensors[GED_WEIGHTS], bias = tensors[GED_BIAS];
  switch (problem->kind) {
  case GED_PROBLEM_CONV:
    return dnnl_convolution_forward_primitive_desc_create(
        out, engine, dnnl_forward_inference, dnnl_convolution_direct, x, weights, bias, y, strides,
        gaps, before, after, attributes);
  case GED_PROBLEM_CONV_TRANSPOSE:
    return dnnl_deconvolution_forward_primitive_desc_create(
        out, engine, dnnl_forward_inference, dnnl_deconvolution_direct, x, weights, bias, y,
        strides, gaps, before, after, attributes);
  case GED_PROBLEM_FILTER_GRADIENT:
    return dnnl_convolution_backward_weights_primitive_desc_create(
        out, engine, dnnl_convolution_direct, x, weights, NULL, y, strides, gaps, before, after,
        NULL, attributes);
  case GED_PROBLEM_AVG_POOL:
    return dnnl_pooling_forward_primitive_desc_create(
        out, engine, dnnl_forward_inference, dnnl_pooling_avg_exclude_padding, x, y, strides,
        kernel, gaps, before, after, attributes);
  default: return dnnl_matmul_primitive_desc_create(out, engine, x, weights, bias, y, attributes);
  }
}

/* oneDNN lists its implementations of a problem from the fastest down. This moves `*chosen` past
 * its depthwise convolution for Arm's SVE, which in oneDNN 3.7 gives wrong results for some
 * paddings. If that fails, it destroys `*chosen`. */
static dnnl_status_t skip_faulty_implementations(dnnl_primitive_desc_t *chosen) {
  for (;;) {
    const char *name = "";
    dnnl_primitive_desc_query(*chosen, dnnl_query_impl_info_str, 0, (void *)&name);
    if (!strstr(name, "brdgmm_dw:sve")) return dnnl_success;
    if (dnnl_primitive_desc_next_impl(*chosen) == dnnl_success) continue;
    dnnl_primitive_desc_destroy(*chosen);
    *chosen = NULL;
    return dnnl_unimplemented;
  }
}

dnnl_status_t ged_problem_choose(const ged_problem_t *problem, dnnl_engine_t engine,
                                 const_dnnl_primitive_attr_t attributes,
                                 dnnl_primitive_desc_t *out) {
  if (overruns_scratch(problem)) return dnnl_unimplemented;
  dnnl_memory_desc_t tensors[GED_ROLE_COUNT] = {0};
  dnnl_status_t code = dnnl_success;
  for (int role = 0; role < GED_ROLE_COUNT && code == dnnl_success; role++) {
    const ged_tensor_t *tensor = &problem->tensors[role];
    bool filter = role == GED_WEIGHTS && ged_problem_has_window(problem);
    if (tensor->type.rank)
      code = describe(&tensor->type, filter ? NULL : tensor->strides, &tensors[role]);
  }
  if (code == dnnl_success) code = choose(problem, tensors, engine, attributes, out);
  if (code == dnnl_success) code = skip_faulty_implementations(out);
  for (int role = 0; role < GED_ROLE_COUNT; role++) dnnl_memory_desc_destroy(tensors[role]);
  return code == dnnl_invalid_arguments ? dnnl_unimplemented : code;
}

void ged_settle_unit_axes(ged_tensor_t *tensor) {
  int64_t inner = 1;
  for (int axis = tensor->type.rank - 1; axis >= 0; axis--) {
    if (tensor->type.dims[axis] == 1) tensor->strides[axis] = inner;
    if (tensor->type.dims[axis] * tensor->strides[axis] > inner)
      inner = tensor->type.dims[axis] * tensor->strides[axis];
  }
}
