/* Operators that add to or take from the ends of axes. */
#include "core/import/onnx/axes.h"
#include "core/import/onnx/emit.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode_t;

/* The elements that stand at indices outside an axis. */
static ged_value_t *pad_sources(onnx_node_t *n, pad_mode_t mode, ged_value_t *indices,
                                ged_dim_t size) {
  ged_dim_t last = dim_sub(n, size, 1);
  if (mode == PAD_EDGE)
    return binary(n, GED_OP_MIN, with(n, GED_OP_MAX, indices, 0), onnx_dim_value(n, last, GED_I64));
  ged_value_t *period =
      onnx_dim_value(n, dim_max(n, mode == PAD_WRAP ? size : dim_mul(n, last, 2), 1), GED_I64);
  indices = binary(n, GED_OP_MOD, indices, period);
  return mode == PAD_WRAP ? indices : binary(n, GED_OP_MIN, indices, sub(n, period, indices));
}

static ged_value_t *border(onnx_node_t *n, ged_value_t *x, int axis, pad_mode_t mode,
                           ged_dim_t first, ged_dim_t count) {
  if (!need_at_most(n, dim_min(n, count, 1), extent(x, axis), "an empty axis has no edge"))
    return onnx_fail(n, "axis %d is empty, so it has no edge", axis);
  ged_value_t *indices = add(n, onnx_iota(n, count, 0, 1), onnx_dim_value(n, first, GED_I64));
  return onnx_gather(n, x, pad_sources(n, mode, indices, extent(x, axis)), axis);
}

static ged_value_t *pad_from_edges(onnx_node_t *n, ged_value_t *x, pad_mode_t mode,
                                   const ged_dim_t *before, const ged_dim_t *after) {
  for (int axis = rank_of(x) - 1; axis >= 0; axis--) {
    ged_value_t *parts[3];
    size_t count = 0;
    if (before[axis])
      parts[count++] = border(n, x, axis, mode, dim_sub(n, 0, before[axis]), before[axis]);
    parts[count++] = x;
    if (after[axis]) parts[count++] = border(n, x, axis, mode, extent(x, axis), after[axis]);
    x = onnx_concat(n, parts, count, axis);
  }
  return x;
}

/* Applies negative pads, and leaves what is still to be added. */
static ged_value_t *crop(onnx_node_t *n, ged_value_t *x, int axis, ged_dim_t *before,
                         ged_dim_t *after) {
  if (ged_dim_least(dim_table(n), *before) >= 0 && ged_dim_least(dim_table(n), *after) >= 0)
    return x;
  ged_dim_t size = extent(x, axis), total = dim_add(n, size, dim_add(n, *before, *after));
  if (!need_at_most(n, 0, total, "the pads remove more than all of an axis"))
    return onnx_fail(n, "the pads remove more than all of axis %d", axis);
  ged_dim_t start = dim_max(n, dim_sub(n, 0, *before), 0);
  ged_dim_t kept = dim_max(n, dim_add(n, dim_sub(n, size, start), dim_min(n, *after, 0)), 0);
  *before = ged_dim_most(dim_table(n), *before) <= 0 ? 0 : dim_clamp(n, *before, 0, total);
  *after = dim_sub(n, dim_sub(n, total, kept), *before);
  return onnx_slice(n, x, axis, start, 1, kept);
}

static ged_value_t *lower_pad(onnx_node_t *n) {
  static const char *const modes[] = {"constant", "reflect", "edge", "wrap"};
  pad_mode_t mode = (pad_mode_t)ONNX_CHOOSE(n, "mode", modes);
  double old_value = onnx_real(n, "value", 0);
  ged_value_t *x = n->in[0];
  onnx_dims_t pads = onnx_dims_operand(n, "pads", 1, ONNX_SIGNED);
  onnx_dims_t list = onnx_dims(n, n->in[3], ONNX_SIGNED);
  int rank = rank_of(x);
  size_t count = list.given ? list.count : (size_t)rank;
  onnx_check_count(n, "pads", pads.count, 2 * count);
  for (size_t i = 0; i < pads.count; i++)
    onnx_check_dim(n, "a pad", pads.data[i], -ONNX_MAX_EXTENT, ONNX_MAX_EXTENT);
  ged_dim_t axes[GED_MAX_RANK], before[GED_MAX_RANK] = {0}, after[GED_MAX_RANK] = {0};
  if (!onnx_open_axis_list(n, list, count, rank, axes)) return NULL;

  bool grows = false;
  for (int axis = 0; axis < rank && count; axis++) {
    before[axis] = onnx_look_up(n, axes, pads.data, count, axis, 0);
    after[axis] = onnx_look_up(n, axes, pads.data + count, count, axis, 0);
    x = crop(n, x, axis, &before[axis], &after[axis]);
    grows |= before[axis] || after[axis];
  }
  if (!grows || !onnx_ok(n)) return x;
  if (mode != PAD_CONSTANT) return pad_from_edges(n, x, mode, before, after);
  ged_value_t *value =
      n->in[2] && elements(n->in[2]) ? onnx_as_scalar(n, n->in[2]) : like(n, x, old_value);
  ged_attr_t attrs[] = {GED_INTS(before, rank), GED_INTS(after, rank)};
  return ged_emit(n->b, GED_OP_PAD, (ged_value_t *[]){x, value}, 2, attrs);
}

static ged_value_t *lower_center_crop_pad(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_dims_t shape = onnx_dims(n, n->in[1], ONNX_UNSIGNED);
  int axes[GED_MAX_RANK];
  if (!onnx_axis_list(n, onnx_ints(n, "axes"), shape.count, rank_of(x), axes)) return NULL;
  for (size_t i = 0; i < shape.count; i++) {
    if (!onnx_check_dim(n, "an extent", shape.data[i], 0, ONNX_MAX_EXTENT)) return NULL;
    ged_dim_t size = extent(x, axes[i]), kept = dim_min(n, size, shape.data[i]);
    ged_dim_t growth = dim_sub(n, shape.data[i], kept), before = dim_div(n, growth, 2);
    x = onnx_slice(n, x, axes[i], dim_div(n, dim_sub(n, size, kept), 2), 1, kept);
    x = onnx_pad_axis(n, x, axes[i], before, dim_sub(n, growth, before), 0);
  }
  return x;
}

const onnx_operator_t onnx_pad_ops[] = {
    {"CenterCropPad", lower_center_crop_pad, 18, 2, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"Pad", lower_pad, 2, 1, 4, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1) | ONNX_INPUT(3)},
    {0},
};
