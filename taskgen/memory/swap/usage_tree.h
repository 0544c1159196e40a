/* A segment tree of how many bytes are in use at each time, where time is a position in the order
 * of a program's kernel launches.
 *
 * Swap (swap.h) tries many evictions of tensors to the host's memory, each of which changes the
 * usage over a span of time, and then asks where the usage still exceeds a limit. Here both take
 * logarithmic time. A span is from its first time up to, but not including, its second. For one
 * peak of fixed lifetimes, core/base/usage.h is enough. */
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

/* A tree with a usage of 0 at each of `length` times. It lies in `arena`. */
ged_usage_tree_t ged_usage_tree(uint32_t length, ged_arena_t *arena);

/* Adds `bytes`, which may be negative, to each time in a span. */
void ged_usage_tree_raise(ged_usage_tree_t *usage, uint32_t from, uint32_t to, int64_t bytes);

/* The first and the last time in a span at which the usage exceeds `ceiling`, or GED_NEVER. */
uint32_t ged_usage_tree_first_above(const ged_usage_tree_t *usage, uint32_t from, uint32_t to,
                                    int64_t ceiling);
uint32_t ged_usage_tree_last_above(const ged_usage_tree_t *usage, uint32_t from, uint32_t to,
                                   int64_t ceiling);

/* The peak usage. */
static inline int64_t ged_usage_tree_top(const ged_usage_tree_t *usage) { return usage->top[1]; }
