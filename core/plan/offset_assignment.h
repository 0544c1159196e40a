/* Places blocks of known lifetimes in one range of memory. */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"

typedef struct {
  uint32_t birth, death; /* It lives from the first up to, but not including, the second. */
  int64_t size;          /* The sum of all sizes does not overflow. */
  int64_t offset;
} ged_block_life_t;

/* Sets the offsets, each a sum of sizes, so that blocks alive at once do not overlap, and returns
 * the height. It stops improving at `enough`, or after about `budget` steps of a nanosecond each.
 * The result depends only on the arguments. */
int64_t ged_assign_offsets(ged_block_life_t *blocks, size_t count, int64_t enough, int64_t budget,
                           ged_arena_t *scratch);
