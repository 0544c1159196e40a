/* Lowers a slice with Python's rules: negative positions count from the end, those out of range are
 * clamped, and a step may be negative.
 *
 * The core's Slice is a view with a start, a step and a count for every axis, all within the input.
 * This works those out as dimensions, so the lists and x's shape may be known only to a run
 * (dims.h). */
#pragma once
#include "core/import/lower/emit.h"

/* A slice's bounds, with one entry in each list for each sliced axis. If `axes` is not given, the
 * leading axes are sliced. If `steps` is not given, each step is 1. */
typedef struct {
  import_dims_t starts, ends, axes, steps;
} slice_lists_t;

/* Reads a tensor of ends as dimensions. Use it instead of import_dims, whose clamping would confuse
 * other large ends with the greatest i64, which means "to the end". */
import_dims_t slice_ends(import_node_t *n, ged_value_t *ends, import_dims_t steps);

ged_value_t *emit_listed_slice(import_node_t *n, ged_value_t *x, const slice_lists_t *lists);
