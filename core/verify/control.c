/* Checks what a program does when it starts, and the control task that ends it. */
#include "core/plan/tensor_info.h"
#include "core/verify/verifier.h"

/* Whether a tensor could be the other's entries along its first `skipped` axes. */
static bool may_be(const Ged__V1__TensorInfo *part, const Ged__V1__TensorInfo *whole,
                   size_t skipped) {
  bool fits = part->dtype == whole->dtype && part->n_dims + skipped == whole->n_dims;
  for (size_t axis = 0; fits && axis < part->n_dims; axis++)
    fits = whole->dims[axis + skipped] < 0 || whole->dims[axis + skipped] == part->dims[axis];
  return fits;
}

static ged_status_t check_move(const ged_verifier_t *v, const Ged__V1__Move *move) {
  const Ged__V1__Plan *plan = v->plan;
  if (move->kind < GED__V1__MOVE_KIND__MOVE_KIND_TAKE ||
      move->kind > GED__V1__MOVE_KIND__MOVE_KIND_UNSTASH)
    return ged_invalid("it is of no known kind");
  bool takes = move->kind == GED__V1__MOVE_KIND__MOVE_KIND_TAKE;
  bool clears = move->kind == GED__V1__MOVE_KIND__MOVE_KIND_CLEAR;
  if (move->target >= plan->n_slots || move->source >= plan->n_slots ||
      (ged_move_has_source(move) && move->source == move->target))
    return ged_invalid("it needs a slot, and another to read");
  if (v->instance) return GED_OK;
  if (ged_move_uses_stash(move) != ged_is_stash(v, move->target) ||
      (ged_move_has_source(move) && ged_is_stash(v, move->source)))
    return ged_invalid("stashes have moves of their own");
  if (ged_move_uses_stash(move)) return GED_OK;
  if (ged_is_swapped_slot(v, move->target) || (!clears && ged_is_swapped_slot(v, move->source)))
    return ged_invalid("its slots cannot be in swap memory");
  const Ged__V1__TensorInfo *source = plan->slots[move->source];
  const Ged__V1__TensorInfo *target = plan->slots[move->target];
  if (!takes && (target->n_dims == 0 || target->dims[0] >= 0))
    return ged_invalid("\"%s\" has no open axis 0", target->name);
  if (clears || may_be(source, target, !takes)) return GED_OK;
  return ged_invalid("\"%s\" does not fit \"%s\"", source->name, target->name);
}

static ged_status_t check_binding(const ged_verifier_t *v, const Ged__V1__Binding *binding) {
  const Ged__V1__TensorInfo *info = ged_declared(v, binding->space, binding->index);
  if (binding->symbol >= v->plan->n_symbols) return ged_invalid("it names no symbol");
  if (!info || binding->space == GED__V1__SPACE__SPACE_OUTPUT)
    return ged_invalid("it names no input, queue tensor or slot");
  if (binding->space == GED__V1__SPACE__SPACE_SLOT &&
      (ged_is_swapped_slot(v, binding->index) || ged_is_stash(v, binding->index)))
    return ged_invalid("its slot cannot be in swap memory, or a stash");
  ged_type_t type = ged_tensor_info_type(info);
  bool exists = binding->element ? ged_dtype_in(type.dtype, GED_INTEGERS | GED_BOOLS) &&
                                       !ged_tensor_info_open(info) &&
                                       binding->position < ged_type_elements(&type)
                                 : binding->position < info->n_dims;
  if (exists) return GED_OK;
  return ged_invalid("\"%s\" has no %s %u", info->name, binding->element ? "integer" : "axis",
                     binding->position);
}

