#include "runtime/exec/transaction.h"

#include "core/base/clock.h"
#include "core/ir/data_checks.h"
#include "core/plan/tensor_info.h"

enum {
  /* A program that takes less is not worth cancelling: measured, and in flops until then. The
   * second is far less, because the estimate may be far too low. */
  BRIEF_NS = 250 * 1000 * 1000,
  BRIEF_COST = 100 * 1000 * 1000,
  FLOPS_PER_NS = 100,
  NS_PER_SPARE_BYTE = 20, /* A hundredth of the time, at 5 GB/s. */
  LIGHT_BYTES = 1 << 20,  /* Copying or checking more is not for a device's thread. */
};

void ged_transaction_init(ged_transaction_t *transaction, ged_frame_t *frame, ged_arena_t *arena) {
  size_t count = frame->plan->n_variables;
  *transaction =
      (ged_transaction_t){frame, GED_NEW(arena, ged_region_t, count), GED_NEW(arena, bool, count)};
}

void ged_transaction_destroy(ged_transaction_t *transaction) {
  for (size_t i = 0; i < transaction->frame->plan->n_variables; i++)
    ged_region_free(transaction->frame->device, &transaction->copies[i]);
}

size_t ged_transaction_bytes(const ged_transaction_t *transaction) {
  size_t bytes = 0;
  for (size_t i = 0; i < transaction->frame->plan->n_variables; i++)
    bytes += transaction->copies[i].bytes;
  return bytes;
}

static void forget_copies(ged_transaction_t *t) {
  if (t->saved_count) memset(t->saved, 0, t->frame->plan->n_variables * sizeof *t->saved);
  t->saved_count = 0;
}

void ged_transaction_begin(ged_transaction_t *transaction) {
  forget_copies(transaction);
  transaction->state = GED_STEP_OPEN;
  transaction->unconfirmed = false;
  transaction->collectives.size = 0;
  transaction->timed = NULL;
}

static size_t variable_bytes(const ged_transaction_t *t, uint32_t variable) {
  return ged_tensor_info_bytes(t->frame->plan->variables[variable]->info);
}

static ged_status_t copy_variable(ged_transaction_t *t, uint32_t variable) {
  ged_frame_t *frame = t->frame;
  ged_region_t *copy = &t->copies[variable];
  size_t bytes = variable_bytes(t, variable);
  GED_TRY(copy->base && bytes < LIGHT_BYTES ? ged_frame_synchronize(frame)
                                            : ged_frame_block(frame));
  if (!copy->base)
    GED_TRY(ged_region_alloc_in(frame->placements[variable].home, bytes,
                                "a copy by which to undo a failed step", copy));
  return ged_region_copy(copy, 0, frame->variables[variable], bytes);
}

static ged_status_t save(ged_transaction_t *t, uint32_t variable) {
  if (t->saved[variable]) return GED_OK;
  GED_TRY(ged_status_wrap(copy_variable(t, variable), "variable \"%s\"",
                          t->frame->plan->variables[variable]->info->name));
  t->saved[variable] = true;
  t->saved_count++;
  return GED_OK;
}

ged_status_t ged_transaction_back_up(ged_transaction_t *transaction, const ged_program_t *program,
                                     size_t end) {
  const ged_effects_t *effects = &program->effects;
  for (size_t i = 0; i < effects->writes.size && effects->writes.data[i].task < end; i++)
    GED_TRY(save(transaction, effects->writes.data[i].variable));
  transaction->unconfirmed |= effects->first_fallible < end;
  return GED_OK;
}

/* How much may be copied only so that a program can be cancelled for longer. 0 if it is brief. */
static double spare_bytes(const ged_program_t *program) {
  if (program->fastest_ns ? program->fastest_ns < BRIEF_NS : program->cost < BRIEF_COST) return 0;
  double ns = program->fastest_ns ? (double)program->fastest_ns : program->cost / FLOPS_PER_NS;
  return LIGHT_BYTES + ns / NS_PER_SPARE_BYTE;
}

/* Moves the point on, up to the first write whose copy exceeds `spare` or is refused. */
static ged_status_t postpone(ged_transaction_t *t, const ged_program_t *program, double spare,
                             size_t *point) {
  const ged_effects_t *effects = &program->effects;
  for (size_t i = 0; i < effects->writes.size; i++) {
    const ged_first_write_t *write = &effects->writes.data[i];
    if (write->task < *point) continue;
    *point = write->task;
    spare -= (double)variable_bytes(t, write->variable);
    if (spare < 0) return GED_OK;
    ged_status_t status = save(t, write->variable);
    if (ged_status_code(status) == GED_RESOURCE_EXHAUSTED) {
      ged_status_free(status);
      return GED_OK;
    }
    GED_TRY(status);
  }
  *point = program->work.message->n_tasks;
  return GED_OK;
}

