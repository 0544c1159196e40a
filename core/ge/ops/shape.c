/* Ops that make, move or pick elements. A scalar may stand for a list of one, and the reverse. */
#include "core/ge/ops/ops.h"
#include "core/onnx/axes.h"
#include "core/onnx/indexing.h"
#include "core/onnx/write.h"

static ged_value_t *as_list(onnx_node_t *n, ged_value_t *x) {
  return x ? onnx_along(n, cast(n, x, GED_I64), 0, 1) : NULL;
}

static ged_value_t *lower_shape(onnx_node_t *n) {
  const ged_type_t *type = &n->in[0]->type;
  return cast(n, ged_emit_extents(n->b, type->dims, (size_t)type->rank),
              ge_dtype(n, "dtype", GED_I32));
}

static ged_value_t *lower_reshape(onnx_node_t *n) {
  ge_only(n, "axis", 0);
  ge_only(n, "num_axes", -1);
  return ge_apply(n, "Reshape", GE_VALUES(n->in[0], as_list(n, n->in[1])),
                  GE_WITH(onnx_new_int(n->importer->scratch, "allowzero", 1)));
}

static ged_value_t *lower_flatten(onnx_node_t *n) {
  ged_value_t *x = rank_of(n->in[0]) ? n->in[0] : RESHAPE(n, n->in[0], 1);
  ged_type_t type = *onnx_type(x);
  int first = onnx_axis(n, onnx_int(n, "axis", 1), type.rank),
      last = onnx_axis(n, onnx_int(n, "end_axis", -1), type.rank);
  if (last < first) return onnx_fail(n, "end_axis comes before axis");
  type.dims[first] = dim_span(n, x, first, last + 1);
  memmove(type.dims + first + 1, type.dims + last + 1,
          (size_t)(type.rank - last - 1) * sizeof *type.dims);
  type.rank -= last - first;
  return reshape_as(n, x, &type);
}

static ged_value_t *lower_expand_dims(onnx_node_t *n) {
  return onnx_insert_axes(n, n->in[0], onnx_dims(n, n->in[1], ONNX_SIGNED));
}

static ged_value_t *lower_unsqueeze(onnx_node_t *n) {
  onnx_ints_t axes = onnx_ints(n, "axes");
  return onnx_insert_axes(n, n->in[0],
                          onnx_dims(n, ged_emit_ints(n->b, axes.data, axes.count), ONNX_SIGNED));
}

static ged_value_t *lower_transpose(onnx_node_t *n) {
  int rank = rank_of(n->in[0]), axes[GED_MAX_RANK];
  int64_t perm[GED_MAX_RANK];
  if (!onnx_axis_list(n, onnx_known_ints(n, n->in[1]), (size_t)rank, rank, axes)) return NULL;
  for (int i = 0; i < rank; i++) perm[i] = axes[i];
  return onnx_transpose(n, n->in[0], perm, (size_t)rank);
}

static ged_value_t *lower_broadcast_to(onnx_node_t *n) {
  onnx_dims_t shape = onnx_dims(n, n->in[1], ONNX_SIGNED);
  int rank = rank_of(n->in[0]), added = (int)shape.count - rank;
  if (!onnx_check_range(n, "the new rank", (int64_t)shape.count, rank, GED_MAX_RANK)) return NULL;
  ged_dim_t dims[GED_MAX_RANK];
  for (int axis = 0; axis < (int)shape.count; axis++)
    dims[axis] = axis < added ? shape.data[axis]
                              : dim_select(n, dim_equal(n, shape.data[axis], -1),
                                           extent(n->in[0], axis - added), shape.data[axis]);
  ged_type_t type;
  return onnx_make_type(n, dtype_of(n->in[0]), dims, shape.count, &type)
             ? onnx_expand(n, n->in[0], &type)
             : NULL;
}

/* The first `count` inputs. Shapes are put together from integers of either width. */
static ged_value_t **parts_of(onnx_node_t *n, size_t count) {
  ge_only(n, "N", (int64_t)count);
  ged_value_t **parts = GED_NEW(n->importer->scratch, ged_value_t *, count);
  bool has_i64 = false;
  for (size_t i = 0; i < count; i++) has_i64 |= dtype_of(parts[i] = onnx_tensor(n, i)) == GED_I64;
  for (size_t i = 0; i < count; i++)
    if (has_i64 && dtype_of(parts[i]) == GED_I32) parts[i] = cast(n, parts[i], GED_I64);
  return parts;
}

static ged_value_t *lower_pack(onnx_node_t *n) {
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), rank_of(n->in[0]) + 1);
  return onnx_stack(n, parts_of(n, n->input_count), n->input_count, axis);
}

static ged_value_t *lower_concat(onnx_node_t *n) {
  size_t count = n->input_count - 1;
  int axis = ge_axis_input(n, onnx_tensor(n, count), rank_of(n->in[0]));
  return onnx_concat(n, parts_of(n, count), count, axis);
}

