#include "core/ir/rows.h"

ged_rows_t ged_shared_rows(ged_dim_table_t *dims, ged_dim_t extent, int64_t ranks, ged_dim_t rank) {
  ged_dim_t each = ged_dim_div(dims, extent, ranks);
  ged_dim_t spare = ged_dim_sub(dims, extent, ged_dim_mul(dims, each, ranks));
  ged_dim_t first =
      ged_dim_add(dims, ged_dim_mul(dims, each, rank), ged_dim_min(dims, rank, spare));
  ged_dim_t count = ged_dim_add(dims, each, ged_dim_less(dims, rank, spare));
  return (ged_rows_t){first, ged_dim_add(dims, first, count)};
}

static ged_rows_t some_within(ged_dim_table_t *dims, ged_rows_t rows, ged_dim_t extent) {
  ged_dim_t last = ged_dim_sub(dims, extent, 1);
  ged_dim_t first = ged_dim_max(dims, ged_dim_min(dims, rows.first, last), 0);
  ged_dim_t end = ged_dim_min(dims, rows.end, extent);
  return (ged_rows_t){first, ged_dim_max(dims, end, ged_dim_add(dims, first, 1))};
}

ged_rows_t ged_working_rows(ged_dim_table_t *dims, ged_dim_t extent, int64_t ranks,
                            ged_dim_t rank) {
  return some_within(dims, ged_shared_rows(dims, extent, ranks, rank), extent);
}

static ged_dim_t reached(ged_dim_table_t *dims, const ged_reach_t *reach, ged_dim_t row,
                         int64_t shift) {
  return ged_dim_div(dims, ged_dim_add(dims, ged_dim_mul(dims, row, reach->scale), shift),
                     reach->divisor);
}

ged_rows_t ged_reached(ged_dim_table_t *dims, const ged_reach_t *reach, ged_rows_t rows) {
  return (ged_rows_t){reached(dims, reach, rows.first, reach->first_shift),
                      reached(dims, reach, rows.end, reach->end_shift)};
}

ged_halo_t ged_halo_of(const ged_attr_t *attrs) {
  const int64_t *reach = attrs[GED_HALO_REACH].ints;
  return (ged_halo_t){attrs[GED_ROWS_EXTENT].ints[0],
                      attrs[GED_HALO_TARGET].ints[0],
                      {reach[0], reach[1], reach[2], reach[3]},
                      attrs[GED_ROWS_RANKS].ints[0]};
}

ged_rows_t ged_halo_rows(ged_dim_table_t *dims, const ged_halo_t *halo, ged_dim_t rank) {
  ged_rows_t results = ged_working_rows(dims, halo->target, halo->ranks, rank);
  return some_within(dims, ged_reached(dims, &halo->reach, results), halo->extent);
}
