#include "core/ir/data_checks.h"

#include <inttypes.h>

bool ged_op_checks_data(ged_opcode_t op, ged_dtype_t result) {
  switch (op) {
  case GED_OP_DIV:
  case GED_OP_MOD:
  case GED_OP_FMOD: return ged_dtype_in(result, GED_INTEGERS);
  case GED_OP_CROSS_ENTROPY:
  case GED_OP_GATHER:
  case GED_OP_GATHER_ELEMENTS:
  case GED_OP_GATHER_ND:
  case GED_OP_SCATTER_ELEMENTS:
  case GED_OP_SCATTER_ND: return true;
  default: return false;
  }
}

ged_status_t ged_bad_index(int64_t index, int axis, int64_t extent) {
  return ged_error(GED_OUT_OF_RANGE, "index %" PRId64 " is outside axis %d, of extent %" PRId64,
                   index, axis, extent);
}

ged_status_t ged_bad_label(int64_t label, int64_t row, int64_t classes) {
  return ged_error(GED_OUT_OF_RANGE,
                   "label %" PRId64 " of row %" PRId64 " is outside the %" PRId64 " classes", label,
                   row, classes);
}

ged_status_t ged_bad_divisor(void) { return ged_invalid("integer division by zero"); }

/* The last axis is read in full only for tuples, whose members have different bounds. */
static ged_type_t without_repeats(const ged_tensor_t *tensor, bool has_tuples) {
  ged_type_t type = tensor->type;
  for (int axis = 0; axis < type.rank - has_tuples; axis++)
    if (!tensor->strides[axis]) type.dims[axis] = ged_min(type.dims[axis], 1);
  return type;
}

int64_t ged_checked_count(const ged_tensor_t *tensor) {
  ged_type_t type = without_repeats(tensor, false);
  return ged_type_elements(&type);
}

/* `position` is along the last axis of the checked input. */
static ged_status_t check_value(const ged_kernel_t *kernel, const ged_operation_t *operation,
                                int64_t value, int64_t position) {
  const int64_t *extents = kernel->operands[0].type.dims;
  int64_t axis;
  switch (operation->op) {
  case GED_OP_CROSS_ENTROPY:
    if (value == operation->attrs[0].ints[0] || (value >= 0 && value < extents[1])) return GED_OK;
    return ged_bad_label(value, position, extents[1]);
  case GED_OP_GATHER:
  case GED_OP_GATHER_ELEMENTS: axis = operation->attrs[0].ints[0]; break;
  case GED_OP_GATHER_ND: axis = operation->attrs[0].ints[0] + position; break;
  case GED_OP_SCATTER_ELEMENTS: axis = operation->attrs[GED_SCATTER_AXIS].ints[0]; break;
  case GED_OP_SCATTER_ND: axis = position; break;
  default: return value ? GED_OK : ged_bad_divisor();
  }
  if (value >= -extents[axis] && value < extents[axis]) return GED_OK;
  return ged_bad_index(value, (int)axis, extents[axis]);
}

static bool has_no_work(const ged_kernel_t *kernel, const ged_operation_t *operation) {
  bool scatters = operation->op == GED_OP_SCATTER_ELEMENTS || operation->op == GED_OP_SCATTER_ND;
  return ged_type_elements(scatters ? &kernel->operands[2].type : &operation->type) == 0;
}

ged_status_t ged_check_data(const ged_kernel_t *kernel, const ged_operation_t *operation,
                            const void *values) {
  const ged_tensor_t *tensor = &kernel->operands[operation->inputs[GED_CHECKED_INPUT]];
  ged_type_t type = without_repeats(tensor, operation->op == GED_OP_GATHER_ND ||
                                                operation->op == GED_OP_SCATTER_ND);
  int64_t place[GED_MAX_RANK] = {0}, offset = 0;
  int last = type.rank ? type.rank - 1 : 0;
  for (int64_t left = has_no_work(kernel, operation) ? 0 : ged_type_elements(&type); left > 0;
       left--) {
    GED_TRY(check_value(kernel, operation, ged_get_int(type.dtype, values, offset), place[last]));
    for (int axis = type.rank; axis-- > 0;) {
      offset += tensor->strides[axis];
      if (++place[axis] < type.dims[axis]) break;
      offset -= place[axis] * tensor->strides[axis];
      place[axis] = 0;
    }
  }
  return GED_OK;
}
