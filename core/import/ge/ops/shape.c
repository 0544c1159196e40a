/* Ops that make or move elements. A scalar may stand for a list of one, and the reverse. */
#include "core/import/ge/ops/ops.h"
#include "core/import/lower/axes.h"
#include "core/import/lower/pad.h"
#include "core/import/lower/range.h"
#include "core/import/lower/reshape.h"
#include "core/import/lower/slice.h"

static ged_value_t *as_list(import_node_t *n, ged_value_t *x) {
  return x ? emit_along(n, cast(n, x, GED_I64), 0, 1) : NULL;
}

static ged_value_t *lower_shape(import_node_t *n) {
  const ged_type_t *type = &n->in[0]->type;
  return cast(n, ged_emit_extents(n->b, type->dims, (size_t)type->rank),
              ge_dtype(n, "dtype", GED_I32));
}

static ged_value_t *lower_reshape(import_node_t *n) {
  ge_only(n, "axis", 0);
  ge_only(n, "num_axes", -1);
  return emit_listed_reshape(n, n->in[0], as_list(n, n->in[1]), false);
}

static ged_value_t *lower_flatten(import_node_t *n) {
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  ged_type_t type = *type_of(x);
  int first = import_axis(n, onnx_int(n, "axis", 1), type.rank),
      last = import_axis(n, onnx_int(n, "end_axis", -1), type.rank);
  if (last < first) return import_fail(n, "end_axis comes before axis");
  type.dims[first] = dim_span(n, x, first, last + 1);
  memmove(type.dims + first + 1, type.dims + last + 1,
          (size_t)(type.rank - last - 1) * sizeof *type.dims);
  type.rank -= last - first;
  return reshape_as(n, x, &type);
}

static ged_value_t *lower_expand_dims(import_node_t *n) {
  return emit_insert_axes(n, n->in[0], import_dims(n, n->in[1], IMPORT_SIGNED));
}

static ged_value_t *lower_unsqueeze(import_node_t *n) {
  return emit_insert_axes(n, n->in[0], import_clamp_all(n, onnx_ints(n, "axes")));
}

static ged_value_t *lower_squeeze(import_node_t *n) {
  return emit_listed_squeeze(n, n->in[0], import_clamp_all(n, onnx_ints(n, "axis")));
}

static ged_value_t *lower_transpose(import_node_t *n) {
  int rank = rank_of(n->in[0]), axes[GED_MAX_RANK];
  int64_t perm[GED_MAX_RANK];
  if (!import_axis_list(n, import_known_ints(n, n->in[1]), (size_t)rank, rank, axes)) return NULL;
  for (int i = 0; i < rank; i++) perm[i] = axes[i];
  return emit_transpose(n, n->in[0], perm, (size_t)rank);
}

static ged_value_t *lower_broadcast_to(import_node_t *n) {
  import_dims_t shape = import_dims(n, n->in[1], IMPORT_SIGNED);
  int rank = rank_of(n->in[0]), added = (int)shape.count - rank;
  if (!import_check_range(n, "the new rank", (int64_t)shape.count, rank, GED_MAX_RANK)) return NULL;
  ged_dim_t dims[GED_MAX_RANK];
  for (int axis = 0; axis < (int)shape.count; axis++)
    dims[axis] = axis < added ? shape.data[axis]
                              : dim_select(n, dim_equal(n, shape.data[axis], -1),
                                           extent(n->in[0], axis - added), shape.data[axis]);
  ged_type_t type;
  return import_make_type(n, dtype_of(n->in[0]), dims, shape.count, &type)
             ? emit_expand(n, n->in[0], &type)
             : NULL;
}

static ged_value_t *lower_expand(import_node_t *n) {
  return emit_listed_expand(n, n->in[0], as_list(n, n->in[1]));
}

/* Further multiples are those of new, leading axes. */
static ged_value_t *lower_tile(import_node_t *n) {
  ged_value_t *x = n->in[0], *multiples = as_list(n, n->in[1]);
  while (import_ok(n) && rank_of(x) < elements(multiples)) x = emit_unsqueeze(n, x, 0);
  return emit_tile(n, x, multiples);
}

