/* Finds a swap schedule that fits the memory that is available: evictions, and an offset for each
 * residency (candidates.h). Fragmentation wastes some bytes, so it searches for the highest ceiling
 * on the live bytes at which the offsets fit. Memory that is then left over is spent on prefetching
 * and on freeing later, so that transfers overlap kernels. */
#include <math.h>
#include <stdlib.h>

#include "core/plan/offset_assignment.h"
#include "taskgen/memory/swap/candidates.h"

enum { PACK_STEPS = 1000000, PACK_STEPS_PER_RESIDENCY = 20000, REFINEMENTS = 4 };

/* The bytes of the variables that live on the device; and in *padding, how much more the occupancy
 * counts for them. */
static int64_t resident_bytes(const ged_swap_problem_t *problem, const bool *evicted,
                              int64_t *padding) {
  int64_t bytes = *padding = 0;
  for (size_t i = 0; i < problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &problem->candidates.data[i];
    if (!candidate->variable || evicted[ged_gap_between_steps(candidate)]) continue;
    bytes += candidate->variable->bytes + candidate->variable->waiting_bytes;
    *padding += candidate->size - candidate->variable->bytes;
  }
  return bytes;
}

static ged_status_t place(const ged_swap_problem_t *problem, int64_t available_bytes,
                          ged_swap_schedule_t *schedule) {
  ged_residency_t *residencies = schedule->residencies.data;
  int64_t padding, resident = resident_bytes(problem, schedule->evicted, &padding), sum = 0;
  for (size_t i = 0; i < schedule->residencies.size; i++)
    if ((sum += residencies[i].candidate->size) > INT64_MAX / 4)
      return ged_invalid("the sum of the tensors' sizes overflows");
  ged_arena_t scratch = {.budget = problem->build->graph->env.budget};
  ged_block_life_t *blocks = GED_NEW(&scratch, ged_block_life_t, schedule->residencies.size);
  for (size_t i = 0; i < schedule->residencies.size; i++)
    blocks[i] = (ged_block_life_t){residencies[i].birth, residencies[i].death,
                                   residencies[i].candidate->size};
  schedule->arena = ged_assign_offsets(
      blocks, schedule->residencies.size,
      available_bytes > resident ? available_bytes - resident : 0,
      PACK_STEPS + PACK_STEPS_PER_RESIDENCY * (int64_t)schedule->residencies.size, &scratch);
  schedule->total = schedule->arena + resident;
  for (size_t i = 0; i < schedule->residencies.size; i++) residencies[i].offset = blocks[i].offset;
  ged_arena_clear(&scratch);
  return ged_graph_poll(problem->build->graph);
}

/* Lengthens residencies by the time that their transfers take, as far as the ceiling allows. */
typedef struct {
  const ged_swap_problem_t *problem;
  double *starts; /* By time, and one more: when a job starts if each follows the one before. */
  ged_usage_tree_t usage;
  int64_t ceiling;
} stretcher_t;

static double transfer_seconds(const stretcher_t *s, const ged_residency_t *residency) {
  const ged_cost_model_t *costs = &s->problem->build->costs;
  return ged_transfer_seconds(costs, (double)residency->candidate->size) + ged_event_seconds(costs);
}

/* How many jobs start before a moment. */
static uint32_t started_before(const stretcher_t *s, double moment) {
  uint32_t low = 0, high = s->problem->length;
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
    if (!residency->swapped_out) continue;
    done = fmax(done, s->starts[residency->death]) + transfer_seconds(s, residency);
    uint32_t death = started_before(s, done);
    if (residency + 1 < residencies.data + residencies.size &&
        residency[1].candidate == residency->candidate && death > residency[1].birth)
      death = residency[1].birth;
    uint32_t full = ged_usage_tree_first_above(&s->usage, residency->death, death,
                                               s->ceiling - residency->candidate->size);
    if (full != GED_NEVER) death = full;
    ged_usage_tree_raise(&s->usage, residency->death, death, residency->candidate->size);
    if (death > residency->death) residency->death = death;
  }
}

