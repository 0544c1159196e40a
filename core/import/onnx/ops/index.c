/* Operators that choose elements by index or position. */
#include "core/import/lower/indexing.h"
#include "core/import/onnx/node.h"

static int axis_of_data(import_node_t *n) {
  return import_axis(n, onnx_int(n, "axis", 0), rank_of(n->in[0]));
}

static ged_value_t *lower_gather(import_node_t *n) {
  return emit_gather(n, n->in[0], n->in[1], axis_of_data(n));
}

static ged_value_t *lower_gather_elements(import_node_t *n) {
  return emit_gather_elements(n, n->in[0], n->in[1], axis_of_data(n));
}

static ged_value_t *lower_gather_nd(import_node_t *n) {
  int64_t batch_dims = onnx_int(n, "batch_dims", 0);
  import_check_range(n, "batch_dims", batch_dims, 0, GED_MAX_RANK);
  return ged_emit(n->b, GED_OP_GATHER_ND, n->in, 2, &GED_INT(batch_dims));
}

/* ScatterND's ranks tell how long its tuples are, if the indices' shape leaves that open. */
static void settle_tuples(import_node_t *n) {
  ged_type_t shape = n->in[1]->type;
  int length = rank_of(n->in[0]) + shape.rank - 1 - rank_of(n->in[2]);
  if (shape.rank == 0 || length < 0 || ged_dim_known(shape.dims[shape.rank - 1])) return;
  need_equal(n, shape.dims[shape.rank - 1], length);
  shape.dims[shape.rank - 1] = length;
  n->in[1] = reshape_as(n, n->in[1], &shape);
}

static ged_value_t *scatter(import_node_t *n, int reduction, ged_value_t *x, ged_value_t *updates) {
  int axis = n->op->core == GED_OP_SCATTER_ELEMENTS ? axis_of_data(n) : 0;
  ged_value_t *inputs[] = {x, n->in[1], updates};
  return ged_emit(n->b, n->op->core, inputs, 3, (ged_attr_t[]){GED_INT(reduction), GED_INT(axis)});
}

/* The data counts once. Sums are in 64 bits, and integers round down. */
static ged_value_t *scatter_mean(import_node_t *n) {
  ged_dtype_t own = dtype_of(n->in[0]);
  if (own == GED_BOOL) return import_fail(n, "reduction \"mean\" does not take bool");
  ged_dtype_t wide = is_float(n->in[0])              ? GED_F64
                     : ged_dtype_in(own, GED_SIGNED) ? GED_I64
                                                     : GED_U64;
  ged_value_t *x = cast(n, n->in[0], wide), *updates = cast(n, n->in[2], wide);
  ged_value_t *sums = scatter(n, GED_SCATTER_ADD, x, updates);
  ged_value_t *ones = emit_full(n, type_of(x), 1);
  ged_value_t *counts = scatter(n, GED_SCATTER_ADD, ones, emit_full(n, type_of(updates), 1));
  if (wide == GED_I64) sums = sub(n, sums, binary(n, GED_OP_MOD, sums, counts));
  return cast(n, divide(n, sums, counts), own);
}

static ged_value_t *lower_scatter(import_node_t *n) {
  enum { MEAN = GED_SCATTER_MIN + 1 };
  static const char *const reductions[] = {
      [GED_SCATTER_ASSIGN] = "none", [GED_SCATTER_ADD] = "add", [GED_SCATTER_MUL] = "mul",
      [GED_SCATTER_MAX] = "max",     [GED_SCATTER_MIN] = "min", [MEAN] = "mean"};
  int reduction = ONNX_CHOOSE(n, "reduction", reductions);
  if (n->op->core == GED_OP_SCATTER_ND) settle_tuples(n);
  return reduction == MEAN ? scatter_mean(n) : scatter(n, reduction, n->in[0], n->in[2]);
}

/* Writes each batch entry's update into its cache, from an index on. */
static ged_value_t *lower_tensor_scatter(import_node_t *n) {
  static const char *const modes[] = {"linear", "circular"};
  ged_value_t *cache = n->in[0], *update = n->in[1];
  int axis = import_axis(n, onnx_int(n, "axis", -2), rank_of(cache));
  bool circular = ONNX_CHOOSE(n, "mode", modes);
  if (!import_check_range(n, "axis", axis, 1, rank_of(cache) - 1)) return NULL;
  ged_type_t shape = cache->type;
  shape.dims[axis] = extent(update, axis);
  if (!need_shape(n, &update->type, &shape) ||
      !need_at_most(n, shape.dims[axis], extent(cache, axis),
                    "an update of {0} does not fit in {1}"))
    return import_fail(n, "the update, %s, does not fit %s", TYPE_TEXT(n, update),
                       TYPE_TEXT(n, cache));
  ged_value_t *places = emit_iota(n, shape.dims[axis], axis, shape.rank);
  if (n->in[2]) places = add(n, places, emit_per_index(n, "write_indices", n->in[2], cache, 0));
  if (circular)
    places = binary(n, GED_OP_MOD, places, emit_dim_value(n, extent(cache, axis), GED_I64));
  return emit_scatter(n, GED_SCATTER_ASSIGN, cache, emit_expand(n, places, &shape), update, axis);
}

