#include "core/plan/task.h"

#include <inttypes.h>

#include "core/ir/fused_sums.h"

typedef struct {
  const Ged__V1__Task *task;
  ged_arena_t *arena;
  ged_type_t *values;
  size_t value_count;
} decoder_t;

static ged_status_t decode_operand(const Ged__V1__Operand *operand, ged_tensor_t *out) {
  GED_TRY(ged_type_make(operand->dtype, operand->dims, operand->n_dims, &out->type));
  if (operand->n_strides != operand->n_dims) return ged_invalid("it needs a stride for each axis");
  for (size_t axis = 0; axis < operand->n_strides; axis++) {
    out->strides[axis] = operand->strides[axis];
    if (out->strides[axis] > GED_MAX_TENSOR_BYTES || out->strides[axis] < -GED_MAX_TENSOR_BYTES)
      return ged_invalid("its stride %" PRId64 " is too large", out->strides[axis]);
  }
  return GED_OK;
}

static ged_status_t decode_attrs(const Ged__V1__Step *message, ged_operation_t *step) {
  const ged_op_t *op = &ged_ops[step->op];
  size_t count = (size_t)ged_op_attr_count(step->op);
  if (message->n_attributes > count || message->n_attributes + ged_op_has_group(step->op) < count)
    return ged_invalid("%s cannot take %zu attributes", op->name, message->n_attributes);
  for (size_t i = 0; i < message->n_attributes; i++) {
    const Ged__V1__StepAttribute *attr = message->attributes[i];
    if (strcmp(attr->name, op->attrs[i].name) != 0 || attr->n_ints > GED_MAX_RANK)
      return ged_invalid("attribute %zu of %s is not its %s", i, op->name, op->attrs[i].name);
    step->attrs[i] = (ged_attr_t){attr->ints, (int)attr->n_ints, attr->real};
  }
  return GED_OK;
}

static ged_status_t check_workspace(const Ged__V1__Operand *workspace, const ged_call_t *call) {
  if (!ged_ops[call->op].workspace) return GED_OK;
  int64_t bytes = ged_ops[call->op].workspace(call);
  if (workspace && workspace->dtype == GED__V1__DATA_TYPE__UINT8 && workspace->n_dims == 1 &&
      workspace->dims[0] >= bytes && workspace->offset == 0)
    return GED_OK;
  return ged_invalid("it needs a workspace of %" PRId64 " bytes", bytes);
}

static ged_status_t decode_step(decoder_t *d, const Ged__V1__Step *message, ged_operation_t *step) {
  *step = (ged_operation_t){ged_op_find(message->op), {{0}}, message->inputs, message->n_inputs};
  if (step->op == GED_OP_COUNT || ged_ops[step->op].view || ged_op_lacks_kernel(step->op))
    return ged_invalid("there is no kernel \"%s\"", message->op);
  GED_TRY(decode_attrs(message, step));
  const ged_type_t **types = GED_NEW(d->arena, const ged_type_t *, step->input_count);
  for (size_t i = 0; i < step->input_count; i++) {
    if (step->inputs[i] >= d->value_count) return ged_invalid("input %zu is not defined yet", i);
    types[i] = &d->values[step->inputs[i]];
  }
  ged_call_t call = {step->op, types, step->input_count, step->attrs, NULL};
  GED_TRY(ged_op_infer(&call, &d->values[d->value_count]));
  step->type = d->values[d->value_count];
  d->value_count += (size_t)ged_ops[step->op].result_count;
  return check_workspace(d->task->workspace, &call);
}

/* A step that is not elementwise reads the first inputs, in order, and is computed into the first
 * output, where any epilogue finds it. */
static ged_status_t check_leader(const ged_kernel_t *kernel) {
  const ged_operation_t *leader = kernel->operations;
  for (size_t i = 0; i < leader->input_count; i++)
    if (leader->inputs[i] != i) return ged_invalid("its first step takes the inputs out of order");
  if (kernel->operation_count > 1)
    return ged_op_is(leader->op, GED_TAKES_EPILOGUE) &&
                   ged_same_type(&leader->type, &kernel->operands[kernel->input_count].type)
               ? GED_OK
               : ged_invalid("%s cannot lead this fusion group", ged_ops[leader->op].name);
  bool whole = leader->input_count == kernel->input_count &&
               kernel->output_count == (size_t)ged_ops[leader->op].result_count;
  for (size_t i = 0; whole && i < kernel->output_count; i++)
    whole = kernel->results[i] == kernel->input_count + i;
  return whole ? GED_OK : ged_invalid("its operands are not those of its op");
}

