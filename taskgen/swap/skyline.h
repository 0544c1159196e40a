/* The bytes in use at each time, under changes to whole spans of time. Every call takes logarithmic
 * time. A span is from its first time up to, but not including, its second. */
#pragma once
#include <stdint.h>

#include "core/arena.h"

typedef struct {
  uint32_t leaves; /* A power of two. */
  /* By node of a binary tree: what its whole span was raised by, and its highest point, leaving out
   * what its ancestors were raised by. */
  int64_t *raised, *top;
} ged_skyline_t;

#define GED_NEVER UINT32_MAX

/* At 0 for `length` times. */
ged_skyline_t ged_skyline(uint32_t length, ged_arena_t *arena);

void ged_skyline_raise(ged_skyline_t *skyline, uint32_t from, uint32_t to, int64_t bytes);

/* The first and the last time in a span that is above a level, or GED_NEVER. */
uint32_t ged_skyline_first_above(const ged_skyline_t *skyline, uint32_t from, uint32_t to,
                                 int64_t level);
uint32_t ged_skyline_last_above(const ged_skyline_t *skyline, uint32_t from, uint32_t to,
                                int64_t level);

static inline int64_t ged_skyline_top(const ged_skyline_t *skyline) { return skyline->top[1]; }
