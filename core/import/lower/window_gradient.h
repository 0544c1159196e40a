/* The gradients of convolutions and pools, as core ops, for GE IR and the training operators alike.
 *
 * Each takes dy, the gradient of the forward op's result, with that op's operands and window
 * (window.h). It returns the gradient of the input x or of the filter, in that operand's shape. */
#pragma once
#include "core/import/lower/window.h"

/* The gradient of a convolution's input. Of x only the type is read. */
ged_value_t *emit_conv_input_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                      ged_value_t *filter, window_t w, int64_t groups);

/* The gradient of a convolution's filter. Of `filter` only the type is read. */
ged_value_t *emit_conv_filter_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                       ged_value_t *filter, window_t w, int64_t groups);

ged_value_t *emit_max_pool_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x, window_t w);

/* The gradient of an average pool's input. Of x only the type is read, unless x is empty. */
ged_value_t *emit_average_pool_gradient(import_node_t *n, ged_value_t *dy, ged_value_t *x,
                                        window_t w, bool counts_padding);
