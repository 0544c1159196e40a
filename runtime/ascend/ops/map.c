/* From a kernel to its script. Each operation is mapped when its result is first asked for, so
 * those that a pattern (patterns.h) covers cost nothing. */
#include <math.h>

#include "core/target/ascend_ops.h"
#include "runtime/ascend/ops/operator.h"
#include "runtime/ascend/ops/patterns.h"

/* By op, for all that core/target/ascend_ops.c lists and that are not elementwise. */
// clang-format off
static const struct {
  npu_recipe_fn *map;
  /* If an input is empty and the results are not: what they are filled with, or else. */
  enum { ZERO, LEAST, MOST, UNDEFINED, NO_INDEX_FITS, AS_USUAL } over_nothing;
} recipes[GED_OP_COUNT] = {
  [GED_OP_EXTENTS] = {npu_sizes},
  [GED_OP_IOTA] = {npu_sizes},
  [GED_OP_REDUCE_SUM] = {npu_reduction, ZERO},
  [GED_OP_REDUCE_MEAN] = {npu_reduction, UNDEFINED},
  [GED_OP_REDUCE_MAX] = {npu_reduction, LEAST},
  [GED_OP_REDUCE_MIN] = {npu_reduction, MOST},
  [GED_OP_COVARIANCE] = {npu_covariance, UNDEFINED},
  [GED_OP_SOFTMAX] = {npu_softmax},
  [GED_OP_LOG_SOFTMAX] = {npu_softmax},
  [GED_OP_SOFTMAX_GRADIENT] = {npu_softmax_gradient},
  [GED_OP_CUMSUM] = {npu_cumsum},
  [GED_OP_TOP_K] = {npu_top_k},
  [GED_OP_RANDOM] = {npu_random},
  [GED_OP_RANDOM_PART] = {npu_random},
  [GED_OP_LAYER_NORM] = {npu_layer_norm},
  [GED_OP_LAYER_NORM_GRADIENT] = {npu_layer_norm_gradient, AS_USUAL},
  [GED_OP_RMS_NORM] = {npu_rms_norm},
  [GED_OP_RMS_NORM_GRADIENT] = {npu_rms_norm_gradient},
  [GED_OP_ROTARY] = {npu_rotary},
  [GED_OP_ROTARY_GRADIENT] = {npu_rotary},
  [GED_OP_ATTENTION] = {npu_attention, AS_USUAL},
  [GED_OP_ATTENTION_GRADIENT] = {npu_attention_gradient, AS_USUAL},
  [GED_OP_CROSS_ENTROPY] = {npu_cross_entropy, NO_INDEX_FITS},
  [GED_OP_MATMUL] = {npu_matmul, ZERO},
  [GED_OP_GROUPED_MATMUL] = {npu_grouped_matmul, ZERO},
  [GED_OP_GROUPED_MATMUL_GRADIENT] = {npu_grouped_matmul_gradient, ZERO},
  [GED_OP_CONV] = {npu_conv, ZERO},
  [GED_OP_CONV_TRANSPOSE] = {npu_conv_transpose, ZERO},
  [GED_OP_CONV_FILTER_GRADIENT] = {npu_filter_gradient, ZERO},
  [GED_OP_MAX_POOL] = {npu_max_pool, LEAST},
  [GED_OP_AVG_POOL] = {npu_average_pool, ZERO},
  [GED_OP_MAX_POOL_GRADIENT] = {npu_max_pool_gradient, ZERO},
  [GED_OP_CONCAT] = {npu_concat, AS_USUAL},
  [GED_OP_PAD] = {npu_pad, AS_USUAL},
  [GED_OP_GATHER] = {npu_gather, NO_INDEX_FITS},
  [GED_OP_GATHER_ELEMENTS] = {npu_gather_elements, NO_INDEX_FITS},
  [GED_OP_GATHER_ND] = {npu_gather_tuples, NO_INDEX_FITS},
  [GED_OP_SCATTER_ELEMENTS] = {npu_scatter_elements, AS_USUAL},
  [GED_OP_SCATTER_ND] = {npu_scatter_tuples, AS_USUAL},
};
// clang-format on

const ged_type_t *npu_value_type(const ged_kernel_t *kernel, size_t value) {
  return value < kernel->input_count ? &kernel->operands[value].type
                                     : &kernel->operations[value - kernel->input_count].type;
}

/* The first operation that the device lacks, or NULL. */
static const ged_operation_t *find_unmapped(const ged_kernel_t *kernel, ged_arena_t *arena) {
  for (const ged_operation_t *operation = kernel->operations;
       operation < kernel->operations + kernel->operation_count; operation++) {
    const ged_type_t **types = GED_NEW(arena, const ged_type_t *, operation->input_count);
    for (size_t i = 0; i < operation->input_count; i++)
      types[i] = npu_value_type(kernel, operation->inputs[i]);
    ged_call_t call = {operation->op, types, operation->input_count, operation->attrs};
    if (!ged_ascend_computes(&call, &operation->type)) return operation;
  }
  return NULL;
}

