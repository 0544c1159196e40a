/* Chooses which tensors swap moves to the host, and when: the gaps to evict (candidates.h) so that
 * the bytes on the device stay under a ceiling. Moving the fewest bytes is NP-hard, so this takes
 * three greedy steps. A sweep evicts whatever is needed last, by Belady's rule. Evictions that
 * later ones made needless are undone. Then large evictions are traded for smaller ones. */
#include "taskgen/memory/swap/candidates.h"

enum { MAX_TRADES = 24, TRADE_BUDGET = 200000 }; /* In gaps swept, for all trades. */
enum { LOOP_ROUNDS = 16 }; /* A guess at a pipeline's number of micro-batches. */

typedef struct {
  uint32_t until;
  const ged_gap_t *gap;
} heap_entry_t;

typedef struct {
  const ged_swap_problem_t *problem;
  int64_t ceiling;
  int64_t below;    /* Only smaller swap candidates are evicted. */
  bool within_step; /* Whether a variable may also leave within a step, at a third transfer. */
  bool spares_loop; /* Nothing is evicted that a pipeline's loop uses. */
  bool *evicted;
  ged_usage_tree_t usage;
  heap_entry_t *heap; /* A heap, from 1, with the one that lasts longest on top. */
  size_t heap_size;
} chooser_t;

static size_t number_of(const chooser_t *c, const ged_gap_t *gap) {
  return (size_t)(gap - c->problem->gaps.data);
}

static bool is_between_steps(const chooser_t *c, const ged_gap_t *gap) {
  return gap->candidate->variable && number_of(c, gap) == ged_gap_between_steps(gap->candidate);
}

static void set_evicted(chooser_t *c, const ged_gap_t *gap, bool evicted) {
  if (c->evicted[number_of(c, gap)] == evicted) return;
  c->evicted[number_of(c, gap)] = evicted;
  ged_evict_gap(c->problem, &c->usage, gap, evicted);
}

/* In a loop, what the loop never uses goes first. Next come stashes, which free the memory of
 * several tensors for each that they move. */
static void push_gap(chooser_t *c, const ged_gap_t *gap, uint32_t until) {
  if (gap->candidate->size >= c->below ||
      (gap->candidate->variable && !c->within_step && !is_between_steps(c, gap)))
    return;
  const ged_swap_variable_t *variable = gap->candidate->variable;
  if (variable && variable->use == GED_WITHIN_LOOP && c->spares_loop) return;
  if (ged_waiting_bytes(c->problem, gap) >= gap->candidate->size) until = c->problem->length + 1;
  if (variable && variable->use == GED_OUTSIDE_LOOP && !gap->candidate->accesses.size) until += 2;
  size_t at = ++c->heap_size;
  for (; at > 1 && c->heap[at / 2].until < until; at /= 2) c->heap[at] = c->heap[at / 2];
  c->heap[at] = (heap_entry_t){until, gap};
}

static const ged_gap_t *pop_gap(chooser_t *c) {
  const ged_gap_t *gap = c->heap[1].gap;
  heap_entry_t last = c->heap[c->heap_size--];
  size_t at = 1;
  for (size_t next = 2; next <= c->heap_size; at = next, next *= 2) {
    next += next < c->heap_size && c->heap[next + 1].until > c->heap[next].until;
    if (c->heap[next].until <= last.until) break;
    c->heap[at] = c->heap[next];
  }
  c->heap[at] = last;
  return gap;
}

static void sweep(chooser_t *c) {
  const ged_swap_problem_t *problem = c->problem;
  const ged_gap_t *const *next = problem->earliest_first, *const *end = next + problem->usable_gaps;
  c->heap_size = 0;
  for (const ged_gap_t *const *gap = next; gap < end; gap++)
    if ((*gap)->to > problem->length) push_gap(c, *gap, (*gap)->to - problem->length);
  uint32_t time = 0;
  while ((time = ged_usage_tree_first_above(&c->usage, time, problem->length, c->ceiling)) !=
         GED_NEVER) {
    for (; next < end && (*next)->from <= time; next++) push_gap(c, *next, (*next)->to);
    if (!c->heap_size || c->heap[1].until <= time) {
      time++;
      continue;
    }
    const ged_gap_t *gap = pop_gap(c);
    set_evicted(c, gap, true);
    if (gap->candidate->variable)
      set_evicted(c, &problem->gaps.data[ged_gap_between_steps(gap->candidate)], true);
  }
}

/* Whether an eviction may be undone. A variable stays on the host if another program has put it
 * there, or it also leaves within the step. */
static bool may_keep(const chooser_t *c, const ged_gap_t *gap) {
  if (!c->evicted[number_of(c, gap)]) return false;
  if (!is_between_steps(c, gap)) return true;
  for (size_t i = gap->candidate->first_gap; i < number_of(c, gap); i++)
    if (c->evicted[i]) return false;
  return !gap->candidate->variable->swapped;
}

