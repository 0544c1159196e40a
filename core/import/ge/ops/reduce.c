/* Reductions, softmaxes and other ops that work along axes. */
#include "core/import/ge/ops/ops.h"
#include "core/import/onnx/indexing.h"
#include "core/import/onnx/write.h"

static ged_value_t *reduced(onnx_node_t *n, ged_value_t *x) {
  onnx_ints_t listed = onnx_known_ints(n, n->in[1]);
  bool keeps = onnx_flag(n, "keep_dims", false), noop = onnx_flag(n, "noop_with_empty_axes", true);
  onnx_axes_t axes = rank_of(x) == 0        ? 0
                     : listed.count || noop ? onnx_axes(n, listed, rank_of(x))
                                            : axis_range(0, rank_of(x));
  ged_value_t *y = onnx_reduce(n, n->op->core, x, axes);
  return keeps ? y : onnx_squeeze(n, y, axes);
}

/* A sum of bools is whether any is true. */
static ged_value_t *lower_reduce(onnx_node_t *n) {
  ged_dtype_t dtype = dtype_of(n->in[0]);
  return cast(n, reduced(n, dtype == GED_BOOL ? cast(n, n->in[0], GED_I64) : n->in[0]), dtype);
}

static ged_value_t *lower_logical_reduce(onnx_node_t *n) {
  return cast(n, reduced(n, cast(n, cast(n, n->in[0], GED_BOOL), GED_U8)), GED_BOOL);
}

static ged_value_t *lower_cast_reduce(onnx_node_t *n) {
  return reduced(n, cast(n, n->in[0], ge_dtype(n, "dtype", dtype_of(n->in[0]))));
}

/* The place of the first maximum along an axis, which stays. */
static ged_value_t *arg_max(onnx_node_t *n, ged_value_t *x, int axis) {
  return ge_apply(n, "ArgMax", &x, 1, GE_WITH(onnx_new_int(n->importer->scratch, "axis", axis)));
}

static ged_value_t *lower_arg_max(onnx_node_t *n) {
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  int axis = ge_axis_input(n, n->in[1], rank_of(x));
  ged_value_t *places = onnx_squeeze(n, arg_max(n, x, axis), 1U << axis);
  return cast(n, places, ge_dtype(n, "dtype", GED_I64));
}

static ged_value_t *lower_arg_max_with_value(onnx_node_t *n) {
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  onnx_require(n, "dimension");
  int axis = onnx_axis(n, onnx_int(n, "dimension", 0), rank_of(x));
  onnx_axes_t dropped = onnx_flag(n, "keep_dims", false) && x == n->in[0] ? 0 : 1U << axis;
  ged_value_t *places = arg_max(n, x, axis);
  onnx_set(n, 1, onnx_squeeze(n, onnx_gather_elements(n, x, places, axis), dropped));
  return cast(n, onnx_squeeze(n, places, dropped), GED_I32);
}

static ged_value_t *shaped_as_first(onnx_node_t *n, ged_value_t *y) {
  return reshape_as(n, y, &n->in[0]->type);
}

static ged_value_t *lower_cumsum(onnx_node_t *n) {
  ged_arena_t *arena = n->importer->scratch;
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  return shaped_as_first(
      n, ge_apply(n, "CumSum", GE_VALUES(x, n->in[1]),
                  GE_WITH(onnx_new_int(arena, "exclusive", onnx_flag(n, "exclusive", false)),
                          onnx_new_int(arena, "reverse", onnx_flag(n, "reverse", false)))));
}

static int only_axis(onnx_node_t *n, const char *attribute, const ged_value_t *x) {
  onnx_ints_t axes = onnx_ints(n, attribute);
  if (axes.count > 1)
    onnx_unsupported(n, "attribute %s is supported only with one axis", attribute);
  return onnx_axis(n, axes.count ? *axes.data : -1, rank_of(x));
}

static ged_value_t *lower_softmax(onnx_node_t *n) {
  ged_value_t *x = ge_with_an_axis(n, n->in[0]);
  if (onnx_flag(n, "half_to_float", false)) x = onnx_widen(n, x);
  return shaped_as_first(n, ged_emit_with(n->b, n->op->core, x, GED_INT(only_axis(n, "axes", x))));
}

static ged_value_t *lower_softmax_grad(onnx_node_t *n) {
  ged_value_t *y = ge_with_an_axis(n, n->in[0]), *dy = ge_with_an_axis(n, n->in[1]);
  return shaped_as_first(n, ged_emit(n->b, GED_OP_SOFTMAX_GRADIENT, GE_VALUES(dy, y),
                                     &GED_INT(only_axis(n, "axes", y))));
}

static ged_value_t *lower_log_softmax_grad(onnx_node_t *n) {
  ged_value_t *dy = ge_with_an_axis(n, n->in[0]), *y = ge_with_an_axis(n, n->in[1]);
  Onnx__AttributeProto *axis = onnx_new_int(n->importer->scratch, "axis", only_axis(n, "axis", y));
  return shaped_as_first(n, ge_apply(n, "ged.LogSoftmaxBackward", GE_VALUES(dy, y), GE_WITH(axis)));
}

const onnx_operator_t ge_reduce_ops[] = {
    {"ArgMaxV2", lower_arg_max, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"ArgMaxWithValue", lower_arg_max_with_value, 0, 1, 1, GE_OPEN},
    {"Cumsum", lower_cumsum, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"LogSoftmaxGrad", lower_log_softmax_grad, 0, 2, 2, GE_OPEN},
    {"LogSoftmaxV2", lower_softmax, 0, 1, 1, GE_OPEN, .core = GED_OP_LOG_SOFTMAX},
    {"ReduceAll", lower_logical_reduce, 0, 2, 2, GE_OPEN, ONNX_INPUT(1), GED_OP_REDUCE_MIN},
    {"ReduceAny", lower_logical_reduce, 0, 2, 2, GE_OPEN, ONNX_INPUT(1), GED_OP_REDUCE_MAX},
    {"ReduceMax", lower_reduce, 0, 2, 2, GE_OPEN, ONNX_INPUT(1), GED_OP_REDUCE_MAX},
    {"ReduceMean", lower_reduce, 0, 2, 2, GE_OPEN, ONNX_INPUT(1), GED_OP_REDUCE_MEAN},
    {"ReduceMeanWithCast", lower_cast_reduce, 0, 2, 2, GE_OPEN, ONNX_INPUT(1), GED_OP_REDUCE_MEAN},
    {"ReduceSum", lower_reduce, 0, 2, 2, GE_OPEN, ONNX_INPUT(1), GED_OP_REDUCE_SUM},
    {"SoftmaxGrad", lower_softmax_grad, 0, 2, 2, GE_OPEN},
    {"SoftmaxV2", lower_softmax, 0, 1, 1, GE_OPEN, .core = GED_OP_SOFTMAX},
    {0},
};
