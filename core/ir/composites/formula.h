/* Short names for the calls of the graph builder (core/ir/builder.h), so that a *decomposition*,
 * the definition of a composite op in simpler ops (composites.h), reads as its formula. Only this
 * folder includes it. After an error, which the builder keeps, each function accepts NULL. */
#pragma once
#include "core/ir/composites/composites.h"
#include "core/ir/ops/rules.h"
#include "core/ir/sizes.h"

static inline ged_dtype_t dtype_of(const ged_value_t *x) { return x ? x->type.dtype : GED_F32; }

/* An input of a node, or NULL if it is absent. */
static inline ged_value_t *optional(const ged_node_t *node, size_t index) {
  return ged_is_absent(&ged_input(node, index)->type) ? NULL : ged_input(node, index);
}

static inline ged_value_t *add(ged_builder_t *b, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(b, GED_OP_ADD, x, y);
}
static inline ged_value_t *sub(ged_builder_t *b, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(b, GED_OP_SUB, x, y);
}
static inline ged_value_t *mul(ged_builder_t *b, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(b, GED_OP_MUL, x, y);
}
static inline ged_value_t *divide(ged_builder_t *b, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(b, GED_OP_DIV, x, y);
}

/* A scalar of x's type. */
static inline ged_value_t *like(ged_builder_t *b, const ged_value_t *x, double value) {
  return ged_emit_scalar(b, dtype_of(x), value);
}

/* op(x, a number). */
static inline ged_value_t *with(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, double value) {
  return ged_emit_binary(b, op, x, like(b, x, value));
}
static inline ged_value_t *scaled(ged_builder_t *b, ged_value_t *x, double factor) {
  return factor == 1 ? x : with(b, GED_OP_MUL, x, factor);
}
/* 1 - x. */
static inline ged_value_t *complement(ged_builder_t *b, ged_value_t *x) {
  return sub(b, like(b, x, 1), x);
}

/* x, with a number wherever a condition holds. */
static inline ged_value_t *fill(ged_builder_t *b, ged_value_t *x, ged_value_t *condition,
                                double value) {
  return ged_emit_select(b, condition, like(b, x, value), x);
}

/* x as f32 if it is a 16-bit float, and else x itself. */
static inline ged_value_t *widen(ged_builder_t *b, ged_value_t *x) {
  return ged_emit_cast(b, x, ged_widened_dtype(dtype_of(x)));
}
static inline ged_value_t *reshape_as(ged_builder_t *b, ged_value_t *x, const ged_type_t *shape) {
  return ged_emit_reshape(b, x, shape->dims, (size_t)shape->rank);
}

/* For shape rules: whether a type is of floats and may have that shape, which runs then check. */
static inline bool need_floats(const ged_call_t *call, const ged_type_t *type, ged_type_t shape) {
  shape.dtype = type->dtype;
  return ged_dtype_in(type->dtype, GED_FLOATS) && ged_need_type(call, type, &shape);
}

/* For shape rules: whether `part` may broadcast to `whole`, which runs then check. */
static inline bool need_broadcast(const ged_call_t *call, const ged_type_t *part,
                                  const ged_type_t *whole) {
  int added = whole->rank - part->rank;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < part->rank; axis++)
    fits = ged_dim_require(call->dims, (ged_requirement_t){GED_BROADCASTS_TO, part->dims[axis],
                                                           whole->dims[added + axis]});
  return fits;
}
