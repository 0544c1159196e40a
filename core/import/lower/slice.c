#include "core/import/lower/slice.h"

#include "core/import/lower/axes.h"

/* Past either end of every axis. */
#define FAR (IMPORT_MAX_EXTENT + 1)

/* Python's slice of one axis. */
typedef struct {
  ged_dim_t start, end, step;
} bounds_t;

/* An index that may count from the end, as a place from 0 to `size`. */
static ged_dim_t place_of(import_node_t *n, ged_dim_t index, ged_dim_t from_end, ged_dim_t size) {
  ged_dim_t distance = from_end == 0 ? index : dim_select(n, from_end, dim_sub(n, 0, index), index);
  ged_dim_t within = distance >= IMPORT_MAX_EXTENT ? size : dim_min(n, distance, size);
  return dim_select(n, from_end, dim_sub(n, size, within), within);
}

/* Returns the count, and leaves a start and a step that lie within the axis unless that is 0.
 * Going backwards, bounds are moved up by one, to the place between elements where they cut. */
static ged_dim_t settle_bounds(import_node_t *n, ged_dim_t size, bounds_t *slice) {
  ged_dim_t backward = dim_less(n, slice->step, 0), sign = dim_select(n, backward, -1, 1);
  ged_dim_t first =
      place_of(n, dim_add(n, slice->start, backward), dim_less(n, slice->start, 0), size);
  ged_dim_t last = place_of(n, dim_add(n, slice->end, backward), dim_less(n, slice->end, 0), size);
  if (backward != 0 && first != size) first = dim_max(n, first, dim_min(n, backward, size));
  ged_dim_t span = dim_mul(n, sign, dim_sub(n, last, first));
  if (span != size) span = dim_max(n, span, 0);
  ged_dim_t stride = dim_max(n, dim_mul(n, sign, slice->step), 1);
  if (!ged_dim_known(stride) || stride > INT32_MAX)
    stride = dim_min(n, stride, dim_max(n, size, 1));
  ged_dim_t count = dim_ceil_div(n, span, stride);
  slice->start = count == 0 ? 0 : dim_sub(n, first, backward);
  slice->step = count == 0 || count == 1 ? 1 : dim_mul(n, sign, stride);
  return count;
}

/* Clamping an expression of extents would change nothing but its form. */
static ged_dim_t near(import_node_t *n, ged_dim_t index) {
  const ged_dim_entry_t *entry = ged_dim_entry(dim_table(n), index);
  return entry && entry->kind != GED_DIM_SYMBOL ? index : dim_clamp(n, index, -FAR, FAR);
}

/* Exporters write the greatest i32 or i64 for "to the end", and ONNX Runtime reads them so in
 * either direction. */
static ged_dim_t end_of(import_node_t *n, ged_dim_t end, ged_dim_t step) {
  ged_dim_t greatest = dim_max(n, dim_equal(n, end, INT32_MAX), dim_equal(n, end, GED_DIM_LIMIT));
  if (!ged_dim_known(end) && step > 0) greatest = 0;
  ged_dim_t beyond = dim_select(n, dim_less(n, step, 0), -FAR, FAR);
  return dim_select(n, greatest, beyond, near(n, end));
}

/* A dimension is clamped, which would make any end from GED_DIM_LIMIT on the greatest i64. Going
 * backwards that matters, so the other such ends are lowered first. */
static ged_value_t *tell_ends_apart(import_node_t *n, ged_value_t *ends, import_dims_t steps) {
  bool backward = false;
  for (size_t i = 0; i < steps.count; i++)
    backward |= ged_dim_least(dim_table(n), steps.data[i]) < 0;
  if (!backward || dtype_of(ends) != GED_I64) return ends;
  bool may_clamp = !ends->sizes;
  for (int64_t i = 0; ends->sizes && i < elements(ends); i++)
    may_clamp |= ged_dim_known(ends->sizes[i])
                     ? ends->sizes[i] == GED_DIM_LIMIT
                     : ged_dim_most(dim_table(n), ends->sizes[i]) == GED_DIM_LIMIT;
  if (!may_clamp) return ends;
  ged_value_t *greatest = ged_emit_const(n->b, &(ged_type_t){GED_I64}, &(int64_t){INT64_MAX});
  return where(n, equal(n, ends, greatest), ends, with(n, GED_OP_MIN, ends, FAR));
}

static ged_value_t *slice_axes(import_node_t *n, ged_value_t *x, const ged_dim_t *axes,
                               size_t count, ged_dim_t (*listed)[GED_MAX_RANK]) {
  ged_type_t shape = x->type;
  ged_dim_t firsts[GED_MAX_RANK], strides[GED_MAX_RANK];
  bool reverses = false;
  for (int axis = 0; axis < shape.rank; axis++) {
    bounds_t slice = {import_look_up(n, axes, listed[0], count, axis, 0),
                      import_look_up(n, axes, listed[1], count, axis, FAR),
                      import_look_up(n, axes, listed[2], count, axis, 1)};
    shape.dims[axis] = settle_bounds(n, extent(x, axis), &slice);
    firsts[axis] = slice.start;
    strides[axis] = slice.step;
    reverses |= slice.step != 1;
  }
  if (!reverses && ged_same_shape(&shape, &x->type)) return x;
  ged_attr_t attrs[] = {GED_INTS(firsts, shape.rank), GED_INTS(strides, shape.rank),
                        GED_INTS(shape.dims, shape.rank)};
  return ged_emit(n->b, GED_OP_SLICE, &x, 1, attrs);
}

import_dims_t slice_ends(import_node_t *n, ged_value_t *ends, import_dims_t steps) {
  return import_dims(n, tell_ends_apart(n, ends, steps), IMPORT_SIGNED);
}

ged_value_t *emit_listed_slice(import_node_t *n, ged_value_t *x, const slice_lists_t *lists) {
  import_dims_t starts = lists->starts, ends = lists->ends, steps = lists->steps;
  if (!starts.given) return import_fail(n, "starts is required");
  import_check_count(n, "ends", ends.count, starts.count);
  if (steps.given) import_check_count(n, "steps", steps.count, starts.count);
  ged_dim_t axes[GED_MAX_RANK], listed[3][GED_MAX_RANK];
  if (!import_open_axis_list(n, lists->axes, starts.count, rank_of(x), axes)) return NULL;
  for (size_t i = 0; i < starts.count; i++) {
    ged_dim_t step = steps.given ? near(n, steps.data[i]) : 1;
    if (!need_false(n, dim_equal(n, step, 0), "a step is 0")) return import_fail(n, "a step is 0");
    listed[0][i] = near(n, starts.data[i]);
    listed[1][i] = end_of(n, ends.data[i], step);
    listed[2][i] = step;
  }
  return slice_axes(n, x, axes, starts.count, listed);
}
