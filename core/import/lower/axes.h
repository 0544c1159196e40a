/* Lowerings (context.h) of operators whose axis is an input that may be known only to a run, such
 * as Squeeze's axes.
 *
 * Such an *open* axis is a symbolic dimension (dims.h). The number of axes is always known, so the
 * op becomes a reshape, each of whose extents is an expression that chooses among the input's. For
 * a known axis the expressions are constants, and the result is the plain one. */
#pragma once
#include "core/import/lower/dims.h"

/* These check axes against a rank, and count negative ones from the end, as import_axis and
 * import_axis_list do for known ones. */
ged_dim_t import_open_axis(import_node_t *n, ged_dim_t axis, int rank);
bool import_open_axis_list(import_node_t *n, import_dims_t axes, size_t count, int rank,
                           ged_dim_t *out);

/* A table look-up as an expression: values[i] where keys[i] equals `key`, and `fallback` where none
 * does. The `count` keys all differ. Values must lie well within the limit on dimensions, since
 * they are summed. */
ged_dim_t import_look_up(import_node_t *n, const ged_dim_t *keys, const ged_dim_t *values,
                         size_t count, ged_dim_t key, ged_dim_t fallback);

/* Squeeze and Unsqueeze: x without the listed axes, which must have extent 1; and x with new axes
 * of extent 1 at the listed places. */
ged_value_t *emit_remove_axes(import_node_t *n, ged_value_t *x, import_dims_t axes);
ged_value_t *emit_insert_axes(import_node_t *n, ged_value_t *x, import_dims_t axes);

/* x reshaped to [all before the axis, the axis, all after it]. The axis is from
 * import_open_axis. */
ged_value_t *emit_around_axis(import_node_t *n, ged_value_t *x, ged_dim_t axis);
