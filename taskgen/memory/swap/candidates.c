#include "taskgen/memory/swap/candidates.h"

#include <stdlib.h>

typedef struct {
  ged_swap_problem_t *problem;
  ged_arena_t *arena;
  ged_swap_candidate_t **candidate_of; /* By buffer. */
} collector_t;

static void add_candidates(collector_t *s, ged_swap_variables_t variables) {
  ged_swap_problem_t *problem = s->problem;
  const ged_target_t *target = problem->build->options->target;
  ged_map_t variable_buffers = {0};
  for (size_t i = 0; i < problem->program->buffers.size; i++) {
    ged_buffer_t *buffer = problem->program->buffers.data[i];
    if (buffer->reused || buffer->on_host) continue;
    if (buffer->space == GED__V1__SPACE__SPACE_VARIABLE)
      ged_map_put(&variable_buffers, s->arena, buffer->storage->producer->origin.name, buffer);
    if (ged_in_arena(buffer))
      GED_PUSH(
          s->arena, &problem->candidates,
          (ged_swap_candidate_t){buffer, .size = ged_round_up(buffer->bytes, target->alignment)});
  }
  for (ged_swap_variable_t *variable = variables.data; variable < variables.data + variables.size;
       variable++)
    GED_PUSH(s->arena, &problem->candidates,
             (ged_swap_candidate_t){
                 variable->name ? ged_map_get(&variable_buffers, variable->name)
                                : variables.slot_buffers[variable->slot],
                 variable,
                 ged_round_up(ged_target_padded(target, variable->bytes), target->alignment)});
  for (size_t i = 0; i < problem->candidates.size; i++)
    if (problem->candidates.data[i].buffer)
      s->candidate_of[problem->candidates.data[i].buffer->number] = &problem->candidates.data[i];
}

static void add_access(collector_t *s, const ged_kernel_job_t *job, ged_buffer_t *buffer,
                       bool writes) {
  ged_swap_candidate_t *candidate = s->candidate_of[ged_real_buffer(buffer)->number];
  if (!candidate) return;
  size_t count = candidate->accesses.size;
  if (!count || candidate->accesses.data[count - 1].time != job->position)
    GED_PUSH(s->arena, &candidate->accesses, (ged_buffer_access_t){job->position});
  ged_buffer_access_t *latest = &candidate->accesses.data[candidate->accesses.size - 1];
  *(writes ? &latest->writes : &latest->reads) = true;
}

static void add_accesses(collector_t *s, const ged_kernel_job_t *job) {
  for (size_t i = 0; i < job->reads.size; i++) add_access(s, job, job->reads.data[i], false);
  for (uint32_t i = 0; i < job->node->output_count; i++)
    add_access(s, job, ged_buffer_of(s->problem->program, &job->node->outputs[i]), true);
  if (job->workspace) add_access(s, job, job->workspace, true);
}

