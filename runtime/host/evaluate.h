/* Computes one kernel on the calling thread, with the portable host kernels and no device.
 *
 * The compiler folds constants through this function, which it is handed as a ged_evaluate_fn. So
 * each op's arithmetic is written once, and the compiler does not depend on the runtime. */
#pragma once
#include "core/base/cancel.h"
#include "core/ir/kernel.h"

/* `addresses` has the kernel's inputs, then its outputs and its workspace, all in host memory. */
GED_MUST_USE ged_status_t ged_host_evaluate(const ged_kernel_t *kernel, void *const *addresses,
                                            const ged_cancel_t *cancel);
