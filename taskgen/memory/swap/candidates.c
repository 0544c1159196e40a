/* Who uses device memory when, and when they could do without. */
#include "taskgen/memory/swap/candidates.h"

#include <stdlib.h>

typedef struct {
  ged_swap_problem_t *swap_problem;
  ged_arena_t *arena;
  ged_swap_candidate_t **candidate_of; /* By buffer. */
} surveyor_t;

static void add_candidates(surveyor_t *s, ged_states_t states) {
  ged_swap_problem_t *swap_problem = s->swap_problem;
  const ged_target_t *target = swap_problem->build->options->target;
  ged_map_t variables = {0};
  for (size_t i = 0; i < swap_problem->program->buffers.size; i++) {
    ged_buffer_t *buffer = swap_problem->program->buffers.data[i];
    if (buffer->reused || buffer->on_host) continue;
    if (buffer->space == GED__V1__SPACE__SPACE_VARIABLE)
      ged_map_put(&variables, s->arena, buffer->storage->producer->origin.name, buffer);
    if (ged_in_arena(buffer))
      GED_PUSH(
          s->arena, &swap_problem->candidates,
          (ged_swap_candidate_t){buffer, .size = ged_round_up(buffer->bytes, target->alignment)});
  }
  for (ged_state_t *state = states.data; state < states.data + states.size; state++)
    GED_PUSH(s->arena, &swap_problem->candidates,
             (ged_swap_candidate_t){
                 ged_map_get(&variables, state->name), state,
                 ged_round_up(ged_target_padded(target, state->bytes), target->alignment)});
  for (size_t i = 0; i < swap_problem->candidates.size; i++)
    if (swap_problem->candidates.data[i].buffer)
      s->candidate_of[swap_problem->candidates.data[i].buffer->number] =
          &swap_problem->candidates.data[i];
}

static void touch(surveyor_t *s, const ged_kernel_job_t *job, ged_buffer_t *buffer, bool writes) {
  ged_swap_candidate_t *candidate = s->candidate_of[ged_real_buffer(buffer)->number];
  if (!candidate) return;
  size_t count = candidate->touches.size;
  if (!count || candidate->touches.data[count - 1].time != job->position)
    GED_PUSH(s->arena, &candidate->touches, (ged_touch_t){job->position});
  ged_touch_t *latest = &candidate->touches.data[candidate->touches.size - 1];
  *(writes ? &latest->writes : &latest->reads) = true;
}

static void add_touches(surveyor_t *s, const ged_kernel_job_t *job) {
  for (size_t i = 0; i < job->reads.size; i++) touch(s, job, job->reads.data[i], false);
  for (uint32_t i = 0; i < job->node->output_count; i++)
    touch(s, job, ged_buffer_of(s->swap_problem->program, &job->node->outputs[i]), true);
  if (job->workspace) touch(s, job, job->workspace, true);
}

/* A concatenation cannot leave until all its parts are there. */
static ged_gap_t gap_after(const ged_swap_problem_t *swap_problem,
                           const ged_swap_candidate_t *candidate, size_t index) {
  const ged_touch_t *touches = candidate->touches.data;
  uint32_t from = touches[index].time + 1;
  if (index + 1 == candidate->touches.size)
    return (ged_gap_t){candidate, from,
                       candidate->state ? swap_problem->length + touches->time : from};
  bool whole = candidate->state || from > candidate->buffer->writer->position;
  return (ged_gap_t){candidate, from, whole ? touches[index + 1].time : from};
}

static int by_size(const void *a, const void *b) {
  const ged_gap_t *x = *(const ged_gap_t *const *)a, *y = *(const ged_gap_t *const *)b;
  if (x->candidate->size != y->candidate->size)
    return x->candidate->size < y->candidate->size ? 1 : -1;
  if (x->to - x->from != y->to - y->from) return x->to - x->from > y->to - y->from ? 1 : -1;
  return (x > y) - (x < y);
}

static int by_start(const void *a, const void *b) {
  const ged_gap_t *x = *(const ged_gap_t *const *)a, *y = *(const ged_gap_t *const *)b;
  return x->from != y->from ? (x->from > y->from) - (x->from < y->from) : (x > y) - (x < y);
}

