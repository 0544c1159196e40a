/* The ops that can fail on the values that they are given: those that take indices or labels, and
 * integer divisions. In each, the second input alone decides. So an operation can look at that
 * input before it changes a variable, and then knows that the op will not fail afterwards. */
#pragma once
#include "core/ir/kernel.h"

enum { GED_CHECKED_INPUT = 1 };

/* `result` is the type of the elements that the op gives. */
bool ged_op_checks_data(ged_opcode_t op, ged_dtype_t result);

/* How many elements of a tensor a check reads. Those that a broadcast repeats count once. */
int64_t ged_checked_count(const ged_tensor_t *tensor);

/* Fails as such an operation of a kernel would. Its checked input is one of the kernel's own, and
 * `values` is where that starts in host memory. */
GED_MUST_USE ged_status_t ged_check_data(const ged_kernel_t *kernel,
                                         const ged_operation_t *operation, const void *values);

/* The errors of those ops. */
ged_status_t ged_bad_index(int64_t index, int axis, int64_t extent);
ged_status_t ged_bad_label(int64_t label, int64_t row, int64_t classes);
ged_status_t ged_bad_divisor(void);
