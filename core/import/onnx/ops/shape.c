/* Operators that rearrange or repeat all of a tensor's elements. */
#include "core/import/onnx/axes.h"
#include "core/import/onnx/emit.h"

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
static bool read_entry(onnx_node_t *n, ged_dim_t given, int axis, entry_t *out) {
  enum { SEARCHED_DEPTH = 4 };
  const ged_value_t *x = n->in[0];
  bool copies = !onnx_flag(n, "allowzero", false), has_axis = axis < rank_of(x);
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
static bool settle_shape(onnx_node_t *n, onnx_dims_t shape, ged_dim_t *out) {
  entry_t entries[GED_MAX_RANK];
  ged_dim_t product = 1, inferred_count = 0, count = dim_count(n, n->in[0]), rest = 1;
  for (size_t axis = 0; axis < shape.count; axis++) {
    if (!read_entry(n, shape.data[axis], (int)axis, &entries[axis])) return false;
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

static ged_value_t *lower_reshape(onnx_node_t *n) {
  onnx_ignore(n, "allowzero"); /* A scalar has no entry that would read it. */
  onnx_dims_t shape = onnx_dims(n, n->in[1], ONNX_SIGNED);
  ged_dim_t dims[GED_MAX_RANK];
  if (!onnx_check_range(n, "the new rank", (int64_t)shape.count, 0, GED_MAX_RANK)) return NULL;
  if (settle_shape(n, shape, dims)) return onnx_reshape(n, n->in[0], dims, shape.count);
  return onnx_fail(n, "%s cannot be reshaped to %s", TYPE_TEXT(n, n->in[0]),
                   onnx_dims_text(n, shape));
}

static ged_value_t *lower_flatten(onnx_node_t *n) {
  const ged_type_t *type = &n->in[0]->type;
  int64_t given = onnx_int(n, "axis", 1);
  int axis = given == type->rank ? type->rank : onnx_axis(n, given, type->rank);
  return RESHAPE(n, n->in[0], dim_span(n, n->in[0], 0, axis),
                 dim_span(n, n->in[0], axis, type->rank));
}

/* With no list, the rank would depend on open extents; a run in which one is 1 is refused. */
static ged_value_t *lower_squeeze(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  onnx_dims_t list = onnx_dims_operand(n, "axes", 1, ONNX_SIGNED);
  if (list.count) return onnx_remove_axes(n, x, list);
  onnx_axes_t axes = 0;
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (ged_dim_most(dim_table(n), extent(x, axis)) == 1)
      axes |= 1U << axis;
    else
      need_false(n, dim_equal(n, extent(x, axis), 1),
                 "an open extent is 1, which would change the rank: give axes, or a known shape");
  }
  return onnx_squeeze(n, x, axes);
}

static ged_value_t *lower_unsqueeze(onnx_node_t *n) {
  onnx_dims_t list = onnx_dims_operand(n, "axes", 1, ONNX_SIGNED);
  return list.given ? onnx_insert_axes(n, n->in[0], list) : onnx_fail(n, "axes is required");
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
  onnx_dims_t dims = onnx_dims(n, n->in[1], ONNX_UNSIGNED);
  ged_type_t shape;
  if (!onnx_make_type(n, dtype_of(x), dims.data, dims.count, &shape)) return NULL;
  if (ged_broadcast(dim_table(n), &shape, &x->type)) return onnx_expand(n, x, &shape);
  return onnx_fail(n, "%s does not broadcast with %s", TYPE_TEXT(n, x), onnx_dims_text(n, dims));
}

static ged_value_t *lower_tile(onnx_node_t *n) {
  onnx_dims_t repeats = onnx_dims(n, n->in[1], ONNX_UNSIGNED);
  onnx_check_count(n, "repeats", repeats.count, (size_t)rank_of(n->in[0]));
  for (size_t i = 0; i < repeats.count; i++)
    onnx_check_dim(n, "a repeat", repeats.data[i], 0, ONNX_MAX_EXTENT);
  return onnx_ok(n) ? onnx_repeat(n, n->in[0], repeats.data, false) : NULL;
}

/* 0 after an error. */
static int64_t block_size(onnx_node_t *n) {
  onnx_require(n, "blocksize");
  int64_t size = onnx_int(n, "blocksize", 1);
  onnx_check_range(n, "blocksize", size, 1, INT32_MAX);
  return onnx_check_rank(n, "the input", n->in[0], 4, 4) ? size : 0;
}

/* Whether, among the channels, the place in the block varies more slowly than the depth. */
static bool blocks_first(onnx_node_t *n) {
  static const char *const modes[] = {"DCR", "CRD"};
  return ONNX_CHOOSE(n, "mode", modes) == 0;
}

static ged_value_t *lower_depth_to_space(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  const int64_t *dims = x->type.dims, size = block_size(n);
  if (size == 0) return NULL;
  ged_dim_t depth;
  if (!need_multiple(n, dims[1], size * size, &depth))
    return onnx_fail(n, "the channels of %s do not divide into blocks", TYPE_TEXT(n, x));
  if (blocks_first(n))
    x = TRANSPOSE(n, RESHAPE(n, x, dims[0], size, size, depth, dims[2], dims[3]), 0, 3, 4, 1, 5, 2);
  else
    x = TRANSPOSE(n, RESHAPE(n, x, dims[0], depth, size, size, dims[2], dims[3]), 0, 1, 4, 2, 5, 3);
  return x ? RESHAPE(n, x, dims[0], depth, dim_mul(n, dims[2], size), dim_mul(n, dims[3], size))
           : NULL;
}

static ged_value_t *lower_space_to_depth(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  const int64_t *dims = x->type.dims, size = block_size(n);
  if (size == 0) return NULL;
  ged_dim_t height, width;
  if (!need_multiple(n, dims[2], size, &height) || !need_multiple(n, dims[3], size, &width))
    return onnx_fail(n, "the image of %s does not divide into blocks", TYPE_TEXT(n, x));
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
