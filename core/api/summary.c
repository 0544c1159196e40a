#include "core/api/summary.h"

#include "core/api/estimate.h"
#include "core/api/message.h"
#include "core/api/rank_summary.h"
#include "core/plan/ranks.h"
#include "core/plan/specialize.h"
#include "core/plan/statistics.h"
#include "core/target/target.h"

enum { MAX_HOST_NODES = 100 };

typedef struct {
  Ged__V1__PlanSummary *summary;
  ged_arena_t scratch;
  ged_map_t host_nodes; /* Gears repeat them. */
  bool known_kernels, open_programs;
} survey_t;

static void add_host_node(survey_t *survey, char *name) {
  Ged__V1__PlanSummary *summary = survey->summary;
  if (ged_map_get(&survey->host_nodes, name)) return;
  ged_map_put(&survey->host_nodes, &survey->scratch, name, name);
  if (summary->host_node_count++ < MAX_HOST_NODES)
    summary->host_nodes[summary->n_host_nodes++] = name;
}

static void add_host_nodes(survey_t *survey, const Ged__V1__Program *program) {
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    if (strcmp(task->engine, ged_engine_names[GED_ENGINE_HOST]) != 0) continue;
    add_host_node(survey, task->node);
    for (size_t j = 0; j < task->n_fused_nodes; j++) add_host_node(survey, task->fused_nodes[j]);
  }
}

/* A loop's own kernels touch only its counters. */
static bool computes(const Ged__V1__Program *program) {
  for (size_t i = 0; i < program->n_buffers; i++)
    if (program->buffers[i]->space != GED__V1__SPACE__SPACE_COUNTER &&
        program->buffers[i]->space != GED__V1__SPACE__SPACE_WEIGHT)
      return true;
  return false;
}

static void add_program(survey_t *survey, const Ged__V1__Program *program) {
  Ged__V1__PlanSummary *summary = survey->summary;
  uint64_t arena = program->arena_bytes - program->swap_bytes;
  if (arena > summary->arena_bytes) summary->arena_bytes = arena;
  if (program->stream_count > summary->stream_count) summary->stream_count = program->stream_count;
  if (program->event_count > summary->event_count) summary->event_count = program->event_count;
  bool has_kernels = false, open = ged_program_is_open(program);
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    summary->profiling |= task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
    if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL) continue;
    has_kernels = true;
  }
  survey->open_programs |= open;
  survey->known_kernels |= !open && has_kernels && computes(program);
}

static Ged__V1__SwapSummary *describe_swap(const Ged__V1__Plan *plan, ged_arena_t *arena) {
  Ged__V1__SwapSummary *swap = ged_message_new(arena, &ged__v1__swap_summary__descriptor);
  ged_step_statistics_t step = ged_step_statistics(plan, 1);
  swap->host_bytes = ged_plan_swapped_bytes(plan);
  for (size_t i = 0; i < plan->n_variables; i++)
    swap->variable_count += plan->variables[i]->swapped != 0;
  swap->traffic_bytes = step.swap_traffic_bytes;
  swap->modelled_compute_ns = step.compute_ns;
  swap->modelled_step_ns = step.step_ns;
  return swap;
}

static void add_recomputation(Ged__V1__PlanSummary *summary, const Ged__V1__Plan *plan,
                              ged_arena_t *arena) {
  ged_step_statistics_t step = ged_step_statistics(plan, 1);
  if (!step.recomputed_kernels ||
      (summary->recompute && summary->recompute->modelled_ns >= step.recomputed_ns))
    return;
  summary->recompute = ged_message_new(arena, &ged__v1__recompute_summary__descriptor);
  summary->recompute->kernel_count = step.recomputed_kernels;
  summary->recompute->modelled_ns = step.recomputed_ns;
}

