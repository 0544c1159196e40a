/* A plan's structure: its ports, buffers, programs and control tasks. */
#include "core/verify/verify.h"

#include <inttypes.h>

#include "core/loop.h"
#include "core/task.h"
#include "core/verify/kernels.h"
#include "core/verify/races.h"
#include "core/verify/reach.h"

static ged_status_t check_ports(Ged__V1__TensorInfo *const *ports, size_t count) {
  ged_type_t type;
  for (size_t i = 0; i < count; i++)
    GED_TRY(ged_status_wrap(ged_port_type(ports[i], &type), "tensor \"%s\"", ports[i]->name));
  return GED_OK;
}

static ged_status_t check_caller_buffer(const Ged__V1__Buffer *buffer,
                                        Ged__V1__TensorInfo *const *ports, size_t count) {
  ged_type_t type;
  if (buffer->index >= count) return ged_invalid("there is no tensor %u", buffer->index);
  GED_TRY(ged_port_type(ports[buffer->index], &type));
  if (buffer->offset == 0 && buffer->bytes == (uint64_t)ged_type_bytes(&type)) return GED_OK;
  return ged_invalid("it is not the size of \"%s\"", ports[buffer->index]->name);
}

static ged_status_t check_region_buffer(const ged_verifier_t *v, const Ged__V1__Buffer *buffer,
                                        uint64_t region_bytes) {
  if (region_bytes > v->target->memory_bytes || buffer->offset > region_bytes ||
      buffer->bytes > region_bytes - buffer->offset)
    return ged_invalid("it ends outside its region");
  if (buffer->offset % (uint64_t)v->target->alignment) return ged_invalid("it is not aligned");
  return GED_OK;
}

/* Weight buffers are listed by rising offset, so that they plainly share no byte. */
static ged_status_t check_weight_buffer(ged_verifier_t *v, size_t index, uint64_t *end) {
  const Ged__V1__Buffer *buffer = v->program->buffers[index];
  GED_TRY(check_region_buffer(v, buffer, v->plan->weight_bytes));
  if (buffer->bytes == 0) return GED_OK;
  if (buffer->offset < *end) return ged_invalid("it overlaps an earlier weight");
  *end = buffer->offset + buffer->bytes;
  const uint64_t *loaded = ged_map_find(&v->loaded, &buffer->offset, sizeof buffer->offset);
  v->valid[index] = *end <= v->plan->constants.len ? buffer->bytes : loaded ? *loaded : 0;
  if (v->loading) {
    void **slot = ged_map_slot(&v->loaded, &v->scratch, &buffer->offset, sizeof buffer->offset);
    *slot = &v->valid[index];
  }
  return GED_OK;
}

/* Order is checked by buffer, so what may be written must have only one. */
static ged_status_t check_unique(ged_verifier_t *v, const Ged__V1__Buffer *buffer) {
  uint64_t *key = GED_NEW(&v->scratch, uint64_t, 1);
  *key = (uint64_t)buffer->space << 32 | buffer->index;
  void **slot = ged_map_slot(&v->writable, &v->scratch, key, sizeof *key);
  if (*slot) return ged_invalid("another buffer is the same memory");
  *slot = key;
  return GED_OK;
}

static ged_status_t check_buffer(ged_verifier_t *v, size_t index, uint64_t *weights_end) {
  const Ged__V1__Plan *plan = v->plan;
  const Ged__V1__Buffer *buffer = v->program->buffers[index];
  if (buffer->space == GED__V1__SPACE__SPACE_ARENA)
    return check_region_buffer(v, buffer, v->program->arena_bytes);
  if (buffer->space == GED__V1__SPACE__SPACE_WEIGHT)
    return check_weight_buffer(v, index, weights_end);
  if (buffer->space != GED__V1__SPACE__SPACE_OUTPUT) v->valid[index] = buffer->bytes;
  if (v->loading && buffer->space == GED__V1__SPACE__SPACE_INPUT)
    return check_caller_buffer(buffer, plan->weights, plan->n_weights);
  if (v->loading || (v->number > 0 && buffer->space != GED__V1__SPACE__SPACE_COUNTER))
    return ged_invalid("only the step may use its space");
  switch (buffer->space) {
  case GED__V1__SPACE__SPACE_INPUT:
    return check_caller_buffer(buffer, plan->inputs, plan->n_inputs);
  case GED__V1__SPACE__SPACE_QUEUE:
    return check_caller_buffer(buffer, v->feeds.data, v->feeds.size);
  case GED__V1__SPACE__SPACE_OUTPUT:
    GED_TRY(check_unique(v, buffer));
    return check_caller_buffer(buffer, plan->outputs, plan->n_outputs);
  case GED__V1__SPACE__SPACE_VARIABLE:
    GED_TRY(check_unique(v, buffer));
    return check_caller_buffer(buffer, v->variables.data, v->variables.size);
  case GED__V1__SPACE__SPACE_COUNTER:
    if (buffer->index >= GED_COUNTER_COUNT || buffer->offset || buffer->bytes != sizeof(int64_t))
      return ged_invalid("it is no counter");
    return check_unique(v, buffer);
  default: return ged_invalid("it is in no known space");
  }
}

