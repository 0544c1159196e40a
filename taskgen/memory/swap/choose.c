/* Which gaps to take. The fewest bytes are NP-hard to find, so: a sweep evicts whatever is needed
 * last, as Belady's rule has it; what later evictions made needless comes back; and large evictions
 * are traded for smaller ones. */
#include "taskgen/memory/swap/candidates.h"

enum { MAX_TRADES = 24, TRADE_BUDGET = 200000 }; /* In gaps swept, for all trades. */

typedef struct {
  uint32_t until;
  const ged_gap_t *gap;
} offer_t;

typedef struct {
  const ged_swap_problem_t *swap_problem;
  int64_t level;
  int64_t below;   /* Only smaller swap candidates are evicted. */
  bool busy_state; /* Whether a variable may also leave between its touches, at a third transfer. */
  bool *away;
  ged_usage_tree_t usage_tree;
  offer_t *offers; /* A heap, from 1, with the one that lasts longest on top. */
  size_t offer_count;
} chooser_t;

static size_t number_of(const chooser_t *c, const ged_gap_t *gap) {
  return (size_t)(gap - c->swap_problem->gaps.data);
}

static bool is_home(const chooser_t *c, const ged_gap_t *gap) {
  return gap->candidate->state && number_of(c, gap) == ged_home_gap(gap->candidate);
}

static void set_away(chooser_t *c, const ged_gap_t *gap, bool away) {
  if (c->away[number_of(c, gap)] == away) return;
  c->away[number_of(c, gap)] = away;
  ged_raise_gap(c->swap_problem, &c->usage_tree, gap,
                away ? -gap->candidate->size : gap->candidate->size);
}

static void offer(chooser_t *c, const ged_gap_t *gap, uint32_t until) {
  if (gap->candidate->size >= c->below ||
      (gap->candidate->state && !c->busy_state && !is_home(c, gap)))
    return;
  size_t at = ++c->offer_count;
  for (; at > 1 && c->offers[at / 2].until < until; at /= 2) c->offers[at] = c->offers[at / 2];
  c->offers[at] = (offer_t){until, gap};
}

static const ged_gap_t *take_offer(chooser_t *c) {
  const ged_gap_t *gap = c->offers[1].gap;
  offer_t last = c->offers[c->offer_count--];
  size_t at = 1;
  for (size_t next = 2; next <= c->offer_count; at = next, next *= 2) {
    next += next < c->offer_count && c->offers[next + 1].until > c->offers[next].until;
    if (c->offers[next].until <= last.until) break;
    c->offers[at] = c->offers[next];
  }
  c->offers[at] = last;
  return gap;
}

static void sweep(chooser_t *c) {
  const ged_swap_problem_t *swap_problem = c->swap_problem;
  const ged_gap_t *const *next = swap_problem->earliest_first, *const *end =
                                                                   next + swap_problem->open_gaps;
  c->offer_count = 0;
  for (const ged_gap_t *const *gap = next; gap < end; gap++)
    if ((*gap)->to > swap_problem->length) offer(c, *gap, (*gap)->to - swap_problem->length);
  uint32_t time = 0;
  while ((time = ged_usage_tree_first_above(&c->usage_tree, time, swap_problem->length,
                                            c->level)) != GED_NEVER) {
    for (; next < end && (*next)->from <= time; next++) offer(c, *next, (*next)->to);
    if (!c->offer_count || c->offers[1].until <= time) {
      time++;
      continue;
    }
    const ged_gap_t *gap = take_offer(c);
    set_away(c, gap, true);
    if (gap->candidate->state)
      set_away(c, &swap_problem->gaps.data[ged_home_gap(gap->candidate)], true);
  }
}

/* A variable stays on the host if another program has put it there, or it leaves between touches.
 */
static bool may_return(const chooser_t *c, const ged_gap_t *gap) {
  if (!c->away[number_of(c, gap)]) return false;
  if (!is_home(c, gap)) return true;
  for (size_t i = gap->candidate->first_gap; i < number_of(c, gap); i++)
    if (c->away[i]) return false;
  return !gap->candidate->state->swapped;
}

