/* Blocks are stacked from the bottom up. All that a partial placement leaves behind is each other
 * block's least possible offset, its `low`. Time is cut into sections in which the same blocks
 * live.
 *
 * A node of the search picks a section where nothing can go lower, and one of the blocks that could
 * lie on its floor. That block either lies there, or rests on another one later. Every placement
 * can be pushed down into one of those that this reaches, so with enough steps the search is exact.
 * It prunes where a section's blocks cannot fit above their lows, solves parts that no block joins
 * one by one, and restarts with other preferences, turning first to the sections that failed. */
#include "core/plan/offset_search.h"

#include <stdlib.h>

#include "core/base/map.h"

enum { MAX_BLOCKS = 2048 }; /* Bounds the depth of recursion, and the square of it in memory. */

typedef struct {
  int64_t low, size;
  uint16_t first, end; /* Its sections. */
  uint16_t block;
} item_t;

typedef struct {
  int64_t capacity, steps_left;
  int64_t nodes_left; /* In this round. */
  item_t *stack;      /* Each level's items, by falling low. */
  int64_t *offsets;   /* By block. */
  double *scores;     /* By block: the higher is tried first. */
  /* By section. All but the failures describe the node at hand. */
  int64_t *floors, *loads;
  int32_t *choices, *crossing;
  double *failures;
  uint64_t round;
} search_t;

typedef struct {
  int first, end;
} range_t;

static bool overlap(const item_t *a, const item_t *b) {
  return a->first < b->end && b->first < a->end;
}

static void sort_by_low(item_t *items, size_t count) {
  for (size_t i = 1; i < count; i++) {
    item_t item = items[i];
    size_t at = i;
    for (; at > 0 && items[at - 1].low < item.low; at--) items[at] = items[at - 1];
    items[at] = item;
  }
}

/* Finds each section's floor and load. False if the items at or above some low do not fit there. */
static bool survey(search_t *s, const item_t *items, size_t count, range_t range) {
  int64_t *restrict loads = s->loads, *restrict floors = s->floors;
  memset(loads + range.first, 0, (size_t)(range.end - range.first) * sizeof *loads);
  for (const item_t *item = items; item < items + count; item++) {
    int64_t low = item->low, size = item->size, room = s->capacity - low, excess = 0;
    int first = item->first, end = item->end;
#pragma omp simd reduction(| : excess)
    for (int at = first; at < end; at++) {
      loads[at] += size;
      floors[at] = low;
      excess |= room - loads[at];
    }
    s->steps_left -= 16 + end - first;
    if (excess >= 0) continue;
    for (int at = first; at < end; at++)
      if (loads[at] > room) s->failures[at]++;
    return false;
  }
  return true;
}

/* Counts the items that could lie on each section's floor, or gives -1 where one of them might have
 * others beneath it elsewhere. */
static void count_choices(search_t *s, const item_t *items, size_t count, range_t range) {
  memset(s->choices + range.first, 0, (size_t)(range.end - range.first) * sizeof *s->choices);
  for (const item_t *item = items; item < items + count; item++) {
    int first = item->first, end = item->end, on_floor = 0;
    for (int at = first; at < end; at++) on_floor += s->floors[at] == item->low;
    int32_t change = on_floor == end - first ? 1 : -MAX_BLOCKS;
    for (int at = first; at < end && on_floor; at++)
      if (s->floors[at] == item->low) s->choices[at] += change;
    s->steps_left -= end - first;
  }
}

/* Rounds take turns in preferring sections with few choices, with little slack, with both, and with
 * the lowest floor. */
static double reluctance(const search_t *s, int at) {
  double slack = (double)(s->capacity - s->floors[at] - s->loads[at]) / (double)s->capacity;
  double choices = s->choices[at] + (slack > 0), weight = 1 + s->failures[at];
  switch (s->round % 4) {
  case 0: return choices / weight;
  case 1: return (slack + 0.01) / weight;
  case 2: return choices * (slack + 0.05) / weight;
  default: return (double)s->floors[at] + slack;
  }
}

