/* Reads the window of a convolution or a pool from a node's attributes, as ONNX spells them:
 * kernel_shape, strides, dilations, pads, auto_pad, ceil_mode and group.
 *
 * The result is the checked window_t of core/import/lower/window.h, from which the op is lowered.
 * The training operators' gradients have the same attributes. A function that returns bool gives
 * false after an error. */
#pragma once
#include "core/import/lower/window.h"
#include "core/import/onnx/node.h"

/* window_take_list, window_take_spacing and window_make, from the node's attributes. */
void window_read_list(import_node_t *n, const char *name, int count, int64_t least, int64_t most,
                      int64_t *out);
void window_read_spacing(import_node_t *n, window_t *w);
bool window_read(import_node_t *n, const ged_value_t *x, const ged_value_t *weights, window_t *w);

/* A pool's window, which has ceil_mode too. */
bool window_read_pool(import_node_t *n, const ged_value_t *x, window_t *w);

/* A convolution's attribute `group`, checked. The default is 1. */
int64_t window_groups(import_node_t *n);

/* The convolution that the node's attributes describe. `bias` may be NULL. */
ged_value_t *onnx_convolve(import_node_t *n, ged_value_t *x, ged_value_t *weights,
                           ged_value_t *bias);
