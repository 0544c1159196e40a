#pragma once
#include "passes/parts.h"

/* Makes one of slots that are of one type and never in use together, and numbers all anew. */
void ged_share_slots(ged_cut_t *cut, ged_arena_t *scratch);
