/* Ops that take or put elements by their indices. */
#include "core/import/ge/ops/ops.h"
#include "core/import/lower/gradients.h"
#include "core/import/lower/indexing.h"

static ged_value_t *lower_gather(import_node_t *n) {
  ge_only(n, "batch_dims", 0);
  ge_only(n, "is_preprocessed", false);
  onnx_ignore(n, "validate_indices");
  onnx_ignore(n, "negative_index_support");
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  ged_value_t *y = emit_gather(n, x, n->in[1], ge_axis_input(n, n->in[2], rank_of(x)));
  return x == n->in[0] || !y ? y : emit_as_scalar(n, y);
}

static ged_value_t *lower_gather_elements(import_node_t *n) {
  ged_value_t *x = ge_with_an_axis(n, n->in[0]), *indices = ge_with_an_axis(n, n->in[1]);
  int axis = import_axis(n, onnx_int(n, "dim", 0), rank_of(x));
  return reshape_as(n, emit_gather_elements(n, x, indices, axis), &n->in[1]->type);
}

/* As in PyTorch, the updates may reach beyond the indices. */
static ged_value_t *lower_scatter(import_node_t *n) {
  static const char *const reductions[] = {"none", "add", "mul"};
  ged_value_t *x = ge_with_an_axis(n, n->in[0]), *indices = ge_with_an_axis(n, n->in[1]);
  ged_value_t *updates = ge_with_an_axis(n, n->in[2]);
  if (!import_check_rank(n, "updates", updates, rank_of(indices), rank_of(indices))) return NULL;
  for (int axis = 0; axis < rank_of(indices); axis++) {
    ged_dim_t count = extent(indices, axis);
    if (!need_at_most(n, count, extent(updates, axis), "{0} indices have only {1} updates"))
      return import_fail(n, "the indices, %s, reach beyond the updates", TYPE_TEXT(n, indices));
    updates = emit_slice(n, updates, axis, 0, 1, count);
  }
  ged_scatter_t reduction = (ged_scatter_t)ONNX_CHOOSE(n, "reduction", reductions);
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  return reshape_as(n, emit_scatter(n, reduction, x, indices, updates, axis), &n->in[0]->type);
}

/* The inputs after the first, broadcast and stacked on a last axis. */
static ged_value_t *index_tuples(import_node_t *n, size_t count) {
  ged_value_t *indices[GED_MAX_RANK];
  ged_type_t shape = {GED_I64};
  for (size_t i = 0; i < count; i++) {
    ged_value_t *index = onnx_tensor(n, i + 1);
    if (dtype_of(index) != GED_I32 && dtype_of(index) != GED_I64)
      return import_unsupported(n, "an index is %s, and must be i32 or i64", TYPE_TEXT(n, index));
    if (!ged_broadcast(dim_table(n), &shape, type_of(index)))
      return import_fail(n, "the index %s does not broadcast with those before",
                         TYPE_TEXT(n, index));
    indices[i] = cast(n, index, GED_I64);
  }
  for (size_t i = 0; i < count; i++) indices[i] = emit_expand(n, indices[i], &shape);
  return emit_stack(n, indices, count, shape.rank);
}

/* NumPy's x[i, :, j], where a mask tells which axes have indices. Their shape stands in the place
 * of those axes if they are adjacent, and otherwise first. */
static ged_value_t *lower_index_by_tensor(import_node_t *n) {
  ged_value_t *x = n->in[0];
  import_ints_t mask = onnx_ints(n, "indices_mask");
  if (!import_check_range(n, "the length of indices_mask", (int64_t)mask.count, 1, rank_of(x)))
    return NULL;
  int count = 0, first = 0, last = 0;
  for (int axis = 0; axis < (int)mask.count; axis++) {
    if (!mask.data[axis]) continue;
    if (count == 0) first = axis;
    x = emit_move_axis(n, x, last = axis, count++);
  }
  if (!import_check_count(n, "the list of indices", n->input_count - 1, (size_t)count)) return NULL;
  ged_value_t *tuples = index_tuples(n, (size_t)count);
  ged_value_t *y = ged_emit(n->b, GED_OP_GATHER_ND, (ged_value_t *[]){x, tuples}, 2, &GED_INT(0));
  int leading = last - first + 1 == count ? first : 0;
  for (int axis = 0; axis < leading && y; axis++)
    y = emit_move_axis(n, y, rank_of(tuples) - 1 + axis, axis);
  return y;
}

static ged_value_t *embedding_grad(import_node_t *n, ged_value_t *dy) {
  int64_t rows = onnx_int(n, "num_weights", 0), padding = onnx_int(n, "padding_idx", -1);
  return emit_embedding_gradient(n, dy, n->in[1], rows, padding);
}

static ged_value_t *lower_embedding_grad(import_node_t *n) {
  onnx_require(n, "num_weights");
  ged_value_t *sums = embedding_grad(n, n->in[0]);
  if (!onnx_flag(n, "scale_grad_by_freq", false) || !sums) return sums;
  ged_type_t words = n->in[0]->type;
  words.dims[words.rank - 1] = 1;
  return divide(n, sums, with(n, GED_OP_MAX, embedding_grad(n, emit_full(n, &words, 1)), 1));
}

const onnx_operator_t ge_index_ops[] = {
    {"EmbeddingDenseGrad", lower_embedding_grad, 0, 2, 2, GE_REAL},
    {"Gather", lower_gather, 0, 2, 2, GE_OPEN},
    {"GatherElements", lower_gather_elements, 0, 2, 2, GE_OPEN},
    {"GatherV2", lower_gather, 0, 3, 3, GE_OPEN, ONNX_INPUT(2)},
    {"IndexByTensor", lower_index_by_tensor, 0, 2, ONNX_VARIADIC, GE_OPEN},
    {"ScatterElements", lower_scatter, 0, 3, 3, GE_OPEN},
    {0},
};