/* An accelerator's kernels cannot be cancelled. But its calls may be refused, so it commits no
 * sooner than it must. */
ged_status_t ged_transaction_choose_commit_point(ged_transaction_t *transaction,
                                                 ged_program_t *program, size_t *out_point) {
  bool accelerated = ged_is_accelerator(transaction->frame->device);
  double spare = accelerated ? 0 : spare_bytes(program);
  size_t point = program->effects.decided_after;
  GED_TRY(ged_transaction_back_up(transaction, program, point));
  if (accelerated || spare > 0) GED_TRY(postpone(transaction, program, spare, &point));
  transaction->unconfirmed |= program->effects.first_fallible < point;
  transaction->timed = spare > 0 ? program : NULL;
  if (transaction->timed) transaction->started_ns = ged_now_ns();
  transaction->state = GED_STEP_AT_COMMIT_POINT;
  *out_point = point;
  return GED_OK;
}

/* Checks in a copy of the buffer, if the host cannot read it where it is. */
static ged_status_t run_early_check(const ged_frame_t *frame, const ged_program_t *program,
                                    const ged_early_check_t *check, ged_arena_t *scratch) {
  const ged_device_program_t *work = &program->work;
  const Ged__V1__Operand *operand =
      work->message->tasks[check->task]->inputs[check->operation->inputs[GED_CHECKED_INPUT]];
  ged_region_t buffer = ged_program_buffer(program, frame, operand->buffer);
  GED_TRY(buffer.bytes < LIGHT_BYTES ? ged_frame_synchronize(frame) : ged_frame_block(frame));
  void *values = buffer.base;
  if (buffer.memory && buffer.memory->transfers) {
    GED_TRY(ged_arena_try_alloc(scratch, buffer.bytes, "checking its indices", &values));
    GED_TRY(ged_region_read(&buffer, 0, values, buffer.bytes));
  }
  if (!values) return GED_OK; /* The caller's tensor is empty. */
  size_t offset = operand->offset * ged_dtype_size((ged_dtype_t)operand->dtype);
  return ged_check_data(&work->launches[check->task].decoded, check->operation,
                        (char *)values + offset);
}

ged_status_t ged_transaction_check(ged_transaction_t *transaction, const ged_program_t *program,
                                   size_t point) {
  const ged_frame_t *frame = transaction->frame;
  if (transaction->unconfirmed) GED_TRY(ged_frame_synchronize(frame));
  for (size_t i = 0; i < program->effects.checks.size; i++) {
    const ged_early_check_t *check = &program->effects.checks.data[i];
    if (check->task < point) continue;
    const Ged__V1__Task *task = program->work.message->tasks[check->task];
    ged_arena_t scratch = {.budget = frame->device->budget};
    ged_status_t status = run_early_check(frame, program, check, &scratch);
    ged_arena_clear(&scratch);
    GED_TRY(ged_status_wrap(status, "node \"%s\" (%s)", task->node, task->steps[0]->op));
  }
  return GED_OK;
}

void ged_transaction_end(ged_transaction_t *transaction) {
  ged_program_t *program = transaction->timed;
  if (program) {
    int64_t ns = ged_now_ns() - transaction->started_ns + 1;
    if (!program->fastest_ns || ns < program->fastest_ns) program->fastest_ns = ns;
  }
  transaction->state = GED_STEP_IDLE;
}

bool ged_transaction_roll_back(ged_transaction_t *transaction) {
  const ged_frame_t *frame = transaction->frame;
  bool whole = transaction->state != GED_STEP_COMMITTED;
  bool undoes = whole && transaction->state != GED_STEP_IDLE;
  for (uint32_t i = 0; undoes && i < frame->plan->n_variables; i++) {
    if (!transaction->saved[i]) continue;
    ged_status_t status = ged_region_copy(frame->variables[i], 0, &transaction->copies[i],
                                          variable_bytes(transaction, i));
    whole &= !status;
    ged_status_free(status);
  }
  transaction->state = GED_STEP_IDLE;
  return whole;
}