static bool reads_counter(const ged_verifier_t *v, const Ged__V1__Operand *operand) {
  return operand->buffer < v->program->n_buffers && operand->offset == 0 &&
         v->program->buffers[operand->buffer]->space == GED__V1__SPACE__SPACE_COUNTER;
}

/* Targets lie ahead or are the step, so that no cycle leaves the step out. */
static ged_status_t check_control(const ged_verifier_t *v, const Ged__V1__Task *task) {
  bool switches = task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH;
  size_t targets = switches ? 2 : task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE;
  if (v->loading || task != v->program->tasks[v->program->n_tasks - 1])
    return ged_invalid("a control task must end the step or a branch");
  if (task->n_targets != targets) return ged_invalid("it needs %zu targets", targets);
  for (size_t i = 0; i < targets; i++) {
    uint32_t target = task->targets[i];
    if (target != 0 && (target <= v->number || target >= v->plan->n_programs ||
                        v->plan->programs[target]->role != GED__V1__ROLE__ROLE_BRANCH))
      return ged_invalid("it cannot start program %u", target);
  }
  if (switches && (task->n_inputs != 2 || !reads_counter(v, task->inputs[0]) ||
                   !reads_counter(v, task->inputs[1])))
    return ged_invalid("a switch compares two counters");
  return GED_OK;
}

static ged_status_t check_task(ged_verifier_t *v, const Ged__V1__Task *task) {
  if (task->stream >= v->program->stream_count)
    return ged_invalid("there is no stream %u", task->stream);
  if (++v->stream_tasks[task->stream] > v->target->max_stream_tasks && v->program->stream_count > 1)
    return ged_invalid("stream %u has more than %u tasks", task->stream,
                       v->target->max_stream_tasks);
  if (ged_task_is_control(task)) return check_control(v, task);
  switch (task->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE: return GED_OK;
  case GED__V1__TASK_KIND__TASK_KIND_KERNEL: {
    ged_arena_t scratch = {0};
    ged_status_t status = ged_verify_kernel(v, task, &scratch);
    ged_arena_clear(&scratch);
    return status;
  }
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD:
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT:
    if (task->event < v->program->event_count) return GED_OK;
    return ged_invalid("there is no event %u", task->event);
  default: return ged_invalid("it is of no known kind");
  }
}

static ged_status_t check_outputs(ged_verifier_t *v) {
  bool *whole = GED_NEW(&v->scratch, bool, v->plan->n_outputs);
  for (size_t i = 0; i < v->program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = v->program->buffers[i];
    if (buffer->space == GED__V1__SPACE__SPACE_OUTPUT)
      whole[buffer->index] = v->valid[i] == buffer->bytes;
  }
  for (size_t i = 0; i < v->plan->n_outputs; i++)
    if (!whole[i])
      return ged_invalid("output \"%s\" is not written whole", v->plan->outputs[i]->name);
  return GED_OK;
}

static ged_status_t check_program_parts(ged_verifier_t *v) {
  const Ged__V1__Program *program = v->program;
  if (program->stream_count > v->target->max_streams ||
      program->event_count > v->target->max_events ||
      program->arena_bytes > v->target->memory_bytes)
    return ged_invalid(
        "%u streams, %u events and an arena of %" PRIu64 " bytes are more than %s has",
        program->stream_count, program->event_count, program->arena_bytes, v->target->name);
  v->stream_tasks = GED_NEW(&v->scratch, uint32_t, program->stream_count);
  uint64_t weights_end = 0;
  for (size_t i = 0; i < program->n_buffers; i++)
    GED_TRY(ged_status_wrap(check_buffer(v, i, &weights_end), "buffer %zu (\"%s\")", i,
                            program->buffers[i]->name));
  for (size_t i = 0; i < program->n_tasks; i++)
    GED_TRY(ged_status_wrap(check_task(v, program->tasks[i]), "task %zu (node \"%s\")", i,
                            program->tasks[i]->node));
  if (v->number == 0) GED_TRY(check_outputs(v));
  return ged_verify_order(program, &v->scratch);
}

