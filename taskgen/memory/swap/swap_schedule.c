/* From a choice of gaps to a placement that fits. Packing wastes some bytes, so the level to keep
 * is searched for. What room is then left lets transfers overlap kernels. */
#include <math.h>
#include <stdlib.h>

#include "core/plan/offset_assignment.h"
#include "taskgen/memory/swap/candidates.h"

enum { PACK_STEPS = 1000000, PACK_STEPS_PER_RESIDENCY = 20000, REFINEMENTS = 4 };

/* What the variables that stay take; and in *padding, how much more the occupancy counts. */
static int64_t resident_bytes(const ged_swap_problem_t *swap_problem, const bool *away,
                              int64_t *padding) {
  int64_t bytes = *padding = 0;
  for (size_t i = 0; i < swap_problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &swap_problem->candidates.data[i];
    if (!candidate->state || away[ged_home_gap(candidate)]) continue;
    bytes += candidate->state->bytes;
    *padding += candidate->size - candidate->state->bytes;
  }
  return bytes;
}

static ged_status_t place(const ged_swap_problem_t *swap_problem, int64_t room,
                          ged_swap_schedule_t *swap_schedule) {
  ged_residency_t *residencies = swap_schedule->residencies.data;
  int64_t padding, resident = resident_bytes(swap_problem, swap_schedule->away, &padding), sum = 0;
  for (size_t i = 0; i < swap_schedule->residencies.size; i++)
    if ((sum += residencies[i].candidate->size) > INT64_MAX / 4)
      return ged_invalid("the sum of the tensors' sizes overflows");
  ged_arena_t scratch = {.budget = swap_problem->build->graph->env.budget};
  ged_block_life_t *blocks = GED_NEW(&scratch, ged_block_life_t, swap_schedule->residencies.size);
  for (size_t i = 0; i < swap_schedule->residencies.size; i++)
    blocks[i] = (ged_block_life_t){residencies[i].birth, residencies[i].death,
                                   residencies[i].candidate->size};
  swap_schedule->arena = ged_assign_offsets(
      blocks, swap_schedule->residencies.size, room > resident ? room - resident : 0,
      PACK_STEPS + PACK_STEPS_PER_RESIDENCY * (int64_t)swap_schedule->residencies.size, &scratch);
  swap_schedule->total = swap_schedule->arena + resident;
  for (size_t i = 0; i < swap_schedule->residencies.size; i++)
    residencies[i].offset = blocks[i].offset;
  ged_arena_clear(&scratch);
  return ged_graph_poll(swap_problem->build->graph);
}

/* Lengthens stays by the time that their transfers take, as far as the level allows. */
typedef struct {
  const ged_swap_problem_t *swap_problem;
  double *starts; /* By time, and one more: when a job starts if each follows the one before. */
  ged_usage_tree_t usage_tree;
  int64_t level;
} stretcher_t;

static double transfer_seconds(const stretcher_t *s, const ged_residency_t *residency) {
  const ged_cost_model_t *costs = &s->swap_problem->build->costs;
  return ged_transfer_seconds(costs, (double)residency->candidate->size) + ged_event_seconds(costs);
}

