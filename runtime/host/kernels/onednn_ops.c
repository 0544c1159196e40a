/* Describes ops to oneDNN. Of an epilogue it is given only the bias: its ReLU and clip turn NaN
 * into a number, and the rest costs little in map.c while the result is still in the cache. */
#include "runtime/host/kernels/onednn_primitive.h"

/* oneDNN computes offsets in 32 bits here and there. */
static bool usable_as(const ged_tensor_t *tensor, ged_dtype_t dtype) {
  int64_t reach = 0;
  for (int axis = 0; axis < tensor->type.rank; axis++) {
    if (tensor->type.dims[axis] > 1 && tensor->strides[axis] <= 0) return false;
    reach += (tensor->type.dims[axis] - 1) * tensor->strides[axis];
  }
  return tensor->type.dtype == dtype && ged_type_elements(&tensor->type) > 0 &&
         reach < INT32_MAX / 4;
}

static bool usable(const ged_tensor_t *tensor) { return usable_as(tensor, GED_F32); }

static bool lies_as(const ged_tensor_t *tensor, ged_layout_t layout) {
  ged_layout_t actual = ged_tensor_layout(tensor);
  return usable(tensor) && ged_same_strides(&tensor->type, &actual, &layout);
}

static bool is_image(const ged_tensor_t *tensor) {
  return lies_as(tensor, ged_layout_channels_last(NULL, &tensor->type));
}

static bool is_row_major(const ged_tensor_t *tensor) {
  return lies_as(tensor, ged_layout_row_major(NULL, &tensor->type));
}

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

static dnnl_memory_desc_t describe_rows(const ged_type_t *type) {
  return describe(type, ged_layout_row_major(NULL, type).strides);
}

static const dnnl_memory_desc_t *add_argument(ged_primitive_t *primitive, int id, size_t operand,
                                              dnnl_memory_desc_t layout) {
  ged_argument_t *argument = &primitive->arguments[primitive->argument_count++];
  *argument = (ged_argument_t){id, operand, layout};
  return &argument->layout;
}

static size_t count_uses(const ged_kernel_t *kernel, uint32_t value) {
  size_t uses = 0;
  for (size_t i = 0; i < kernel->output_count; i++) uses += kernel->results[i] == value;
  for (size_t i = 0; i < kernel->step_count; i++)
    for (size_t j = 0; j < kernel->steps[i].input_count; j++)
      uses += kernel->steps[i].inputs[j] == value;
  return uses;
}

/* Takes over the second step if it only adds a vector along `axis`. `shape` is that vector's. */
static const dnnl_memory_desc_t *add_bias(ged_primitive_t *primitive, const ged_kernel_t *kernel,
                                          int axis, const ged_type_t *shape) {
  uint32_t product = (uint32_t)kernel->input_count;
  const ged_step_t *add = &kernel->steps[1];
  if (kernel->step_count < 2 || add->op != GED_OP_ADD || count_uses(kernel, product) != 1 ||
      (kernel->step_count == 2 && kernel->output_count > 1))
    return NULL;
  uint32_t bias = add->inputs[add->inputs[0] == product];
  if (bias >= product || add->inputs[add->inputs[0] != product] != product) return NULL;
  const ged_tensor_t *vector = &kernel->operands[bias];
  int own_axis = axis - (add->type.rank - vector->type.rank);
  int64_t length = add->type.dims[axis];
  if (own_axis < 0 || vector->type.dims[own_axis] != length ||
      ged_type_elements(&vector->type) != length || !is_row_major(vector))
    return NULL;
  primitive->steps = 2;
  return add_argument(primitive, DNNL_ARG_BIAS, bias, describe_rows(shape));
}

typedef struct {
  dnnl_dims_t strides, gaps, before, after, kernel;
} window_t;

/* False if a window may lie wholly in the padding, or the padding is negative: oneDNN's kernels
 * disagree on those. */
static bool read_window(const ged_attr_t *attrs, const int64_t *kernel, window_t *window) {
  *window = (window_t){0};
  for (int i = 0; i < attrs[GED_WINDOW_STRIDES].count; i++) {
    window->strides[i] = attrs[GED_WINDOW_STRIDES].ints[i];
    window->gaps[i] = kernel[i] > 1 ? attrs[GED_WINDOW_DILATIONS].ints[i] - 1 : 0;
    window->before[i] = attrs[GED_WINDOW_BEFORE].ints[i];
    window->after[i] = attrs[GED_WINDOW_AFTER].ints[i];
    window->kernel[i] = kernel[i];
    int64_t reach = (kernel[i] - 1) * (window->gaps[i] + 1);
    if (window->before[i] > reach || window->after[i] > reach || window->before[i] < 0)
      return false;
  }
  return true;
}

