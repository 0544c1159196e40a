/* Who uses device memory when, and when they could do without. */
#include "taskgen/swap/lodgers.h"

#include <stdlib.h>

typedef struct {
  ged_house_t *house;
  ged_arena_t *arena;
  ged_lodger_t **lodger_of; /* By buffer. */
} surveyor_t;

static void add_lodgers(surveyor_t *s, ged_states_t states) {
  ged_house_t *house = s->house;
  const ged_target_t *target = house->build->options->target;
  ged_map_t variables = {0};
  for (size_t i = 0; i < house->program->buffers.size; i++) {
    ged_buffer_t *buffer = house->program->buffers.data[i];
    if (buffer->reused || buffer->on_host) continue;
    if (buffer->space == GED__V1__SPACE__SPACE_VARIABLE)
      ged_map_put(&variables, s->arena, buffer->storage->producer->origin.name, buffer);
    if (ged_in_arena(buffer))
      GED_PUSH(s->arena, &house->lodgers,
               (ged_lodger_t){buffer, .size = ged_round_up(buffer->bytes, target->alignment)});
  }
  for (ged_state_t *state = states.data; state < states.data + states.size; state++)
    GED_PUSH(
        s->arena, &house->lodgers,
        (ged_lodger_t){ged_map_get(&variables, state->name), state,
                       ged_round_up(ged_target_padded(target, state->bytes), target->alignment)});
  for (size_t i = 0; i < house->lodgers.size; i++)
    if (house->lodgers.data[i].buffer)
      s->lodger_of[house->lodgers.data[i].buffer->number] = &house->lodgers.data[i];
}

static void touch(surveyor_t *s, const ged_job_t *job, ged_buffer_t *buffer, bool writes) {
  ged_lodger_t *lodger = s->lodger_of[ged_real_buffer(buffer)->number];
  if (!lodger) return;
  size_t count = lodger->touches.size;
  if (!count || lodger->touches.data[count - 1].time != job->position)
    GED_PUSH(s->arena, &lodger->touches, (ged_touch_t){job->position});
  ged_touch_t *latest = &lodger->touches.data[lodger->touches.size - 1];
  *(writes ? &latest->writes : &latest->reads) = true;
}

static void add_touches(surveyor_t *s, const ged_job_t *job) {
  for (size_t i = 0; i < job->reads.size; i++) touch(s, job, job->reads.data[i], false);
  for (uint32_t i = 0; i < job->node->output_count; i++)
    touch(s, job, ged_buffer_of(s->house->program, &job->node->outputs[i]), true);
  if (job->workspace) touch(s, job, job->workspace, true);
}

/* A concatenation cannot leave until all its parts are there. */
static ged_gap_t gap_after(const ged_house_t *house, const ged_lodger_t *lodger, size_t index) {
  const ged_touch_t *touches = lodger->touches.data;
  uint32_t from = touches[index].time + 1;
  if (index + 1 == lodger->touches.size)
    return (ged_gap_t){lodger, from, lodger->state ? house->length + touches->time : from};
  bool whole = lodger->state || from > lodger->buffer->writer->position;
  return (ged_gap_t){lodger, from, whole ? touches[index + 1].time : from};
}

static int by_size(const void *a, const void *b) {
  const ged_gap_t *x = *(const ged_gap_t *const *)a, *y = *(const ged_gap_t *const *)b;
  if (x->lodger->size != y->lodger->size) return x->lodger->size < y->lodger->size ? 1 : -1;
  if (x->to - x->from != y->to - y->from) return x->to - x->from > y->to - y->from ? 1 : -1;
  return (x > y) - (x < y);
}

static int by_start(const void *a, const void *b) {
  const ged_gap_t *x = *(const ged_gap_t *const *)a, *y = *(const ged_gap_t *const *)b;
  return x->from != y->from ? (x->from > y->from) - (x->from < y->from) : (x > y) - (x < y);
}

