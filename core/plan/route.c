#include "core/plan/route.h"

#include "core/plan/task.h"

enum {
  SMALL = 64,  /* Bytes: a number's buffer, with any target's padding. */
  VALUES = 32, /* Of a kernel that is computed. */
  MAX_WORK = 1 << 24,
};

typedef struct {
  bool known;
  ged_dtype_t dtype;
  int64_t value;
} number_t;

/* A kernel, with the ops of its steps. */
typedef struct {
  const Ged__V1__Task *task;
  const ged_opcode_t *ops;
} kernel_t;

/* Of a program, what can change a number. */
typedef struct {
  number_t *buffers; /* NULL until it first starts. */
  GED_VEC(const Ged__V1__Move *) moves;
  GED_VEC(kernel_t) kernels;
} digest_t;

typedef struct {
  const Ged__V1__Plan *plan;
  ged_arena_t *arena;
  number_t *slots;
  digest_t *digests;
  const Ged__V1__Program *program; /* The one at hand, and its digest. */
  digest_t *digest;
} walker_t;

static bool holds_one(const int64_t *dims, size_t rank) {
  while (rank && dims[rank - 1] == 1) rank--;
  return rank == 0;
}

static bool is_number(const walker_t *w, const Ged__V1__Operand *operand) {
  ged_dtype_t dtype = (ged_dtype_t)operand->dtype;
  return (dtype == GED_I64 || dtype == GED_I32 || dtype == GED_BOOL) && operand->offset == 0 &&
         !operand->open_offset && !operand->n_open_dims &&
         holds_one(operand->dims, operand->n_dims) &&
         w->program->buffers[operand->buffer]->bytes <= SMALL;
}

static number_t *cell(const walker_t *w, uint32_t buffer) {
  const Ged__V1__Buffer *described = w->program->buffers[buffer];
  return described->space == GED__V1__SPACE__SPACE_SLOT ? &w->slots[described->index]
                                                        : &w->digest->buffers[buffer];
}

/* An element of a buffer in the weight region, if that is a constant. */
static number_t read_constant(const walker_t *w, const Ged__V1__Operand *operand, int64_t element) {
  const Ged__V1__Buffer *buffer = w->program->buffers[operand->buffer];
  const ProtobufCBinaryData *constants = &w->plan->constants;
  ged_dtype_t dtype = (ged_dtype_t)operand->dtype;
  uint64_t offset = buffer->offset + (uint64_t)element * ged_dtype_size(dtype);
  if (offset + ged_dtype_size(dtype) > constants->len) return (number_t){0};
  int64_t bytes = 0;
  memcpy(&bytes, constants->data + offset, ged_dtype_size(dtype));
  return (number_t){true, dtype, ged_get_int(dtype, &bytes, 0)};
}

static bool is_weight(const walker_t *w, const Ged__V1__Operand *operand) {
  return w->program->buffers[operand->buffer]->space == GED__V1__SPACE__SPACE_WEIGHT;
}

static number_t read_number(const walker_t *w, const Ged__V1__Operand *operand) {
  if (!is_number(w, operand)) return (number_t){0};
  if (is_weight(w, operand)) return read_constant(w, operand, 0);
  const number_t *number = cell(w, operand->buffer);
  return number->dtype == (ged_dtype_t)operand->dtype ? *number : (number_t){0};
}

/* A Gather from a constant vector, such as a pipeline's schedule. */
static number_t look_up(const walker_t *w, const Ged__V1__Task *task, const Ged__V1__Step *step,
                        number_t index) {
  if (step->inputs[0] >= task->n_inputs || !index.known) return (number_t){0};
  const Ged__V1__Operand *table = task->inputs[step->inputs[0]];
  bool plain = is_weight(w, table) && (ged_dtype_t)table->dtype == GED_I64 && table->n_dims == 1 &&
               table->offset == 0 && table->n_strides == 1 && table->strides[0] == 1 &&
               !table->open_offset && !table->n_open_dims;
  return plain && 0 <= index.value && index.value < table->dims[0]
             ? read_constant(w, table, index.value)
             : (number_t){0};
}

/* Only what a loop's counter needs. A result that might have wrapped is unknown. */
static number_t compute(ged_opcode_t op, const Ged__V1__Step *step, number_t a, number_t b) {
  number_t result = a;
  result.known &= b.known;
  switch (result.known ? op : GED_OP_COUNT) {
  case GED_OP_COPY: return result;
  case GED_OP_LESS: return (number_t){true, GED_BOOL, a.value < b.value};
  case GED_OP_NOT: return (number_t){a.dtype == GED_BOOL, GED_BOOL, !a.value};
  case GED_OP_ADD:
    result.known = a.dtype == GED_I64 && !__builtin_add_overflow(a.value, b.value, &result.value);
    return result;
  case GED_OP_MUL:
    result.known = a.dtype == GED_I64 && !__builtin_mul_overflow(a.value, b.value, &result.value);
    return result;
  case GED_OP_CAST:
    if (a.dtype != GED_BOOL || !step->n_attributes || !step->attributes[0]->n_ints)
      return (number_t){0};
    result.dtype = (ged_dtype_t)step->attributes[0]->ints[0];
    result.known = result.dtype == GED_I32 || result.dtype == GED_I64;
    return result;
  default: return (number_t){0};
  }
}

