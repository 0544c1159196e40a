#include "taskgen/memory/swap/usage_tree.h"

typedef struct {
  size_t index;
  uint32_t from, to;
} node_t;

static node_t child(node_t node, bool right) {
  uint32_t middle = node.from + (node.to - node.from) / 2;
  return right ? (node_t){2 * node.index + 1, middle, node.to}
               : (node_t){2 * node.index, node.from, middle};
}

ged_usage_tree_t ged_usage_tree(uint32_t length, ged_arena_t *arena) {
  uint32_t leaves = 1;
  while (leaves < length) leaves *= 2;
  return (ged_usage_tree_t){leaves, GED_NEW(arena, int64_t, 2 * (size_t)leaves),
                            GED_NEW(arena, int64_t, 2 * (size_t)leaves)};
}

static void raise_node(ged_usage_tree_t *s, node_t node, uint32_t from, uint32_t to,
                       int64_t bytes) {
  if (to <= node.from || node.to <= from) return;
  if (from <= node.from && node.to <= to) {
    s->raised[node.index] += bytes;
    s->top[node.index] += bytes;
    return;
  }
  raise_node(s, child(node, false), from, to, bytes);
  raise_node(s, child(node, true), from, to, bytes);
  int64_t left = s->top[2 * node.index], right = s->top[2 * node.index + 1];
  s->top[node.index] = s->raised[node.index] + (left > right ? left : right);
}

void ged_usage_tree_raise(ged_usage_tree_t *usage, uint32_t from, uint32_t to, int64_t bytes) {
  if (from < to) raise_node(usage, (node_t){1, 0, usage->leaves}, from, to, bytes);
}

static uint32_t find(const ged_usage_tree_t *s, node_t node, uint32_t from, uint32_t to,
                     int64_t ceiling, bool last) {
  if (from >= to || to <= node.from || node.to <= from || s->top[node.index] <= ceiling)
    return GED_NEVER;
  if (node.index >= s->leaves) return node.from;
  ceiling -= s->raised[node.index];
  uint32_t found = find(s, child(node, last), from, to, ceiling, last);
  return found != GED_NEVER ? found : find(s, child(node, !last), from, to, ceiling, last);
}

uint32_t ged_usage_tree_first_above(const ged_usage_tree_t *usage, uint32_t from, uint32_t to,
                                    int64_t ceiling) {
  return find(usage, (node_t){1, 0, usage->leaves}, from, to, ceiling, false);
}

uint32_t ged_usage_tree_last_above(const ged_usage_tree_t *usage, uint32_t from, uint32_t to,
                                   int64_t ceiling) {
  return find(usage, (node_t){1, 0, usage->leaves}, from, to, ceiling, true);
}