/* The paddings are a pair for each axis or, if not contiguous, as ONNX's. */
static ged_value_t *lower_pad(import_node_t *n) {
  static const char *const modes[] = {"constant", "reflect", "edge"};
  ged_value_t *x = n->in[0], *pads = as_list(n, n->in[1]);
  if (!import_check_dim(n, "the number of paddings", dim_count(n, pads), 2L * rank_of(x),
                        2L * rank_of(x)))
    return NULL;
  if (onnx_flag(n, "paddings_contiguous", true))
    pads = as_list(n, TRANSPOSE(n, RESHAPE(n, pads, rank_of(x), 2), 1, 0));
  ged_value_t *value =
      n->in[2] && elements(n->in[2]) ? cast(n, n->in[2], dtype_of(x)) : like(n, x, 0);
  pad_mode_t mode = (pad_mode_t)ONNX_CHOOSE(n, "mode", modes);
  return emit_pad(n, x, mode, import_dims(n, pads, IMPORT_SIGNED), (import_dims_t){0}, value);
}

/* The first `count` inputs, in their common type. */
static ged_value_t **in_one_type(import_node_t *n, size_t count) {
  ged_value_t **parts = GED_NEW(n->importer->scratch, ged_value_t *, count);
  ged_dtype_t common = dtype_of(n->in[0]);
  for (size_t i = 0; i < count; i++) common = ge_common_dtype(common, dtype_of(onnx_tensor(n, i)));
  for (size_t i = 0; i < count; i++) parts[i] = cast(n, onnx_tensor(n, i), common);
  return parts;
}

static ged_value_t **parts_of(import_node_t *n, size_t count) {
  ge_only(n, "N", (int64_t)count);
  return in_one_type(n, count);
}

static ged_value_t *lower_pack(import_node_t *n) {
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(n->in[0]) + 1);
  return emit_stack(n, parts_of(n, n->input_count), n->input_count, axis);
}

static ged_value_t *lower_unpack(import_node_t *n) {
  ged_value_t *x = n->in[0];
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  ge_only(n, "num", (int64_t)n->output_count);
  if (!need_equal(n, extent(x, axis), (ged_dim_t)n->output_count))
    return import_fail(n, "axis %d of %s does not give %zu results", axis, TYPE_TEXT(n, x),
                       n->output_count);
  for (size_t i = 0; i < n->output_count; i++) onnx_set(n, i, emit_pick(n, x, axis, (ged_dim_t)i));
  return NULL;
}

/* As in PyTorch, an empty vector joins tensors of any rank. */
static ged_value_t *lower_concat(import_node_t *n) {
  size_t count = n->input_count - 1, kept = 0;
  ged_value_t **parts = parts_of(n, count);
  for (size_t i = 0; i < count; i++)
    if (rank_of(parts[i]) != 1 || extent(parts[i], 0) != 0) parts[kept++] = parts[i];
  if (kept == 0) return *parts;
  return emit_concat(n, parts, kept, ge_axis_input(n, onnx_tensor(n, count), rank_of(*parts)));
}

static ged_value_t *lower_split(import_node_t *n) {
  ged_value_t *x = n->in[0];
  int axis = ge_axis_input(n, n->in[2], rank_of(x));
  import_dims_t sizes = import_dims(n, n->in[1], IMPORT_SIGNED);
  ge_only(n, "num_split", (int64_t)sizes.count);
  ged_dim_t rest = extent(x, axis), start = 0;
  for (size_t i = 0; i < sizes.count; i++) rest = dim_sub(n, rest, dim_max(n, sizes.data[i], 0));
  for (size_t i = 0; i < sizes.count && import_ok(n); i++) {
    ged_dim_t size = dim_select(n, dim_equal(n, sizes.data[i], -1), rest, sizes.data[i]);
    onnx_set(n, i, emit_slice(n, x, axis, start, 1, size));
    start = dim_add(n, start, size);
  }
  if (!need_equal(n, start, extent(x, axis)))
    import_fail(n, "the sizes do not add up to axis %d of %s", axis, TYPE_TEXT(n, x));
  return NULL;
}