static const item_t *choose(search_t *s, const item_t *items, size_t count, range_t range) {
  count_choices(s, items, count, range);
  int section = -1;
  double best = 0;
  for (int at = range.first; at < range.end; at++) {
    if (s->choices[at] <= 0) continue;
    double cost = reluctance(s, at);
    if (section < 0 || cost < best) section = at, best = cost;
  }
  const item_t *chosen = NULL;
  for (const item_t *item = items; item < items + count; item++)
    if (item->first <= section && section < item->end && item->low == s->floors[section] &&
        (!chosen || s->scores[item->block] > s->scores[chosen->block]))
      chosen = item;
  return chosen;
}

/* An item that does not lie at its low rests on one that is not placed yet. So do its twins. */
static void lift(search_t *s, item_t *items, size_t count, item_t lifted) {
  int64_t low = s->capacity;
  for (const item_t *other = items; other < items + count; other++)
    if (other->block != lifted.block && overlap(other, &lifted) && other->low + other->size < low)
      low = other->low + other->size;
  for (item_t *twin = items; twin < items + count; twin++)
    if (twin->first == lifted.first && twin->end == lifted.end && twin->size == lifted.size &&
        twin->low < low)
      twin->low = low;
  sort_by_low(items, count);
}

static bool solve_parts(search_t *s, item_t *items, size_t count, range_t range);

/* `items` are joined in time, and lie at the top of the stack. */
static bool solve(search_t *s, item_t *items, size_t count, range_t range) {
  while (s->steps_left > 0 && s->nodes_left-- > 0 && survey(s, items, count, range)) {
    item_t chosen = *choose(s, items, count, range), *rest = s->stack;
    size_t kept = 0;
    for (const item_t *item = items; item < items + count; item++) {
      if (item->block == chosen.block) continue;
      rest[kept] = *item;
      if (overlap(item, &chosen) && item->low < chosen.low + chosen.size)
        rest[kept].low = chosen.low + chosen.size;
      kept++;
    }
    s->offsets[chosen.block] = chosen.low;
    s->stack += kept;
    bool solved = solve_parts(s, rest, kept, range);
    s->stack = rest;
    if (solved) return true;
    lift(s, items, count, chosen);
  }
  return false;
}

/* The part around the section that has failed most, which is the likeliest to fail again. */
static range_t hardest_part(search_t *s, const item_t *items, size_t count, range_t range) {
  int32_t *crossing = s->crossing; /* How many items live on both sides of a section's start. */
  memset(crossing + range.first, 0, (size_t)(range.end - range.first + 1) * sizeof *crossing);
  for (const item_t *item = items; item < items + count; item++) {
    crossing[item->first + 1]++;
    crossing[item->end]--;
  }
  int worst = items->first;
  for (int at = range.first + 1; at <= range.end; at++) {
    crossing[at] += crossing[at - 1];
    if (crossing[at] && s->failures[at] > s->failures[worst]) worst = at;
  }
  range_t part = {worst, worst + 1};
  while (crossing[part.first]) part.first--;
  while (crossing[part.end]) part.end++;
  return part;
}

static bool solve_parts(search_t *s, item_t *items, size_t count, range_t range) {
  sort_by_low(items, count);
  while (count > 0) {
    range_t part = hardest_part(s, items, count, range);
    item_t *inside = s->stack;
    size_t taken = 0, left = 0;
    for (size_t i = 0; i < count; i++) {
      if (items[i].first >= part.first && items[i].end <= part.end)
        inside[taken++] = items[i];
      else
        items[left++] = items[i];
    }
    memcpy(items + left, inside, taken * sizeof *items);
    s->steps_left -= 8 * (int64_t)count + range.end - range.first;
    if (!solve(s, items + left, taken, part)) return false;
    count = left;
  }
  return true;
}

static int compare_times(const void *a, const void *b) {
  uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
  return (x > y) - (x < y);
}

