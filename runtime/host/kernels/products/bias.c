#include "runtime/host/kernels/products/bias.h"

#include "core/ir/kernel_values.h"

size_t ged_fused_bias(const ged_kernel_t *kernel, int axis) {
  uint32_t product = (uint32_t)kernel->input_count;
  const ged_operation_t *add = &kernel->operations[1];
  if (kernel->operation_count < 2 || add->op != GED_OP_ADD ||
      ged_count_readers(kernel, product) != 1 ||
      (kernel->operation_count == 2 && kernel->output_count > 1))
    return 0;
  uint32_t bias = add->inputs[add->inputs[0] == product];
  if (bias >= product || add->inputs[add->inputs[0] != product] != product) return 0;
  const ged_tensor_t *vector = &kernel->operands[bias];
  int own_axis = axis - (add->type.rank - vector->type.rank);
  int64_t length = add->type.dims[axis];
  bool fits = own_axis >= 0 && vector->type.dims[own_axis] == length &&
              ged_type_elements(&vector->type) == length &&
              (length == 1 || vector->strides[own_axis] == 1);
  return fits ? bias : 0;
}