static ged_value_t *lower_slice(import_node_t *n) {
  static const char *const masks[] = {"begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask",
                                      "shrink_axis_mask"};
  for (size_t i = 0; i < GED_COUNT(masks); i++) ge_only(n, masks[i], 0);
  slice_lists_t lists = {import_dims(n, as_list(n, n->in[1]), IMPORT_SIGNED)};
  lists.axes = import_dims(n, as_list(n, n->in[3]), IMPORT_SIGNED);
  lists.steps = import_dims(n, as_list(n, n->in[4]), IMPORT_SIGNED);
  lists.ends = slice_ends(n, as_list(n, n->in[2]), lists.steps);
  return emit_listed_slice(n, n->in[0], &lists);
}

static ged_value_t *filled(import_node_t *n, ged_value_t *value) {
  import_dims_t shape = import_dims(n, n->in[0], IMPORT_UNSIGNED);
  ged_type_t type;
  return import_make_type(n, dtype_of(value), shape.data, shape.count, &type)
             ? emit_expand(n, value, &type)
             : NULL;
}

static ged_value_t *lower_fill(import_node_t *n) { return filled(n, emit_as_scalar(n, n->in[1])); }

/* torchair relies on zeros, whatever init says. */
static ged_value_t *lower_empty(import_node_t *n) {
  onnx_ignore(n, "init");
  return filled(n, ged_emit_scalar(n->b, ge_dtype(n, "dtype", GED_I32), 0));
}

/* Counts in the bounds' own type, so that their rounding adds no element: 1 / 0.04 is 25 in f32,
 * and just over it when widened. */
static ged_value_t *real_range(import_node_t *n, ged_value_t *start, ged_value_t *limit,
                               ged_value_t *delta) {
  ged_value_t *count =
      cast(n, unary(n, GED_OP_CEIL, divide(n, sub(n, limit, start), delta)), GED_F64);
  ged_value_t *steps =
      emit_range(n, (ged_value_t *[]){like(n, count, 0), count, like(n, count, 1)});
  ged_value_t *offsets = mul(n, steps, cast(n, delta, GED_F64));
  return cast(n, add(n, offsets, cast(n, start, GED_F64)), dtype_of(start));
}

static ged_value_t *lower_range(import_node_t *n) {
  enum { COUNT = 3 };
  ged_value_t **inputs = in_one_type(n, COUNT);
  for (size_t i = 0; i < COUNT; i++) inputs[i] = emit_as_scalar(n, inputs[i]);
  ge_only(n, "is_closed", false);
  if (dtype_of(*inputs) == GED_F32) return real_range(n, inputs[0], inputs[1], inputs[2]);
  return emit_range(n, inputs);
}

const onnx_operator_t ge_shape_ops[] = {
    {"BroadcastTo", lower_broadcast_to, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"ConcatV2", lower_concat, 0, 2, ONNX_VARIADIC, GE_OPEN},
    {"Empty", lower_empty, 0, 1, 1, GE_OPEN, ONNX_INPUT(0)},
    {"Expand", lower_expand, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"ExpandDims", lower_expand_dims, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Fill", lower_fill, 0, 2, 2, GE_OPEN, ONNX_INPUT(0)},
    {"FlattenV2", lower_flatten, 0, 1, 1, GE_OPEN},
    {"Pack", lower_pack, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {"PadV3", lower_pad, 0, 2, 3, GE_OPEN, ONNX_INPUT(1)},
    {"Range", lower_range, 0, 3, 3, GE_OPEN, ~0U},
    {"Reshape", lower_reshape, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Shape", lower_shape, 0, 1, 1, GE_OPEN | ONNX_LAST_IS_TYPE},
    {"SplitV", lower_split, 0, 3, 3, GE_OPEN, ~ONNX_INPUT(0)},
    {"Squeeze", lower_squeeze, 0, 1, 1, GE_OPEN},
    {"StridedSliceV2", lower_slice, 0, 3, 5, GE_OPEN, ~ONNX_INPUT(0)},
    {"Tile", lower_tile, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Transpose", lower_transpose, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Unpack", lower_unpack, 0, 1, 1, GE_OPEN},
    {"Unsqueeze", lower_unsqueeze, 0, 1, 1, GE_OPEN},
    {0},
};