static ged_value_t *lower_split(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  int axis = ge_axis_input(n, n->in[2], rank_of(x));
  onnx_dims_t sizes = onnx_dims(n, n->in[1], ONNX_SIGNED);
  ge_only(n, "num_split", (int64_t)sizes.count);
  ged_dim_t rest = extent(x, axis), start = 0;
  for (size_t i = 0; i < sizes.count; i++) rest = dim_sub(n, rest, dim_max(n, sizes.data[i], 0));
  for (size_t i = 0; i < sizes.count && onnx_ok(n); i++) {
    ged_dim_t size = dim_select(n, dim_equal(n, sizes.data[i], -1), rest, sizes.data[i]);
    onnx_set(n, i, onnx_slice(n, x, axis, start, 1, size));
    start = dim_add(n, start, size);
  }
  if (!need_equal(n, start, extent(x, axis)))
    onnx_fail(n, "the sizes do not add up to axis %d of %s", axis, TYPE_TEXT(n, x));
  return NULL;
}

static ged_value_t *lower_slice(onnx_node_t *n) {
  static const char *const masks[] = {"begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask",
                                      "shrink_axis_mask"};
  for (size_t i = 0; i < GED_COUNT(masks); i++) ge_only(n, masks[i], 0);
  ged_value_t *inputs[5] = {n->in[0]};
  for (size_t i = 1; i < GED_COUNT(inputs); i++) inputs[i] = as_list(n, n->in[i]);
  return ge_apply(n, "Slice", inputs, GED_COUNT(inputs), NULL);
}

static ged_value_t *lower_gather(onnx_node_t *n) {
  ge_only(n, "batch_dims", 0);
  ge_only(n, "is_preprocessed", false);
  onnx_ignore(n, "validate_indices");
  onnx_ignore(n, "negative_index_support");
  return onnx_gather(n, n->in[0], n->in[1], ge_axis_input(n, n->in[2], rank_of(n->in[0])));
}

static ged_value_t *lower_gather_elements(onnx_node_t *n) {
  return onnx_gather_elements(n, n->in[0], n->in[1],
                              onnx_axis(n, onnx_int(n, "dim", 0), rank_of(n->in[0])));
}

static ged_value_t *lower_scatter(onnx_node_t *n) {
  static const char *const reductions[] = {"none", "add", "mul"};
  return onnx_scatter(n, (ged_scatter_t)ONNX_CHOOSE(n, "reduction", reductions), n->in[0], n->in[1],
                      n->in[2], onnx_axis(n, onnx_int(n, "axis", 0), rank_of(n->in[0])));
}

static ged_value_t *filled(onnx_node_t *n, ged_value_t *value) {
  onnx_dims_t shape = onnx_dims(n, n->in[0], ONNX_UNSIGNED);
  ged_type_t type;
  return onnx_make_type(n, dtype_of(value), shape.data, shape.count, &type)
             ? onnx_expand(n, value, &type)
             : NULL;
}

static ged_value_t *lower_fill(onnx_node_t *n) { return filled(n, onnx_as_scalar(n, n->in[1])); }

/* torchair relies on zeros, whatever init says. */
static ged_value_t *lower_empty(onnx_node_t *n) {
  onnx_ignore(n, "init");
  return filled(n, ged_emit_scalar(n->b, ge_dtype(n, "dtype", GED_I32), 0));
}

/* Where the three differ in type, the result has the widest. */
static ged_value_t *lower_range(onnx_node_t *n) {
  ged_value_t *widest = n->in[0], *inputs[3];
  for (size_t i = 1; i < GED_COUNT(inputs); i++)
    if (is_float(n->in[i]) != is_float(widest)
            ? is_float(n->in[i])
            : ged_dtype_size(dtype_of(n->in[i])) > ged_dtype_size(dtype_of(widest)))
      widest = n->in[i];
  for (size_t i = 0; i < GED_COUNT(inputs); i++)
    inputs[i] = cast(n, onnx_as_scalar(n, n->in[i]), dtype_of(widest));
  ge_only(n, "is_closed", false);
  return ge_apply(n, "Range", inputs, GED_COUNT(inputs), NULL);
}

const onnx_operator_t ge_shape_ops[] = {
    {"BroadcastTo", lower_broadcast_to, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"ConcatV2", lower_concat, 0, 2, ONNX_VARIADIC, GE_OPEN},
    {"Empty", lower_empty, 0, 1, 1, GE_OPEN, ONNX_INPUT(0)},
    {"ExpandDims", lower_expand_dims, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Fill", lower_fill, 0, 2, 2, GE_OPEN, ONNX_INPUT(0)},
    {"FlattenV2", lower_flatten, 0, 1, 1, GE_OPEN},
    {"Gather", lower_gather, 0, 2, 2, GE_OPEN},
    {"GatherElements", lower_gather_elements, 0, 2, 2, GE_OPEN},
    {"GatherV2", lower_gather, 0, 3, 3, GE_OPEN, ONNX_INPUT(2)},
    {"Pack", lower_pack, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {"Range", lower_range, 0, 3, 3, GE_OPEN, ~0U},
    {"Reshape", lower_reshape, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"ScatterElements", lower_scatter, 0, 3, 3, GE_OPEN},
    {"Shape", lower_shape, 0, 1, 1, GE_OPEN | ONNX_LAST_IS_TYPE},
    {"SplitV", lower_split, 0, 3, 3, GE_OPEN, ~ONNX_INPUT(0)},
    {"StridedSliceV2", lower_slice, 0, 3, 5, GE_OPEN, ~ONNX_INPUT(0)},
    {"Transpose", lower_transpose, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Unsqueeze", lower_unsqueeze, 0, 1, 1, GE_OPEN},
    {0},
};
