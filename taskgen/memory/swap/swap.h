/* Swap: makes plans fit memory_limit by moving idle tensors to the host's memory and back. */
#pragma once
#include "taskgen/units.h"

/* After ged_build_memory on every unit. A class of ranks whose plan fits is left as it is. In the
 * others, steps get transfers and a new placement. */
GED_MUST_USE ged_status_t ged_units_swap(ged_units_t *units);
