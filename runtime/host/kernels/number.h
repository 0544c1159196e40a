/* Arithmetic on one element of any dtype. An element is loaded as a double or as 64 bits,
 * computed on, and stored in its own dtype again.
 *
 * That lets a kernel be written once for all dtypes, at the cost of a branch for each element.
 * The reference kernels and the rare dtypes use it; the common cases have vectorised loops
 * (simd/simd.h). */
#pragma once
#include <math.h>

#include "core/ir/op.h"

/* `real` for floating-point dtypes, and `bits` for the rest. */
typedef union {
  double real;
  uint64_t bits;
} ged_number_t;

static inline ged_number_t ged_number(ged_dtype_t dtype, int64_t value) {
  if (ged_dtype_in(dtype, GED_FLOATS)) return (ged_number_t){.real = (double)value};
  return (ged_number_t){.bits = (uint64_t)value};
}

static inline ged_number_t ged_load(ged_dtype_t dtype, const void *array, int64_t index) {
  if (ged_dtype_in(dtype, GED_FLOATS))
    return (ged_number_t){.real = ged_get_real(dtype, array, index)};
  return (ged_number_t){.bits = (uint64_t)ged_get_int(dtype, array, index)};
}

static inline void ged_store(ged_dtype_t dtype, void *array, int64_t index, ged_number_t value) {
  if (ged_dtype_in(dtype, GED_FLOATS))
    ged_set_real(dtype, array, index, value.real);
  else
    ged_set_int(dtype, array, index, (int64_t)value.bits);
}

/* op(a, b), where `op` is Add, Mul, Max or Min. */
ged_number_t ged_combine(ged_dtype_t dtype, ged_opcode_t op, ged_number_t a, ged_number_t b);

/* The value that changes nothing under `op`. */
ged_number_t ged_neutral(ged_dtype_t dtype, ged_opcode_t op);

/* An integer that orders as the number does. NaN is above all else. */
uint64_t ged_rank_key(ged_dtype_t dtype, ged_number_t value);
