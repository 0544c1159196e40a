/* Swap, or host offloading: makes a plan fit memory_limit by copying idle tensors to the host's
 * memory, and back before they are needed. Activations and variables may both be moved.
 *
 * It takes programs whose *jobs*, or kernel launches, have their order and streams
 * (taskgen/schedule/schedule.h), inserts the copies on streams of their own so that they overlap
 * kernels, and assigns the buffers' offsets anew. It works on all the programs of one device
 * together, since they share that device's variables. candidates.h describes how it chooses. */
#pragma once
#include "taskgen/units.h"

/* Applies swap to a compile's units, its separately planned graphs (taskgen/units.h). Call it once
 * ged_build_memory has run on them all. A device whose plan fits is left as it is. Fails with
 * GED_RESOURCE_EXHAUSTED if even swapping all that can be swapped is not enough. */
GED_MUST_USE ged_status_t ged_units_swap(ged_units_t *units);
