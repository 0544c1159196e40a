/* The exact search behind ged_assign_offsets. */
#pragma once
#include "core/plan/offset_assignment.h"

/* Looks for offsets within `capacity`, and sets them only if it finds some. It gives up after
 * `budget` steps, each about a nanosecond's work. */
bool ged_search_offsets(ged_block_life_t *blocks, size_t count, int64_t capacity, int64_t budget,
                        ged_arena_t *scratch);
