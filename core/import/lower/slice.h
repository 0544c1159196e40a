#pragma once
#include "core/import/lower/emit.h"

/* One entry for each sliced axis. Without `axes` those are the first ones; without `steps`, 1. */
typedef struct {
  import_dims_t starts, ends, axes, steps;
} slice_lists_t;

/* A tensor of ends as dimensions, keeping apart the greatest i64, which means "to the end". */
import_dims_t slice_ends(import_node_t *n, ged_value_t *ends, import_dims_t steps);

ged_value_t *emit_listed_slice(import_node_t *n, ged_value_t *x, const slice_lists_t *lists);