static uint16_t count_before(const uint32_t *times, size_t count, uint32_t time) {
  size_t below = 0;
  while (below < count && times[below] < time) below++;
  return (uint16_t)below;
}

/* A section is a birth that some death follows before the next birth: the sets of blocks that live
 * at other times lie within those. Returns how many there are. */
static int make_items(const ged_block_life_t *blocks, size_t count, item_t *items,
                      ged_arena_t *scratch) {
  uint32_t *births = GED_NEW(scratch, uint32_t, count), *deaths = GED_NEW(scratch, uint32_t, count);
  for (size_t i = 0; i < count; i++) births[i] = blocks[i].birth, deaths[i] = blocks[i].death;
  qsort(births, count, sizeof *births, compare_times);
  qsort(deaths, count, sizeof *deaths, compare_times);
  size_t sections = 0;
  for (size_t born = 0, dead = 0; born < count; born++) {
    while (deaths[dead] <= births[born]) dead++;
    if (born + 1 == count || deaths[dead] <= births[born + 1]) births[sections++] = births[born];
  }
  for (size_t i = 0; i < count; i++)
    items[i] = (item_t){0, blocks[i].size, count_before(births, sections, blocks[i].birth),
                        count_before(births, sections, blocks[i].death), (uint16_t)i};
  return (int)sections;
}

/* Rounds take turns in preferring long, large and tall blocks, and later ones add noise. */
static void set_preferences(search_t *s, const item_t *items, size_t count, uint64_t round) {
  for (const item_t *item = items; item < items + count; item++) {
    double length = item->end - item->first, size = (double)item->size / (double)s->capacity;
    double noise = (double)(ged_hash(round, &item->block, sizeof item->block) >> 11) * 0x1p-53;
    double scores[] = {length + size, length * size, size + length * 1e-6};
    s->scores[item->block] = scores[round % 3] * (round < 3 ? 1 : 1 + noise / 2);
  }
}

/* 1, 1, 2, 1, 1, 2, 4, ...: restarts at these lengths are within a logarithm of the best. */
static int64_t luby(uint64_t position) {
  for (;;) {
    uint64_t half = (uint64_t)1 << (63 - __builtin_clzll(position));
    if (position == 2 * half - 1) return (int64_t)half;
    position -= half - 1;
  }
}

bool ged_search_offsets(ged_block_life_t *blocks, size_t count, int64_t capacity, int64_t budget,
                        ged_arena_t *scratch) {
  if (count == 0 || count > MAX_BLOCKS || budget < 16 * (int64_t)(count * count)) return false;
  item_t *items = GED_NEW(scratch, item_t, count);
  int sections = make_items(blocks, count, items, scratch);
  search_t s = {capacity, budget};
  item_t *stack = GED_NEW(scratch, item_t, count * (count + 5) / 2);
  s.offsets = GED_NEW(scratch, int64_t, count);
  s.scores = GED_NEW(scratch, double, count);
  s.floors = GED_NEW(scratch, int64_t, sections);
  s.loads = GED_NEW(scratch, int64_t, sections);
  s.choices = GED_NEW(scratch, int32_t, sections);
  s.crossing = GED_NEW(scratch, int32_t, sections + 1);
  s.failures = GED_NEW(scratch, double, sections + 1);
  bool solved = false, impossible = false;
  for (uint64_t round = 0; !solved && !impossible && s.steps_left > 0; round++) {
    set_preferences(&s, items, count, round);
    for (int at = 0; at < sections; at++) s.failures[at] *= 0.8;
    s.round = round;
    s.nodes_left = luby(round + 1) * 3 * (int64_t)count;
    s.stack = stack + count;
    solved =
        solve_parts(&s, memcpy(stack, items, count * sizeof *items), count, (range_t){0, sections});
    impossible = s.nodes_left > 0;
  }
  for (size_t i = 0; i < count && solved; i++) blocks[i].offset = s.offsets[i];
  return solved;
}
