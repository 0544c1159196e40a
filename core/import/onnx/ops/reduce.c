/* Reductions, and other operators that work along axes. */
#include <math.h>

#include "core/import/lower/axes.h"
#include "core/import/lower/indexing.h"
#include "core/import/onnx/node.h"

static import_dims_t reduced_axes(import_node_t *n) {
  static const ged_dim_t all[GED_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  import_dims_t axes = onnx_dims_operand(n, "axes", 1, IMPORT_SIGNED);
  bool none = onnx_flag(n, "noop_with_empty_axes", false);
  return axes.count || none ? axes : (import_dims_t){all, (size_t)rank_of(n->in[0])};
}

/* Axes that only a run knows are taken one at a time. */
static ged_value_t *reduce_each(import_node_t *n, ged_opcode_t op, ged_value_t *x,
                                import_dims_t list) {
  ged_dim_t axes[GED_MAX_RANK];
  ged_type_t shape = *type_of(x);
  if (!import_open_axis_list(n, list, list.count, shape.rank, axes)) return NULL;
  for (size_t i = 0; i < list.count; i++) {
    for (int axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] = import_look_up(n, &axes[i], &(ged_dim_t){1}, 1, axis, shape.dims[axis]);
    x = reshape_as(n, emit_reduce(n, op, emit_around_axis(n, x, axes[i]), 1U << 1), &shape);
  }
  return x;
}

/* The axes stay, with extent 1. The result may be of a wider type, so as not to round twice. */
static ged_value_t *reduce(import_node_t *n, ged_opcode_t op, ged_value_t *x, import_dims_t axes) {
  import_ints_t known;
  if (import_dims_known(axes, &known))
    return emit_reduce(n, op, x, import_axes(n, known, rank_of(x)));
  if (op != GED_OP_REDUCE_MEAN || is_float(x)) return reduce_each(n, op, emit_widen(n, x), axes);
  ged_dtype_t wide = dtype_of(x) == GED_U64 ? GED_U64 : GED_I64;
  ged_value_t *total = reduce_each(n, GED_OP_REDUCE_SUM, cast(n, x, wide), axes);
  ged_dim_t terms = dim_max(n, dim_div(n, dim_count(n, x), dim_count(n, total)), 1);
  return divide(n, total, emit_dim_value(n, terms, wide));
}

/* Gives a reduced value the input's dtype, and drops its axes unless they are kept. */
static ged_value_t *finish(import_node_t *n, ged_value_t *y, import_dims_t axes) {
  y = cast(n, y, dtype_of(n->in[0]));
  return onnx_flag(n, "keepdims", true) ? y : emit_remove_axes(n, y, axes);
}

static ged_value_t *sum(import_node_t *n, ged_value_t *x, import_dims_t axes) {
  return reduce(n, GED_OP_REDUCE_SUM, x, axes);
}

static ged_value_t *real_input(import_node_t *n) {
  return is_float(n->in[0]) ? n->in[0] : cast(n, n->in[0], GED_F64);
}

static ged_value_t *lower_reduce(import_node_t *n) {
  import_dims_t axes = reduced_axes(n);
  ged_value_t *x = dtype_of(n->in[0]) == GED_BOOL ? cast(n, n->in[0], GED_U8) : n->in[0];
  return finish(n, reduce(n, n->op->core, x, axes), axes);
}

static ged_value_t *lower_l1(import_node_t *n) {
  import_dims_t axes = reduced_axes(n);
  return finish(n, sum(n, unary(n, GED_OP_ABS, n->in[0]), axes), axes);
}

static ged_value_t *lower_sum_square(import_node_t *n) {
  import_dims_t axes = reduced_axes(n);
  return finish(n, sum(n, mul(n, n->in[0], n->in[0]), axes), axes);
}

static ged_value_t *lower_l2(import_node_t *n) {
  import_dims_t axes = reduced_axes(n);
  ged_value_t *x = real_input(n);
  return finish(n, unary(n, GED_OP_SQRT, sum(n, mul(n, x, x), axes)), axes);
}

static ged_value_t *lower_log_sum(import_node_t *n) {
  import_dims_t axes = reduced_axes(n);
  return finish(n, unary(n, GED_OP_LOG, sum(n, real_input(n), axes)), axes);
}

/* The greatest element is taken out first, unless it is infinite. */
static ged_value_t *lower_log_sum_exp(import_node_t *n) {
  import_dims_t axes = reduced_axes(n);
  ged_value_t *x = real_input(n), *peak = reduce(n, GED_OP_REDUCE_MAX, x, axes);
  ged_value_t *finite = with(n, GED_OP_LESS, unary(n, GED_OP_ABS, peak), INFINITY);
  peak = where(n, finite, peak, like(n, x, 0));
  ged_value_t *total = sum(n, unary(n, GED_OP_EXP, sub(n, x, peak)), axes);
  return finish(n, add(n, unary(n, GED_OP_LOG, total), peak), axes);
}

/* The values; their indices follow them. */
static ged_value_t *top_k(import_node_t *n, ged_value_t *x, int axis, ged_dim_t k, bool largest) {
  import_check_dim(n, "k", k, 0, extent(x, axis));
  ged_attr_t attrs[] = {GED_INT(axis), GED_INT(k), GED_INT(largest)};
  return ged_emit(n->b, GED_OP_TOP_K, &x, 1, attrs);
}

static ged_value_t *lower_top_k(import_node_t *n) {
  onnx_ignore(n, "sorted");
  if (!n->in[1]) onnx_require(n, "k");
  ged_dim_t k =
      n->in[1] ? import_dim(n, n->in[1], IMPORT_UNSIGNED, 0) : ged_dim_clamped(onnx_int(n, "k", 0));
  int axis = import_axis(n, onnx_int(n, "axis", -1), rank_of(n->in[0]));
  ged_value_t *top = top_k(n, n->in[0], axis, k, onnx_flag(n, "largest", true));
  if (top) onnx_set(n, 1, top + 1);
  return top;
}

static ged_value_t *lower_arg_extreme(import_node_t *n) {
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(n->in[0]));
  ged_value_t *index =
      emit_arg_extreme(n, n->op->core, n->in[0], axis, onnx_flag(n, "select_last_index", false));
  return onnx_flag(n, "keepdims", true) ? index : emit_squeeze(n, index, 1U << axis);
}