static bool writes_backwards(const ged_kernel_t *kernel) {
  for (size_t i = 0; i < kernel->output_count; i++) {
    const ged_tensor_t *output = &kernel->operands[kernel->input_count + i];
    for (int axis = 0; axis < output->type.rank; axis++)
      if (output->strides[axis] < 0 && output->type.dims[axis] > 1) return true;
  }
  return false;
}

bool ged_aclnn_maps(const ged_kernel_t *kernel) {
  ged_arena_t arena = {0};
  bool maps = !find_unmapped(kernel, &arena) && !writes_backwards(kernel);
  ged_arena_clear(&arena);
  return maps;
}

static npu_value_t fill_result(npu_script_t *s, const ged_operation_t *operation) {
  static const double reals[] = {[LEAST] = -INFINITY, [MOST] = INFINITY, [UNDEFINED] = NAN};
  unsigned filling = recipes[operation->op].over_nothing;
  if (filling == ZERO || ged_dtype_in(operation->type.dtype, GED_FLOATS))
    return npu_full(s, operation->type, reals[filling]);
  int64_t most = operation->type.dtype == GED_I32 ? INT32_MAX : INT64_MAX;
  return npu_full_whole(s, operation->type, filling == MOST ? most : -1 - most);
}

static void map_operation(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                          npu_value_t *out) {
  bool empty = false;
  for (size_t i = 0; i < operation->input_count; i++) empty |= npu_is_empty(in[i]);
  if (empty && recipes[operation->op].over_nothing < NO_INDEX_FITS)
    for (int i = 0; i < ged_ops[operation->op].result_count; i++)
      out[i] = fill_result(s, operation);
  else
    (recipes[operation->op].map ? recipes[operation->op].map : npu_elementwise)(s, operation, in,
                                                                                out);
}

/* An op with several results is a kernel's only one. */
const ged_operation_t *npu_producer(const ged_kernel_t *kernel, uint32_t value) {
  if (value < kernel->input_count) return NULL;
  return kernel->operations + (kernel->operation_count > 1 ? value - kernel->input_count : 0);
}

npu_value_t npu_value_of(npu_mapper_t *m, uint32_t value) {
  if (m->values[value]) return m->values[value];
  const ged_operation_t *operation = npu_producer(m->kernel, value);
  uint32_t first = (uint32_t)(m->kernel->input_count + (size_t)(operation - m->kernel->operations));
  if (npu_map_pattern(m, first)) return m->values[value];
  npu_value_t *inputs = GED_NEW(m->script->arena, npu_value_t, operation->input_count);
  for (size_t i = 0; i < operation->input_count; i++)
    inputs[i] = npu_value_of(m, operation->inputs[i]);
  m->script->op = operation->op;
  map_operation(m->script, operation, inputs, m->values + first);
  return m->values[value];
}

/* With no rows, a gradient still has sums over them, such as a norm's of its scale. */
static void give_zeros(npu_script_t *s, const ged_kernel_t *kernel, npu_value_t *results) {
  for (size_t i = 0; i < kernel->output_count; i++)
    results[i] = npu_expand(s, npu_constant(s, s->outputs[i].type.dtype, 0), s->outputs[i].type);
}

static ged_status_t compute(npu_script_t *s, const ged_kernel_t *kernel, npu_value_t *results) {
  const ged_operation_t *leader = kernel->operations;
  if (recipes[leader->op].over_nothing == NO_INDEX_FITS &&
      ged_type_elements(npu_value_type(kernel, *leader->inputs)) == 0)
    return ged_error(GED_OUT_OF_RANGE, "an index is outside its data, which is empty");
  size_t count = kernel->input_count + kernel->operation_count + GED_MAX_RESULTS;
  npu_mapper_t m = {s, kernel, GED_NEW(s->arena, npu_value_t, count)};
  for (size_t i = 0; i < kernel->input_count; i++) m.values[i] = npu_forwards(s, npu_operand(s, i));
  npu_map_update(&m);
  for (uint32_t value = 0; value < count; value++)
    for (size_t i = 0; i < kernel->output_count; i++)
      if (kernel->results[i] == value) results[i] = npu_value_of(&m, value);
  return GED_OK;
}

ged_status_t npu_map(const ged_kernel_t *kernel, ged_arena_t *arena, npu_script_t *out) {
  const ged_operation_t *lacking = find_unmapped(kernel, arena);
  if (lacking || writes_backwards(kernel)) {
    const ged_operation_t *operation = lacking ? lacking : kernel->operations;
    return ged_error(GED_UNIMPLEMENTED, "no aclnn operators compute this %s, which gives %s",
                     ged_ops[operation->op].name, GED_TYPE_TEXT(&operation->type));
  }
  size_t count = kernel->input_count + kernel->output_count;
  *out = (npu_script_t){arena, GED_OP_COPY};
  out->operands = ged_arena_copy(arena, kernel->operands, count * sizeof(ged_tensor_t));
  out->outputs = out->operands + kernel->input_count;
  npu_value_t *results = GED_NEW(arena, npu_value_t, kernel->output_count);
  if (ged_type_elements(&kernel->operations->type))
    GED_TRY(compute(out, kernel, results));
  else if (kernel->output_count > 1)
    give_zeros(out, kernel, results);
  else
    return GED_OK;
  out->op = GED_OP_COPY;
  npu_finish(out, kernel, results);
  return GED_OK;
}
