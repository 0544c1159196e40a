/* Lowers Range: the vector start, start + delta, ... that stops before `limit`.
 *
 * Its length depends on the values of its operands. It is a constant if they are, an expression if
 * they are computed from shapes, and otherwise a size that each run reads (core/ir/sizes.h). */
#pragma once
#include "core/import/lower/emit.h"

/* `given` holds start, limit and delta, each with one element and all of one type. */
ged_value_t *emit_range(import_node_t *n, ged_value_t *const *given);
