/* Slot reuse. A *slot* is a buffer that carries a tensor from one part of a partitioned graph
 * (partition.h) to a later one. Partitioning makes a new slot for every such tensor, and each would
 * hold device memory for the whole run of the graph. This module finds each slot's live range and
 * merges slots whose ranges do not overlap, as a linear-scan register allocator does. */
#pragma once
#include "passes/partition/partition.h"

/* Merges slots that have one type and are never live together, and renumbers every use of a
 * slot. */
void ged_share_slots(ged_partition_t *partition, ged_arena_t *scratch);
