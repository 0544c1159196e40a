/* The small functions from which lowerings are written: arithmetic, views, checks of shapes and
 * constants. Each emits a few core ops through the node's builder (context.h) and returns the
 * result, so that a lowering reads as its formula: mul(n, x, unary(n, GED_OP_SIGMOID, x)).
 *
 * Every function accepts NULL after an error. Extents, counts, positions and pads may be symbolic
 * (dims.h), and what cannot be checked now is checked by each run. `what` names an operand in an
 * error. */
#pragma once
#include "core/import/lower/dims.h"

/* The type of x, or that of a scalar if x is NULL. */
const ged_type_t *type_of(const ged_value_t *x);

static inline int rank_of(const ged_value_t *x) { return type_of(x)->rank; }
static inline ged_dtype_t dtype_of(const ged_value_t *x) { return type_of(x)->dtype; }
static inline ged_dim_t extent(const ged_value_t *x, int axis) { return type_of(x)->dims[axis]; }
/* Whether x has an extent that only a run knows. */
static inline bool is_open(const ged_value_t *x) { return !ged_type_known(type_of(x)); }

/* The number of x's elements. It is huge for a shape that only a run knows, unless it is surely
 * empty; dim_count gives the expression. */
static inline int64_t elements(const ged_value_t *x) { return ged_type_elements(type_of(x)); }

static inline bool is_float(const ged_value_t *x) { return ged_dtype_in(dtype_of(x), GED_FLOATS); }

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clamped(int64_t a, int64_t low, int64_t high) {
  return smaller(larger(a, low), high);
}

/* The axes from `from` up to but not including `to`. */
static inline import_axes_t axis_range(int from, int to) { return (1U << to) - (1U << from); }

static inline ged_value_t *unary(import_node_t *n, ged_opcode_t op, ged_value_t *x) {
  return ged_emit_unary(n->b, op, x);
}
static inline ged_value_t *binary(import_node_t *n, ged_opcode_t op, ged_value_t *x,
                                  ged_value_t *y) {
  return ged_emit_binary(n->b, op, x, y);
}
static inline ged_value_t *add(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_ADD, x, y);
}
static inline ged_value_t *sub(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_SUB, x, y);
}
static inline ged_value_t *mul(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_MUL, x, y);
}
static inline ged_value_t *divide(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_DIV, x, y);
}
static inline ged_value_t *less(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_LESS, x, y);
}
static inline ged_value_t *equal(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  return binary(n, GED_OP_EQUAL, x, y);
}
static inline ged_value_t *where(import_node_t *n, ged_value_t *condition, ged_value_t *if_true,
                                 ged_value_t *if_false) {
  return ged_emit_select(n->b, condition, if_true, if_false);
}
static inline ged_value_t *cast(import_node_t *n, ged_value_t *x, ged_dtype_t dtype) {
  return ged_emit_cast(n->b, x, dtype);
}

/* A scalar of x's dtype. */
static inline ged_value_t *like(import_node_t *n, const ged_value_t *x, double value) {
  return ged_emit_scalar(n->b, dtype_of(x), value);
}

/* op(x, a number). */
static inline ged_value_t *with(import_node_t *n, ged_opcode_t op, ged_value_t *x, double value) {
  return binary(n, op, x, like(n, x, value));
}
static inline ged_value_t *scaled(import_node_t *n, ged_value_t *x, double factor) {
  return factor == 1 ? x : with(n, GED_OP_MUL, x, factor);
}
static inline ged_value_t *clip(import_node_t *n, ged_value_t *x, double low, double high) {
  return with(n, GED_OP_MIN, with(n, GED_OP_MAX, x, low), high);
}

/* 1 - x. */
static inline ged_value_t *complement(import_node_t *n, ged_value_t *x) {
  return sub(n, like(n, x, 1), x);
}

/* alpha x + beta, clipped to [0, 1]. */
static inline ged_value_t *hard_sigmoid(import_node_t *n, ged_value_t *x, double alpha,
                                        double beta) {
  return clip(n, with(n, GED_OP_ADD, scaled(n, x, alpha), beta), 0, 1);
}
static inline ged_value_t *hard_swish(import_node_t *n, ged_value_t *x) {
  return mul(n, x, hard_sigmoid(n, x, 1.0 / 6, 0.5));
}

/* 16-bit floats as f32; anything else, NULL too, as it is. */
ged_value_t *emit_widen(import_node_t *n, ged_value_t *x);

/* e^x - 1 and log(1 + x), accurate near 0 too. */
ged_value_t *emit_expm1(import_node_t *n, ged_value_t *x);
ged_value_t *emit_log1p(import_node_t *n, ged_value_t *x);

/* Views. Each returns x itself where it would change nothing. */
ged_value_t *emit_reshape(import_node_t *n, ged_value_t *x, const ged_dim_t *dims, size_t rank);
ged_value_t *emit_transpose(import_node_t *n, ged_value_t *x, const int64_t *perm, size_t rank);
ged_value_t *emit_expand(import_node_t *n, ged_value_t *x, const ged_type_t *shape);
ged_value_t *emit_slice(import_node_t *n, ged_value_t *x, int axis, ged_dim_t start, ged_dim_t step,
                        ged_dim_t count);
