#include "runtime/exec/effects.h"

#include "core/base/map.h"
#include "core/ir/data_checks.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"

typedef struct {
  const ged_device_program_t *work;
  ged_arena_t *arena;
  ged_effects_t *effects;
  size_t *written_after; /* By buffer: how many tasks have run when its latest write is done. */
  bool *assigned;        /* By variable. */
} finder_t;

/* A value that the kernel computes itself cannot be checked beforehand. Nor can a view that repeats
 * its elements by overlapping strides, since that might take for ever. */
static void note_fallible(const finder_t *f, size_t task, const ged_operation_t *operation) {
  const ged_kernel_t *kernel = &f->work->launches[task].decoded;
  const Ged__V1__Program *program = f->work->message;
  ged_effects_t *effects = f->effects;
  uint32_t input = operation->inputs[GED_CHECKED_INPUT];
  size_t after = task + 1;
  if (input < kernel->input_count) {
    uint32_t buffer = program->tasks[task]->inputs[input]->buffer;
    if ((uint64_t)ged_checked_count(&kernel->operands[input]) <= program->buffers[buffer]->bytes) {
      after = f->written_after[buffer];
      GED_PUSH(f->arena, &effects->checks, ((ged_early_check_t){task, operation}));
    }
  }
  if (after > effects->decided_after) effects->decided_after = after;
  if (task < effects->first_fallible) effects->first_fallible = task;
}

static void note_writes(const finder_t *f, size_t task) {
  const Ged__V1__Program *program = f->work->message;
  const Ged__V1__Task *message = program->tasks[task];
  for (size_t i = message->n_inputs; ged_task_operand(message, i); i++) {
    uint32_t number = ged_task_operand(message, i)->buffer;
    const Ged__V1__Buffer *buffer = program->buffers[number];
    f->written_after[number] = task + 1;
    if (buffer->space != GED__V1__SPACE__SPACE_VARIABLE || f->assigned[buffer->index]) continue;
    f->assigned[buffer->index] = true;
    GED_PUSH(f->arena, &f->effects->writes, ((ged_first_write_t){task, buffer->index}));
  }
}

static bool is_collective(const ged_device_program_t *work, size_t task) {
  const ged_operation_t *operation = work->launches[task].decoded.operations;
  return operation && ged_op_is(operation->op, GED_COLLECTIVE);
}

static void note_collective(const finder_t *f, const ged_operation_t *operation) {
  const ged_type_t *type = &operation->type;
  uint64_t digest = ged_hash(type->dtype, type->dims, (size_t)type->rank * sizeof(int64_t));
  ged_digests_add(&f->effects->collectives,
                  (ged_group_digest_t){ged_rank_group_of(operation->op, operation->attrs), digest},
                  f->arena);
}

void ged_effects_find(const Ged__V1__Plan *plan, const ged_device_program_t *work,
                      ged_arena_t *arena, ged_effects_t *out) {
  *out = (ged_effects_t){.first_fallible = SIZE_MAX};
  ged_arena_t scratch = {0};
  finder_t f = {work, arena, out, GED_NEW(&scratch, size_t, work->message->n_buffers),
                GED_NEW(&scratch, bool, plan->n_variables)};
  for (size_t task = 0; task < work->message->n_tasks; task++) {
    const ged_kernel_t *kernel = &work->launches[task].decoded;
    if (!kernel->operations) continue;
    for (const ged_operation_t *operation = kernel->operations;
         operation < kernel->operations + kernel->operation_count; operation++)
      if (ged_op_checks_data(operation->op, operation->type.dtype))
        note_fallible(&f, task, operation);
    note_writes(&f, task);
    if (is_collective(work, task)) note_collective(&f, kernel->operations);
  }
  ged_arena_clear(&scratch);
}

size_t ged_next_collective(const ged_device_program_t *work, size_t task) {
  while (task < work->message->n_tasks && !is_collective(work, task)) task++;
  return task;
}

static bool only_counts(const Ged__V1__Program *program) {
  if (program->n_moves || program->n_bindings || ged_program_is_open(program)) return false;
  for (size_t i = 0; i < program->n_buffers; i++)
    if (program->buffers[i]->space != GED__V1__SPACE__SPACE_COUNTER &&
        program->buffers[i]->space != GED__V1__SPACE__SPACE_WEIGHT)
      return false;
  return true;
}

/* The flow control pass makes chains of two such programs at most: `finish`, and then `exit`. */
static bool leads_to_end(const Ged__V1__Plan *plan, uint32_t number, int depth) {
  const Ged__V1__Task *control = ged_program_control(plan->programs[number]);
  if (control && control->n_targets > 2) return false;
  for (size_t i = 0; control && i < control->n_targets; i++) {
    uint32_t next = control->targets[i];
    if (next &&
        !(depth && only_counts(plan->programs[next]) && leads_to_end(plan, next, depth - 1)))
      return false;
  }
  return true;
}

bool ged_program_ends_step(const Ged__V1__Plan *plan, uint32_t number) {
  return leads_to_end(plan, number, 2);
}
