/* What the lowerings of GE's operators share. */
#pragma once
#include "core/import/onnx/emit.h"

enum { GE_OPEN = ONNX_OPEN_SHAPES, GE_WIDE = GE_OPEN | ONNX_WIDENS, GE_REAL = GE_OPEN | ONNX_REAL };

static inline ged_value_t *ge_lower_unary(onnx_node_t *n) {
  return unary(n, n->op->core, n->in[0]);
}

/* The same for a function of reals, which takes integers as f32. */
static inline ged_value_t *ge_lower_real(onnx_node_t *n) {
  return unary(n, n->op->core, is_float(n->in[0]) ? n->in[0] : cast(n, n->in[0], GED_F32));
}

/* As in PyTorch, an op along an axis takes a scalar as a vector of one. */
static inline ged_value_t *ge_with_an_axis(onnx_node_t *n, ged_value_t *x) {
  return rank_of(x) ? x : RESHAPE(n, x, 1);
}

/* An attribute that numbers a type as GE does. */
ged_dtype_t ge_dtype(onnx_node_t *n, const char *name, ged_dtype_t fallback);

/* A type in which values of two types can meet. torchair leaves many as they are: sizes are i32 or
 * i64, and Python's numbers are i64 or f32. */
ged_dtype_t ge_common_dtype(ged_dtype_t a, ged_dtype_t b);

/* An axis of a tensor of `rank`, from a constant input. */
static inline int ge_axis_input(onnx_node_t *n, ged_value_t *axis, int rank) {
  return onnx_axis(n, onnx_known_int(n, axis, 0), rank);
}

/* Refuses an integer attribute that is given, and is not `value`. */
void ge_only(onnx_node_t *n, const char *name, int64_t value);

/* Whether data_format puts the channels last. */
bool ge_channels_last(onnx_node_t *n);

/* The sum over some axes, which go. */
static inline ged_value_t *ge_sum(onnx_node_t *n, ged_value_t *x, onnx_axes_t axes) {
  return onnx_squeeze(n, onnx_reduce(n, GED_OP_REDUCE_SUM, x, axes), axes);
}

/* Result 0 or 1 of another operator, such as "Range" or "ged.GeluBackward". `attributes` ends with
 * NULL. */
ged_value_t *ge_apply_for(onnx_node_t *n, size_t result, const char *op, ged_value_t *const *inputs,
                          size_t count, Onnx__AttributeProto *const *attributes);
#define ge_apply(n, ...) ge_apply_for(n, 0, __VA_ARGS__)

#define GE_VALUES(...) (ged_value_t *[]){__VA_ARGS__}, GED_COUNT(((ged_value_t *[]){__VA_ARGS__}))
#define GE_WITH(...) ((Onnx__AttributeProto *[]){__VA_ARGS__, NULL})
