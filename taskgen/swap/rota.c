/* From a choice of gaps to a placement that fits. Packing wastes some bytes, so the level to keep
 * is searched for. What room is then left lets transfers overlap kernels. */
#include <math.h>
#include <stdlib.h>

#include "core/pack.h"
#include "taskgen/swap/lodgers.h"

enum { PACK_STEPS = 1000000, PACK_STEPS_PER_STAY = 20000, REFINEMENTS = 4 };

/* What the variables that stay take; and in *padding, how much more the occupancy counts. */
static int64_t resident_bytes(const ged_house_t *house, const bool *away, int64_t *padding) {
  int64_t bytes = *padding = 0;
  for (size_t i = 0; i < house->lodgers.size; i++) {
    const ged_lodger_t *lodger = &house->lodgers.data[i];
    if (!lodger->state || away[ged_home_gap(lodger)]) continue;
    bytes += lodger->state->bytes;
    *padding += lodger->size - lodger->state->bytes;
  }
  return bytes;
}

static ged_status_t place(const ged_house_t *house, int64_t room, ged_rota_t *rota) {
  ged_stay_t *stays = rota->stays.data;
  int64_t padding, resident = resident_bytes(house, rota->away, &padding), sum = 0;
  for (size_t i = 0; i < rota->stays.size; i++)
    if ((sum += stays[i].lodger->size) > INT64_MAX / 4)
      return ged_invalid("the sum of the tensors' sizes overflows");
  ged_arena_t scratch = {.budget = house->build->graph->env.budget};
  ged_block_life_t *blocks = GED_NEW(&scratch, ged_block_life_t, rota->stays.size);
  for (size_t i = 0; i < rota->stays.size; i++)
    blocks[i] = (ged_block_life_t){stays[i].birth, stays[i].death, stays[i].lodger->size};
  rota->arena = ged_pack(blocks, rota->stays.size, room > resident ? room - resident : 0,
                         PACK_STEPS + PACK_STEPS_PER_STAY * (int64_t)rota->stays.size, &scratch);
  rota->total = rota->arena + resident;
  for (size_t i = 0; i < rota->stays.size; i++) stays[i].offset = blocks[i].offset;
  ged_arena_clear(&scratch);
  return ged_graph_poll(house->build->graph);
}

/* Lengthens stays by the time that their transfers take, as far as the level allows. */
typedef struct {
  const ged_house_t *house;
  double *starts; /* By time, and one more: when a job starts if each follows the one before. */
  ged_skyline_t skyline;
  int64_t level;
} stretcher_t;

static double transfer_seconds(const stretcher_t *s, const ged_stay_t *stay) {
  const ged_target_t *target = s->house->build->options->target;
  return ged_transfer_seconds(target, stay->lodger->size) + target->event_time;
}

/* How many jobs start before a moment. */
static uint32_t started_before(const stretcher_t *s, double moment) {
  uint32_t low = 0, high = s->house->length;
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
  const ged_stay_t *x = *(ged_stay_t *const *)a, *y = *(ged_stay_t *const *)b;
  return x->last != y->last ? (x->last > y->last) - (x->last < y->last) : (x > y) - (x < y);
}

static int by_first(const void *a, const void *b) {
  const ged_stay_t *x = *(ged_stay_t *const *)a, *y = *(ged_stay_t *const *)b;
  return x->first != y->first ? (x->first > y->first) - (x->first < y->first) : (x > y) - (x < y);
}

/* Transfers in one direction take turns. */
static void wait_for_saves(stretcher_t *s, ged_stays_t stays, ged_stay_t **order) {
  qsort(order, stays.size, sizeof *order, by_last);
  double done = 0;
  for (size_t i = 0; i < stays.size; i++) {
    ged_stay_t *stay = order[i];
    if (!stay->saved) continue;
    done = fmax(done, s->starts[stay->death]) + transfer_seconds(s, stay);
    uint32_t death = started_before(s, done);
    if (stay + 1 < stays.data + stays.size && stay[1].lodger == stay->lodger &&
        death > stay[1].birth)
      death = stay[1].birth;
    uint32_t full =
        ged_skyline_first_above(&s->skyline, stay->death, death, s->level - stay->lodger->size);
    if (full != GED_NEVER) death = full;
    ged_skyline_raise(&s->skyline, stay->death, death, stay->lodger->size);
    if (death > stay->death) stay->death = death;
  }
}