/* A convolution over an image and a filter [features, channels, kernel...], led by any groups. */
typedef struct {
  bool transposed;
  ged_type_t x, y;
  ged_tensor_t filter;
  window_t window;
  int bias_axis;
} conv_t;

static ged_status_t add_conv(ged_recipe_t *recipe, conv_t *conv) {
  const ged_tensor_t *filter = &conv->filter;
  dnnl_convolution_desc_t descriptor;
  ged_primitive_t p = {&descriptor, sizeof descriptor, .steps = 1};
  p.flops = 2.0 * (double)ged_type_elements(&filter->type) * (double)ged_type_elements(&conv->y) /
            (double)conv->y.dims[1];
  const dnnl_memory_desc_t *x = add_argument(&p, DNNL_ARG_SRC, 0, describe_image(&conv->x));
  const dnnl_memory_desc_t *y =
      add_argument(&p, DNNL_ARG_DST, recipe->kernel->input_count, describe_image(&conv->y));
  add_argument(&p, DNNL_ARG_WEIGHTS, 1, describe(&filter->type, filter->strides));
  const dnnl_memory_desc_t *bias =
      add_bias(&p, recipe->kernel, conv->bias_axis, &(ged_type_t){GED_F32, 1, {conv->y.dims[1]}});
  dnnl_memory_desc_t packed = describe(&filter->type, NULL);
  const window_t *w = &conv->window;
  dnnl_status_t code = (conv->transposed ? dnnl_dilated_deconvolution_forward_desc_init
                                         : dnnl_dilated_convolution_forward_desc_init)(
      &descriptor, dnnl_forward_inference,
      conv->transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct, x, &packed, bias, y,
      w->strides, w->gaps, w->before, w->after);
  return code == dnnl_success ? ged_add_primitive(recipe, &p) : GED_OK;
}

/* Gives axes of extent 1 a stride that makes the tensor dense in oneDNN's eyes, if it is. */
static void settle_unit_axes(ged_tensor_t *tensor) {
  int64_t inner = 1;
  for (int axis = tensor->type.rank - 1; axis >= 0; axis--) {
    if (tensor->type.dims[axis] == 1) tensor->strides[axis] = inner;
    if (tensor->type.dims[axis] * tensor->strides[axis] > inner)
      inner = tensor->type.dims[axis] * tensor->strides[axis];
  }
}

static ged_tensor_t as_filter(const ged_tensor_t *w, int64_t groups, bool transposed) {
  int first = groups > 1; /* The axis of the features. */
  int64_t each = w->type.dims[0] / groups;
  ged_tensor_t filter = {{GED_F32, w->type.rank + first, {groups}}, {each * w->strides[0]}};
  for (int axis = 0; axis < w->type.rank; axis++) {
    int to = first + (transposed && axis < 2 ? 1 - axis : axis);
    filter.type.dims[to] = axis == 0 ? each : w->type.dims[axis];
    filter.strides[to] = w->strides[axis];
  }
  settle_unit_axes(&filter);
  return filter;
}

ged_status_t ged_onednn_conv(ged_recipe_t *recipe) {
  const ged_kernel_t *kernel = recipe->kernel;
  const ged_tensor_t *x = &kernel->operands[0], *w = &kernel->operands[1];
  const ged_tensor_t *y = ged_first_output(kernel);
  conv_t conv = {kernel->steps->op == GED_OP_CONV_TRANSPOSE, x->type, y->type, .bias_axis = 1};
  if (!is_image(x) || !is_image(y) || !usable(w) ||
      !read_window(kernel->steps->attrs, w->type.dims + 2, &conv.window))
    return GED_OK;
  conv.filter = as_filter(w, kernel->steps->attrs[GED_WINDOW_GROUPS].ints[0], conv.transposed);
  return add_conv(recipe, &conv);
}

/* For a strided 1x1 filter, oneDNN 2.6 packs the image into scratch as if each pixel had at least a
 * vector of channels, and sizes the scratch by those that it has. */
static bool overruns_scratch(const ged_type_t *filter, const window_t *w) {
  enum { VECTOR = 16 };
  bool strided = w->strides[0] > 1 || w->strides[1] > 1 || w->strides[2] > 1;
  return strided && ged_type_span(filter, 2, filter->rank) == 1 && filter->dims[1] < VECTOR;
}