static ged_status_t check_program(ged_verifier_t *v, size_t number, Ged__V1__Role role) {
  const Ged__V1__Program *program = v->plan->programs[number];
  if (program->role != role) return ged_invalid("program \"%s\" is out of place", program->name);
  v->program = program;
  v->number = number;
  v->writable = v->parts = (ged_map_t){0};
  v->loading = role == GED__V1__ROLE__ROLE_LOAD;
  v->valid = GED_NEW(&v->scratch, uint64_t, program->n_buffers);
  v->marks = GED_NEW(&v->scratch, size_t, program->n_buffers);
  return ged_status_wrap(check_program_parts(v), "program \"%s\"", program->name);
}

static ged_status_t check_new_name(ged_verifier_t *v, ged_map_t *names, const char *name) {
  if (ged_map_get(names, name)) return ged_invalid("\"%s\" is listed twice", name);
  ged_map_put(names, &v->scratch, name, names);
  return GED_OK;
}

static ged_status_t check_state(ged_verifier_t *v) {
  ged_map_t variables = {0}, queues = {0};
  for (size_t i = 0; i < v->plan->n_variables; i++) {
    Ged__V1__TensorInfo *info = v->plan->variables[i]->info;
    if (!info) return ged_invalid("variable %zu has no type", i);
    GED_TRY(check_new_name(v, &variables, info->name));
    GED_PUSH(&v->scratch, &v->variables, info);
  }
  for (size_t i = 0; i < v->plan->n_queues; i++) {
    const Ged__V1__PlanQueue *queue = v->plan->queues[i];
    GED_TRY(check_new_name(v, &queues, queue->name));
    for (size_t j = 0; j < queue->n_tensors; j++)
      GED_PUSH(&v->scratch, &v->feeds, queue->tensors[j]);
  }
  GED_TRY(check_ports(v->variables.data, v->variables.size));
  return check_ports(v->feeds.data, v->feeds.size);
}

static ged_status_t check_plan(ged_verifier_t *v) {
  const Ged__V1__Plan *plan = v->plan;
  GED_TRY(ged_target_find(plan->target, &v->target));
  GED_TRY(check_ports(plan->inputs, plan->n_inputs));
  GED_TRY(check_ports(plan->outputs, plan->n_outputs));
  GED_TRY(check_ports(plan->weights, plan->n_weights));
  if (plan->constants.len > plan->weight_bytes || plan->weight_bytes > v->target->memory_bytes)
    return ged_invalid("its weight region cannot be %" PRIu64 " bytes", plan->weight_bytes);
  GED_TRY(check_state(v));
  size_t count = plan->n_programs;
  if (count == 0) return ged_invalid("it has no program");
  if (count > 1 && plan->programs[count - 1]->role == GED__V1__ROLE__ROLE_LOAD)
    GED_TRY(check_program(v, --count, GED__V1__ROLE__ROLE_LOAD));
  for (size_t i = 0; i < count; i++)
    GED_TRY(check_program(v, i, i ? GED__V1__ROLE__ROLE_BRANCH : GED__V1__ROLE__ROLE_STEP));
  return ged_verify_reach(plan, v->target, &v->scratch);
}

ged_status_t ged_plan_verify(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  ged_verifier_t v = {.plan = plan, .scratch.budget = budget};
  ged_status_t status = check_plan(&v);
  ged_arena_clear(&v.scratch);
  return status;
}

ged_status_t ged_plan_verify_instance(const Ged__V1__Plan *plan, size_t number,
                                      const Ged__V1__Program *instance, ged_budget_t *budget) {
  Ged__V1__Plan whole = *plan;
  ged_arena_t scratch = {.budget = budget};
  whole.programs = ged_arena_copy(&scratch, plan->programs, plan->n_programs * sizeof(void *));
  whole.programs[number] = (Ged__V1__Program *)instance;
  ged_status_t status = ged_plan_verify(&whole, budget);
  ged_arena_clear(&scratch);
  return status;
}
