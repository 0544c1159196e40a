/* The bytes in use at each time, under changes to whole spans of time. Every call takes logarithmic
 * time. A span is from its first time up to, but not including, its second. */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"

typedef struct {
  uint32_t leaves; /* A power of two. */
  /* By node of a binary tree: what its whole span was raised by, and its highest point, leaving out
   * what its ancestors were raised by. */
  int64_t *raised, *top;
} ged_usage_tree_t;

#define GED_NEVER UINT32_MAX

/* At 0 for `length` times. */
ged_usage_tree_t ged_usage_tree(uint32_t length, ged_arena_t *arena);

void ged_usage_tree_raise(ged_usage_tree_t *usage_tree, uint32_t from, uint32_t to, int64_t bytes);

/* The first and the last time in a span that is above a level, or GED_NEVER. */
uint32_t ged_usage_tree_first_above(const ged_usage_tree_t *usage_tree, uint32_t from, uint32_t to,
                                    int64_t level);
uint32_t ged_usage_tree_last_above(const ged_usage_tree_t *usage_tree, uint32_t from, uint32_t to,
                                   int64_t level);

static inline int64_t ged_usage_tree_top(const ged_usage_tree_t *usage_tree) {
  return usage_tree->top[1];
}