static bool is_needed(const chooser_t *c, const ged_gap_t *gap) {
  uint32_t length = c->swap_problem->length;
  int64_t level = c->level - gap->candidate->size;
  bool wraps = gap->to > length;
  return ged_usage_tree_first_above(&c->usage_tree, gap->from, wraps ? length : gap->to, level) !=
             GED_NEVER ||
         (wraps &&
          ged_usage_tree_first_above(&c->usage_tree, 0, gap->to - length, level) != GED_NEVER);
}

/* Twice, since a variable can come home only once its other gaps have gone. */
static void prune(chooser_t *c) {
  for (size_t i = 0; i < 2 * c->swap_problem->open_gaps; i++) {
    const ged_gap_t *gap = c->swap_problem->largest_first[i % c->swap_problem->open_gaps];
    if (may_return(c, gap) && !is_needed(c, gap)) set_away(c, gap, false);
  }
}

typedef struct {
  bool *away;
  int64_t excess; /* Over the level. */
  double moved;
} choice_t;

/* A variable that this program does not touch is moved by another, in and out. */
static double moved_bytes(const chooser_t *c, ged_arena_t *scratch) {
  double moved = 0;
  ged_residencies_t residencies = ged_list_residencies(c->swap_problem, c->away, scratch);
  for (size_t i = 0; i < residencies.size; i++)
    moved += (double)residencies.data[i].candidate->size *
             (residencies.data[i].fetched + residencies.data[i].saved);
  for (size_t i = 0; i < c->swap_problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &c->swap_problem->candidates.data[i];
    if (!candidate->touches.size && c->away[candidate->first_gap])
      moved += 2 * (double)candidate->size;
  }
  return moved;
}

/* Completes the gaps of `start`, less `dropped` if there is one, and keeps the result if it wins.
 */
static void try_choice(chooser_t *c, const bool *start, const ged_gap_t *dropped, choice_t *best) {
  const ged_swap_problem_t *swap_problem = c->swap_problem;
  ged_arena_t scratch = {0};
  c->away = ged_arena_copy(&scratch, start, swap_problem->gaps.size);
  c->usage_tree = ged_occupancy(swap_problem, c->away, &scratch);
  c->below = dropped ? dropped->candidate->size : INT64_MAX;
  if (dropped) set_away(c, dropped, false);
  sweep(c);
  prune(c);
  int64_t top = ged_usage_tree_top(&c->usage_tree), excess = top > c->level ? top - c->level : 0;
  double moved = moved_bytes(c, &scratch);
  if (excess < best->excess || (excess == best->excess && moved < best->moved)) {
    memcpy(best->away, c->away, swap_problem->gaps.size);
    *best = (choice_t){best->away, excess, moved};
  }
  ged_arena_clear(&scratch);
}

/* One gap of each size is tried. */
static void trade(chooser_t *c, choice_t *best) {
  size_t trades = TRADE_BUDGET / (c->swap_problem->gaps.size + 1);
  if (trades > MAX_TRADES) trades = MAX_TRADES;
  int64_t tried = INT64_MAX;
  for (size_t i = 0; i < c->swap_problem->open_gaps && trades; i++) {
    const ged_gap_t *gap = c->swap_problem->largest_first[i];
    c->away = best->away;
    if (gap->candidate->size == tried || !may_return(c, gap)) continue;
    tried = gap->candidate->size;
    trades--;
    try_choice(c, best->away, gap, best);
  }
}

bool *ged_choose_gaps(const ged_swap_problem_t *swap_problem, int64_t level, ged_arena_t *arena) {
  chooser_t c = {swap_problem, level,
                 .offers = GED_NEW(arena, offer_t, 2 * swap_problem->open_gaps + 2)};
  bool *settled = GED_NEW(arena, bool, swap_problem->gaps.size);
  for (size_t i = 0; i < swap_problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &swap_problem->candidates.data[i];
    if (candidate->state) settled[ged_home_gap(candidate)] = candidate->state->swapped;
  }
  choice_t best = {GED_NEW(arena, bool, swap_problem->gaps.size), INT64_MAX};
  try_choice(&c, settled, NULL, &best);
  c.busy_state = true;
  try_choice(&c, settled, NULL, &best);
  if (!best.excess) trade(&c, &best);
  return best.away;
}
