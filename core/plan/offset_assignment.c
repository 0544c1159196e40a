/* A near-linear sweep always gives a placement. While the budget lasts and the bound is not met,
 * greedy placements in several orders try to lower it, and then an exact search. */
#include "core/plan/offset_assignment.h"

#include <stdlib.h>
#include <string.h>

#include "core/plan/offset_search.h"

enum {
  MAX_GAPS = 64,   /* That the sweep tracks. It forgets the smallest beyond these. */
  PAIR_STEPS = 64, /* What a greedy placement spends on two blocks that are alive at once. */
};

typedef ged_block_life_t block_t;

typedef struct {
  int64_t start, end;
} span_t;

typedef struct {
  int64_t key, tie;
  uint32_t block;
} rank_t;

static int compare_ranks(const void *a, const void *b) {
  const rank_t *x = a, *y = b;
  if (x->key != y->key) return x->key < y->key ? -1 : 1;
  if (x->tie != y->tie) return x->tie < y->tie ? -1 : 1;
  return (x->block > y->block) - (x->block < y->block);
}

typedef rank_t rank_fn(const block_t *block);

static rank_t by_birth(const block_t *b) { return (rank_t){b->birth, -b->size}; }
static rank_t by_death(const block_t *b) { return (rank_t){b->death, 0}; }
static rank_t by_size(const block_t *b) { return (rank_t){-b->size, b->birth}; }
static rank_t by_life(const block_t *b) { return (rank_t){(int64_t)b->birth - b->death, -b->size}; }
static rank_t by_late_death(const block_t *b) { return (rank_t){-(int64_t)b->death, -b->size}; }

static rank_t *sorted(const block_t *blocks, size_t count, rank_fn *rank, ged_arena_t *scratch) {
  rank_t *ranks = GED_NEW(scratch, rank_t, count);
  for (uint32_t i = 0; i < count; i++) {
    ranks[i] = rank(&blocks[i]);
    ranks[i].block = i;
  }
  qsort(ranks, count, sizeof *ranks, compare_ranks);
  return ranks;
}

static int64_t find_bound(const block_t *blocks, size_t count, const rank_t *births,
                          const rank_t *deaths) {
  int64_t alive = 0, peak = 0;
  for (size_t born = 0, dead = 0; born < count; born++) {
    const block_t *block = &blocks[births[born].block];
    for (; deaths[dead].key <= block->birth; dead++) alive -= blocks[deaths[dead].block].size;
    alive += block->size;
    if (alive > peak) peak = alive;
  }
  return peak;
}

/* Free memory below `top`, as gaps that do not touch each other or the top. */
typedef struct {
  span_t gaps[MAX_GAPS + 1];
  size_t count;
  int64_t top;
} heap_t;

static int64_t length(span_t span) { return span.end - span.start; }

static int64_t take(heap_t *heap, int64_t size) {
  span_t *best = NULL;
  for (span_t *gap = heap->gaps; gap < heap->gaps + heap->count; gap++)
    if (length(*gap) >= size && (!best || length(*gap) < length(*best))) best = gap;
  if (!best) return (heap->top += size) - size;
  int64_t offset = best->start;
  best->start += size;
  if (length(*best) == 0) *best = heap->gaps[--heap->count];
  return offset;
}

static void give_back(heap_t *heap, span_t freed) {
  for (size_t i = heap->count; i-- > 0;) {
    span_t gap = heap->gaps[i];
    if (gap.end != freed.start && gap.start != freed.end) continue;
    freed =
        gap.end == freed.start ? (span_t){gap.start, freed.end} : (span_t){freed.start, gap.end};
    heap->gaps[i] = heap->gaps[--heap->count];
  }
  if (freed.end == heap->top) {
    heap->top = freed.start;
    return;
  }
  heap->gaps[heap->count++] = freed;
  if (heap->count <= MAX_GAPS) return;
  span_t *least = heap->gaps;
  for (span_t *gap = heap->gaps; gap < heap->gaps + heap->count; gap++)
    if (length(*gap) < length(*least)) least = gap;
  *least = heap->gaps[--heap->count];
}

/* Allocates and frees in order of time. Also counts the pairs of blocks that are alive at once. */
static int64_t sweep(block_t *blocks, size_t count, const rank_t *births, const rank_t *deaths,
                     size_t *out_pairs) {
  heap_t heap = {.count = 0};
  int64_t height = 0;
  *out_pairs = 0;
  for (size_t born = 0, dead = 0; born < count; born++) {
    block_t *block = &blocks[births[born].block];
    for (; deaths[dead].key <= block->birth; dead++) {
      const block_t *old = &blocks[deaths[dead].block];
      if (old->size) give_back(&heap, (span_t){old->offset, old->offset + old->size});
    }
    *out_pairs += born - dead;
    block->offset = block->size ? take(&heap, block->size) : 0;
    if (heap.top > height) height = heap.top;
  }
  return height;
}

