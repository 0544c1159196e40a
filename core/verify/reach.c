#include "core/verify/reach.h"

#include "core/task.h"

typedef struct {
  const ged_target_t *target;
  ged_arena_t *scratch;
  ged_map_t weights; /* An offset in the weight region to the first buffer there. */
  const Ged__V1__Program *program;
} checker_t;

static bool on_host(const Ged__V1__Buffer *buffer) {
  return buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST;
}

/* The load program's inputs are the client's, and loading brings them to whichever engine. */
static bool is_staged(const checker_t *c, const Ged__V1__Buffer *buffer) {
  return c->program->role == GED__V1__ROLE__ROLE_LOAD &&
         buffer->space == GED__V1__SPACE__SPACE_INPUT;
}

static ged_status_t check_memory(checker_t *c, const Ged__V1__Buffer *buffer) {
  bool device = buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_DEVICE;
  if (!on_host(buffer) && !(device && c->target->accelerator))
    return ged_invalid("\"%s\" is in no memory that %s has", buffer->name, c->target->name);
  if (!c->target->accelerator || buffer->space == GED__V1__SPACE__SPACE_ARENA ||
      buffer->space == GED__V1__SPACE__SPACE_POOL || is_staged(c, buffer))
    return GED_OK;
  if (buffer->space != GED__V1__SPACE__SPACE_WEIGHT)
    return device ? GED_OK : ged_invalid("\"%s\" must be in the device's memory", buffer->name);
  if (buffer->bytes == 0) return GED_OK;
  void **first = ged_map_slot(&c->weights, c->scratch, &buffer->offset, sizeof buffer->offset);
  if (!*first) *first = (void *)buffer;
  if (on_host(*first) == on_host(buffer)) return GED_OK;
  return ged_invalid("\"%s\" is in another memory than it was loaded into", buffer->name);
}

static ged_status_t find_engine(const checker_t *c, const Ged__V1__Task *task, ged_engine_t *out) {
  for (*out = 0; *out < (c->target->accelerator ? GED_ENGINE_COUNT : GED_ENGINE_HOST + 1); ++*out)
    if (strcmp(task->engine, ged_engine_names[*out]) == 0) return GED_OK;
  return ged_invalid("%s has no engine \"%s\"", c->target->name, task->engine);
}

static ged_status_t check_transfer(const checker_t *c, const Ged__V1__Task *task) {
  if (task->n_steps != 1 || task->n_inputs != 1 || task->n_outputs != 1 ||
      ged_op_find(task->steps[0]->op) != GED_OP_TRANSFER)
    return ged_invalid("%s only makes transfers", task->engine);
  const Ged__V1__Buffer *from = c->program->buffers[task->inputs[0]->buffer];
  const Ged__V1__Buffer *to = c->program->buffers[task->outputs[0]->buffer];
  if (on_host(from) != on_host(to) || is_staged(c, from)) return GED_OK;
  return ged_invalid("it transfers \"%s\" within one memory", from->name);
}

static ged_status_t check_kernel(checker_t *c, const Ged__V1__Task *task) {
  ged_engine_t engine;
  GED_TRY(find_engine(c, task, &engine));
  const Ged__V1__Operand *operand;
  for (size_t i = 0; (operand = ged_task_operand(task, i)); i++) {
    if (operand->buffer >= c->program->n_buffers)
      return ged_invalid("there is no buffer %u", operand->buffer);
    const Ged__V1__Buffer *buffer = c->program->buffers[operand->buffer];
    GED_TRY(check_memory(c, buffer));
    if (engine != GED_ENGINE_TRANSFER && !is_staged(c, buffer) &&
        on_host(buffer) != (engine == GED_ENGINE_HOST))
      return ged_invalid("%s cannot reach \"%s\", which is in the %s's memory", task->engine,
                         buffer->name, on_host(buffer) ? "host" : "device");
  }
  return engine == GED_ENGINE_TRANSFER ? check_transfer(c, task) : GED_OK;
}

/* An arena is cut in two: the device's part, and above it the host's. */
static ged_status_t check_arena(const Ged__V1__Program *program) {
  const Ged__V1__Buffer *highest = NULL, *lowest = NULL;
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space != GED__V1__SPACE__SPACE_ARENA) continue;
    if (on_host(buffer) && (!lowest || buffer->offset < lowest->offset)) lowest = buffer;
    if (!on_host(buffer) &&
        (!highest || buffer->offset + buffer->bytes > highest->offset + highest->bytes))
      highest = buffer;
  }
  if (!highest || !lowest || highest->offset + highest->bytes <= lowest->offset) return GED_OK;
  return ged_invalid("the host's \"%s\" must lie above the device's \"%s\"", lowest->name,
                     highest->name);
}

static ged_status_t check_program(checker_t *c) {
  for (size_t i = 0; i < c->program->n_tasks; i++) {
    const Ged__V1__Task *task = c->program->tasks[i];
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL)
      GED_TRY(ged_status_wrap(check_kernel(c, task), "task %zu (node \"%s\")", i, task->node));
  }
  return c->target->accelerator ? check_arena(c->program) : GED_OK;
}

ged_status_t ged_verify_reach(const Ged__V1__Plan *plan, const ged_target_t *target,
                              ged_arena_t *scratch) {
  checker_t c = {target, scratch};
  for (size_t i = 0; i < plan->n_programs; i++) {
    c.program = plan->programs[i];
    GED_TRY(ged_status_wrap(check_program(&c), "program \"%s\"", c.program->name));
  }
  return GED_OK;
}
