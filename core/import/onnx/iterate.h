/* Emits a loop within the lowering (core/import/lower/context.h) of one operator, such as the time
 * steps of an LSTM.
 *
 * The lowering gives a function that emits one iteration, here a *step*. If the number of trips is
 * known, that is called once for each, which unrolls the loop. Otherwise it is called once, to
 * build the body of a While. ONNX's own Loop and Scan are in loop.h. */
#pragma once
#include "core/import/onnx/node.h"

enum { ONNX_LOOP_VALUES = 8 };

/* The values of a loop. A step must read all values from outside through this, since a While's body
 * has its own copies. Any of the values may be NULL. */
typedef struct {
  ged_value_t *carried[ONNX_LOOP_VALUES]; /* A step replaces these, keeping their shapes. */
  ged_value_t *fixed[ONNX_LOOP_VALUES];   /* The same in every step. */
  ged_value_t *collected; /* What a step puts here is stacked along a new axis 0, by index. */
  ged_value_t *goes_on;   /* For a loop that may end early: a scalar bool, which a step replaces. */
  bool backwards;         /* The index falls. */
  const void *context;    /* The caller's own, for its step function. */
} onnx_loop_t;

/* Emits one step. `index`, a scalar i64, is its number. */
typedef void onnx_iteration_fn(import_node_t *n, onnx_loop_t *loop, ged_value_t *index);

/* Takes up to `trips` steps, and leaves the last carried values, and all collected, in *loop. */
void onnx_iterate(import_node_t *n, ged_dim_t trips, onnx_iteration_fn *step, onnx_loop_t *loop);