/* Raises the figures to those of one device's plan. */
static void add_device(survey_t *survey, const Ged__V1__Plan *plan, const ged_target_t *target,
                       ged_arena_t *arena) {
  Ged__V1__PlanSummary *summary = survey->summary;
  uint32_t programs = 0, tasks = 0;
  for (size_t i = 0; i < plan->n_programs; i++) {
    if (target->accelerator) add_host_nodes(survey, plan->programs[i]);
    if (plan->programs[i]->role == GED__V1__ROLE__ROLE_LOAD) continue;
    add_program(survey, plan->programs[i]);
    programs++;
    tasks += (uint32_t)plan->programs[i]->n_tasks;
  }
  if (programs > summary->program_count) summary->program_count = programs;
  if (tasks > summary->task_count) summary->task_count = tasks;
  uint64_t memory = ged_plan_device_bytes(plan, target);
  if (memory > summary->memory_bytes) summary->memory_bytes = memory;
  if (ged_plan_swapped_bytes(plan) > (summary->swap ? summary->swap->host_bytes : 0))
    summary->swap = describe_swap(plan, arena);
  add_recomputation(summary, plan, arena);
}

static Ged__V1__BuildKind build_kind(const survey_t *survey) {
  return !survey->open_programs  ? GED__V1__BUILD_KIND__BUILD_KIND_KNOWN_SHAPE
         : survey->known_kernels ? GED__V1__BUILD_KIND__BUILD_KIND_DYNAMIC_SHAPE
                                 : GED__V1__BUILD_KIND__BUILD_KIND_UNKNOWN_SHAPE;
}

static const void *summarize(const ged_plan_t *verified, ged_arena_t *arena) {
  const Ged__V1__Plan *plan = ged_plan_message(verified);
  size_t file_bytes;
  ged_plan_file(verified, &file_bytes);
  Ged__V1__PlanSummary summary = {
      PROTOBUF_C_MESSAGE_INIT(&ged__v1__plan_summary__descriptor),
      .key = plan->key,
      .target = *plan->target_name ? plan->target_name : plan->target,
      .weight_bytes = plan->weight_bytes,
      .file_bytes = file_bytes,
      .n_inputs = plan->n_inputs,
      .inputs = plan->inputs,
      .n_outputs = plan->n_outputs,
      .outputs = plan->outputs,
      .n_weights = plan->n_weights,
      .weights = plan->weights,
      .n_variables = plan->n_variables,
      .variables = plan->variables,
      .n_queues = plan->n_queues,
      .queues = plan->queues,
      .n_gears = plan->n_gears,
      .gears = plan->gears,
      .n_warnings = plan->n_warnings,
      .warnings = plan->warnings,
      .search = plan->search,
      .host_nodes = GED_NEW(arena, char *, MAX_HOST_NODES),
  };
  const ged_target_t *target = NULL;
  ged_status_free(ged_target_find(plan->target, &target));
  survey_t survey = {&summary};
  if (plan->deployment) summary.deployment = ged_summarize_ranks(plan, arena);
  for (size_t i = 0; target && i < (plan->deployment ? plan->deployment->n_classes : 1); i++) {
    Ged__V1__Plan own = plan->deployment ? ged_class_plan(plan, i) : *plan;
    add_device(&survey, &own, target, arena);
  }
  summary.estimate = ged_estimate_plan(plan, summary.memory_bytes, arena);
  summary.build = plan->host_build ? GED__V1__BUILD_KIND__BUILD_KIND_HOST_CPU : build_kind(&survey);
  ged_arena_clear(&survey.scratch);
  return ged_arena_copy(arena, &summary, sizeof summary);
}

Ged__V1__PlanSummary ged_plan_summary(const ged_plan_t *plan) {
  return *(const Ged__V1__PlanSummary *)ged_plan_memo(plan, summarize);
}

size_t ged_plan_footprint(const ged_plan_t *plan) {
  ged_plan_summary(plan);
  return ged_plan_arena_bytes(plan);
}
