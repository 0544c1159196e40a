/* From a kernel to its script, operation by operation. */
#include <math.h>

#include "core/target/ascend_ops.h"
#include "runtime/ascend/ops/emit.h"
#include "runtime/ascend/ops/operator.h"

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
  [GED_OP_LAYER_NORM] = {npu_layer_norm},
  [GED_OP_CROSS_ENTROPY] = {npu_cross_entropy, NO_INDEX_FITS},
  [GED_OP_MATMUL] = {npu_matmul, ZERO},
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

static ged_status_t map_operation(npu_script_t *s, const ged_operation_t *operation,
                                  const npu_value_t *in, npu_value_t *out) {
  unsigned over_nothing = recipes[operation->op].over_nothing;
  if (over_nothing == NO_INDEX_FITS && npu_is_empty(in[0]))
    return ged_error(GED_OUT_OF_RANGE, "an index is outside its data, which is empty");
  bool empty = false;
  for (size_t i = 0; i < operation->input_count; i++) empty |= npu_is_empty(in[i]);
  if (empty && over_nothing < NO_INDEX_FITS)
    for (int i = 0; i < ged_ops[operation->op].result_count; i++)
      out[i] = fill_result(s, operation);
  else
    (recipes[operation->op].map ? recipes[operation->op].map : npu_elementwise)(s, operation, in,
                                                                                out);
  return GED_OK;
}

ged_status_t npu_map(const ged_kernel_t *kernel, ged_arena_t *arena, npu_script_t *out) {
  const ged_operation_t *lacking = find_unmapped(kernel, arena);
  if (lacking || writes_backwards(kernel)) {
    const ged_operation_t *operation = lacking ? lacking : kernel->operations;
    return ged_error(GED_UNIMPLEMENTED, "no aclnn operators compute this %s, which gives %s",
                     ged_ops[operation->op].name, GED_TYPE_TEXT(&operation->type));
  }
  size_t count = kernel->input_count, operand_count = count + kernel->output_count;
  *out = (npu_script_t){arena, GED_OP_COPY};
  out->operands = ged_arena_copy(arena, kernel->operands, operand_count * sizeof(ged_tensor_t));
  if (ged_type_elements(&kernel->operations->type) == 0) return GED_OK;

  npu_value_t *values =
      GED_NEW(arena, npu_value_t, count + kernel->operation_count * GED_MAX_RESULTS);
  for (size_t i = 0; i < count; i++) values[i] = npu_forwards(out, npu_operand(out, i));
  for (const ged_operation_t *operation = kernel->operations;
       operation < kernel->operations + kernel->operation_count; operation++) {
    npu_value_t *inputs = GED_NEW(arena, npu_value_t, operation->input_count);
    for (size_t i = 0; i < operation->input_count; i++) inputs[i] = values[operation->inputs[i]];
    out->op = operation->op;
    GED_TRY(map_operation(out, operation, inputs, values + count));
    count += (size_t)ged_ops[operation->op].result_count;
  }
  npu_value_t *results = GED_NEW(arena, npu_value_t, kernel->output_count);
  for (size_t i = 0; i < kernel->output_count; i++) results[i] = values[kernel->results[i]];
  out->op = GED_OP_COPY;
  npu_finish(out, kernel, results);
  return GED_OK;
}