static bool is_needed(const chooser_t *c, const ged_gap_t *gap) {
  uint32_t length = c->problem->length;
  int64_t waiting = ged_waiting_bytes(c->problem, gap);
  if (waiting && ged_usage_tree_top(&c->usage) + waiting > c->ceiling) return true;
  int64_t ceiling = c->ceiling - gap->candidate->size - waiting;
  bool wraps = gap->to > length;
  return ged_usage_tree_first_above(&c->usage, gap->from, wraps ? length : gap->to, ceiling) !=
             GED_NEVER ||
         (wraps &&
          ged_usage_tree_first_above(&c->usage, 0, gap->to - length, ceiling) != GED_NEVER);
}

/* Undoes needless evictions. It goes round twice, since a variable can live on the device only once
 * its other gaps are no longer evicted. */
static void prune(chooser_t *c) {
  for (size_t i = 0; i < 2 * c->problem->usable_gaps; i++) {
    const ged_gap_t *gap = c->problem->largest_first[i % c->problem->usable_gaps];
    if (may_keep(c, gap) && !is_needed(c, gap)) set_evicted(c, gap, false);
  }
}

typedef struct {
  bool *evicted;
  int64_t excess; /* Over the ceiling. */
  double moved;
} choice_t;

/* Its size, weighted by how often it would move. */
static double cost_of(const ged_swap_candidate_t *candidate) {
  bool often = candidate->variable && candidate->variable->use == GED_WITHIN_LOOP;
  return (double)candidate->size * (often ? LOOP_ROUNDS : 1);
}

/* A variable that this program does not access is moved by another, in and out. */
static double moved_bytes(const chooser_t *c, ged_arena_t *scratch) {
  double moved = 0;
  ged_residencies_t residencies = ged_list_residencies(c->problem, c->evicted, scratch);
  for (size_t i = 0; i < residencies.size; i++)
    moved += cost_of(residencies.data[i].candidate) *
             (residencies.data[i].swapped_in + residencies.data[i].swapped_out);
  for (size_t i = 0; i < c->problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &c->problem->candidates.data[i];
    if (!candidate->accesses.size && c->evicted[candidate->first_gap])
      moved += 2 * cost_of(candidate);
  }
  return moved;
}

/* Completes the gaps of `start`, less `dropped` if there is one, and keeps the result if it wins.
 */
static void try_choice(chooser_t *c, const bool *start, const ged_gap_t *dropped, choice_t *best) {
  const ged_swap_problem_t *problem = c->problem;
  ged_arena_t scratch = {0};
  c->evicted = ged_arena_copy(&scratch, start, problem->gaps.size);
  c->usage = ged_occupancy(problem, c->evicted, &scratch);
  c->below = dropped ? dropped->candidate->size : INT64_MAX;
  if (dropped) set_evicted(c, dropped, false);
  sweep(c);
  prune(c);
  int64_t top = ged_usage_tree_top(&c->usage), excess = top > c->ceiling ? top - c->ceiling : 0;
  double moved = moved_bytes(c, &scratch);
  if (excess < best->excess || (excess == best->excess && moved < best->moved)) {
    memcpy(best->evicted, c->evicted, problem->gaps.size);
    *best = (choice_t){best->evicted, excess, moved};
  }
  ged_arena_clear(&scratch);
}

/* One gap of each size is tried. */
static void trade(chooser_t *c, choice_t *best) {
  size_t trades = TRADE_BUDGET / (c->problem->gaps.size + 1);
  if (trades > MAX_TRADES) trades = MAX_TRADES;
  int64_t tried = INT64_MAX;
  for (size_t i = 0; i < c->problem->usable_gaps && trades; i++) {
    const ged_gap_t *gap = c->problem->largest_first[i];
    c->evicted = best->evicted;
    if (gap->candidate->size == tried || !may_keep(c, gap)) continue;
    tried = gap->candidate->size;
    trades--;
    try_choice(c, best->evicted, gap, best);
  }
}

bool *ged_choose_evictions(const ged_swap_problem_t *problem, int64_t ceiling, ged_arena_t *arena) {
  chooser_t c = {problem, ceiling,
                 .heap = GED_NEW(arena, heap_entry_t, 2 * problem->usable_gaps + 2)};
  bool *forced = GED_NEW(arena, bool, problem->gaps.size), has_loop = false;
  for (size_t i = 0; i < problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &problem->candidates.data[i];
    if (!candidate->variable) continue;
    forced[ged_gap_between_steps(candidate)] = candidate->variable->swapped;
    has_loop |= candidate->variable->use == GED_WITHIN_LOOP;
  }
  choice_t best = {GED_NEW(arena, bool, problem->gaps.size), INT64_MAX};
  try_choice(&c, forced, NULL, &best);
  c.within_step = true;
  try_choice(&c, forced, NULL, &best);
  c.spares_loop = has_loop;
  if (has_loop) try_choice(&c, forced, NULL, &best);
  if (!best.excess) trade(&c, &best);
  return best.evicted;
}
