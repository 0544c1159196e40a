/* Lowers max, average and sum pooling. Each function takes x, [N, C, spatial axes...], and a
 * checked window (window.h), and returns the pooled tensor.
 *
 * The core's two pools have no options. What frontends add to them is built here: rounding the
 * result's size up, counting padding in an average, and the indices of the maxima. */
#pragma once
#include "core/import/lower/window.h"

/* Max or average pooling: `op` is GED_OP_MAX_POOL or GED_OP_AVG_POOL. */
ged_value_t *emit_pool(import_node_t *n, ged_opcode_t op, ged_value_t *x, window_t w);

/* Where in the flattened x each window's first maximum is, given the maxima y. NaN counts as the
 * greatest. With `by_columns`, each channel's elements are numbered in column-major order. */
ged_value_t *emit_max_pool_indices(import_node_t *n, ged_value_t *x, ged_value_t *y,
                                   window_t window, bool by_columns);

/* Average pooling. With `counts_padding`, the padding in a window counts as zeros in its mean. */
ged_value_t *emit_average_pool(import_node_t *n, ged_value_t *x, window_t w, bool counts_padding);
ged_value_t *emit_sum_pool(import_node_t *n, ged_value_t *x, window_t w);
