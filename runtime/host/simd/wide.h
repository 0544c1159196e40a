/* Elementwise ops on the widest dtypes, f64, i64 and u64, as loops over rows.
 *
 * simd.h has fast loops only for the ops and dtypes that real models use most. For any other pair,
 * the elementwise kernel converts a row to the widest dtype of its family, computes it here, and
 * converts it back. So every op works on every dtype without a loop for each pair. A new
 * elementwise op needs a line in wide.c's lists, whether or not it also gets a fast loop. */
#pragma once
#include "runtime/host/simd/simd.h"

/* The widest type of the same family; i64 for bool. */
ged_dtype_t ged_wide_dtype(ged_dtype_t dtype);

/* The loop for an op that takes the family of this wide type. */
ged_row_fn ged_wide_row(ged_opcode_t op, ged_dtype_t wide);

/* The Cast op between any two types. The rows do not overlap. */
void ged_convert_row(int64_t n, void *out, ged_dtype_t to, const void *in, ged_dtype_t from);