static void prefetch(stretcher_t *s, ged_stays_t stays, ged_stay_t **order) {
  qsort(order, stays.size, sizeof *order, by_first);
  double due = INFINITY;
  for (size_t i = stays.size; i-- > 0;) {
    ged_stay_t *stay = order[i];
    if (!stay->fetched) continue;
    due = fmin(due, s->starts[stay->birth]) - transfer_seconds(s, stay);
    uint32_t birth = started_before(s, due);
    birth -= birth > 0;
    if (stay > stays.data && stay[-1].lodger == stay->lodger && birth < stay[-1].death)
      birth = stay[-1].death;
    uint32_t full =
        ged_skyline_last_above(&s->skyline, birth, stay->birth, s->level - stay->lodger->size);
    if (full != GED_NEVER) birth = full + 1;
    ged_skyline_raise(&s->skyline, birth, stay->birth, stay->lodger->size);
    if (birth < stay->birth) stay->birth = birth;
  }
}

static void stretch(const ged_house_t *house, int64_t level, ged_rota_t *rota) {
  ged_arena_t scratch = {0};
  stretcher_t s = {house, GED_NEW(&scratch, double, house->length + 1),
                   ged_occupancy(house, rota->away, &scratch), level};
  for (size_t i = 0; i < house->program->jobs.size; i++)
    s.starts[i + 1] = s.starts[i] + house->program->jobs.data[i]->seconds;
  ged_stay_t **order = GED_NEW(&scratch, ged_stay_t *, rota->stays.size);
  for (size_t i = 0; i < rota->stays.size; i++) order[i] = &rota->stays.data[i];
  wait_for_saves(&s, rota->stays, order);
  prefetch(&s, rota->stays, order);
  ged_arena_clear(&scratch);
}

static ged_status_t try_level(const ged_house_t *house, int64_t room, int64_t level,
                              ged_arena_t *arena, ged_rota_t *out) {
  *out = (ged_rota_t){ged_choose_gaps(house, level, arena)};
  out->stays = ged_list_stays(house, out->away, arena);
  return place(house, room, out);
}

/* *out fits at level 0. Lowers `level` in growing steps until a rota fits, and then bisects. */
static ged_status_t find_level(const ged_house_t *house, int64_t room, int64_t level,
                               ged_arena_t *arena, ged_rota_t *out) {
  int64_t fitted = 0, failed = level, step = 0, fine = room / 512 + 1;
  for (int refined = 0; level > fitted && refined <= REFINEMENTS; refined += fitted > 0) {
    ged_rota_t rota;
    GED_TRY(try_level(house, room, level, arena, &rota));
    if (rota.total <= room) *out = rota;
    *(rota.total <= room ? &fitted : &failed) = level;
    if (fitted && failed - fitted <= fine) break;
    step = step ? 2 * step : ged_max(ged_min(rota.total - room, room / 32), fine);
    level = fitted ? fitted + (failed - fitted) / 2 : level - step;
  }
  return GED_OK;
}

ged_status_t ged_find_rota(const ged_house_t *house, int64_t room, ged_arena_t *arena,
                           ged_rota_t *out) {
  GED_TRY(try_level(house, ged_max(room, 0), 0, arena, out));
  if (out->total > room) return GED_OK;
  int64_t padding;
  resident_bytes(house, GED_NEW(arena, bool, house->gaps.size), &padding);
  GED_TRY(find_level(house, room, room + padding, arena, out));
  resident_bytes(house, out->away, &padding);
  int64_t level = room + padding;
  /* Longer stays are harder to pack, so they get less and less of the arena until they fit. */
  for (int shift = 8; out->total <= room && shift > 0; shift--) {
    ged_rota_t rota = {out->away, ged_list_stays(house, out->away, arena)};
    stretch(house, level - (shift < 8 ? out->arena >> shift : 0), &rota);
    GED_TRY(place(house, room, &rota));
    if (rota.total > room) continue;
    *out = rota;
    break;
  }
  return GED_OK;
}
