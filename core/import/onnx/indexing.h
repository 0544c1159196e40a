/* The vocabulary of lowerings that sort, select and scatter. */
#pragma once
#include "core/import/onnx/emit.h"

static inline ged_value_t *onnx_gather_elements(onnx_node_t *n, ged_value_t *x,
                                                ged_value_t *indices, int axis) {
  return ged_emit(n->b, GED_OP_GATHER_ELEMENTS, (ged_value_t *[]){x, indices}, 2, &GED_INT(axis));
}

static inline ged_value_t *onnx_scatter(onnx_node_t *n, ged_scatter_t reduction, ged_value_t *x,
                                        ged_value_t *indices, ged_value_t *updates, int axis) {
  ged_attr_t attrs[] = {GED_INT(reduction), GED_INT(axis)};
  return ged_emit(n->b, GED_OP_SCATTER_ELEMENTS, (ged_value_t *[]){x, indices, updates}, 3, attrs);
}

/* The indices of the first `count` elements along an axis, once they are sorted, stably. */
static inline ged_value_t *onnx_ranking(onnx_node_t *n, ged_value_t *x, int axis, ged_dim_t count,
                                        bool falling) {
  ged_attr_t attrs[] = {GED_INT(axis), GED_INT(count), GED_INT(falling)};
  ged_value_t *values = ged_emit(n->b, GED_OP_TOP_K, &x, 1, attrs);
  return values ? values + 1 : NULL;
}

/* Labels as indices. A negative one names no class, so it is moved out of range, where gathering by
 * it fails the run. */
static inline ged_value_t *onnx_as_classes(onnx_node_t *n, ged_value_t *labels, ged_dim_t classes) {
  ged_value_t *beyond = onnx_dim_value(n, dim_sub(n, -1, classes), dtype_of(labels));
  return where(n, with(n, GED_OP_LESS, labels, 0), binary(n, GED_OP_MIN, labels, beyond), labels);
}

/* The row-major places, rising, of the elements that are not zero. */
ged_value_t *onnx_true_places(onnx_node_t *n, ged_value_t *x);
