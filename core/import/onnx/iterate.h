/* Emits a loop within the lowering of one operator, such as the time steps of an LSTM.
 *
 * The lowering gives a function that emits one iteration, here a *step*. If the number of trips is
 * known, that is called once for each, which unrolls the loop. Otherwise it is called once, to
 * build the body of a While. ONNX's own Loop and Scan are in loop.h. */
#pragma once
#include "core/import/onnx/node.h"

enum { ONNX_LOOP_VALUES = 8 };

/* A step reads no value from outside but through this. Any of the values may be NULL. */
typedef struct {
  ged_value_t *carried[ONNX_LOOP_VALUES]; /* A step replaces these, keeping their shapes. */
  ged_value_t *fixed[ONNX_LOOP_VALUES];
  ged_value_t *collected; /* What a step puts here is stacked along a new axis 0, by index. */
  ged_value_t *goes_on;   /* For a loop that may end early: a scalar bool, which a step replaces. */
  bool backwards;         /* The index falls. */
  const void *context;
} onnx_loop_t;

/* `index` is a scalar i64. */
typedef void onnx_step_fn(import_node_t *n, onnx_loop_t *loop, ged_value_t *index);

/* Takes up to `trips` steps, and leaves the last carried values, and all collected, in *loop. */
void onnx_iterate(import_node_t *n, ged_dim_t trips, onnx_step_fn *step, onnx_loop_t *loop);