static void prefetch(stretcher_t *s, ged_residencies_t residencies, ged_residency_t **order) {
  qsort(order, residencies.size, sizeof *order, by_first);
  double due = INFINITY;
  for (size_t i = residencies.size; i-- > 0;) {
    ged_residency_t *residency = order[i];
    if (!residency->swapped_in) continue;
    due = fmin(due, s->starts[residency->birth]) - transfer_seconds(s, residency);
    uint32_t birth = started_before(s, due);
    birth -= birth > 0;
    if (residency > residencies.data && residency[-1].candidate == residency->candidate &&
        birth < residency[-1].death)
      birth = residency[-1].death;
    uint32_t full = ged_usage_tree_last_above(&s->usage, birth, residency->birth,
                                              s->ceiling - residency->candidate->size);
    if (full != GED_NEVER) birth = full + 1;
    ged_usage_tree_raise(&s->usage, birth, residency->birth, residency->candidate->size);
    if (birth < residency->birth) residency->birth = birth;
  }
}

static void stretch(const ged_swap_problem_t *problem, int64_t ceiling,
                    ged_swap_schedule_t *schedule) {
  ged_arena_t scratch = {0};
  stretcher_t s = {problem, GED_NEW(&scratch, double, problem->length + 1),
                   ged_occupancy(problem, schedule->evicted, &scratch), ceiling};
  for (size_t i = 0; i < problem->program->jobs.size; i++)
    s.starts[i + 1] = s.starts[i] + problem->program->jobs.data[i]->seconds;
  ged_residency_t **order = GED_NEW(&scratch, ged_residency_t *, schedule->residencies.size);
  for (size_t i = 0; i < schedule->residencies.size; i++) order[i] = &schedule->residencies.data[i];
  wait_for_saves(&s, schedule->residencies, order);
  prefetch(&s, schedule->residencies, order);
  ged_arena_clear(&scratch);
}

static ged_status_t try_ceiling(const ged_swap_problem_t *problem, int64_t available_bytes,
                                int64_t ceiling, ged_arena_t *arena, ged_swap_schedule_t *out) {
  *out = (ged_swap_schedule_t){ged_choose_evictions(problem, ceiling, arena)};
  out->residencies = ged_list_residencies(problem, out->evicted, arena);
  return place(problem, available_bytes, out);
}

/* *out fits, with a ceiling of 0. Lowers `ceiling` in growing steps until a schedule fits, and then
 * bisects. */
static ged_status_t find_ceiling(const ged_swap_problem_t *problem, int64_t available_bytes,
                                 int64_t ceiling, ged_arena_t *arena, ged_swap_schedule_t *out) {
  int64_t fitted = 0, failed = ceiling, step = 0, fine = available_bytes / 512 + 1;
  for (int refined = 0; ceiling > fitted && refined <= REFINEMENTS; refined += fitted > 0) {
    ged_swap_schedule_t schedule;
    GED_TRY(try_ceiling(problem, available_bytes, ceiling, arena, &schedule));
    if (schedule.total <= available_bytes) *out = schedule;
    *(schedule.total <= available_bytes ? &fitted : &failed) = ceiling;
    if (fitted && failed - fitted <= fine) break;
    step = step ? 2 * step
                : ged_max(ged_min(schedule.total - available_bytes, available_bytes / 32), fine);
    ceiling = fitted ? fitted + (failed - fitted) / 2 : ceiling - step;
  }
  return GED_OK;
}

ged_status_t ged_find_swap_schedule(const ged_swap_problem_t *problem, int64_t available_bytes,
                                    ged_arena_t *arena, ged_swap_schedule_t *out) {
  GED_TRY(try_ceiling(problem, ged_max(available_bytes, 0), 0, arena, out));
  if (out->total > available_bytes) return GED_OK;
  int64_t padding;
  resident_bytes(problem, GED_NEW(arena, bool, problem->gaps.size), &padding);
  GED_TRY(find_ceiling(problem, available_bytes, available_bytes + padding, arena, out));
  resident_bytes(problem, out->evicted, &padding);
  int64_t ceiling = available_bytes + padding;
  /* Longer residencies are harder to place, so they get less and less of the arena until they
   * fit. */
  for (int shift = 8; out->total <= available_bytes && shift > 0; shift--) {
    ged_swap_schedule_t schedule = {out->evicted,
                                    ged_list_residencies(problem, out->evicted, arena)};
    stretch(problem, ceiling - (shift < 8 ? out->arena >> shift : 0), &schedule);
    GED_TRY(place(problem, available_bytes, &schedule));
    if (schedule.total > available_bytes) continue;
    *out = schedule;
    break;
  }
  return GED_OK;
}