ged_status_t ged_verify_start(const ged_verifier_t *v) {
  const Ged__V1__Program *program = v->program;
  if (v->loading && (program->n_moves || program->n_bindings || v->open))
    return ged_invalid("loading knows no slot and no symbol");
  for (size_t i = 0; i < program->n_moves; i++)
    GED_TRY(ged_status_wrap(check_move(v, program->moves[i]), "move %zu", i));
  for (size_t i = 0; i < program->n_bindings; i++)
    GED_TRY(ged_status_wrap(check_binding(v, program->bindings[i]), "binding %zu", i));
  return GED_OK;
}

/* The buffer whose first element an operand is, or NULL. */
static const Ged__V1__Buffer *scalar_in(const ged_verifier_t *v, const Ged__V1__Operand *operand) {
  return operand->offset || operand->open_offset ? NULL : v->program->buffers[operand->buffer];
}

static bool reads_counter(const ged_verifier_t *v, const Ged__V1__Operand *operand) {
  const Ged__V1__Buffer *buffer = scalar_in(v, operand);
  return buffer && buffer->space == GED__V1__SPACE__SPACE_COUNTER;
}

static bool reads_label(const ged_verifier_t *v, const Ged__V1__Operand *operand) {
  const Ged__V1__Buffer *buffer = scalar_in(v, operand);
  if (!buffer || buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP ||
      (buffer->space != GED__V1__SPACE__SPACE_SLOT && buffer->space != GED__V1__SPACE__SPACE_INPUT))
    return false;
  const Ged__V1__TensorInfo *info = ged_declared(v, buffer->space, buffer->index);
  ged_dtype_t dtype = (ged_dtype_t)info->dtype;
  return info->n_dims == 0 && info->dtype == operand->dtype &&
         (dtype == GED_I32 || dtype == GED_I64 || dtype == GED_BOOL);
}

static ged_status_t check_choice(const ged_verifier_t *v, const Ged__V1__Task *task,
                                 size_t *out_targets) {
  switch (task->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH:
    *out_targets = 2;
    if (task->n_inputs == 2 && reads_counter(v, task->inputs[0]) &&
        reads_counter(v, task->inputs[1]))
      return GED_OK;
    return ged_invalid("a switch compares two counters");
  case GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH:
    *out_targets = task->n_targets ? task->n_targets : 1;
    if (task->n_inputs == 1 && reads_label(v, task->inputs[0])) return GED_OK;
    return ged_invalid("a label switch reads one scalar of INT32, INT64 or BOOL");
  case GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N:
    *out_targets = v->plan->n_gears;
    if (v->number == 0 && v->plan->n_gears) return GED_OK;
    return ged_invalid("only the step of a plan with gears chooses among them");
  default: *out_targets = task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE; return GED_OK;
  }
}

/* Only a label switch goes back within a step, and only the step's loop starts the step again: so
 * each cycle is a While or that loop. Control never passes from one gear to another. */
static bool may_start(const ged_verifier_t *v, const Ged__V1__Task *task, size_t index) {
  uint32_t target = task->targets[index];
  bool by_label = task->kind == GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH;
  bool by_gear = task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N;
  if (target == 0) return !by_label && !by_gear;
  if (target >= v->plan->n_programs || (target <= v->number && !by_label)) return false;
  char label[32];
  snprintf(label, sizeof label, "Batch_%zu", index);
  const Ged__V1__Program *next = v->plan->programs[target];
  return next->role == GED__V1__ROLE__ROLE_BRANCH &&
         strcmp(next->batch_label, by_gear ? label : v->program->batch_label) == 0;
}

ged_status_t ged_verify_control(const ged_verifier_t *v, const Ged__V1__Task *task) {
  if (v->loading || task != v->program->tasks[v->program->n_tasks - 1])
    return ged_invalid("a control task must end the step or a branch");
  size_t targets;
  GED_TRY(check_choice(v, task, &targets));
  if (task->n_targets != targets) return ged_invalid("it needs %zu targets", targets);
  for (size_t i = 0; i < targets; i++)
    if (!may_start(v, task, i)) return ged_invalid("it cannot start program %u", task->targets[i]);
  return GED_OK;
}