ged_status_t ged_onednn_filter_gradient(ged_recipe_t *recipe) {
  const ged_tensor_t *operands = recipe->kernel->operands;
  const ged_tensor_t *dy = &operands[0], *x = &operands[1], *dw = &operands[2];
  window_t w;
  if (!is_image(dy) || !is_image(x) || !usable(dw) ||
      !read_window(recipe->kernel->steps->attrs, dw->type.dims + 2, &w) ||
      overruns_scratch(&dw->type, &w))
    return GED_OK;
  ged_tensor_t filter = as_filter(dw, x->type.dims[1] / dw->type.dims[1], false);
  dnnl_convolution_desc_t descriptor;
  ged_primitive_t p = {&descriptor, sizeof descriptor, .steps = 1};
  p.flops = 2.0 * (double)ged_type_elements(&dy->type) *
            (double)ged_type_span(&dw->type, 1, dw->type.rank);
  const dnnl_memory_desc_t *out = add_argument(&p, DNNL_ARG_DIFF_DST, 0, describe_image(&dy->type));
  const dnnl_memory_desc_t *in = add_argument(&p, DNNL_ARG_SRC, 1, describe_image(&x->type));
  add_argument(&p, DNNL_ARG_DIFF_WEIGHTS, 2, describe(&filter.type, filter.strides));
  dnnl_memory_desc_t packed = describe(&filter.type, NULL);
  dnnl_status_t code = dnnl_dilated_convolution_backward_weights_desc_init(
      &descriptor, dnnl_convolution_direct, in, &packed, NULL, out, w.strides, w.gaps, w.before,
      w.after);
  return code == dnnl_success ? ged_add_primitive(recipe, &p) : GED_OK;
}

/* With constant weights, a 1x1 convolution is as fast as oneDNN's matmul at best and three times
 * as fast at worst: it packs them on every instruction set. */
static ged_status_t add_dense_layer(ged_recipe_t *recipe) {
  const ged_tensor_t *b = &recipe->kernel->operands[1];
  int last = b->type.rank - 1;
  int64_t channels = b->type.dims[last - 1], features = b->type.dims[last];
  int64_t rows = ged_type_span(&recipe->kernel->steps->type, 0, last);
  conv_t conv = {.x = {GED_F32, 4, {1, channels, 1, rows}},
                 .y = {GED_F32, 4, {1, features, 1, rows}},
                 .filter = {{GED_F32, 4, {features, channels, 1, 1}},
                            {b->strides[last], b->strides[last - 1]}},
                 .window.strides = {1, 1},
                 .bias_axis = last};
  settle_unit_axes(&conv.filter);
  return add_conv(recipe, &conv);
}

/* Without the leading axes that are 1 in the result. `flatten` moves all of them into the rows. */
static ged_tensor_t as_matrices(const ged_tensor_t *tensor, const ged_type_t *result,
                                bool flatten) {
  int row = result->rank - 2;
  ged_tensor_t matrices = {.type.dtype = tensor->type.dtype};
  for (int axis = 0; axis < result->rank; axis++) {
    if (axis < row && (flatten || result->dims[axis] == 1)) continue;
    matrices.type.dims[matrices.type.rank] = tensor->type.dims[axis];
    matrices.strides[matrices.type.rank++] = tensor->strides[axis];
  }
  if (flatten) {
    matrices.type.dims[0] = ged_type_span(&tensor->type, 0, row + 1);
    if (tensor->type.dims[row] != matrices.type.dims[0])
      matrices.strides[0] = tensor->type.dims[row + 1];
  }
  settle_unit_axes(&matrices);
  return matrices;
}

static bool is_factor(const ged_tensor_t *tensor, bool mixed) {
  ged_layout_t layout = ged_tensor_layout(tensor);
  return mixed ? usable_as(tensor, GED_BF16) && ged_is_dense(NULL, &tensor->type, &layout)
               : usable(tensor);
}

/* Elsewhere oneDNN emulates bf16 slowly, or not at all. */
static bool cpu_multiplies_bf16(void) {
  return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) ==
         dnnl_cpu_isa_avx512_core_bf16;
}

