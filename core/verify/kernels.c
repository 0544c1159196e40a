/* Checks one kernel task: what it computes, and the bytes that it reads and writes. */
#include "core/verify/verifier.h"

static bool is_read_only(const ged_verifier_t *v, const Ged__V1__Buffer *buffer) {
  switch (buffer->space) {
  case GED__V1__SPACE__SPACE_INPUT:
  case GED__V1__SPACE__SPACE_QUEUE: return true;
  case GED__V1__SPACE__SPACE_WEIGHT: return !v->loading;
  case GED__V1__SPACE__SPACE_VARIABLE: return !v->plan->variables[buffer->index]->assigned;
  default: return false;
  }
}

/* The first byte that an operand touches and the one after its last. False if that overflows. */
static bool find_extent(const Ged__V1__Operand *operand, const ged_tensor_t *tensor, int64_t *low,
                        int64_t *high) {
  *low = *high = 0;
  if (ged_type_elements(&tensor->type) == 0) return operand->offset == 0;
  if (operand->offset < 0 || operand->offset > GED_MAX_TENSOR_BYTES) return false;
  *low = *high = operand->offset;
  for (int axis = 0; axis < tensor->type.rank; axis++) {
    int64_t reach;
    if (__builtin_mul_overflow(tensor->strides[axis], tensor->type.dims[axis] - 1, &reach) ||
        reach > GED_MAX_TENSOR_BYTES || reach < -GED_MAX_TENSOR_BYTES)
      return false;
    *(reach < 0 ? low : high) += reach;
  }
  *low *= (int64_t)ged_dtype_size(tensor->type.dtype);
  *high = (*high + 1) * (int64_t)ged_dtype_size(tensor->type.dtype);
  return *low >= 0;
}

/* A set of bytes in a buffer: a range, or with `dims` and `strides` only some of it. */
typedef struct {
  int64_t buffer, low, high, size;
  int64_t dims[GED_MAX_RANK], strides[GED_MAX_RANK];
} part_t;

static part_t describe_part(uint32_t buffer, const ged_tensor_t *tensor, int64_t low,
                            int64_t high) {
  part_t part = {buffer, low, high, (int64_t)ged_dtype_size(tensor->type.dtype)};
  ged_layout_t layout = ged_tensor_layout(tensor);
  if (ged_is_dense(NULL, &tensor->type, &layout)) return part;
  memcpy(part.dims, tensor->type.dims, (size_t)tensor->type.rank * sizeof(int64_t));
  memcpy(part.strides, tensor->strides, (size_t)tensor->type.rank * sizeof(int64_t));
  return part;
}

/* Unless each axis steps forward past all the inner ones, it is taken to. */
static bool overlaps_itself(const ged_tensor_t *tensor) {
  ged_layout_t layout = ged_tensor_layout(tensor);
  int order[GED_MAX_RANK];
  ged_layout_order(NULL, &tensor->type, &layout, order);
  int64_t reach = 0;
  for (int i = tensor->type.rank - 1; i >= 0; i--) {
    int64_t steps = tensor->type.dims[order[i]] - 1, stride = tensor->strides[order[i]];
    if (steps > 0 && stride <= reach) return true;
    reach += steps * stride;
  }
  return false;
}

