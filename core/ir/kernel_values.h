/* Questions about the values within a kernel (kernel.h), which back ends ask before they merge its
 * operations. */
#pragma once
#include "core/ir/kernel.h"

/* How many operands of operations, and how many outputs, take a value. */
static inline size_t ged_count_readers(const ged_kernel_t *kernel, uint32_t value) {
  size_t count = 0;
  for (size_t i = 0; i < kernel->output_count; i++) count += kernel->results[i] == value;
  for (size_t i = 0; i < kernel->operation_count; i++)
    for (size_t j = 0; j < kernel->operations[i].input_count; j++)
      count += kernel->operations[i].inputs[j] == value;
  return count;
}
