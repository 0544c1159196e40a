/* The vocabulary of lowerings. As with the builder, every function accepts NULL after an error.
 * Extents, counts, places and pads may be symbolic, and what is open is checked by each run. */
#pragma once
#include "core/import/onnx/dims.h"

/* A scalar's, for NULL. */
const ged_type_t *onnx_type(const ged_value_t *x);

static inline int rank_of(const ged_value_t *x) { return onnx_type(x)->rank; }
static inline ged_dtype_t dtype_of(const ged_value_t *x) { return onnx_type(x)->dtype; }
static inline ged_dim_t extent(const ged_value_t *x, int axis) { return onnx_type(x)->dims[axis]; }
static inline bool is_open(const ged_value_t *x) { return !ged_type_known(onnx_type(x)); }

/* Huge for an open shape, unless it is surely empty; dim_count gives the expression. */
static inline int64_t elements(const ged_value_t *x) { return ged_type_elements(onnx_type(x)); }

static inline bool is_float(const ged_value_t *x) { return ged_dtype_in(dtype_of(x), GED_FLOATS); }

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clamped(int64_t a, int64_t low, int64_t high) {
  return smaller(larger(a, low), high);
}

/* The axes from `from` up to but not including `to`. */
static inline onnx_axes_t axis_range(int from, int to) { return (1U << to) - (1U << from); }

static inline ged_value_t *unary(onnx_node_t *n, ged_opcode_t op, ged_value_t *x) {
  return ged_emit_unary(n->b, op, x);
}
static inline ged_value_t *binary(onnx_node_t *n, ged_opcode_t op, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(n->b, op, x, y);
}
static inline ged_value_t *add(onnx_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_ADD, x, y);
}
static inline ged_value_t *sub(onnx_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_SUB, x, y);
}
static inline ged_value_t *mul(onnx_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_MUL, x, y);
}
static inline ged_value_t *divide(onnx_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_DIV, x, y);
}
static inline ged_value_t *less(onnx_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_LESS, x, y);
}
static inline ged_value_t *equal(onnx_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_EQUAL, x, y);
}
static inline ged_value_t *where(onnx_node_t *n, ged_value_t *condition, ged_value_t *if_true,
                                 ged_value_t *if_false) {
  return ged_emit_select(n->b, condition, if_true, if_false);
}
static inline ged_value_t *cast(onnx_node_t *n, ged_value_t *x, ged_dtype_t dtype) {
  return ged_emit_cast(n->b, x, dtype);
}

/* A scalar of x's dtype. */
static inline ged_value_t *like(onnx_node_t *n, const ged_value_t *x, double value) {
  return ged_emit_scalar(n->b, dtype_of(x), value);
}

/* op(x, a number). */
static inline ged_value_t *with(onnx_node_t *n, ged_opcode_t op, ged_value_t *x, double value) {
  return binary(n, op, x, like(n, x, value));
}
static inline ged_value_t *scaled(onnx_node_t *n, ged_value_t *x, double factor) {
  return factor == 1 ? x : with(n, GED_OP_MUL, x, factor);
}
static inline ged_value_t *clip(onnx_node_t *n, ged_value_t *x, double low, double high) {
  return with(n, GED_OP_MIN, with(n, GED_OP_MAX, x, low), high);
}

/* 16-bit floats as f32; anything else, NULL too, as it is. */
ged_value_t *onnx_widen(onnx_node_t *n, ged_value_t *x);

/* e^x - 1, accurate near 0 too. */
ged_value_t *onnx_expm1(onnx_node_t *n, ged_value_t *x);

/* Views. Each returns x itself where it would change nothing. */
ged_value_t *onnx_reshape(onnx_node_t *n, ged_value_t *x, const ged_dim_t *dims, size_t rank);
ged_value_t *onnx_transpose(onnx_node_t *n, ged_value_t *x, const int64_t *perm, size_t rank);
ged_value_t *onnx_expand(onnx_node_t *n, ged_value_t *x, const ged_type_t *shape);
ged_value_t *onnx_slice(onnx_node_t *n, ged_value_t *x, int axis, ged_dim_t start, ged_dim_t step,
                        ged_dim_t count);
ged_value_t *onnx_reverse(onnx_node_t *n, ged_value_t *x, int axis);
ged_value_t *onnx_move_axis(onnx_node_t *n, ged_value_t *x, int from, int to);
ged_value_t *onnx_squeeze(onnx_node_t *n, ged_value_t *x, onnx_axes_t axes);
ged_value_t *onnx_unsqueeze(onnx_node_t *n, ged_value_t *x, int axis);
ged_value_t *onnx_pick(onnx_node_t *n, ged_value_t *x, int axis,
                       ged_dim_t index); /* Drops the axis. */

