#include "core/import/lower/axes.h"

#include "core/import/lower/emit.h"

ged_dim_t import_open_axis(import_node_t *n, ged_dim_t axis, int rank) {
  if (ged_dim_known(axis)) return import_axis(n, axis, rank);
  if (rank == 0) import_fail(n, "a scalar has no axis");
  if (!import_ok(n) || !import_check_dim(n, "an axis", axis, -rank, rank - 1)) return 0;
  return dim_clamp(n, dim_add(n, axis, dim_mul(n, dim_less(n, axis, 0), rank)), 0, rank - 1);
}

bool import_open_axis_list(import_node_t *n, import_dims_t axes, size_t count, int rank,
                           ged_dim_t *out) {
  if (count > (size_t)rank) import_fail(n, "it names %zu axes of a tensor of rank %d", count, rank);
  if (axes.given) import_check_count(n, "axes", axes.count, count);
  for (size_t i = 0; i < count && import_ok(n); i++) {
    out[i] = axes.given ? import_open_axis(n, axes.data[i], rank) : (ged_dim_t)i;
    for (size_t j = 0; j < i; j++)
      if (!need_false(n, dim_equal(n, out[i], out[j]), "an axis is named twice"))
        import_fail(n, "axis %s is named twice", DIM_TEXT(n, out[i]));
  }
  return import_ok(n);
}

ged_dim_t import_look_up(import_node_t *n, const ged_dim_t *keys, const ged_dim_t *values,
                         size_t count, ged_dim_t key, ged_dim_t fallback) {
  ged_dim_t found = fallback;
  int64_t least = ged_dim_least(dim_table(n), fallback);
  for (size_t i = 0; i < count; i++) {
    ged_dim_t matches = dim_equal(n, keys[i], key);
    if (matches == 1) return values[i];
    found = dim_add(n, found, dim_mul(n, matches, dim_sub(n, values[i], fallback)));
    least = smaller(least, ged_dim_least(dim_table(n), values[i]));
  }
  /* The bound changes no value, and keeps the sum from being multiplied out. */
  return found == fallback ? found : dim_max(n, found, least);
}

/* How many of the axes lie before `axis`. */
static ged_dim_t count_before(import_node_t *n, const ged_dim_t *axes, size_t count, int axis) {
  ged_dim_t before = 0;
  for (size_t i = 0; i < count; i++) before = dim_add(n, before, dim_less(n, axes[i], axis));
  return before;
}

ged_value_t *emit_remove_axes(import_node_t *n, ged_value_t *x, import_dims_t axes) {
  import_ints_t known;
  int rank = rank_of(x);
  if (import_dims_known(axes, &known)) return emit_squeeze(n, x, import_axes(n, known, rank));
  ged_dim_t removed[GED_MAX_RANK], places[GED_MAX_RANK], dims[GED_MAX_RANK];
  if (!import_open_axis_list(n, axes, axes.count, rank, removed)) return NULL;
  for (int axis = 0; axis < rank; axis++) {
    ged_dim_t before = count_before(n, removed, axes.count, axis);
    ged_dim_t goes = dim_sub(n, count_before(n, removed, axes.count, axis + 1), before);
    need_one(n, dim_select(n, goes, extent(x, axis), 1));
    places[axis] = dim_max(n, dim_select(n, goes, -1, dim_sub(n, axis, before)), -1);
  }
  size_t kept = (size_t)rank - axes.count;
  for (size_t i = 0; i < kept; i++)
    dims[i] = import_look_up(n, places, x->type.dims, (size_t)rank, (ged_dim_t)i, 0);
  return emit_reshape(n, x, dims, kept);
}

ged_value_t *emit_insert_axes(import_node_t *n, ged_value_t *x, import_dims_t axes) {
  int64_t rank = rank_of(x) + (int64_t)axes.count;
  ged_dim_t added[GED_MAX_RANK], places[GED_MAX_RANK], dims[GED_MAX_RANK];
  if (!import_check_range(n, "the new rank", rank, 0, GED_MAX_RANK) ||
      !import_open_axis_list(n, axes, axes.count, (int)rank, added))
    return NULL;
  for (int axis = 0; axis < rank_of(x); axis++) places[axis] = axis;
  for (int axis = 0; axis < rank; axis++) {
    ged_dim_t before = count_before(n, added, axes.count, axis);
    ged_dim_t is_new = dim_sub(n, count_before(n, added, axes.count, axis + 1), before);
    ged_dim_t source = dim_max(n, dim_select(n, is_new, -1, dim_sub(n, axis, before)), -1);
    dims[axis] = import_look_up(n, places, x->type.dims, (size_t)rank_of(x), source, 1);
  }
  return emit_reshape(n, x, dims, (size_t)rank);
}

ged_value_t *emit_around_axis(import_node_t *n, ged_value_t *x, ged_dim_t axis) {
  ged_dim_t places[GED_MAX_RANK], spans[3][GED_MAX_RANK], dims[3];
  int rank = rank_of(x);
  for (int i = 0; i < rank; i++) {
    places[i] = i;
    spans[0][i] = dim_span(n, x, 0, i);
    spans[1][i] = extent(x, i);
    spans[2][i] = dim_span(n, x, i + 1, rank);
  }
  for (int i = 0; i < 3; i++) dims[i] = import_look_up(n, places, spans[i], (size_t)rank, axis, 0);
  return emit_reshape(n, x, dims, 3);
}