/* Whether the last step is a sum of an elementwise one, into the last output and no other. */
static bool ends_in_sum(const ged_kernel_t *kernel) {
  size_t last = kernel->operation_count - 1;
  const ged_operation_t *sum = &kernel->operations[last];
  if (!ged_is_sum(sum->op) || sum->type.dtype != GED_F32 || sum->inputs[0] < kernel->input_count ||
      sum->inputs[0] >= kernel->input_count + last ||
      !ged_op_is(kernel->operations[sum->inputs[0] - kernel->input_count].op, GED_ELEMENTWISE))
    return false;
  for (size_t i = 0; i < kernel->output_count; i++)
    if ((kernel->results[i] == kernel->input_count + last) != (i == kernel->output_count - 1))
      return false;
  return kernel->output_count > 1 || ged_op_is(kernel->operations->op, GED_ELEMENTWISE);
}

static ged_status_t check_structure(const ged_kernel_t *kernel) {
  bool led = !ged_op_is(kernel->operations->op, GED_ELEMENTWISE);
  if (led) GED_TRY(check_leader(kernel));
  if (led && kernel->operation_count == 1) return GED_OK;
  if (kernel->input_count + kernel->output_count > GED_MAX_FUSED_OPERANDS)
    return ged_invalid("it has more than %d operands", GED_MAX_FUSED_OPERANDS);
  for (size_t i = led, end = kernel->operation_count - ends_in_sum(kernel); i < end; i++)
    if (!ged_op_is(kernel->operations[i].op, GED_ELEMENTWISE) ||
        !ged_same_shape(&kernel->operations[i].type, &kernel->operations->type))
      return ged_invalid("step %zu cannot be fused with the first", i);
  return GED_OK;
}

ged_status_t ged_task_decode(const Ged__V1__Task *task, ged_arena_t *arena, ged_kernel_t *out) {
  if (task->n_steps == 0 || task->n_steps > GED_MAX_FUSED_OPS)
    return ged_invalid("it has %zu steps, and needs 1 to %d", task->n_steps, GED_MAX_FUSED_OPS);
  if (task->n_outputs == 0 || task->n_results != task->n_outputs)
    return ged_invalid("it has %zu results for %zu outputs", task->n_results, task->n_outputs);
  ged_tensor_t *operands = GED_NEW(arena, ged_tensor_t, task->n_inputs + task->n_outputs + 1);
  for (size_t i = 0; ged_task_operand(task, i); i++)
    GED_TRY(
        ged_status_wrap(decode_operand(ged_task_operand(task, i), &operands[i]), "operand %zu", i));

  decoder_t d = {task, arena,
                 GED_NEW(arena, ged_type_t, task->n_inputs + task->n_steps * GED_MAX_RESULTS)};
  for (; d.value_count < task->n_inputs; d.value_count++)
    d.values[d.value_count] = operands[d.value_count].type;
  ged_operation_t *steps = GED_NEW(arena, ged_operation_t, task->n_steps);
  for (size_t i = 0; i < task->n_steps; i++)
    GED_TRY(ged_status_wrap(decode_step(&d, task->steps[i], &steps[i]), "step %zu", i));
  for (size_t i = 0; i < task->n_outputs; i++)
    if (task->results[i] < task->n_inputs || task->results[i] >= d.value_count ||
        !ged_same_type(&d.values[task->results[i]], &operands[task->n_inputs + i].type))
      return ged_invalid("output %zu is not of the type of a step's result", i);
  *out = (ged_kernel_t){steps,          task->n_steps,   operands,
                        task->n_inputs, task->n_outputs, task->results};
  return check_structure(out);
}

ged_opcode_t ged_task_collective(const Ged__V1__Task *task) {
  if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL || task->n_steps == 0) return GED_OP_COUNT;
  ged_opcode_t op = ged_op_find(task->steps[0]->op);
  return op != GED_OP_COUNT && ged_op_is(op, GED_COLLECTIVE) ? op : GED_OP_COUNT;
}
