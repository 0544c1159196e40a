/* Reductions, and other operators that work along axes. */
#include <math.h>

#include "core/import/onnx/axes.h"
#include "core/import/onnx/emit.h"

static onnx_dims_t reduced_axes(onnx_node_t *n) {
  static const ged_dim_t all[GED_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  onnx_dims_t axes = onnx_dims_operand(n, "axes", 1, ONNX_SIGNED);
  bool none = onnx_flag(n, "noop_with_empty_axes", false);
  return axes.count || none ? axes : (onnx_dims_t){all, (size_t)rank_of(n->in[0])};
}

/* Axes that only a run knows are taken one at a time. */
static ged_value_t *reduce_each(onnx_node_t *n, ged_opcode_t op, ged_value_t *x, onnx_dims_t list) {
  ged_dim_t axes[GED_MAX_RANK];
  ged_type_t shape = *onnx_type(x);
  if (!onnx_open_axis_list(n, list, list.count, shape.rank, axes)) return NULL;
  for (size_t i = 0; i < list.count; i++) {
    for (int axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] = onnx_look_up(n, &axes[i], &(ged_dim_t){1}, 1, axis, shape.dims[axis]);
    x = reshape_as(n, onnx_reduce(n, op, onnx_around_axis(n, x, axes[i]), 1U << 1), &shape);
  }
  return x;
}

/* The axes stay, with extent 1. The result may be of a wider type, so as not to round twice. */
static ged_value_t *reduce(onnx_node_t *n, ged_opcode_t op, ged_value_t *x, onnx_dims_t axes) {
  onnx_ints_t known;
  if (onnx_dims_known(axes, &known)) return onnx_reduce(n, op, x, onnx_axes(n, known, rank_of(x)));
  if (op != GED_OP_REDUCE_MEAN || is_float(x)) return reduce_each(n, op, onnx_widen(n, x), axes);
  ged_dtype_t wide = dtype_of(x) == GED_U64 ? GED_U64 : GED_I64;
  ged_value_t *total = reduce_each(n, GED_OP_REDUCE_SUM, cast(n, x, wide), axes);
  ged_dim_t terms = dim_max(n, dim_div(n, dim_count(n, x), dim_count(n, total)), 1);
  return divide(n, total, onnx_dim_value(n, terms, wide));
}

/* Gives a reduced value the input's dtype, and drops its axes unless they are kept. */
static ged_value_t *finish(onnx_node_t *n, ged_value_t *y, onnx_dims_t axes) {
  y = cast(n, y, dtype_of(n->in[0]));
  return onnx_flag(n, "keepdims", true) ? y : onnx_remove_axes(n, y, axes);
}

static ged_value_t *sum(onnx_node_t *n, ged_value_t *x, onnx_dims_t axes) {
  return reduce(n, GED_OP_REDUCE_SUM, x, axes);
}

static ged_value_t *real_input(onnx_node_t *n) {
  return is_float(n->in[0]) ? n->in[0] : cast(n, n->in[0], GED_F64);
}

static ged_value_t *lower_reduce(onnx_node_t *n) {
  onnx_dims_t axes = reduced_axes(n);
  ged_value_t *x = dtype_of(n->in[0]) == GED_BOOL ? cast(n, n->in[0], GED_U8) : n->in[0];
  return finish(n, reduce(n, n->op->core, x, axes), axes);
}

static ged_value_t *lower_l1(onnx_node_t *n) {
  onnx_dims_t axes = reduced_axes(n);
  return finish(n, sum(n, unary(n, GED_OP_ABS, n->in[0]), axes), axes);
}

static ged_value_t *lower_sum_square(onnx_node_t *n) {
  onnx_dims_t axes = reduced_axes(n);
  return finish(n, sum(n, mul(n, n->in[0], n->in[0]), axes), axes);
}

static ged_value_t *lower_l2(onnx_node_t *n) {
  onnx_dims_t axes = reduced_axes(n);
  ged_value_t *x = real_input(n);
  return finish(n, unary(n, GED_OP_SQRT, sum(n, mul(n, x, x), axes)), axes);
}

static ged_value_t *lower_log_sum(onnx_node_t *n) {
  onnx_dims_t axes = reduced_axes(n);
  return finish(n, unary(n, GED_OP_LOG, sum(n, real_input(n), axes)), axes);
}

/* The greatest element is taken out first, unless it is infinite. */
static ged_value_t *lower_log_sum_exp(onnx_node_t *n) {
  onnx_dims_t axes = reduced_axes(n);
  ged_value_t *x = real_input(n), *peak = reduce(n, GED_OP_REDUCE_MAX, x, axes);
  ged_value_t *finite = with(n, GED_OP_LESS, unary(n, GED_OP_ABS, peak), INFINITY);
  peak = where(n, finite, peak, like(n, x, 0));
  ged_value_t *total = sum(n, unary(n, GED_OP_EXP, sub(n, x, peak)), axes);
  return finish(n, add(n, unary(n, GED_OP_LOG, total), peak), axes);
}

/* The values; their indices follow them. */
static ged_value_t *top_k(onnx_node_t *n, ged_value_t *x, int axis, ged_dim_t k, bool largest) {
  onnx_check_dim(n, "k", k, 0, extent(x, axis));
  ged_attr_t attrs[] = {GED_INT(axis), GED_INT(k), GED_INT(largest)};
  return ged_emit(n->b, GED_OP_TOP_K, &x, 1, attrs);
}

static ged_value_t *lower_top_k(onnx_node_t *n) {
  onnx_ignore(n, "sorted");
  if (!n->in[1]) onnx_require(n, "k");
  ged_dim_t k =
      n->in[1] ? onnx_dim(n, n->in[1], ONNX_UNSIGNED, 0) : ged_dim_clamped(onnx_int(n, "k", 0));
  int axis = onnx_axis(n, onnx_int(n, "axis", -1), rank_of(n->in[0]));
  ged_value_t *top = top_k(n, n->in[0], axis, k, onnx_flag(n, "largest", true));
  if (top) onnx_set(n, 1, top + 1);
  return top;
}

static ged_value_t *lower_arg_extreme(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  if (extent(x, axis) == 0) return onnx_fail(n, "axis %d is empty", axis);
  bool last = onnx_flag(n, "select_last_index", false);
  bool largest = n->op->core == GED_OP_REDUCE_MAX;
  if (!largest && is_float(x)) { /* NaN wins either way, and TopK ranks it highest. */
    x = unary(n, GED_OP_NEG, x);
    largest = true;
  }
  ged_value_t *top = top_k(n, last ? onnx_reverse(n, x, axis) : x, axis, 1, largest);
  if (!top) return NULL;
  ged_value_t *index = top + 1;
  if (last) index = sub(n, onnx_dim_value(n, dim_sub(n, extent(x, axis), 1), GED_I64), index);
  return onnx_flag(n, "keepdims", true) ? index : onnx_squeeze(n, index, 1U << axis);
}

static ged_value_t *cumulate(onnx_node_t *n, ged_value_t *x, int axis) {
  bool reverse = onnx_flag(n, "reverse", false), exclusive = onnx_flag(n, "exclusive", false);
  if (reverse) x = onnx_reverse(n, x, axis);
  if (exclusive) x = onnx_slice(n, onnx_pad_axis(n, x, axis, 1, 0, 0), axis, 0, 1, extent(x, axis));
  x = ged_emit_with(n->b, GED_OP_CUMSUM, x, GED_INT(axis));
  return reverse ? onnx_reverse(n, x, axis) : x;
}

static ged_value_t *lower_cumsum(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  ged_dim_t axis = onnx_open_axis(n, onnx_dim(n, n->in[1], ONNX_SIGNED, 0), rank_of(x));
  if (ged_dim_known(axis)) return cumulate(n, x, (int)axis);
  return reshape_as(n, cumulate(n, onnx_around_axis(n, x, axis), 1), &x->type);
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
