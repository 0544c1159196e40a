/* Reads the tasks of a plan. A task is one entry on a device stream: a kernel launch, an event's
 * record or wait, or a control task, which ends a *program*, a list of tasks (plan.h), and chooses
 * the next.
 *
 * A kernel task's message names its ops, as text that stays valid from one release to the next.
 * Decoding turns it into a ged_kernel_t, with opcodes and types, which is what devices execute.
 * The verifier and the runtime both decode through here, so what runs is what was checked. */
#pragma once
#include "core/ir/kernel.h"
#include "ged/v1/plan.pb-c.h"

/* Decodes a kernel task and checks it against the table of ops (core/ir/op.h): arity, types,
 * shapes, workspace and what may be fused. Where its operands lie is not checked. *out points into
 * `task` and `arena`. */
GED_MUST_USE ged_status_t ged_task_decode(const Ged__V1__Task *task, ged_arena_t *arena,
                                          ged_kernel_t *out);

/* Operand `index` in a kernel's order: inputs, outputs, workspace. NULL past the last. */
static inline const Ged__V1__Operand *ged_task_operand(const Ged__V1__Task *task, size_t index) {
  if (index < task->n_inputs) return task->inputs[index];
  index -= task->n_inputs;
  if (index < task->n_outputs) return task->outputs[index];
  return index == task->n_outputs ? task->workspace : NULL;
}

static inline bool ged_task_is_control(const Ged__V1__Task *task) {
  return task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH ||
         task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE ||
         task->kind == GED__V1__TASK_KIND__TASK_KIND_MODEL_EXIT ||
         task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N ||
         task->kind == GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH;
}

/* The control task that ends a program, or NULL. */
static inline const Ged__V1__Task *ged_program_control(const Ged__V1__Program *program) {
  const Ged__V1__Task *last = program->n_tasks ? program->tasks[program->n_tasks - 1] : NULL;
  return last && ged_task_is_control(last) ? last : NULL;
}

/* The first op of a kernel task if that is a collective, and otherwise GED_OP_COUNT. */
ged_opcode_t ged_task_collective(const Ged__V1__Task *task);
