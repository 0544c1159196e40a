#include "core/import/lower/range.h"

#include <float.h>
#include <math.h>

static ged_value_t *integer_range(import_node_t *n, ged_value_t *const *given) {
  int64_t start = import_known_int(n, given[0], 0), limit = import_known_int(n, given[1], 0);
  int64_t delta = import_known_int(n, given[2], 1);
  if (delta == 0) return import_fail(n, "delta is 0");
  /* Unsigned, since the distance may not fit otherwise. */
  uint64_t first = (uint64_t)start, step = (uint64_t)delta, count = 0;
  if (delta > 0 && limit > start) count = ((uint64_t)limit - first - 1) / step + 1;
  if (delta < 0 && limit < start) count = (first - (uint64_t)limit - 1) / -step + 1;
  void *data;
  ged_value_t *table =
      emit_table(n, dtype_of(given[0]), count > INT64_MAX ? INT64_MAX : (int64_t)count, &data);
  for (uint64_t i = 0; data && i < count; i++)
    ged_set_int(table->type.dtype, data, (int64_t)i, (int64_t)(first + i * step));
  return table;
}

static ged_value_t *real_range(import_node_t *n, ged_value_t *const *given) {
  double bounds[3];
  for (int i = 0; i < 3; i++) {
    import_reals_t value = import_known_reals(n, given[i]);
    if (!import_check_count(n, "an input", value.count, 1)) return NULL;
    bounds[i] = value.data[0];
  }
  double count = ceil((bounds[1] - bounds[0]) / bounds[2]);
  if (!isfinite(count))
    return import_fail(n, "from %g to %g by %g has no end", bounds[0], bounds[1], bounds[2]);
  void *data;
  ged_value_t *table =
      emit_table(n, dtype_of(given[0]), (int64_t)fmin(fmax(count, 0), 0x1p62), &data);
  for (int64_t i = 0, size = elements(table); data && i < size; i++)
    ged_set_real(table->type.dtype, data, i, bounds[0] + (double)i * bounds[2]);
  return table;
}

/* The sizes that a float of at least 32 bits was cast from, or NULL. */
static ged_value_t *before_cast(const ged_value_t *value) {
  if (value->producer->op != GED_OP_CAST || ged_dtype_size(dtype_of(value)) < sizeof(float))
    return NULL;
  return ged_input(value->producer, 0)->sizes ? ged_input(value->producer, 0) : NULL;
}

/* One of Range's inputs as a dimension. False for a float that need not be a whole number. */
static bool whole_bound(import_node_t *n, ged_value_t *value, ged_dim_t *out) {
  int64_t exact = is_float(value) ? 1 << FLT_MANT_DIG : GED_DIM_LIMIT - 1;
  if (is_float(value) && import_try_fold(n, value)) {
    double real = ged_get_real(dtype_of(value), value->data, 0);
    if (real != trunc(real) || fabs(real) > (double)exact) return false;
  } else if (is_float(value)) {
    value = before_cast(value);
    if (!value) return false;
  }
  *out = import_dim(n, value, IMPORT_SIGNED, 0);
  return import_check_dim(n, "a bound", *out, -exact, exact);
}

static ged_dim_t whole_count(import_node_t *n, ged_dim_t start, ged_dim_t limit, ged_dim_t delta) {
  if (!need_false(n, dim_equal(n, delta, 0), "delta is 0")) import_fail(n, "delta is 0");
  ged_dim_t sign = dim_select(n, dim_less(n, delta, 0), -1, 1);
  ged_dim_t span = dim_max(n, dim_mul(n, sign, dim_sub(n, limit, start)), 0);
  return dim_ceil_div(n, span, dim_max(n, dim_mul(n, sign, delta), 1));
}

/* A count that is not finite fails the run. */
static ged_dim_t real_count(import_node_t *n, ged_value_t *const *bounds) {
  ged_value_t *count = unary(n, GED_OP_CEIL, divide(n, sub(n, bounds[1], bounds[0]), bounds[2]));
  ged_value_t *finite = with(n, GED_OP_LESS, unary(n, GED_OP_ABS, count), (double)GED_DIM_LIMIT);
  count = where(n, finite, with(n, GED_OP_MAX, count, 0), like(n, count, -1));
  ged_dim_t read = import_dim(n, count, IMPORT_SIGNED, 0);
  const char *reason = "delta is 0, or a bound is not finite";
  if (!need_at_most(n, 0, read, reason)) import_fail(n, "%s", reason);
  return dim_max(n, read, 0);
}

static ged_value_t *open_range(import_node_t *n, ged_value_t *const *given) {
  ged_dtype_t wide = is_float(given[0]) ? GED_F64 : GED_I64;
  ged_value_t *bounds[3];
  ged_dim_t whole[3];
  bool is_whole = true;
  for (int i = 0; i < 3; i++) {
    bounds[i] = cast(n, emit_as_scalar(n, given[i]), wide);
    is_whole = is_whole && import_ok(n) && whole_bound(n, given[i], &whole[i]);
  }
  ged_dim_t count = is_whole ? whole_count(n, whole[0], whole[1], whole[2]) : real_count(n, bounds);
  ged_value_t *y = cast(n, emit_iota(n, count, 0, 1), wide);
  if (!is_whole || whole[2] != 1) y = mul(n, y, bounds[2]);
  if (!is_whole || whole[0] != 0) y = add(n, y, bounds[0]);
  return cast(n, y, dtype_of(given[0]));
}

ged_value_t *emit_range(import_node_t *n, ged_value_t *const *given) {
  if (!import_ok(n)) return NULL;
  if (dtype_of(given[1]) != dtype_of(given[0]) || dtype_of(given[2]) != dtype_of(given[0]))
    return import_fail(n, "start, limit and delta differ in type");
  for (int i = 0; i < 3; i++)
    if (import_needs_run(n, given[i])) return open_range(n, given);
  return is_float(given[0]) ? real_range(n, given) : integer_range(n, given);
}