/* For each block, those that are alive at some time that it is. */
typedef GED_VEC(uint32_t) rivals_t;

static rivals_t *find_rivals(const block_t *blocks, size_t count, const rank_t *births,
                             ged_arena_t *scratch) {
  rivals_t *rivals = GED_NEW(scratch, rivals_t, count);
  for (size_t i = 0; i < count; i++) {
    uint32_t block = births[i].block;
    for (size_t j = i + 1; j < count && births[j].key < blocks[block].death; j++) {
      GED_PUSH(scratch, &rivals[block], births[j].block);
      GED_PUSH(scratch, &rivals[births[j].block], block);
    }
  }
  return rivals;
}

/* Sorts by start. Shell's sort, inline, is several times quicker than qsort on these short lists.
 */
static void sort_spans(span_t *spans, size_t count) {
  size_t gap = 1;
  while (gap < count / 9) gap = 3 * gap + 1;
  for (; gap; gap /= 3)
    for (size_t i = gap, j; i < count; i++) {
      span_t span = spans[i];
      for (j = i; j >= gap && spans[j - gap].start > span.start; j -= gap)
        spans[j] = spans[j - gap];
      spans[j] = span;
    }
}

/* Puts each block in turn at the lowest offset that is free for all its life. Gives up at `limit`.
 */
static int64_t place_greedily(const block_t *blocks, size_t count, const rank_t *order,
                              const rivals_t *rivals, int64_t limit, int64_t *offsets,
                              span_t *taken) {
  memset(offsets, -1, count * sizeof *offsets);
  int64_t height = 0;
  for (size_t i = 0; i < count && height < limit; i++) {
    uint32_t block = order[i].block;
    size_t taken_count = 0;
    for (size_t j = 0; j < rivals[block].size; j++) {
      uint32_t rival = rivals[block].data[j];
      if (offsets[rival] >= 0)
        taken[taken_count++] = (span_t){offsets[rival], offsets[rival] + blocks[rival].size};
    }
    sort_spans(taken, taken_count);
    int64_t offset = 0, size = blocks[block].size;
    for (size_t j = 0; j < taken_count && taken[j].start < offset + size; j++)
      if (taken[j].end > offset) offset = taken[j].end;
    offsets[block] = offset;
    if (offset + size > height) height = offset + size;
  }
  return height;
}

static int64_t improve_greedily(block_t *blocks, size_t count, const rank_t *births, int64_t height,
                                int64_t enough, ged_arena_t *scratch) {
  static rank_fn *const orders[] = {by_size, by_late_death, by_life};
  const rivals_t *rivals = find_rivals(blocks, count, births, scratch);
  int64_t *offsets = GED_NEW(scratch, int64_t, count);
  span_t *taken = GED_NEW(scratch, span_t, count);
  for (size_t i = 0; i < GED_COUNT(orders) && height > enough; i++) {
    const rank_t *order = sorted(blocks, count, orders[i], scratch);
    int64_t lower = place_greedily(blocks, count, order, rivals, height, offsets, taken);
    if (lower >= height) continue;
    height = lower;
    for (size_t j = 0; j < count; j++) blocks[j].offset = offsets[j];
  }
  return height;
}

/* Aims at `enough` with half of the budget, and then halfway to the best so far with half of the
 * rest. */
static int64_t improve_by_search(block_t *blocks, size_t count, int64_t height, int64_t enough,
                                 int64_t budget, ged_arena_t *scratch) {
  int64_t aim = enough;
  for (int attempt = 0; attempt < 4 && aim < height && height > enough; attempt++) {
    budget /= 2;
    if (ged_search_offsets(blocks, count, aim, budget, scratch)) {
      height = 0;
      for (const block_t *block = blocks; block < blocks + count; block++)
        if (block->offset + block->size > height) height = block->offset + block->size;
    } else {
      enough = aim;
    }
    aim = enough + (height - enough) / 2;
  }
  return height;
}

int64_t ged_assign_offsets(block_t *blocks, size_t count, int64_t enough, int64_t budget,
                           ged_arena_t *scratch) {
  const rank_t *births = sorted(blocks, count, by_birth, scratch);
  const rank_t *deaths = sorted(blocks, count, by_death, scratch);
  size_t pairs;
  int64_t height = sweep(blocks, count, births, deaths, &pairs);
  int64_t bound = find_bound(blocks, count, births, deaths);
  if (enough < bound) enough = bound + bound / 1024; /* A thousandth is not worth any effort. */
  if (height > enough && pairs <= (size_t)(budget / PAIR_STEPS))
    height = improve_greedily(blocks, count, births, height, enough, scratch);
  return improve_by_search(blocks, count, height, enough, budget, scratch);
}