static ged_value_t *lower_cumsum(import_node_t *n) {
  bool exclusive = onnx_flag(n, "exclusive", false), reverse = onnx_flag(n, "reverse", false);
  return emit_cumsum(n, n->in[0], n->in[1], exclusive, reverse);
}

const onnx_operator_t onnx_reduce_ops[] = {
    {"ArgMax", lower_arg_extreme, 1, 1, 1, ONNX_OPEN_SHAPES, .core = GED_OP_REDUCE_MAX},
    {"ArgMin", lower_arg_extreme, 1, 1, 1, ONNX_OPEN_SHAPES, .core = GED_OP_REDUCE_MIN},
    {"CumSum", lower_cumsum, 11, 2, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"ReduceL1", lower_l1, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"ReduceL2", lower_l2, 1, 1, 2, ONNX_WIDENS | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"ReduceLogSum", lower_log_sum, 1, 1, 2, ONNX_WIDENS | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"ReduceLogSumExp", lower_log_sum_exp, 1, 1, 2, ONNX_WIDENS | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"ReduceMax", lower_reduce, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1), GED_OP_REDUCE_MAX},
    {"ReduceMean", lower_reduce, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1), GED_OP_REDUCE_MEAN},
    {"ReduceMin", lower_reduce, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1), GED_OP_REDUCE_MIN},
    {"ReduceProd", lower_reduce, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1), GED_OP_REDUCE_PROD},
    {"ReduceSum", lower_reduce, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1), GED_OP_REDUCE_SUM},
    {"ReduceSumSquare", lower_sum_square, 1, 1, 2, ONNX_WIDENS | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"TopK", lower_top_k, 1, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {0},
};
