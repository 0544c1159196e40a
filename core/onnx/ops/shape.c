/* Operators that rearrange or repeat all of a tensor's elements. */
#include "core/onnx/emit.h"

static ged_value_t *lower_reshape(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_ints_t shape = onnx_known_ints(n, n->in[1]);
  bool literal_zero = onnx_flag(n, "allowzero", false), valid = true;
  if (!onnx_check_range(n, "the new rank", (int64_t)shape.count, 0, GED_MAX_RANK)) return NULL;
  int64_t dims[GED_MAX_RANK], product = 1;
  int open = -1;
  for (int axis = 0; axis < (int)shape.count && valid; axis++) {
    dims[axis] = shape.data[axis];
    if (dims[axis] == 0 && !literal_zero) dims[axis] = axis < rank_of(x) ? extent(x, axis) : -2;
    if (dims[axis] == -1 && open < 0)
      open = axis;
    else if (dims[axis] >= 0 && dims[axis] <= ONNX_MAX_EXTENT)
      product = ged_dim_mul(NULL, product, dims[axis]);
    else
      valid = false;
  }
  if (!valid || (open < 0 ? product != elements(x) : product == 0 || elements(x) % product))
    return onnx_fail(n, "%s cannot be reshaped to %s", GED_TYPE_TEXT(&x->type),
                     onnx_ints_text(n, shape));
  if (open >= 0) dims[open] = elements(x) / product;
  return onnx_reshape(n, x, dims, shape.count);
}

static ged_value_t *lower_flatten(onnx_node_t *n) {
  const ged_type_t *type = &n->in[0]->type;
  int64_t given = onnx_int(n, "axis", 1);
  int axis = given == type->rank ? type->rank : onnx_axis(n, given, type->rank);
  return RESHAPE(n, n->in[0], ged_type_span(type, 0, axis), ged_type_span(type, axis, type->rank));
}

static ged_value_t *lower_squeeze(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_ints_t list = onnx_operand(n, "axes", 1);
  onnx_axes_t axes = onnx_axes(n, list, rank_of(x));
  for (int axis = 0; list.count == 0 && axis < rank_of(x); axis++)
    if (extent(x, axis) == 1) axes |= 1U << axis;
  return onnx_squeeze(n, x, axes);
}

static ged_value_t *lower_unsqueeze(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_ints_t list = onnx_operand(n, "axes", 1);
  if (!list.given) return onnx_fail(n, "axes is required");
  int64_t rank = rank_of(x) + (int64_t)list.count;
  int added[GED_MAX_RANK];
  if (!onnx_check_range(n, "the new rank", rank, 0, GED_MAX_RANK) ||
      !onnx_axis_list(n, list, list.count, (int)rank, added))
    return NULL;
  onnx_axes_t axes = onnx_axes(n, list, (int)rank);
  int64_t dims[GED_MAX_RANK];
  for (int axis = 0, next = 0; axis < rank; axis++)
    dims[axis] = axes >> axis & 1 ? 1 : extent(x, next++);
  return onnx_reshape(n, x, dims, (size_t)rank);
}

static ged_value_t *lower_transpose(onnx_node_t *n) {
  onnx_ints_t list = onnx_ints(n, "perm");
  int rank = rank_of(n->in[0]), axes[GED_MAX_RANK];
  if (list.given) onnx_check_count(n, "perm", list.count, (size_t)rank);
  if (!onnx_axis_list(n, list, (size_t)rank, rank, axes)) return NULL;
  int64_t perm[GED_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) perm[axis] = list.given ? axes[axis] : rank - 1 - axis;
  return onnx_transpose(n, n->in[0], perm, (size_t)rank);
}

static ged_value_t *lower_expand(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_ints_t dims = onnx_known_ints(n, n->in[1]);
  ged_type_t shape;
  if (!ged_builder_accept(n->b, ged_type_make(dtype_of(x), dims.data, dims.count, &shape)))
    return NULL;
  if (ged_broadcast(n->b->graph->dims, &shape, &x->type)) return onnx_expand(n, x, &shape);
  return onnx_fail(n, "%s does not broadcast with %s", GED_TYPE_TEXT(&x->type),
                   onnx_ints_text(n, dims));
}

static ged_value_t *lower_tile(onnx_node_t *n) {
  onnx_ints_t repeats = onnx_known_ints(n, n->in[1]);
  onnx_check_count(n, "repeats", repeats.count, (size_t)rank_of(n->in[0]));
  for (size_t i = 0; i < repeats.count; i++)
    onnx_check_range(n, "a repeat", repeats.data[i], 0, ONNX_MAX_EXTENT);
  return onnx_ok(n) ? onnx_repeat(n, n->in[0], repeats.data, false) : NULL;
}

/* 0 after an error. */
static int64_t block_size(onnx_node_t *n) {
  onnx_require(n, "blocksize");
  int64_t size = onnx_int(n, "blocksize", 1);
  onnx_check_range(n, "blocksize", size, 1, INT32_MAX);
  return onnx_check_rank(n, "the input", n->in[0], 4, 4) ? size : 0;
}

static ged_value_t *lower_depth_to_space(onnx_node_t *n) {
  static const char *const modes[] = {"DCR", "CRD"};
  ged_value_t *x = n->in[0];
  const int64_t *dims = x->type.dims, size = block_size(n);
  if (size == 0) return NULL;
  if (dims[1] % (size * size))
    return onnx_fail(n, "the channels of %s do not divide into blocks", GED_TYPE_TEXT(&x->type));
  int64_t depth = dims[1] / (size * size);
  if (ONNX_CHOOSE(n, "mode", modes) == 0)
    x = TRANSPOSE(n, RESHAPE(n, x, dims[0], size, size, depth, dims[2], dims[3]), 0, 3, 4, 1, 5, 2);
  else
    x = TRANSPOSE(n, RESHAPE(n, x, dims[0], depth, size, size, dims[2], dims[3]), 0, 1, 4, 2, 5, 3);
  return x ? RESHAPE(n, x, dims[0], depth, dims[2] * size, dims[3] * size) : NULL;
}

static ged_value_t *lower_space_to_depth(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  const int64_t *dims = x->type.dims, size = block_size(n);
  if (size == 0) return NULL;
  if (dims[2] % size || dims[3] % size)
    return onnx_fail(n, "the image of %s does not divide into blocks", GED_TYPE_TEXT(&x->type));
  int64_t height = dims[2] / size, width = dims[3] / size;
  x = TRANSPOSE(n, RESHAPE(n, x, dims[0], dims[1], height, size, width, size), 0, 3, 5, 1, 2, 4);
  return x ? RESHAPE(n, x, dims[0], dims[1] * size * size, height, width) : NULL;
}

const onnx_operator_t onnx_shape_ops[] = {
    {"DepthToSpace", lower_depth_to_space, 1, 1, 1},
    {"Expand", lower_expand, 8, 2, 2, .known = ONNX_INPUT(1)},
    {"Flatten", lower_flatten, 1, 1, 1},
    {"Reshape", lower_reshape, 5, 2, 2, .known = ONNX_INPUT(1)},
    {"SpaceToDepth", lower_space_to_depth, 1, 1, 1},
    {"Squeeze", lower_squeeze, 1, 1, 2, .known = ONNX_INPUT(1)},
    {"Tile", lower_tile, 6, 2, 2, .known = ONNX_INPUT(1)},
    {"Transpose", lower_transpose, 1, 1, 1},
    {"Unsqueeze", lower_unsqueeze, 1, 1, 2, .known = ONNX_INPUT(1)},
    {0},
};