static void add_gaps(ged_swap_problem_t *swap_problem, ged_arena_t *arena) {
  for (size_t i = 0; i < swap_problem->candidates.size; i++) {
    ged_swap_candidate_t *candidate = &swap_problem->candidates.data[i];
    candidate->first_gap = swap_problem->gaps.size;
    for (size_t j = 0; j < candidate->touches.size; j++)
      GED_PUSH(arena, &swap_problem->gaps, gap_after(swap_problem, candidate, j));
    if (!candidate->touches.size)
      GED_PUSH(arena, &swap_problem->gaps,
               (ged_gap_t){candidate, swap_problem->length, 2 * swap_problem->length});
  }
  const ged_gap_t **open = swap_problem->largest_first =
      GED_NEW(arena, const ged_gap_t *, swap_problem->gaps.size);
  for (size_t i = 0; i < swap_problem->gaps.size; i++)
    if (swap_problem->gaps.data[i].from < swap_problem->gaps.data[i].to)
      open[swap_problem->open_gaps++] = &swap_problem->gaps.data[i];
  swap_problem->earliest_first =
      ged_arena_copy(arena, open, swap_problem->open_gaps * sizeof *open);
  qsort(swap_problem->largest_first, swap_problem->open_gaps, sizeof *open, by_size);
  qsort(swap_problem->earliest_first, swap_problem->open_gaps, sizeof *open, by_start);
}

ged_swap_problem_t ged_find_swap_candidates(ged_plan_builder_t *build, ged_states_t states,
                                            ged_arena_t *arena) {
  ged_schedule_t *program = &build->programs[GED_BRANCH_STEP];
  ged_swap_problem_t swap_problem = {build, program,
                                     program->jobs.size ? (uint32_t)program->jobs.size : 1};
  surveyor_t s = {&swap_problem, arena,
                  GED_NEW(arena, ged_swap_candidate_t *, program->buffers.size)};
  add_candidates(&s, states);
  for (size_t i = 0; i < program->jobs.size; i++) add_touches(&s, program->jobs.data[i]);
  add_gaps(&swap_problem, arena);
  return swap_problem;
}

void ged_raise_gap(const ged_swap_problem_t *swap_problem, ged_usage_tree_t *usage_tree,
                   const ged_gap_t *gap, int64_t bytes) {
  bool wraps = gap->to > swap_problem->length;
  ged_usage_tree_raise(usage_tree, gap->from, wraps ? swap_problem->length : gap->to, bytes);
  if (wraps) ged_usage_tree_raise(usage_tree, 0, gap->to - swap_problem->length, bytes);
}

ged_usage_tree_t ged_occupancy(const ged_swap_problem_t *swap_problem, const bool *away,
                               ged_arena_t *arena) {
  ged_usage_tree_t usage_tree = ged_usage_tree(swap_problem->length, arena);
  for (size_t i = 0; i < swap_problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &swap_problem->candidates.data[i];
    const ged_touch_t *touches = candidate->touches.data;
    if (candidate->state)
      ged_usage_tree_raise(&usage_tree, 0, swap_problem->length, candidate->size);
    else
      ged_usage_tree_raise(&usage_tree, touches->time,
                           touches[candidate->touches.size - 1].time + 1, candidate->size);
  }
  for (size_t i = 0; i < swap_problem->gaps.size; i++)
    if (away[i])
      ged_raise_gap(swap_problem, &usage_tree, &swap_problem->gaps.data[i],
                    -swap_problem->gaps.data[i].candidate->size);
  return usage_tree;
}

/* The host's copy stays good through a stay that only reads. */
static void add_residencies(const ged_swap_candidate_t *candidate, const bool *away,
                            ged_arena_t *arena, ged_residencies_t *residencies) {
  const ged_touch_t *touches = candidate->touches.data;
  bool written = false;
  for (size_t first = 0, i = 0; i < candidate->touches.size; i++) {
    written |= touches[i].writes;
    bool leaves = away[candidate->first_gap + i];
    if (!leaves && i + 1 < candidate->touches.size) continue;
    uint32_t from = touches[first].time, to = touches[i].time;
    GED_PUSH(arena, residencies,
             (ged_residency_t){candidate, from, to, touches[first].reads, written && leaves, from,
                               to + 1});
    first = i + 1;
    written = false;
  }
}

ged_residencies_t ged_list_residencies(const ged_swap_problem_t *swap_problem, const bool *away,
                                       ged_arena_t *arena) {
  ged_residencies_t residencies = {0};
  for (size_t i = 0; i < swap_problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &swap_problem->candidates.data[i];
    if (!candidate->state || away[ged_home_gap(candidate)])
      add_residencies(candidate, away, arena, &residencies);
  }
  return residencies;
}
