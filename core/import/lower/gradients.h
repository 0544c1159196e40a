#pragma once
#include "core/import/lower/emit.h"

/* `saved` is the result of a Tanh or a Sigmoid, or the input of a Gelu or a GeluTanh. */
ged_value_t *emit_activation_gradient(import_node_t *n, ged_opcode_t op, ged_value_t *dy,
                                      ged_value_t *saved);

ged_value_t *emit_silu_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x);
ged_value_t *emit_log_softmax_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *y, int axis);

/* The gradient of a table of `rows`. Row `padding` gets none; -1 names no row. */
ged_value_t *emit_embedding_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *indices,
                                     int64_t rows, int64_t padding);