ged_value_t *emit_reverse(import_node_t *n, ged_value_t *x, int axis);
ged_value_t *emit_move_axis(import_node_t *n, ged_value_t *x, int from, int to);
ged_value_t *emit_squeeze(import_node_t *n, ged_value_t *x, import_axes_t axes);
ged_value_t *emit_unsqueeze(import_node_t *n, ged_value_t *x, int axis);
/* The slice of x at one index of an axis, without that axis. */
ged_value_t *emit_pick(import_node_t *n, ged_value_t *x, int axis,
                       ged_dim_t index); /* Drops the axis. */

#define IMPORT_LIST(...) (const int64_t[]){__VA_ARGS__}, GED_COUNT(((const int64_t[]){__VA_ARGS__}))
#define RESHAPE(n, x, ...) emit_reshape(n, x, IMPORT_LIST(__VA_ARGS__))
#define TRANSPOSE(n, x, ...) emit_transpose(n, x, IMPORT_LIST(__VA_ARGS__))

static inline ged_value_t *reshape_as(import_node_t *n, ged_value_t *x, const ged_type_t *shape) {
  return emit_reshape(n, x, shape->dims, (size_t)shape->rank);
}

/* x with new leading axes of extent 1, up to `rank`. */
ged_value_t *emit_raise_rank(import_node_t *n, ged_value_t *x, int rank);

/* The one element of x, at rank 0. */
ged_value_t *emit_as_scalar(import_node_t *n, ged_value_t *x);

/* x's elements along one axis of a tensor of `rank`, for broadcasting. */
ged_value_t *emit_along(import_node_t *n, ged_value_t *x, int axis, int rank);

/* Returns `vector`, having checked that it has one element per index of an axis of `whole`. */
ged_value_t *emit_index_vector(import_node_t *n, const char *what, ged_value_t *vector,
                               const ged_value_t *whole, int axis);

/* emit_index_vector, and then emit_along. */
ged_value_t *emit_per_index(import_node_t *n, const char *what, ged_value_t *vector,
                            const ged_value_t *whole, int axis);

/* Returns `part`, having checked that it broadcasts to the shape of `whole`. */
ged_value_t *emit_fitting(import_node_t *n, const char *what, ged_value_t *part,
                          const ged_value_t *whole);

/* Returns `value`, having checked that it has the shape of `model`. */
ged_value_t *emit_shaped_as(import_node_t *n, const char *what, ged_value_t *value,
                            const ged_value_t *model);

/* Repeats each axis: as a whole (abab), or element by element (aabb). */
ged_value_t *emit_repeat(import_node_t *n, ged_value_t *x, const ged_dim_t *times,
                         bool each_element);

ged_value_t *emit_concat(import_node_t *n, ged_value_t *const *parts, size_t count, int axis);
/* Joins tensors of one type along a new axis. */
ged_value_t *emit_stack(import_node_t *n, ged_value_t *const *parts, size_t count, int axis);
/* Pads one axis of x with a constant. */
ged_value_t *emit_pad_axis(import_node_t *n, ged_value_t *x, int axis, ged_dim_t before,
                           ged_dim_t after, double value);

/* ONNX's Gather. It becomes a view, with no copy, if the indices are known and evenly spaced. */
ged_value_t *emit_gather(import_node_t *n, ged_value_t *x, ged_value_t *indices, int axis);

/* Reduces x by `op` over some axes, which stay with extent 1. */
static inline ged_value_t *emit_reduce(import_node_t *n, ged_opcode_t op, ged_value_t *x,
                                       import_axes_t axes) {
  return ged_emit_reduce(n->b, op, x, axes);
}

/* The matrix product, as NumPy's matmul, of tensors with at least 2 axes. */
ged_value_t *emit_matmul(import_node_t *n, ged_value_t *x, ged_value_t *y);

/* The same for any ranks: a vector counts as a row on the left and as a column on the right. */
ged_value_t *emit_product(import_node_t *n, ged_value_t *a, ged_value_t *b);

/* The sum of x over the ranks (devices) that train together, or x itself if the graph is built to
 * run alone. */
static inline ged_value_t *emit_all_reduce(import_node_t *n, ged_value_t *x) {
  if (n->importer->options->alone) return x;
  return ged_emit_collective(n->b, GED_OP_ALL_REDUCE, x, &(ged_rank_group_t){0});
}

/* A constant vector of known length for the caller to fill; *out_data is NULL after an error. */
ged_value_t *emit_table(import_node_t *n, ged_dtype_t dtype, int64_t count, void **out_data);

/* i64 0, 1, ..., along one axis of a tensor of `rank`. */
ged_value_t *emit_iota(import_node_t *n, ged_dim_t count, int axis, int rank);

/* A tensor of `type` whose elements all equal `value`. */
ged_value_t *emit_full(import_node_t *n, const ged_type_t *type, double value);
