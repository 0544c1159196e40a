/* The last stage of offset assignment (offset_assignment.h): a backtracking search for a layout of
 * buffers that fits a given number of bytes. It runs only when the greedy layouts leave gaps. Given
 * a large enough budget it finds a layout whenever one exists, but that may take exponential time,
 * hence the budget. offset_search.c explains the method. */
#pragma once
#include "core/plan/offset_assignment.h"

/* Looks for offsets within `capacity`, and returns whether it found some; only then are they set.
 * It gives up after `budget` units of work, of about a nanosecond each. */
bool ged_search_offsets(ged_block_life_t *blocks, size_t count, int64_t capacity, int64_t budget,
                        ged_arena_t *scratch);
