#include "core/import/lower/pad.h"

#include "core/import/lower/axes.h"

/* The elements that stand at indices outside an axis. */
static ged_value_t *pad_sources(import_node_t *n, pad_mode_t mode, ged_value_t *indices,
                                ged_dim_t size) {
  ged_dim_t last = dim_sub(n, size, 1);
  if (mode == PAD_EDGE)
    return binary(n, GED_OP_MIN, with(n, GED_OP_MAX, indices, 0), emit_dim_value(n, last, GED_I64));
  ged_value_t *period =
      emit_dim_value(n, dim_max(n, mode == PAD_WRAP ? size : dim_mul(n, last, 2), 1), GED_I64);
  indices = binary(n, GED_OP_MOD, indices, period);
  return mode == PAD_WRAP ? indices : binary(n, GED_OP_MIN, indices, sub(n, period, indices));
}

static ged_value_t *border(import_node_t *n, ged_value_t *x, int axis, pad_mode_t mode,
                           ged_dim_t first, ged_dim_t count) {
  if (!need_at_most(n, dim_min(n, count, 1), extent(x, axis), "an empty axis has no edge"))
    return import_fail(n, "axis %d is empty, so it has no edge", axis);
  ged_value_t *indices = add(n, emit_iota(n, count, 0, 1), emit_dim_value(n, first, GED_I64));
  return emit_gather(n, x, pad_sources(n, mode, indices, extent(x, axis)), axis);
}

static ged_value_t *pad_from_edges(import_node_t *n, ged_value_t *x, pad_mode_t mode,
                                   const ged_dim_t *before, const ged_dim_t *after) {
  for (int axis = rank_of(x) - 1; axis >= 0; axis--) {
    ged_value_t *parts[3];
    size_t count = 0;
    if (before[axis])
      parts[count++] = border(n, x, axis, mode, dim_sub(n, 0, before[axis]), before[axis]);
    parts[count++] = x;
    if (after[axis]) parts[count++] = border(n, x, axis, mode, extent(x, axis), after[axis]);
    x = emit_concat(n, parts, count, axis);
  }
  return x;
}

/* Applies negative pads, and leaves what is still to be added. */
static ged_value_t *crop(import_node_t *n, ged_value_t *x, int axis, ged_dim_t *before,
                         ged_dim_t *after) {
  if (ged_dim_least(dim_table(n), *before) >= 0 && ged_dim_least(dim_table(n), *after) >= 0)
    return x;
  ged_dim_t size = extent(x, axis), total = dim_add(n, size, dim_add(n, *before, *after));
  if (!need_at_most(n, 0, total, "the pads remove more than all of an axis"))
    return import_fail(n, "the pads remove more than all of axis %d", axis);
  ged_dim_t start = dim_max(n, dim_sub(n, 0, *before), 0);
  ged_dim_t kept = dim_max(n, dim_add(n, dim_sub(n, size, start), dim_min(n, *after, 0)), 0);
  *before = ged_dim_most(dim_table(n), *before) <= 0 ? 0 : dim_clamp(n, *before, 0, total);
  *after = dim_sub(n, dim_sub(n, total, kept), *before);
  return emit_slice(n, x, axis, start, 1, kept);
}

ged_value_t *emit_pad(import_node_t *n, ged_value_t *x, pad_mode_t mode, import_dims_t pads,
                      import_dims_t list, ged_value_t *value) {
  int rank = rank_of(x);
  size_t count = list.given ? list.count : (size_t)rank;
  import_check_count(n, "pads", pads.count, 2 * count);
  for (size_t i = 0; i < pads.count; i++)
    import_check_dim(n, "a pad", pads.data[i], -IMPORT_MAX_EXTENT, IMPORT_MAX_EXTENT);
  ged_dim_t axes[GED_MAX_RANK], before[GED_MAX_RANK] = {0}, after[GED_MAX_RANK] = {0};
  if (!import_open_axis_list(n, list, count, rank, axes)) return NULL;

  bool grows = false;
  for (int axis = 0; axis < rank && count; axis++) {
    before[axis] = import_look_up(n, axes, pads.data, count, axis, 0);
    after[axis] = import_look_up(n, axes, pads.data + count, count, axis, 0);
    x = crop(n, x, axis, &before[axis], &after[axis]);
    grows |= before[axis] || after[axis];
  }
  if (!grows || !import_ok(n)) return x;
  if (mode != PAD_CONSTANT) return pad_from_edges(n, x, mode, before, after);
  value = emit_as_scalar(n, value);
  ged_attr_t attrs[] = {GED_INTS(before, rank), GED_INTS(after, rank)};
  return ged_emit(n->b, GED_OP_PAD, (ged_value_t *[]){x, value}, 2, attrs);
}