static void add_gaps(ged_house_t *house, ged_arena_t *arena) {
  for (size_t i = 0; i < house->lodgers.size; i++) {
    ged_lodger_t *lodger = &house->lodgers.data[i];
    lodger->first_gap = house->gaps.size;
    for (size_t j = 0; j < lodger->touches.size; j++)
      GED_PUSH(arena, &house->gaps, gap_after(house, lodger, j));
    if (!lodger->touches.size)
      GED_PUSH(arena, &house->gaps, (ged_gap_t){lodger, house->length, 2 * house->length});
  }
  const ged_gap_t **open = house->largest_first =
      GED_NEW(arena, const ged_gap_t *, house->gaps.size);
  for (size_t i = 0; i < house->gaps.size; i++)
    if (house->gaps.data[i].from < house->gaps.data[i].to)
      open[house->open_gaps++] = &house->gaps.data[i];
  house->earliest_first = ged_arena_copy(arena, open, house->open_gaps * sizeof *open);
  qsort(house->largest_first, house->open_gaps, sizeof *open, by_size);
  qsort(house->earliest_first, house->open_gaps, sizeof *open, by_start);
}

ged_house_t ged_survey_lodgers(ged_build_t *build, ged_states_t states, ged_arena_t *arena) {
  ged_schedule_t *program = &build->programs[GED_BRANCH_STEP];
  ged_house_t house = {build, program, program->jobs.size ? (uint32_t)program->jobs.size : 1};
  surveyor_t s = {&house, arena, GED_NEW(arena, ged_lodger_t *, program->buffers.size)};
  add_lodgers(&s, states);
  for (size_t i = 0; i < program->jobs.size; i++) add_touches(&s, program->jobs.data[i]);
  add_gaps(&house, arena);
  return house;
}

void ged_raise_gap(const ged_house_t *house, ged_skyline_t *skyline, const ged_gap_t *gap,
                   int64_t bytes) {
  bool wraps = gap->to > house->length;
  ged_skyline_raise(skyline, gap->from, wraps ? house->length : gap->to, bytes);
  if (wraps) ged_skyline_raise(skyline, 0, gap->to - house->length, bytes);
}

ged_skyline_t ged_occupancy(const ged_house_t *house, const bool *away, ged_arena_t *arena) {
  ged_skyline_t skyline = ged_skyline(house->length, arena);
  for (size_t i = 0; i < house->lodgers.size; i++) {
    const ged_lodger_t *lodger = &house->lodgers.data[i];
    const ged_touch_t *touches = lodger->touches.data;
    if (lodger->state)
      ged_skyline_raise(&skyline, 0, house->length, lodger->size);
    else
      ged_skyline_raise(&skyline, touches->time, touches[lodger->touches.size - 1].time + 1,
                        lodger->size);
  }
  for (size_t i = 0; i < house->gaps.size; i++)
    if (away[i])
      ged_raise_gap(house, &skyline, &house->gaps.data[i], -house->gaps.data[i].lodger->size);
  return skyline;
}

/* The host's copy stays good through a stay that only reads. */
static void add_stays(const ged_lodger_t *lodger, const bool *away, ged_arena_t *arena,
                      ged_stays_t *stays) {
  const ged_touch_t *touches = lodger->touches.data;
  bool written = false;
  for (size_t first = 0, i = 0; i < lodger->touches.size; i++) {
    written |= touches[i].writes;
    bool leaves = away[lodger->first_gap + i];
    if (!leaves && i + 1 < lodger->touches.size) continue;
    uint32_t from = touches[first].time, to = touches[i].time;
    GED_PUSH(arena, stays,
             (ged_stay_t){lodger, from, to, touches[first].reads, written && leaves, from, to + 1});
    first = i + 1;
    written = false;
  }
}

ged_stays_t ged_list_stays(const ged_house_t *house, const bool *away, ged_arena_t *arena) {
  ged_stays_t stays = {0};
  for (size_t i = 0; i < house->lodgers.size; i++) {
    const ged_lodger_t *lodger = &house->lodgers.data[i];
    if (!lodger->state || away[ged_home_gap(lodger)]) add_stays(lodger, away, arena, &stays);
  }
  return stays;
}
