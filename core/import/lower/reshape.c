#include "core/import/lower/reshape.h"

#include "core/import/lower/axes.h"

/* Whether a dimension is computed from a tensor's values, and not only from extents. To miss one
 * that lies deeper costs no wrong result, only a refused run. */
static bool comes_from_data(const ged_dim_table_t *table, ged_dim_t dim, int depth) {
  const ged_dim_entry_t *entry = ged_dim_entry(table, dim);
  if (!entry || depth == 0) return false;
  if (entry->kind == GED_DIM_SYMBOL) return entry->least < 0;
  return comes_from_data(table, entry->left, depth - 1) ||
         comes_from_data(table, entry->right, depth - 1);
}

/* An entry of Reshape's list. -1 is inferred and counts as 1, and 0 may copy the input's extent. */
typedef struct {
  ged_dim_t extent, is_inferred;
} entry_t;

/* False if the entry is never valid. One that is computed from extents is taken at its word, so
 * that shapes stay simple; a run in which it would mean something else is refused. */
static bool read_entry(import_node_t *n, const ged_value_t *x, bool copies, ged_dim_t given,
                       int axis, entry_t *out) {
  enum { SEARCHED_DEPTH = 4 };
  bool has_axis = axis < rank_of(x);
  ged_dim_t copied = copies && has_axis ? extent(x, axis) : 0;
  *out = (entry_t){given, 0};
  if (given == copied && has_axis) return true;
  if (!ged_dim_known(given) && !comes_from_data(dim_table(n), given, SEARCHED_DEPTH))
    return need_at_most(n, dim_min(n, copied, 1), given,
                        "an entry that is computed from extents is {1}, and must be at least {0}");
  ged_dim_t is_zero = dim_equal(n, given, 0);
  out->is_inferred = dim_less(n, given, 0);
  out->extent = given == 0
                    ? copied
                    : dim_max(n, dim_add(n, given, dim_mul(n, is_zero, copied)), out->is_inferred);
  return need_at_most(n, -1, given, "an entry is {1}") &&
         (!copies || has_axis || need_false(n, is_zero, "an entry of 0 has no axis to copy"));
}

/* False if no run could reshape. */
static bool settle_shape(import_node_t *n, const ged_value_t *x, bool zero_copies,
                         import_dims_t shape, ged_dim_t *out) {
  entry_t entries[GED_MAX_RANK];
  ged_dim_t product = 1, inferred_count = 0, count = dim_count(n, x), rest = 1;
  for (size_t axis = 0; axis < shape.count; axis++) {
    if (!read_entry(n, x, zero_copies, shape.data[axis], (int)axis, &entries[axis])) return false;
    product = dim_mul(n, product, entries[axis].extent);
    inferred_count = dim_add(n, inferred_count, entries[axis].is_inferred);
  }
  if (inferred_count != 0 &&
      (count == 0 || !ged_dim_divides(dim_table(n), count, product, &rest))) {
    if (!need_at_most(n, inferred_count, product, "-1 cannot be inferred beside 0 or another -1"))
      return false;
    rest = dim_div(n, count, product);
  }
  for (size_t axis = 0; axis < shape.count; axis++) {
    out[axis] = dim_select(n, entries[axis].is_inferred, rest, entries[axis].extent);
    if (!ged_dim_known(entries[axis].is_inferred)) out[axis] = dim_max(n, out[axis], 0);
  }
  ged_requirement_t fits = {GED_EQUALS, count, ged_dim_product(dim_table(n), out, (int)shape.count),
                            "{0} elements cannot be reshaped to {1}"};
  return need_at_most(n, inferred_count, 1, "only one entry may be -1") &&
         ged_emit_requirement(n->b, fits);
}

ged_value_t *emit_listed_reshape(import_node_t *n, ged_value_t *x, ged_value_t *list,
                                 bool zero_copies) {
  import_dims_t shape = import_dims(n, list, IMPORT_SIGNED);
  ged_dim_t dims[GED_MAX_RANK];
  if (!import_check_range(n, "the new rank", (int64_t)shape.count, 0, GED_MAX_RANK)) return NULL;
  if (settle_shape(n, x, zero_copies, shape, dims)) return emit_reshape(n, x, dims, shape.count);
  return import_fail(n, "%s cannot be reshaped to %s", TYPE_TEXT(n, x), import_dims_text(n, shape));
}

/* With no list, the rank would depend on open extents; a run in which one is 1 is refused. */
ged_value_t *emit_listed_squeeze(import_node_t *n, ged_value_t *x, import_dims_t list) {
  if (list.count) return emit_remove_axes(n, x, list);
  import_axes_t axes = 0;
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (ged_dim_most(dim_table(n), extent(x, axis)) == 1)
      axes |= 1U << axis;
    else
      need_false(n, dim_equal(n, extent(x, axis), 1),
                 "an open extent is 1, which would change the rank: give axes, or a known shape");
  }
  return emit_squeeze(n, x, axes);
}

ged_value_t *emit_listed_expand(import_node_t *n, ged_value_t *x, ged_value_t *list) {
  import_dims_t dims = import_dims(n, list, IMPORT_UNSIGNED);
  ged_type_t shape;
  if (!import_make_type(n, dtype_of(x), dims.data, dims.count, &shape)) return NULL;
  if (ged_broadcast(dim_table(n), &shape, type_of(x))) return emit_expand(n, x, &shape);
  return import_fail(n, "%s does not broadcast with %s", TYPE_TEXT(n, x),
                     import_dims_text(n, dims));
}

ged_value_t *emit_tile(import_node_t *n, ged_value_t *x, ged_value_t *list) {
  import_dims_t repeats = import_dims(n, list, IMPORT_UNSIGNED);
  import_check_count(n, "repeats", repeats.count, (size_t)rank_of(x));
  for (size_t i = 0; i < repeats.count; i++)
    import_check_dim(n, "a repeat", repeats.data[i], 0, IMPORT_MAX_EXTENT);
  return import_ok(n) ? emit_repeat(n, x, repeats.data, false) : NULL;
}