#define ONNX_LIST(...) (const int64_t[]){__VA_ARGS__}, GED_COUNT(((const int64_t[]){__VA_ARGS__}))
#define RESHAPE(n, x, ...) onnx_reshape(n, x, ONNX_LIST(__VA_ARGS__))
#define TRANSPOSE(n, x, ...) onnx_transpose(n, x, ONNX_LIST(__VA_ARGS__))

static inline ged_value_t *reshape_as(onnx_node_t *n, ged_value_t *x, const ged_type_t *shape) {
  return onnx_reshape(n, x, shape->dims, (size_t)shape->rank);
}

/* The one element of x, at rank 0. */
ged_value_t *onnx_as_scalar(onnx_node_t *n, ged_value_t *x);

/* x's elements along one axis of a tensor of `rank`, for broadcasting. */
ged_value_t *onnx_along(onnx_node_t *n, ged_value_t *x, int axis, int rank);

/* onnx_along for a vector that must have one element per index of an axis of `whole`. */
ged_value_t *onnx_per_index(onnx_node_t *n, const char *what, ged_value_t *vector,
                            const ged_value_t *whole, int axis);

/* Returns `part`, having checked that it broadcasts to the shape of `whole`. */
ged_value_t *onnx_fitting(onnx_node_t *n, const char *what, ged_value_t *part,
                          const ged_value_t *whole);

/* Returns `value`, having checked that it has the shape of `model`. */
ged_value_t *onnx_shaped_as(onnx_node_t *n, const char *what, ged_value_t *value,
                            const ged_value_t *model);

/* Repeats each axis: as a whole (abab), or element by element (aabb). */
ged_value_t *onnx_repeat(onnx_node_t *n, ged_value_t *x, const ged_dim_t *times, bool each_element);

ged_value_t *onnx_concat(onnx_node_t *n, ged_value_t *const *parts, size_t count, int axis);
ged_value_t *onnx_stack(onnx_node_t *n, ged_value_t *const *parts, size_t count, int axis);
ged_value_t *onnx_pad_axis(onnx_node_t *n, ged_value_t *x, int axis, ged_dim_t before,
                           ged_dim_t after, double value);

/* A view where the indices are known and evenly spaced. */
ged_value_t *onnx_gather(onnx_node_t *n, ged_value_t *x, ged_value_t *indices, int axis);

/* The axes stay, with extent 1. */
ged_value_t *onnx_reduce(onnx_node_t *n, ged_opcode_t op, ged_value_t *x, onnx_axes_t axes);

typedef struct {
  ged_value_t *mean_a, *mean_b, *covariance;
} onnx_covariance_t;

/* In one pass over two tensors of one type. The axes stay, with extent 1. */
onnx_covariance_t onnx_covariance(onnx_node_t *n, ged_value_t *a, ged_value_t *b, onnx_axes_t axes);

/* sqrt(variance + epsilon), with the node's epsilon. */
static inline ged_value_t *deviation(onnx_node_t *n, ged_value_t *variance) {
  return unary(n, GED_OP_SQRT, with(n, GED_OP_ADD, variance, onnx_real(n, "epsilon", 1e-5F)));
}
static inline ged_value_t *inverse_deviation(onnx_node_t *n, ged_value_t *variance) {
  ged_value_t *root = deviation(n, variance);
  return divide(n, like(n, root, 1), root);
}

/* As NumPy's, for ranks of at least 2. */
ged_value_t *onnx_matmul(onnx_node_t *n, ged_value_t *x, ged_value_t *y);

/* The same for any ranks: a vector counts as a row on the left and as a column on the right. */
ged_value_t *onnx_product(onnx_node_t *n, ged_value_t *a, ged_value_t *b);

/* The sum of x over the group's ranks, or x itself if the graph is built to run alone. */
static inline ged_value_t *onnx_all_reduce(onnx_node_t *n, ged_value_t *x) {
  return n->importer->options->alone ? x : unary(n, GED_OP_ALL_REDUCE, x);
}

/* A constant vector of known length for the caller to fill; *out_data is NULL after an error. */
ged_value_t *onnx_table(onnx_node_t *n, ged_dtype_t dtype, int64_t count, void **out_data);

/* i64 0, 1, ..., along one axis of a tensor of `rank`. */
ged_value_t *onnx_iota(onnx_node_t *n, ged_dim_t count, int axis, int rank);

/* A tensor of one value. */
ged_value_t *onnx_full(onnx_node_t *n, const ged_type_t *type, double value);
