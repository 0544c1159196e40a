/* Operators that rearrange or repeat all of a tensor's elements. */
#include "core/import/lower/axes.h"
#include "core/import/lower/reshape.h"
#include "core/import/onnx/node.h"

static ged_value_t *lower_reshape(import_node_t *n) {
  return emit_listed_reshape(n, n->in[0], n->in[1], !onnx_flag(n, "allowzero", false));
}

static ged_value_t *lower_flatten(import_node_t *n) {
  const ged_type_t *type = &n->in[0]->type;
  int64_t given = onnx_int(n, "axis", 1);
  int axis = given == type->rank ? type->rank : import_axis(n, given, type->rank);
  return RESHAPE(n, n->in[0], dim_span(n, n->in[0], 0, axis),
                 dim_span(n, n->in[0], axis, type->rank));
}

static ged_value_t *lower_squeeze(import_node_t *n) {
  return emit_listed_squeeze(n, n->in[0], onnx_dims_operand(n, "axes", 1, IMPORT_SIGNED));
}

static ged_value_t *lower_unsqueeze(import_node_t *n) {
  import_dims_t list = onnx_dims_operand(n, "axes", 1, IMPORT_SIGNED);
  return list.given ? emit_insert_axes(n, n->in[0], list) : import_fail(n, "axes is required");
}

static ged_value_t *lower_transpose(import_node_t *n) {
  import_ints_t list = onnx_ints(n, "perm");
  int rank = rank_of(n->in[0]), axes[GED_MAX_RANK];
  if (list.given) import_check_count(n, "perm", list.count, (size_t)rank);
  if (!import_axis_list(n, list, (size_t)rank, rank, axes)) return NULL;
  int64_t perm[GED_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) perm[axis] = list.given ? axes[axis] : rank - 1 - axis;
  return emit_transpose(n, n->in[0], perm, (size_t)rank);
}

static ged_value_t *lower_expand(import_node_t *n) {
  return emit_listed_expand(n, n->in[0], n->in[1]);
}

static ged_value_t *lower_tile(import_node_t *n) { return emit_tile(n, n->in[0], n->in[1]); }

/* 0 after an error. */
static int64_t block_size(import_node_t *n) {
  onnx_require(n, "blocksize");
  int64_t size = onnx_int(n, "blocksize", 1);
  import_check_range(n, "blocksize", size, 1, INT32_MAX);
  return import_check_rank(n, "the input", n->in[0], 4, 4) ? size : 0;
}

/* Whether, among the channels, the place in the block varies more slowly than the depth. */
static bool blocks_first(import_node_t *n) {
  static const char *const modes[] = {"DCR", "CRD"};
  return ONNX_CHOOSE(n, "mode", modes) == 0;
}

static ged_value_t *lower_depth_to_space(import_node_t *n) {
  ged_value_t *x = n->in[0];
  const int64_t *dims = x->type.dims, size = block_size(n);
  if (size == 0) return NULL;
  ged_dim_t depth;
  if (!need_multiple(n, dims[1], size * size, &depth))
    return import_fail(n, "the channels of %s do not divide into blocks", TYPE_TEXT(n, x));
  if (blocks_first(n))
    x = TRANSPOSE(n, RESHAPE(n, x, dims[0], size, size, depth, dims[2], dims[3]), 0, 3, 4, 1, 5, 2);
  else
    x = TRANSPOSE(n, RESHAPE(n, x, dims[0], depth, size, size, dims[2], dims[3]), 0, 1, 4, 2, 5, 3);
  return x ? RESHAPE(n, x, dims[0], depth, dim_mul(n, dims[2], size), dim_mul(n, dims[3], size))
           : NULL;
}

static ged_value_t *lower_space_to_depth(import_node_t *n) {
  ged_value_t *x = n->in[0];
  const int64_t *dims = x->type.dims, size = block_size(n);
  if (size == 0) return NULL;
  ged_dim_t height, width;
  if (!need_multiple(n, dims[2], size, &height) || !need_multiple(n, dims[3], size, &width))
    return import_fail(n, "the image of %s does not divide into blocks", TYPE_TEXT(n, x));
  x = RESHAPE(n, x, dims[0], dims[1], height, size, width, size);
  x = blocks_first(n) ? TRANSPOSE(n, x, 0, 3, 5, 1, 2, 4) : TRANSPOSE(n, x, 0, 1, 3, 5, 2, 4);
  return x ? RESHAPE(n, x, dims[0], dim_mul(n, dims[1], size * size), height, width) : NULL;
}

const onnx_operator_t onnx_shape_ops[] = {
    {"DepthToSpace", lower_depth_to_space, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"Expand", lower_expand, 8, 2, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"Flatten", lower_flatten, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"Reshape", lower_reshape, 5, 2, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"SpaceToDepth", lower_space_to_depth, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"Squeeze", lower_squeeze, 1, 1, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"Tile", lower_tile, 6, 2, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"Transpose", lower_transpose, 1, 1, 1, ONNX_OPEN_SHAPES},
    {"Unsqueeze", lower_unsqueeze, 1, 1, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {0},
};