static ged_value_t *lower_non_zero(import_node_t *n) {
  ged_value_t *x = n->in[0], *rest = emit_true_places(n, x), *rows[GED_MAX_RANK];
  for (int axis = rank_of(x) - 1; axis > 0; axis--) {
    ged_value_t *size = emit_dim_value(n, dim_max(n, extent(x, axis), 1), GED_I64);
    rows[axis] = binary(n, GED_OP_MOD, rest, size);
    rest = divide(n, rest, size);
  }
  rows[0] = rest;
  return emit_stack(n, rows, (size_t)larger(rank_of(x), 1), 0);
}

static ged_value_t *lower_compress(import_node_t *n) {
  ged_value_t *x = n->in[0], *condition = RESHAPE(n, n->in[1], dim_count(n, n->in[1]));
  if (!onnx_has(n, "axis")) x = RESHAPE(n, x, dim_count(n, x));
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  condition = emit_slice(n, condition, 0, 0, 1, dim_min(n, extent(condition, 0), extent(x, axis)));
  return emit_gather(n, x, emit_true_places(n, condition), axis);
}

static ged_value_t *lower_one_hot(import_node_t *n) {
  int rank = rank_of(n->in[0]) + 1, axis = import_axis(n, onnx_int(n, "axis", -1), rank);
  ged_dim_t depth = import_dim(n, n->in[1], IMPORT_UNSIGNED, 1);
  import_check_dim(n, "depth", depth, 1, IMPORT_MAX_EXTENT);
  if (!import_check_dim(n, "the number of values", dim_count(n, n->in[2]), 2, 2)) return NULL;
  ged_value_t *indices = emit_unsqueeze(n, cast(n, n->in[0], GED_I64), axis);
  ged_value_t *from_end = add(n, indices, emit_dim_value(n, depth, GED_I64));
  indices = where(n, with(n, GED_OP_LESS, indices, 0), from_end, indices);
  ged_value_t *hot = equal(n, indices, emit_iota(n, depth, axis, rank));
  ged_value_t *values = RESHAPE(n, n->in[2], 2);
  return where(n, hot, emit_pick(n, values, 0, 1), emit_pick(n, values, 0, 0));
}

static ged_value_t *lower_trilu(import_node_t *n) {
  ged_value_t *k = n->in[1] ? emit_as_scalar(n, n->in[1]) : emit_dim_value(n, 0, GED_I64);
  return emit_triangle(n, n->in[0], k, onnx_flag(n, "upper", true));
}

static ged_value_t *lower_reverse_sequence(import_node_t *n) {
  ged_value_t *x = n->in[0];
  int64_t time = onnx_int(n, "time_axis", 0), batch = onnx_int(n, "batch_axis", 1);
  if (!import_check_rank(n, "the input", x, 2, GED_MAX_RANK) ||
      !import_check_range(n, "time_axis", time, 0, 1) ||
      !import_check_range(n, "batch_axis", batch, 1 - time, 1 - time))
    return NULL;
  ged_value_t *lengths = emit_per_index(n, "sequence_lens", n->in[1], x, (int)batch);
  ged_value_t *steps = emit_iota(n, extent(x, (int)time), (int)time, rank_of(x));
  ged_value_t *mirrored = sub(n, with(n, GED_OP_SUB, lengths, 1), steps);
  ged_value_t *indices =
      emit_expand(n, where(n, less(n, steps, lengths), mirrored, steps), &x->type);
  return emit_gather_elements(n, x, indices, (int)time);
}

const onnx_operator_t onnx_index_ops[] = {
    {"Compress", lower_compress, 9, 2, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"Gather", lower_gather, 1, 2, 2, ONNX_OPEN_SHAPES},
    {"GatherElements", lower_gather_elements, 11, 2, 2, ONNX_OPEN_SHAPES},
    {"GatherND", lower_gather_nd, 11, 2, 2, ONNX_OPEN_SHAPES},
    {"NonZero", lower_non_zero, 9, 1, 1, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(0)},
    {"OneHot", lower_one_hot, 9, 3, 3, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"ReverseSequence", lower_reverse_sequence, 10, 2, 2, ONNX_OPEN_SHAPES},
    {"Scatter", lower_scatter, 9, 3, 3, ONNX_OPEN_SHAPES, .core = GED_OP_SCATTER_ELEMENTS},
    {"ScatterElements", lower_scatter, 11, 3, 3, ONNX_OPEN_SHAPES, .core = GED_OP_SCATTER_ELEMENTS},
    {"ScatterND", lower_scatter, 11, 3, 3, ONNX_OPEN_SHAPES, .core = GED_OP_SCATTER_ND},
    {"TensorScatter", lower_tensor_scatter, 24, 2, 3, ONNX_OPEN_SHAPES},
    {"Trilu", lower_trilu, 14, 1, 2, ONNX_OPEN_SHAPES},
    {0},
};
