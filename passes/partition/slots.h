#pragma once
#include "passes/partition/parts.h"

/* Makes one of slots that are of one type and never in use together, and numbers all anew. */
void ged_share_slots(ged_partition_t *cut, ged_arena_t *scratch);
