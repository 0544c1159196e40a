/* Operators that cut tensors apart or join them. */
#include "core/import/lower/slice.h"
#include "core/import/onnx/node.h"

static ged_value_t *lower_slice(import_node_t *n) {
  slice_lists_t lists = {onnx_dims_operand(n, "starts", 1, IMPORT_SIGNED)};
  lists.axes = onnx_dims_operand(n, "axes", 3, IMPORT_SIGNED);
  lists.steps = import_dims(n, n->in[4], IMPORT_SIGNED);
  lists.ends =
      n->in[2] ? slice_ends(n, n->in[2], lists.steps) : import_clamp_all(n, onnx_ints(n, "ends"));
  return emit_listed_slice(n, n->in[0], &lists);
}

static ged_value_t *lower_split(import_node_t *n) {
  ged_value_t *x = n->in[0];
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  int64_t parts = (int64_t)n->output_count;
  ged_dim_t size = extent(x, axis), chunk = dim_ceil_div(n, size, parts), start = 0;
  import_dims_t sizes = onnx_dims_operand(n, "split", 1, IMPORT_UNSIGNED);
  import_check_range(n, "num_outputs", onnx_int(n, "num_outputs", parts), parts, parts);
  if (sizes.count) import_check_count(n, "split", sizes.count, n->output_count);
  if (!sizes.count && n->opset < 18 && !need_multiple(n, size, parts, &chunk))
    import_fail(n, "extent %s does not divide into %zu parts", DIM_TEXT(n, size), n->output_count);
  for (size_t i = 0; i < n->output_count && import_ok(n); i++) {
    ged_dim_t left = dim_sub(n, size, start);
    ged_dim_t count = sizes.count ? sizes.data[i] : n->opset < 18 ? chunk : dim_min(n, chunk, left);
    ged_requirement_t fits = {i + 1 < n->output_count ? GED_AT_MOST : GED_EQUALS, count, left,
                              "the split does not add up: a part is {0}, with {1} left"};
    if (!need_at_most(n, 0, count, "a part is {1}") || !ged_emit_requirement(n->b, fits))
      return import_fail(n, "split %s does not add up to extent %s", import_dims_text(n, sizes),
                         DIM_TEXT(n, size));
    if (onnx_wants(n, i)) onnx_set(n, i, emit_slice(n, x, axis, start, 1, count));
    start = dim_add(n, start, count);
  }
  return NULL;
}

static ged_value_t *lower_concat(import_node_t *n) {
  onnx_require(n, "axis");
  ged_value_t **parts = GED_NEW(n->importer->scratch, ged_value_t *, n->input_count);
  size_t count = 0;
  for (size_t i = 0; i < n->input_count; i++) {
    ged_value_t *part = onnx_tensor(n, i);
    /* PyTorch joins a tensor of shape [0] to one of any rank, as in an empty key cache. */
    if (rank_of(part) != 1 || elements(part) != 0) parts[count++] = part;
  }
  if (count == 0) parts[count++] = n->in[0];
  return emit_concat(n, parts, count, import_axis(n, onnx_int(n, "axis", 0), rank_of(*parts)));
}

const onnx_operator_t onnx_slice_ops[] = {
    {"Concat", lower_concat, 4, 1, ONNX_VARIADIC, ONNX_OPEN_SHAPES},
    {"Slice", lower_slice, 1, 1, 5, ONNX_OPEN_SHAPES, .known = ~ONNX_INPUT(0)},
    {"Split", lower_split, 2, 1, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {0},
};