/* A concatenation cannot leave until all its parts are there. */
static ged_gap_t gap_after(const ged_swap_problem_t *problem, const ged_swap_candidate_t *candidate,
                           size_t index) {
  const ged_buffer_access_t *accesses = candidate->accesses.data;
  uint32_t from = accesses[index].time + 1;
  if (index + 1 == candidate->accesses.size)
    return (ged_gap_t){candidate, from,
                       candidate->variable ? problem->length + accesses->time : from};
  bool whole = !candidate->buffer->writer || from > candidate->buffer->writer->position;
  return (ged_gap_t){candidate, from, whole ? accesses[index + 1].time : from};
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

static void add_gaps(ged_swap_problem_t *problem, ged_arena_t *arena) {
  for (size_t i = 0; i < problem->candidates.size; i++) {
    ged_swap_candidate_t *candidate = &problem->candidates.data[i];
    candidate->first_gap = problem->gaps.size;
    for (size_t j = 0; j < candidate->accesses.size; j++)
      GED_PUSH(arena, &problem->gaps, gap_after(problem, candidate, j));
    if (!candidate->accesses.size)
      GED_PUSH(arena, &problem->gaps, (ged_gap_t){candidate, problem->length, 2 * problem->length});
  }
  const ged_gap_t **open = problem->largest_first =
      GED_NEW(arena, const ged_gap_t *, problem->gaps.size);
  for (size_t i = 0; i < problem->gaps.size; i++)
    if (problem->gaps.data[i].from < problem->gaps.data[i].to)
      open[problem->usable_gaps++] = &problem->gaps.data[i];
  problem->earliest_first = ged_arena_copy(arena, open, problem->usable_gaps * sizeof *open);
  qsort(problem->largest_first, problem->usable_gaps, sizeof *open, by_size);
  qsort(problem->earliest_first, problem->usable_gaps, sizeof *open, by_start);
}

ged_swap_problem_t ged_find_swap_candidates(ged_plan_builder_t *build,
                                            ged_swap_variables_t variables, ged_arena_t *arena) {
  ged_schedule_t *program = &build->programs[GED_BRANCH_STEP];
  ged_swap_problem_t problem = {build, program,
                                program->jobs.size ? (uint32_t)program->jobs.size : 1};
  collector_t s = {&problem, arena, GED_NEW(arena, ged_swap_candidate_t *, program->buffers.size)};
  add_candidates(&s, variables);
  for (size_t i = 0; i < program->jobs.size; i++) add_accesses(&s, program->jobs.data[i]);
  add_gaps(&problem, arena);
  return problem;
}

void ged_evict_gap(const ged_swap_problem_t *problem, ged_usage_tree_t *usage, const ged_gap_t *gap,
                   bool evicted) {
  int64_t sign = evicted ? -1 : 1, bytes = sign * gap->candidate->size;
  int64_t waiting = ged_waiting_bytes(problem, gap);
  if (waiting) ged_usage_tree_raise(usage, 0, problem->length, sign * waiting);
  bool wraps = gap->to > problem->length;
  ged_usage_tree_raise(usage, gap->from, wraps ? problem->length : gap->to, bytes);
  if (wraps) ged_usage_tree_raise(usage, 0, gap->to - problem->length, bytes);
}

ged_usage_tree_t ged_occupancy(const ged_swap_problem_t *problem, const bool *evicted,
                               ged_arena_t *arena) {
  ged_usage_tree_t usage = ged_usage_tree(problem->length, arena);
  for (size_t i = 0; i < problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &problem->candidates.data[i];
    const ged_buffer_access_t *accesses = candidate->accesses.data;
    if (candidate->variable)
      ged_usage_tree_raise(&usage, 0, problem->length,
                           candidate->size + candidate->variable->waiting_bytes);
    else
      ged_usage_tree_raise(&usage, accesses->time, accesses[candidate->accesses.size - 1].time + 1,
                           candidate->size);
  }
  for (size_t i = 0; i < problem->gaps.size; i++)
    if (evicted[i]) ged_evict_gap(problem, &usage, &problem->gaps.data[i], true);
  return usage;
}

/* The host's copy stays valid through a residency that only reads. */
static void add_residencies(const ged_swap_candidate_t *candidate, const bool *evicted,
                            ged_arena_t *arena, ged_residencies_t *residencies) {
  const ged_buffer_access_t *accesses = candidate->accesses.data;
  bool written = false;
  for (size_t first = 0, i = 0; i < candidate->accesses.size; i++) {
    written |= accesses[i].writes;
    bool leaves = evicted[candidate->first_gap + i];
    if (!leaves && i + 1 < candidate->accesses.size) continue;
    uint32_t from = accesses[first].time, to = accesses[i].time;
    GED_PUSH(arena, residencies,
             (ged_residency_t){candidate, from, to, accesses[first].reads, written && leaves, from,
                               to + 1});
    first = i + 1;
    written = false;
  }
}

ged_residencies_t ged_list_residencies(const ged_swap_problem_t *problem, const bool *evicted,
                                       ged_arena_t *arena) {
  ged_residencies_t residencies = {0};
  for (size_t i = 0; i < problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &problem->candidates.data[i];
    if (!candidate->variable || evicted[ged_gap_between_steps(candidate)])
      add_residencies(candidate, evicted, arena, &residencies);
  }
  return residencies;
}
