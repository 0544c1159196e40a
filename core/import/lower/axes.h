/* Axes that may be known only to a run. Ranks never are, so an operator over such axes is a reshape
 * whose extents choose among its input's. Known axes give the plain result. */
#pragma once
#include "core/import/lower/dims.h"

/* As import_axis and import_axis_list. */
ged_dim_t import_open_axis(import_node_t *n, ged_dim_t axis, int rank);
bool import_open_axis_list(import_node_t *n, import_dims_t axes, size_t count, int rank,
                           ged_dim_t *out);

/* The value beside the one of `count` different keys that equals `key`, or else `fallback`. Values
 * must lie well within the limit on dimensions, since they are summed. */
ged_dim_t import_look_up(import_node_t *n, const ged_dim_t *keys, const ged_dim_t *values,
                         size_t count, ged_dim_t key, ged_dim_t fallback);

/* Without the listed axes, which have extent 1, and with new ones at the listed places. */
ged_value_t *emit_remove_axes(import_node_t *n, ged_value_t *x, import_dims_t axes);
ged_value_t *emit_insert_axes(import_node_t *n, ged_value_t *x, import_dims_t axes);

/* x as [all before the axis, the axis, all after it]. The axis is from import_open_axis. */
ged_value_t *emit_around_axis(import_node_t *n, ged_value_t *x, ged_dim_t axis);
