/* With the option `profiling`, marks the jobs at which trace tasks record a time: the start of the
 * forward pass, the end of the backward pass, each all-reduce, and the step's end. The options
 * fp_point and bp_point may name the first two; otherwise they are found from the graph. */
#include "taskgen/schedule/schedule.h"

static bool is_named(const ged_node_t *node, const char *name) {
  for (const ged_origin_t *origin = &node->origin; origin; origin = origin->next)
    if (strcmp(origin->name, name) == 0) return true;
  return false;
}

static ged_kernel_job_t *earlier(ged_kernel_job_t *a, ged_kernel_job_t *b) {
  return !a || (b && b->position < a->position) ? b : a;
}

static ged_kernel_job_t *later(ged_kernel_job_t *a, ged_kernel_job_t *b) {
  return !a || (b && b->position > a->position) ? b : a;
}

static ged_kernel_job_t *first_reader(const ged_buffer_t *buffer) {
  ged_kernel_job_t *first = NULL;
  for (size_t i = 0; i < buffer->readers.size; i++) first = earlier(first, buffer->readers.data[i]);
  return first;
}

/* The first or the last job that does a node's work. A view has none of its own, and stands for the
 * first to read it, or for the one that wrote it. */
static ged_status_t find_named(const ged_plan_builder_t *build, const ged_schedule_t *step,
                               const char *name, bool first, ged_kernel_job_t **out) {
  *out = NULL;
  GED_EACH_NODE (&build->graph->root, node) {
    bool has_value = node->output_count && !node->at_load && node->branch == GED_BRANCH_STEP;
    if (!has_value || !is_named(node, name)) continue;
    const ged_buffer_t *buffer = ged_buffer_of(step, node->outputs);
    ged_kernel_job_t *job = first && !ged_is_kernel(node) ? first_reader(buffer) : buffer->writer;
    *out = first ? earlier(*out, job) : later(*out, job);
  }
  if (*out) return GED_OK;
  return ged_invalid("%s \"%s\" matches no node that runs in the step",
                     first ? "fp_point" : "bp_point", name);
}

/* The first job to read the data: the first tensor of the first queue, or else the first input. */
static ged_kernel_job_t *find_forward_start(const ged_plan_builder_t *build,
                                            const ged_schedule_t *step) {
  const ged_node_t *source = build->queues.size   ? build->queues.data[0]
                             : build->inputs.size ? build->inputs.data[0]
                                                  : NULL;
  ged_kernel_job_t *reader = source ? first_reader(ged_buffer_of(step, source->outputs)) : NULL;
  return reader ? reader : step->jobs.data[0];
}

/* A reduce-scatter stands for an all-reduce. */
static bool reduces(const ged_kernel_job_t *job) {
  return job->node->op == GED_OP_ALL_REDUCE || job->node->op == GED_OP_REDUCE_SCATTER;
}

/* The last job before the last all-reduce, on any stream. Without one, the last job that an update
 * of a variable waits for and that is none itself; without that, the last job. */
static ged_kernel_job_t *find_backward_end(const ged_schedule_t *step) {
  ged_kernel_job_t *before_reduction = NULL, *before_update = NULL;
  for (size_t i = 0; i < step->jobs.size; i++) {
    const ged_kernel_job_t *job = step->jobs.data[i];
    if (reduces(job)) before_reduction = NULL;
    for (size_t j = 0; j < job->after.size; j++) {
      ged_kernel_job_t *before = job->after.data[j];
      if (reduces(job)) before_reduction = later(before_reduction, before);
      if (job->node->is_update && !before->node->is_update)
        before_update = later(before_update, before);
    }
  }
  if (before_reduction) return before_reduction;
  return before_update ? before_update : step->jobs.data[step->jobs.size - 1];
}

static ged_status_t mark_passes(ged_plan_builder_t *build, ged_schedule_t *step) {
  const ged_options_t *options = build->options;
  ged_arena_t *arena = &build->graph->arena;
  ged_kernel_job_t *start = NULL, *end = NULL;
  if (*options->fp_point) GED_TRY(find_named(build, step, options->fp_point, true, &start));
  if (*options->bp_point) GED_TRY(find_named(build, step, options->bp_point, false, &end));
  if (step->jobs.size == 0) return GED_OK;
  if (!start) start = earlier(find_forward_start(build, step), end);
  if (!end) end = later(find_backward_end(step), start);
  if (end->position < start->position)
    return ged_invalid("bp_point \"%s\" runs before fp_point \"%s\"", options->bp_point,
                       options->fp_point);
  GED_PUSH(arena, &start->traces_before, build->trace_id);
  GED_PUSH(arena, &start->traces_before, GED_TRACE_FORWARD_START);
  GED_PUSH(arena, &end->traces_after, GED_TRACE_BACKWARD_END);
  uint64_t log_id = GED_TRACE_FIRST_ALL_REDUCE;
  for (size_t i = 0; i < step->jobs.size; i++) {
    ged_kernel_job_t *job = step->jobs.data[i];
    if (!reduces(job)) continue;
    if (log_id + 1 >= GED_TRACE_STEP_END)
      return ged_invalid("there are more all-reduces than log ids");
    GED_PUSH(arena, &job->traces_before, log_id++);
    GED_PUSH(arena, &job->traces_after, log_id++);
  }
  return GED_OK;
}

/* The last job is made to wait for every stream, so that its end is the program's. */
static void mark_end(ged_plan_builder_t *build, ged_schedule_t *program, ged_arena_t *scratch) {
  ged_kernel_job_t *last = program->jobs.data[program->jobs.size - 1];
  bool *joined = GED_NEW(scratch, bool, program->stream_count);
  for (size_t i = program->jobs.size; i-- > 0;) {
    ged_kernel_job_t *job = program->jobs.data[i];
    if (job != last && !joined[job->stream]) GED_PUSH(&build->graph->arena, &last->after, job);
    joined[job->stream] = true;
  }
  GED_PUSH(&build->graph->arena, &last->traces_after, GED_TRACE_STEP_END);
}

/* In a loop, a step ends with either assignment to the counter. */
ged_status_t ged_build_profiling(ged_plan_builder_t *build, ged_schedule_t *program,
                                 ged_arena_t *scratch) {
  if (!build->options->profiling || program->role == GED__V1__ROLE__ROLE_LOAD) return GED_OK;
  bool is_step = program->role == GED__V1__ROLE__ROLE_STEP;
  if (is_step) GED_TRY(mark_passes(build, program));
  if (program->jobs.size && !(is_step && program->control)) mark_end(build, program, scratch);
  return GED_OK;
}
