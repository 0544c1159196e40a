#include "core/import/lower/pool.h"

/* About how many nodes finding the indices takes for each place of the kernel. */
enum { STEPS_PER_TAP = 8 };

ged_value_t *emit_pool(import_node_t *n, ged_opcode_t op, ged_value_t *x, window_t w) {
  window_auto_pad(n, &w);
  w = window_round_up(n, w);
  return window_emit(n, op, &x, &w, GED_INTS(w.kernel, w.count));
}

/* The element of each window at one place of the kernel, from an x that is already padded. */
static ged_value_t *tap_of(import_node_t *n, ged_value_t *x, const window_t *w, int64_t tap,
                           const ged_value_t *y) {
  for (int i = w->count - 1; i >= 0; tap /= w->kernel[i--])
    x = emit_slice(n, x, 2 + i, tap % w->kernel[i] * w->dilations[i], w->strides[i],
                   extent(y, 2 + i));
  return x;
}

/* Each element's place in its own channel, which may count as column-major: [1, 1, ...]. */
static ged_value_t *number_elements(import_node_t *n, const ged_value_t *x, bool by_columns) {
  ged_type_t stored = x->type;
  int64_t perm[2 + MAX_SPATIAL];
  for (int axis = 0; axis < stored.rank; axis++) {
    perm[axis] = by_columns && axis >= 2 ? stored.rank + 1 - axis : axis;
    stored.dims[axis] = axis < 2 ? 1 : extent(x, (int)perm[axis]);
  }
  ged_value_t *places = reshape_as(n, emit_iota(n, dim_span(n, x, 2, stored.rank), 0, 1), &stored);
  return emit_transpose(n, places, perm, (size_t)stored.rank);
}

ged_value_t *emit_max_pool_indices(import_node_t *n, ged_value_t *x, ged_value_t *y,
                                   window_t window, bool by_columns) {
  if (!import_ok(n)) return NULL;
  window_auto_pad(n, &window);
  window = window_round_up(n, window);
  const window_t *w = &window;
  const ged_value_t *unpadded = x;
  ged_value_t *places = number_elements(n, x, by_columns);
  int64_t taps = 1;
  for (int i = 0; i < w->count; i++) {
    x = emit_pad_axis(n, x, 2 + i, w->before[i], w->after[i], 0);
    places = emit_pad_axis(n, places, 2 + i, w->before[i], w->after[i], -1);
    taps = ged_dim_mul(NULL, taps, w->kernel[i]);
  }
  if (!import_unroll(n, ged_dim_mul(NULL, taps, STEPS_PER_TAP))) return NULL;
  ged_value_t *indices = like(n, places, -1);
  while (taps-- > 0) {
    ged_value_t *place = tap_of(n, places, w, taps, y);
    ged_value_t *inside = less(n, like(n, place, -1), place);
    ged_value_t *value = tap_of(n, x, w, taps, y), *wins = equal(n, value, y);
    if (is_float(x)) wins = binary(n, GED_OP_OR, wins, unary(n, GED_OP_IS_NAN, value));
    indices = where(n, binary(n, GED_OP_AND, inside, wins), place, indices);
  }
  ged_value_t *channel =
      mul(n, emit_iota(n, extent(x, 0), 0, rank_of(x)), emit_dim_value(n, extent(x, 1), GED_I64));
  channel = add(n, channel, emit_iota(n, extent(x, 1), 1, rank_of(x)));
  ged_value_t *plane = emit_dim_value(n, dim_span(n, unpadded, 2, rank_of(x)), GED_I64);
  return where(n, with(n, GED_OP_LESS, indices, 0), indices,
               add(n, mul(n, channel, plane), indices));
}

/* Turns means over the input's elements into sums or, if `padded_mean`, into means that count the
 * padding. */
static ged_value_t *reweigh(import_node_t *n, ged_value_t *means, const window_t *w,
                            bool padded_mean) {
  bool pads = false, may_miss = false; /* A window that misses the input has no mean. */
  for (int i = 0; i < w->count; i++) {
    int64_t most = ged_dim_most(dim_table(n), dim_max(n, w->before[i], w->after[i]));
    pads |= most > 0;
    may_miss |= most >= w->kernel[i];
  }
  if (padded_mean && !pads) return means;
  ged_value_t *y = emit_widen(n, means), *factor = window_counts(n, w, y, false);
  if (padded_mean) factor = divide(n, factor, window_counts(n, w, y, true));
  y = mul(n, y, factor);
  if (may_miss) y = where(n, with(n, GED_OP_EQUAL, factor, 0), like(n, y, 0), y);
  return cast(n, y, dtype_of(means));
}

ged_value_t *emit_average_pool(import_node_t *n, ged_value_t *x, window_t w, bool counts_padding) {
  ged_value_t *y = emit_pool(n, GED_OP_AVG_POOL, x, w);
  window_auto_pad(n, &w);
  return counts_padding ? reweigh(n, y, &w, true) : y;
}

ged_value_t *emit_sum_pool(import_node_t *n, ged_value_t *x, window_t w) {
  ged_value_t *y = emit_pool(n, GED_OP_AVG_POOL, x, w);
  window_auto_pad(n, &w);
  return reweigh(n, y, &w, false);
}
