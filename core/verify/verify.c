/* The order of the checks, and those of a program's tasks that need no file of their own. */
#include "core/verify/verify.h"

#include <inttypes.h>

#include "core/plan/plan_target.h"
#include "core/plan/specialize.h"
#include "core/plan/statistics.h"
#include "core/verify/races.h"
#include "core/verify/verifier.h"

static ged_status_t check_kernel(ged_verifier_t *v, const Ged__V1__Task *task) {
  ged_arena_rewind(&v->task_scratch);
  if (!v->open) GED_TRY(ged_verify_kernel(v, task, &v->task_scratch));
  return ged_verify_addressing(v, task);
}

static ged_status_t check_task(ged_verifier_t *v, const Ged__V1__Task *task) {
  if (task->stream >= v->program->stream_count)
    return ged_invalid("there is no stream %u", task->stream);
  if (++v->stream_tasks[task->stream] > v->target->max_stream_tasks && v->program->stream_count > 1)
    return ged_invalid("stream %u has more than %u tasks", task->stream,
                       v->target->max_stream_tasks);
  if (ged_task_is_control(task)) return ged_verify_control(v, task);
  switch (task->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE: return GED_OK;
  case GED__V1__TASK_KIND__TASK_KIND_KERNEL: return check_kernel(v, task);
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD:
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT:
    if (task->event < v->program->event_count) return GED_OK;
    return ged_invalid("there is no event %u", task->event);
  default: return ged_invalid("it is of no known kind");
  }
}

static ged_status_t check_results(const ged_verifier_t *v) {
  for (size_t i = 0; i < v->program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = v->program->buffers[i];
    bool output = buffer->space == GED__V1__SPACE__SPACE_OUTPUT;
    if ((output || buffer->space == GED__V1__SPACE__SPACE_SLOT) && v->valid[i] != buffer->bytes)
      return ged_invalid("%s \"%s\" is not written whole", output ? "output" : "slot",
                         ged_declared(v, buffer->space, buffer->index)->name);
  }
  return GED_OK;
}

static ged_status_t check_program_parts(ged_verifier_t *v) {
  const Ged__V1__Program *program = v->program;
  if (program->stream_count > v->target->max_streams ||
      program->event_count > v->target->max_events || program->swap_bytes > program->arena_bytes ||
      program->arena_bytes > INT64_MAX / 4 ||
      ged_device_arena_bytes(program, v->target) > v->target->memory_bytes)
    return ged_invalid(
        "%u streams, %u events and an arena of %" PRIu64 " bytes are more than %s has",
        program->stream_count, program->event_count, program->arena_bytes, v->target->name);
  v->stream_tasks = GED_NEW(&v->scratch, uint32_t, program->stream_count);
  GED_TRY(ged_verify_label(v));
  GED_TRY(ged_verify_references(v));
  GED_TRY(ged_verify_start(v));
  GED_TRY(ged_verify_buffers(v));
  GED_TRY(ged_verify_stash_uses(v));
  for (size_t i = 0; i < program->n_tasks; i++)
    GED_TRY(ged_status_wrap(check_task(v, program->tasks[i]), "task %zu (node \"%s\")", i,
                            program->tasks[i]->node));
  if (v->open) return GED_OK;
  GED_TRY(check_results(v));
  GED_TRY(ged_verify_arena_parts(v));
  return ged_verify_order(program, &v->scratch);
}

static ged_status_t check_program(ged_verifier_t *v, size_t number, const Ged__V1__Program *program,
                                  Ged__V1__Role role) {
  if (program->role != role) return ged_invalid("program \"%s\" is out of place", program->name);
  v->program = program;
  v->number = number;
  v->run_buffers = v->parts = (ged_map_t){0};
  v->loading = role == GED__V1__ROLE__ROLE_LOAD;
  v->open = ged_program_is_open(program);
  v->written = GED_NEW(&v->scratch, bool, program->n_buffers);
  v->read_first = GED_NEW(&v->scratch, bool, program->n_buffers);
  v->valid = GED_NEW(&v->scratch, uint64_t, program->n_buffers);
  v->marks = GED_NEW(&v->scratch, size_t, program->n_buffers);
  return ged_status_wrap(check_program_parts(v), "program \"%s\"", program->name);
}

static Ged__V1__Role role_of(size_t number) {
  return number ? GED__V1__ROLE__ROLE_BRANCH : GED__V1__ROLE__ROLE_STEP;
}

static ged_status_t check_plan(ged_verifier_t *v) {
  const Ged__V1__Plan *plan = v->plan;
  GED_TRY(ged_verify_interface(v));
  GED_TRY(ged_verify_stash_list(v));
  if (plan->constants.len > plan->weight_bytes || plan->weight_bytes > v->target->memory_bytes)
    return ged_invalid("its weight region cannot be %" PRIu64 " bytes", plan->weight_bytes);
  size_t count = plan->n_programs;
  if (count == 0) return ged_invalid("it has no program");
  if (count > 1 && plan->programs[count - 1]->role == GED__V1__ROLE__ROLE_LOAD) {
    count--;
    GED_TRY(check_program(v, count, plan->programs[count], GED__V1__ROLE__ROLE_LOAD));
  }
  for (size_t i = 0; i < count; i++) GED_TRY(check_program(v, i, plan->programs[i], role_of(i)));
  const Ged__V1__Task *first = ged_program_control(plan->programs[0]);
  if (plan->n_gears && !(first && first->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N))
    return ged_invalid("its step does not choose among its gears");
  GED_TRY(ged_verify_paths(v, count));
  return ged_verify_stash_depths(v);
}

ged_status_t ged_plan_verify(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  if (plan->deployment) return ged_verify_deployment(plan, budget);
  ged_verifier_t v = {.plan = plan, .scratch.budget = budget};
  ged_target_t target;
  GED_TRY(ged_plan_target(plan, &target));
  v.target = &target;
  ged_list_feeds(&v);
  v.swapped_slots = ged_swapped_slots(plan, &v.scratch);
  ged_status_t status = check_plan(&v);
  ged_arena_clear(&v.scratch);
  ged_arena_clear(&v.task_scratch);
  return status;
}

ged_status_t ged_plan_verify_instance(const Ged__V1__Plan *plan, size_t number,
                                      const Ged__V1__Program *instance, ged_budget_t *budget) {
  if (ged_program_is_open(instance)) return ged_invalid("the program has yet to be resolved");
  ged_verifier_t v = {.plan = plan, .scratch.budget = budget, .instance = true};
  ged_target_t target;
  GED_TRY(ged_plan_target(plan, &target));
  v.target = &target;
  ged_list_feeds(&v);
  ged_status_t status = check_program(&v, number, instance, role_of(number));
  ged_arena_clear(&v.scratch);
  ged_arena_clear(&v.task_scratch);
  return status;
}
