/* Checks ahead of time whether an op would fail on the values that it is given.
 *
 * Only a few ops can: those that take indices or class labels, which may be out of range, and
 * integer divisions. In each, the second input alone decides. A training step must change all of
 * its variables or none, so the runtime checks that input before the first variable is written, and
 * then knows that the op will not fail afterwards. Kernels report the same errors through this
 * module. */
#pragma once
#include "core/ir/kernel.h"

/* The index of the input whose values decide whether such an op fails. */
enum { GED_CHECKED_INPUT = 1 };

/* Whether an op can fail on its values. `result` is the element type of its result. */
bool ged_op_checks_data(ged_opcode_t op, ged_dtype_t result);

/* How many elements of a tensor a check reads. Those that a broadcast repeats count once. */
int64_t ged_checked_count(const ged_tensor_t *tensor);

/* Gives the error that one op of a kernel would give, without computing it. The op's checked input
 * must be an input of the kernel, and `values` is where that starts in host memory. */
GED_MUST_USE ged_status_t ged_check_data(const ged_kernel_t *kernel,
                                         const ged_operation_t *operation, const void *values);

/* The errors for an index outside its axis, a class label outside the classes, and an integer
 * division by zero. */
ged_status_t ged_bad_index(int64_t index, int axis, int64_t extent);
ged_status_t ged_bad_label(int64_t label, int64_t row, int64_t classes);
ged_status_t ged_bad_divisor(void);
