/* What the lowerings of GE's operators share. */
#pragma once
#include "core/onnx/emit.h"

enum { GE_OPEN = ONNX_OPEN_SHAPES, GE_REAL = ONNX_OPEN_SHAPES | ONNX_REAL };

/* An attribute that numbers a type as GE does. */
ged_dtype_t ge_dtype(onnx_node_t *n, const char *name, ged_dtype_t fallback);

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

/* The first result of another operator, such as "Range" or "ged.GeluBackward". `attributes` ends
 * with NULL. */
ged_value_t *ge_apply(onnx_node_t *n, const char *op, ged_value_t *const *inputs, size_t count,
                      Onnx__AttributeProto *const *attributes);

#define GE_VALUES(...) (ged_value_t *[]){__VA_ARGS__}, GED_COUNT(((ged_value_t *[]){__VA_ARGS__}))
#define GE_WITH(...) ((Onnx__AttributeProto *[]){__VA_ARGS__, NULL})