ged_status_t ged_onednn_matmul(ged_recipe_t *recipe) {
  const ged_kernel_t *kernel = recipe->kernel;
  const ged_tensor_t *operands[] = {&kernel->operands[0], &kernel->operands[1],
                                    ged_first_output(kernel)};
  const ged_type_t *result = &operands[2]->type;
  bool mixed = kernel->steps->op == GED_OP_MIXED_MATMUL;
  if (!is_factor(operands[0], mixed) || !is_factor(operands[1], mixed) ||
      !is_row_major(operands[2]))
    return GED_OK;
  int last = result->rank - 1;
  ged_layout_t left = ged_tensor_layout(operands[0]);
  bool flatten = ged_type_span(&operands[1]->type, 0, last - 1) == 1 &&
                 ged_is_row_major(NULL, &operands[0]->type, &left);
  if (flatten && !mixed && recipe->constants[1]) return add_dense_layer(recipe);

  dnnl_matmul_desc_t descriptor;
  ged_primitive_t p = {&descriptor, sizeof descriptor, .steps = 1};
  p.flops = 2.0 * (double)ged_type_elements(result) * (double)operands[0]->type.dims[last];
  p.widens = mixed && !cpu_multiplies_bf16();
  static const int ids[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  const dnnl_memory_desc_t *layouts[3];
  ged_tensor_t matrices;
  for (size_t i = 0; i < 3; i++) {
    matrices = as_matrices(operands[i], result, flatten);
    if (p.widens) matrices.type.dtype = GED_F32;
    layouts[i] = add_argument(&p, ids[i], i < 2 ? i : kernel->input_count,
                              describe(&matrices.type, matrices.strides));
  }
  for (int axis = 0; axis < matrices.type.rank - 1; axis++) matrices.type.dims[axis] = 1;
  const dnnl_memory_desc_t *bias = add_bias(&p, kernel, last, &matrices.type);
  if (dnnl_matmul_desc_init(&descriptor, layouts[0], layouts[1], bias, layouts[2]) != dnnl_success)
    return GED_OK;
  return ged_add_primitive(recipe, &p);
}

ged_status_t ged_onednn_pool(ged_recipe_t *recipe) {
  const ged_step_t *step = recipe->kernel->steps;
  const ged_tensor_t *x = &recipe->kernel->operands[0], *y = &recipe->kernel->operands[1];
  window_t w;
  if (!is_image(x) || !is_image(y) ||
      !read_window(step->attrs, step->attrs[GED_WINDOW_KERNEL].ints, &w))
    return GED_OK;
  if (w.gaps[0] || w.gaps[1] || w.gaps[2]) return GED_OK; /* It has only a slow kernel for those. */
  dnnl_pooling_desc_t descriptor;
  ged_primitive_t p = {&descriptor, sizeof descriptor, .steps = 1,
                       .flops = 16.0 * (double)ged_type_elements(&x->type)};
  const dnnl_memory_desc_t *in = add_argument(&p, DNNL_ARG_SRC, 0, describe_image(&x->type));
  const dnnl_memory_desc_t *out = add_argument(&p, DNNL_ARG_DST, 1, describe_image(&y->type));
  if (dnnl_pooling_forward_desc_init(&descriptor, dnnl_forward_inference,
                                     dnnl_pooling_avg_exclude_padding, in, out, w.strides, w.kernel,
                                     w.before, w.after) != dnnl_success)
    return GED_OK;
  return ged_add_primitive(recipe, &p);
}

ged_status_t ged_onednn_layer_norm(ged_recipe_t *recipe) {
  static const int ids[] = {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_DST};
  const ged_tensor_t *operands = recipe->kernel->operands;
  int64_t length = operands[1].type.dims[0], elements = ged_type_elements(&operands[0].type);
  ged_type_t rows = {GED_F32, 2, {elements / length, length}};
  dnnl_layer_normalization_desc_t descriptor;
  ged_primitive_t p = {&descriptor, sizeof descriptor, .steps = 1,
                       .flops = 16.0 * (double)elements};
  for (size_t i = 0; i < GED_COUNT(ids); i++) {
    if (!is_row_major(&operands[i])) return GED_OK;
    add_argument(&p, ids[i], i, describe_rows(i == 1 || i == 2 ? &operands[i].type : &rows));
  }
  if (dnnl_layer_normalization_forward_desc_init(&descriptor, dnnl_forward_inference,
                                                 &p.arguments[0].layout, NULL,
                                                 (float)recipe->kernel->steps->attrs[0].real,
                                                 dnnl_use_scale | dnnl_use_shift) != dnnl_success)
    return GED_OK;
  return ged_add_primitive(recipe, &p);
}
