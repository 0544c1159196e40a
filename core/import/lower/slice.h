/* Lowers a slice with Python's rules: negative positions count from the end, those out of range are
 * clamped, and a step may be negative.
 *
 * The core's Slice is a view with a start, a step and a count for every axis, all within the input.
 * This works those out as dimensions, so the lists and x's shape may be known only to a run
 * (dims.h). */
#pragma once
#include "core/import/lower/emit.h"

/* One entry for each sliced axis. Without `axes` those are the first ones; without `steps`, 1. */
typedef struct {
  import_dims_t starts, ends, axes, steps;
} slice_lists_t;

/* A tensor of ends as dimensions, keeping apart the greatest i64, which means "to the end". */
import_dims_t slice_ends(import_node_t *n, ged_value_t *ends, import_dims_t steps);

ged_value_t *emit_listed_slice(import_node_t *n, ged_value_t *x, const slice_lists_t *lists);