static void run_kernel(const walker_t *w, const kernel_t *kernel) {
  const Ged__V1__Task *task = kernel->task;
  number_t values[VALUES];
  size_t count = task->n_inputs + task->n_steps <= VALUES ? task->n_inputs : 0;
  for (size_t i = 0; i < count; i++) values[i] = read_number(w, task->inputs[i]);
  for (size_t i = 0; count && i < task->n_steps; i++, count++) {
    const Ged__V1__Step *step = task->steps[i];
    ged_opcode_t op = kernel->ops[i];
    if (op == GED_OP_COUNT || ged_ops[op].result_count != 1 || step->n_inputs == 0 ||
        step->inputs[0] >= count || step->inputs[step->n_inputs - 1] >= count)
      break;
    number_t last = values[step->inputs[step->n_inputs - 1]];
    values[count] = op == GED_OP_GATHER ? look_up(w, task, step, last)
                                        : compute(op, step, values[step->inputs[0]], last);
  }
  for (size_t i = 0; i < task->n_outputs; i++) {
    bool computed =
        i < task->n_results && task->results[i] < count && is_number(w, task->outputs[i]);
    *cell(w, task->outputs[i]->buffer) = computed ? values[task->results[i]] : (number_t){0};
  }
}

static void make_digest(const walker_t *w) {
  const Ged__V1__Program *program = w->program;
  w->digest->buffers = GED_NEW(w->arena, number_t, program->n_buffers + 1);
  for (size_t i = 0; i < program->n_moves; i++) {
    const Ged__V1__TensorInfo *slot = w->plan->slots[program->moves[i]->target];
    bool large = false;
    for (size_t axis = 0; axis < slot->n_dims; axis++) large |= slot->dims[axis] > 1;
    if (!large) GED_PUSH(w->arena, &w->digest->moves, program->moves[i]);
  }
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    bool matters = false;
    for (size_t j = 0; j < task->n_outputs; j++)
      matters |= program->buffers[task->outputs[j]->buffer]->bytes <= SMALL;
    if (!matters) continue;
    ged_opcode_t *ops = GED_NEW(w->arena, ged_opcode_t, task->n_steps);
    for (size_t j = 0; j < task->n_steps; j++) ops[j] = ged_op_find(task->steps[j]->op);
    GED_PUSH(w->arena, &w->digest->kernels, (kernel_t){task, ops});
  }
}

/* Returns the work that it took. */
static size_t run_program(walker_t *w, uint32_t number) {
  w->program = w->plan->programs[number];
  digest_t *digest = w->digest = &w->digests[number];
  if (!digest->buffers) make_digest(w);
  for (size_t i = 0; i < digest->moves.size; i++) {
    const Ged__V1__Move *move = digest->moves.data[i];
    w->slots[move->target] =
        move->kind == GED__V1__MOVE_KIND__MOVE_KIND_TAKE ? w->slots[move->source] : (number_t){0};
  }
  size_t work = 1 + digest->moves.size;
  for (size_t i = 0; i < digest->kernels.size; i++) {
    run_kernel(w, &digest->kernels.data[i]);
    work += digest->kernels.data[i].task->n_outputs;
  }
  return work;
}

bool ged_plan_route(const Ged__V1__Plan *plan, size_t gear, ged_arena_t *arena, ged_route_t *out) {
  walker_t w = {plan, arena, GED_NEW(arena, number_t, plan->n_slots),
                GED_NEW(arena, digest_t, plan->n_programs)};
  *out = (ged_route_t){0};
  for (size_t next = 0, work = 0; work < MAX_WORK;) {
    GED_PUSH(arena, out, (uint32_t)next);
    work += run_program(&w, (uint32_t)next);
    const Ged__V1__Task *control = ged_program_control(w.program);
    if (!control || control->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH ||
        control->kind == GED__V1__TASK_KIND__TASK_KIND_MODEL_EXIT)
      return true;
    number_t index = {control->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE};
    if (control->kind == GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH)
      index = read_number(&w, control->inputs[0]);
    if (control->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N)
      index = (number_t){true, .value = (int64_t)gear};
    if (!index.known) return false;
    next = control->targets[(uint64_t)index.value < control->n_targets ? (size_t)index.value
                                                                       : control->n_targets - 1];
  }
  return false;
}