/* How many jobs start before a moment. */
static uint32_t started_before(const stretcher_t *s, double moment) {
  uint32_t low = 0, high = s->swap_problem->length;
  while (low < high) {
    uint32_t middle = low + (high - low) / 2;
    if (s->starts[middle] < moment)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static int by_last(const void *a, const void *b) {
  const ged_residency_t *x = *(ged_residency_t *const *)a, *y = *(ged_residency_t *const *)b;
  return x->last != y->last ? (x->last > y->last) - (x->last < y->last) : (x > y) - (x < y);
}

static int by_first(const void *a, const void *b) {
  const ged_residency_t *x = *(ged_residency_t *const *)a, *y = *(ged_residency_t *const *)b;
  return x->first != y->first ? (x->first > y->first) - (x->first < y->first) : (x > y) - (x < y);
}

/* Transfers in one direction take turns. */
static void wait_for_saves(stretcher_t *s, ged_residencies_t residencies, ged_residency_t **order) {
  qsort(order, residencies.size, sizeof *order, by_last);
  double done = 0;
  for (size_t i = 0; i < residencies.size; i++) {
    ged_residency_t *residency = order[i];
    if (!residency->saved) continue;
    done = fmax(done, s->starts[residency->death]) + transfer_seconds(s, residency);
    uint32_t death = started_before(s, done);
    if (residency + 1 < residencies.data + residencies.size &&
        residency[1].candidate == residency->candidate && death > residency[1].birth)
      death = residency[1].birth;
    uint32_t full = ged_usage_tree_first_above(&s->usage_tree, residency->death, death,
                                               s->level - residency->candidate->size);
    if (full != GED_NEVER) death = full;
    ged_usage_tree_raise(&s->usage_tree, residency->death, death, residency->candidate->size);
    if (death > residency->death) residency->death = death;
  }
}

static void prefetch(stretcher_t *s, ged_residencies_t residencies, ged_residency_t **order) {
  qsort(order, residencies.size, sizeof *order, by_first);
  double due = INFINITY;
  for (size_t i = residencies.size; i-- > 0;) {
    ged_residency_t *residency = order[i];
    if (!residency->fetched) continue;
    due = fmin(due, s->starts[residency->birth]) - transfer_seconds(s, residency);
    uint32_t birth = started_before(s, due);
    birth -= birth > 0;
    if (residency > residencies.data && residency[-1].candidate == residency->candidate &&
        birth < residency[-1].death)
      birth = residency[-1].death;
    uint32_t full = ged_usage_tree_last_above(&s->usage_tree, birth, residency->birth,
                                              s->level - residency->candidate->size);
    if (full != GED_NEVER) birth = full + 1;
    ged_usage_tree_raise(&s->usage_tree, birth, residency->birth, residency->candidate->size);
    if (birth < residency->birth) residency->birth = birth;
  }
}

static void stretch(const ged_swap_problem_t *swap_problem, int64_t level,
                    ged_swap_schedule_t *swap_schedule) {
  ged_arena_t scratch = {0};
  stretcher_t s = {swap_problem, GED_NEW(&scratch, double, swap_problem->length + 1),
                   ged_occupancy(swap_problem, swap_schedule->away, &scratch), level};
  for (size_t i = 0; i < swap_problem->program->jobs.size; i++)
    s.starts[i + 1] = s.starts[i] + swap_problem->program->jobs.data[i]->seconds;
  ged_residency_t **order = GED_NEW(&scratch, ged_residency_t *, swap_schedule->residencies.size);
  for (size_t i = 0; i < swap_schedule->residencies.size; i++)
    order[i] = &swap_schedule->residencies.data[i];
  wait_for_saves(&s, swap_schedule->residencies, order);
  prefetch(&s, swap_schedule->residencies, order);
  ged_arena_clear(&scratch);
}

static ged_status_t try_level(const ged_swap_problem_t *swap_problem, int64_t room, int64_t level,
                              ged_arena_t *arena, ged_swap_schedule_t *out) {
  *out = (ged_swap_schedule_t){ged_choose_gaps(swap_problem, level, arena)};
  out->residencies = ged_list_residencies(swap_problem, out->away, arena);
  return place(swap_problem, room, out);
}

/* *out fits at level 0. Lowers `level` in growing steps until a swap schedule fits, and then
 * bisects. */
static ged_status_t find_level(const ged_swap_problem_t *swap_problem, int64_t room, int64_t level,
                               ged_arena_t *arena, ged_swap_schedule_t *out) {
  int64_t fitted = 0, failed = level, step = 0, fine = room / 512 + 1;
  for (int refined = 0; level > fitted && refined <= REFINEMENTS; refined += fitted > 0) {
    ged_swap_schedule_t swap_schedule;
    GED_TRY(try_level(swap_problem, room, level, arena, &swap_schedule));
    if (swap_schedule.total <= room) *out = swap_schedule;
    *(swap_schedule.total <= room ? &fitted : &failed) = level;
    if (fitted && failed - fitted <= fine) break;
    step = step ? 2 * step : ged_max(ged_min(swap_schedule.total - room, room / 32), fine);
    level = fitted ? fitted + (failed - fitted) / 2 : level - step;
  }
  return GED_OK;
}

ged_status_t ged_find_swap_schedule(const ged_swap_problem_t *swap_problem, int64_t room,
                                    ged_arena_t *arena, ged_swap_schedule_t *out) {
  GED_TRY(try_level(swap_problem, ged_max(room, 0), 0, arena, out));
  if (out->total > room) return GED_OK;
  int64_t padding;
  resident_bytes(swap_problem, GED_NEW(arena, bool, swap_problem->gaps.size), &padding);
  GED_TRY(find_level(swap_problem, room, room + padding, arena, out));
  resident_bytes(swap_problem, out->away, &padding);
  int64_t level = room + padding;
  /* Longer stays are harder to pack, so they get less and less of the arena until they fit. */
  for (int shift = 8; out->total <= room && shift > 0; shift--) {
    ged_swap_schedule_t swap_schedule = {out->away,
                                         ged_list_residencies(swap_problem, out->away, arena)};
    stretch(swap_problem, level - (shift < 8 ? out->arena >> shift : 0), &swap_schedule);
    GED_TRY(place(swap_problem, room, &swap_schedule));
    if (swap_schedule.total > room) continue;
    *out = swap_schedule;
    break;
  }
  return GED_OK;
}
