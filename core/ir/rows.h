/* Divides one axis of a tensor among ranks, the devices that run a graph together.
 *
 * A *row* is one index along that axis, whichever axis it is, and a rank's *share* is its range of
 * consecutive rows. A convolution over a share also reads some rows of the neighbouring shares,
 * which are its *halo*. The compiler sizes tensors by these functions and the collectives move data
 * by them, so the two always agree. They take symbolic dimensions (dim.h); `dims` may be NULL if
 * all are known. */
#pragma once
#include "core/ir/op.h"

/* The rows from `first` up to, but not including, `end`. */
typedef struct {
  ged_dim_t first, end;
} ged_rows_t;

static inline ged_dim_t ged_rows_count(ged_dim_table_t *dims, ged_rows_t rows) {
  return ged_dim_sub(dims, rows.end, rows.first);
}

/* One rank's share of `extent` rows. Rows go to ranks in order, and the first ranks take one more
 * where they do not divide. */
ged_rows_t ged_shared_rows(ged_dim_table_t *dims, ged_dim_t extent, int64_t ranks, ged_dim_t rank);

/* The rows that a rank computes: its share or, if that is empty, the last row, since a window op
 * cannot have an empty result. */
ged_rows_t ged_working_rows(ged_dim_table_t *dims, ged_dim_t extent, int64_t ranks, ged_dim_t rank);

/* A *reach* maps a range of a result's rows to the rows of the input that they depend on. Each
 * bound r of the range becomes (r * scale + shift) / divisor, rounded down, with that bound's own
 * shift. */
typedef struct {
  int64_t scale, first_shift, end_shift, divisor;
} ged_reach_t;

/* The rows of the input that `rows` of the result depend on. */
ged_rows_t ged_reached(ged_dim_table_t *dims, const ged_reach_t *reach, ged_rows_t rows);

/* A halo exchange: each rank has its share of `extent` rows, and needs those on which its
 * ged_working_rows of a result of `target` rows depend. */
typedef struct {
  ged_dim_t extent, target;
  ged_reach_t reach;
  int64_t ranks;
} ged_halo_t;

/* The exchange that a checked Halo op's attributes describe. */
ged_halo_t ged_halo_of(const ged_attr_t *attrs);

/* The rows that a rank has after the exchange: at least one row, and none outside the tensor. */
ged_rows_t ged_halo_rows(ged_dim_table_t *dims, const ged_halo_t *halo, ged_dim_t rank);