static ged_status_t check_operand(ged_verifier_t *v, const Ged__V1__Operand *operand,
                                  const ged_tensor_t *tensor, bool written) {
  const Ged__V1__Buffer *buffer = v->program->buffers[operand->buffer];
  bool weight = buffer->space == GED__V1__SPACE__SPACE_WEIGHT;
  bool padded = weight || buffer->space == GED__V1__SPACE__SPACE_ARENA;
  int64_t low, high;
  if (!find_extent(operand, tensor, &low, &high) ||
      (uint64_t)(padded ? ged_target_padded(v->target, high) : high) > buffer->bytes)
    return ged_invalid("it reaches outside \"%s\"", buffer->name);
  uint64_t *valid = &v->valid[operand->buffer];
  if (!written) {
    if (operand->kind == GED__V1__OPERAND_KIND__OPERAND_KIND_CONSTANT && (!weight || v->loading))
      return ged_invalid("\"%s\" is marked constant, and is not", buffer->name);
    if ((uint64_t)high <= *valid) return GED_OK;
    part_t part = describe_part(operand->buffer, tensor, low, high);
    if (ged_map_find(&v->parts, &part, sizeof part)) return GED_OK;
    return ged_invalid("it reads bytes of \"%s\" that nothing has written", buffer->name);
  }
  if (is_read_only(v, buffer))
    return ged_invalid("it writes \"%s\", which is read-only", buffer->name);
  if (high == 0) return GED_OK;
  ged_layout_t layout = ged_tensor_layout(tensor);
  if (ged_is_dense(NULL, &tensor->type, &layout) && (uint64_t)low <= *valid) {
    if ((uint64_t)high > *valid) *valid = (uint64_t)high;
    return GED_OK;
  }
  if (overlaps_itself(tensor)) return ged_invalid("it writes bytes of \"%s\" twice", buffer->name);
  part_t part = describe_part(operand->buffer, tensor, low, high);
  *ged_map_slot(&v->parts, &v->scratch, ged_arena_copy(&v->scratch, &part, sizeof part),
                sizeof part) = v;
  return GED_OK;
}

/* Whether `list` holds, once each, the buffers of the task's operands from `first` to `end`. */
static bool lists_buffers(ged_verifier_t *v, const Ged__V1__Task *task, size_t first, size_t end,
                          const uint32_t *list, size_t count) {
  size_t mark = ++v->mark, distinct = 0;
  for (size_t i = first; i < end; i++) {
    size_t *slot = &v->marks[ged_task_operand(task, i)->buffer];
    distinct += *slot != mark;
    *slot = mark;
  }
  for (size_t i = 0; i < count; i++) {
    if (list[i] >= v->program->n_buffers || v->marks[list[i]] != mark) return false;
    v->marks[list[i]] = 0;
  }
  return count == distinct;
}

/* A kernel may overwrite an input only where each element stays in its place: in an elementwise
 * kernel, as a ref op's first input, or as a part of a concatenation. */
static ged_status_t check_in_place(const Ged__V1__Task *task, const ged_kernel_t *kernel,
                                   size_t output) {
  const Ged__V1__Operand *written = ged_task_operand(task, output);
  const ged_tensor_t *to = &kernel->operands[output];
  ged_opcode_t op = kernel->operations->op;
  int64_t offset = written->offset;
  for (size_t i = 0; i < task->n_inputs; i++) {
    const ged_tensor_t *from = &kernel->operands[i];
    bool joins = op == GED_OP_CONCAT && output == task->n_inputs;
    if (task->inputs[i]->buffer == written->buffer && ged_type_elements(&from->type)) {
      ged_layout_t a = ged_tensor_layout(from), b = ged_tensor_layout(to);
      bool allowed = ged_op_is(op, GED_ELEMENTWISE) || (ged_op_is(op, GED_REF) && i == 0);
      if (!(joins || (allowed && ged_same_type(&from->type, &to->type))) ||
          task->inputs[i]->offset != offset || !ged_same_strides(&from->type, &a, &b))
        return ged_invalid("it overwrites its own input %zu", i);
    }
    int64_t axis = joins ? kernel->operations->attrs[0].ints[0] : -1;
    if (joins && ged_type_elements(&to->type)) offset += from->type.dims[axis] * to->strides[axis];
  }
  return GED_OK;
}

ged_status_t ged_verify_kernel(ged_verifier_t *v, const Ged__V1__Task *task, ged_arena_t *scratch) {
  ged_kernel_t kernel;
  GED_TRY(ged_task_decode(task, scratch, &kernel));
  size_t count = 0, inputs = task->n_inputs;
  for (const Ged__V1__Operand *operand; (operand = ged_task_operand(task, count)); count++) {
    GED_TRY(ged_status_wrap(check_operand(v, operand, &kernel.operands[count], count >= inputs),
                            "operand %zu", count));
    if (count >= inputs) GED_TRY(check_in_place(task, &kernel, count));
  }
  if (!lists_buffers(v, task, 0, inputs, task->reads, task->n_reads) ||
      !lists_buffers(v, task, inputs, count, task->writes, task->n_writes) ||
      task->n_writes != count - inputs)
    return ged_invalid("its reads and writes are not its operands' buffers");
  return GED_OK;
}
