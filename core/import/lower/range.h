#pragma once
#include "core/import/lower/emit.h"

/* `given` holds start, limit and delta, each with one element and all of one type. */
ged_value_t *emit_range(import_node_t *n, ged_value_t *const *given);
