/* Lowerings (context.h) that work with indices: gather, scatter, sort, arg-max, nonzero, running
 * sums and triangles. The core has only a few such ops, and these functions build the frontends'
 * many forms from them. Axes are checked by the caller and not negative, and indices that they give
 * are i64. */
#pragma once
#include "core/import/lower/emit.h"

static inline ged_value_t *emit_gather_elements(import_node_t *n, ged_value_t *x,
                                                ged_value_t *indices, int axis) {
  return ged_emit(n->b, GED_OP_GATHER_ELEMENTS, (ged_value_t *[]){x, indices}, 2, &GED_INT(axis));
}

static inline ged_value_t *emit_scatter(import_node_t *n, ged_scatter_t reduction, ged_value_t *x,
                                        ged_value_t *indices, ged_value_t *updates, int axis) {
  ged_attr_t attrs[] = {GED_INT(reduction), GED_INT(axis)};
  return ged_emit(n->b, GED_OP_SCATTER_ELEMENTS, (ged_value_t *[]){x, indices, updates}, 3, attrs);
}

/* The indices of the first `count` elements along an axis, once they are sorted, stably. */
static inline ged_value_t *emit_ranking(import_node_t *n, ged_value_t *x, int axis, ged_dim_t count,
                                        bool falling) {
  ged_attr_t attrs[] = {GED_INT(axis), GED_INT(count), GED_INT(falling)};
  ged_value_t *values = ged_emit(n->b, GED_OP_TOP_K, &x, 1, attrs);
  return values ? values + 1 : NULL;
}

/* Class labels as indices for a gather. A negative one names no class, so it is moved out of range,
 * where gathering by it fails the run. */
static inline ged_value_t *emit_as_classes(import_node_t *n, ged_value_t *labels,
                                           ged_dim_t classes) {
  ged_value_t *beyond = emit_dim_value(n, dim_sub(n, -1, classes), dtype_of(labels));
  return where(n, with(n, GED_OP_LESS, labels, 0), binary(n, GED_OP_MIN, labels, beyond), labels);
}

/* The flat row-major indices, in rising order, of x's elements that are not zero. */
ged_value_t *emit_true_places(import_node_t *n, ged_value_t *x);

/* The index of the greatest (GED_OP_REDUCE_MAX) or least (GED_OP_REDUCE_MIN) element along an axis,
 * which stays with extent 1. Of equal ones it is the first, or the `last`. */
ged_value_t *emit_arg_extreme(import_node_t *n, ged_opcode_t op, ged_value_t *x, int axis,
                              bool last);

/* Running sums along the axis that the one element of `along` names, perhaps only in a run. */
ged_value_t *emit_cumsum(import_node_t *n, ged_value_t *x, ged_value_t *along, bool exclusive,
                         bool reverse);

/* x with zeros below diagonal k if `upper`, and else above it. k is a scalar i64. */
ged_value_t *emit_triangle(import_node_t *n, ged_value_t *x, ged_value_t *k, bool upper);

/* A bool tensor that is true where `indices`, of any integer type, equal `index`. */
static inline ged_value_t *emit_is_index(import_node_t *n, ged_value_t *indices, int64_t index) {
  return equal(n, cast(n, indices, GED_I64), ged_emit_const(n->b, &(ged_type_t){GED_I64}, &index));
}
