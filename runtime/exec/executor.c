/* The executor: runs a rank's programs one after another, as their control tasks direct.
 *
 * On the host, the kernel thread that finishes a program starts the next. If that would take long,
 * for a new instance or more memory, it hands the start to the thread that called, so that other
 * contexts' streams go on. On an accelerator one thread queues programs, and whole steps, ahead of
 * the device. It waits only for a value that decides what comes next, or when the staging is full.
 *
 * The last program of a step that assigns is submitted in ranges, around its commit point: see
 * runtime/exec/commit.c. A rank waits there for the other ranks' votes as it would in a collective.
 */
#include "core/base/clock.h"
#include "core/plan/tensor_info.h"
#include "runtime/exec/commit.h"

/* Room for the spans of programs that run again within a step. More would not fit in a trace. */
enum { REPEATED_SPANS = 100 * 1000 };

typedef ged_progress_t run_t;

/* After GED_WOULD_BLOCK, another call goes on where this one stopped. */
static ged_status_t start(run_t *run) {
  ged_frame_t *frame = &run->rank->frame;
  const Ged__V1__Program *message = run->loaded->message;
  for (; run->moves_made < message->n_moves; run->moves_made++)
    GED_TRY(ged_frame_move(frame, message->moves[run->moves_made]));
  for (size_t i = 0; i < message->n_bindings; i++)
    GED_TRY(ged_frame_bind(frame, message->bindings[i]));
  ged_program_t *program = &run->loaded->prepared;
  if (run->loaded->template)
    GED_TRY(ged_instances_find(&run->rank->instances, run->loaded->template, run->loop->cancel,
                               &program));
  GED_TRY(ged_program_reserve(program, frame));
  run->program = program;
  return GED_OK;
}

/* The plan's counters hold these, so asking the device would only make it wait. */
static uint64_t counter(const run_t *run, size_t index) {
  uint64_t last = run->loop->iterations > INT64_MAX ? INT64_MAX : run->loop->iterations - 1;
  return index == GED_COUNTER_LAST ? last : run->steps;
}

static const Ged__V1__Buffer *operand_of(const run_t *run, size_t input) {
  return run->loaded->message->buffers[run->loaded->control->inputs[input]->buffer];
}

static ged_status_t read_label(const run_t *run, size_t *out) {
  const ged_frame_t *frame = &run->rank->frame;
  const Ged__V1__Buffer *buffer = operand_of(run, 0);
  size_t count = run->loaded->control->n_targets;
  int64_t label;
  GED_TRY(
      ged_frame_element(frame, ged_frame_tensor(frame, buffer->space, buffer->index), 0, &label));
  *out = (size_t)label < count ? (size_t)label : count - 1;
  return GED_OK;
}

/* Gives the program that the finished one starts, or NULL. */
static ged_status_t follow_control(const run_t *run, ged_loaded_program_t **out) {
  const Ged__V1__Task *control = run->loaded->control;
  size_t choice = 0;
  *out = NULL;
  if (!control || control->n_targets == 0) return GED_OK;
  switch (control->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH:
    choice = counter(run, operand_of(run, 0)->index) >= counter(run, operand_of(run, 1)->index);
    break;
  case GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N: choice = run->rank->gear; break;
  case GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH: GED_TRY(read_label(run, &choice)); break;
  default: break;
  }
  *out = &run->rank->programs[control->targets[choice]];
  return GED_OK;
}

static void report_step(const run_t *run, size_t span_count) {
  if (run->loop->after_step) run->loop->after_step(run->loop->data, run->rank->spans, span_count);
}

/* With the accelerator idle. After a failure, some of the steps may not have finished. */
static void collect_steps(run_t *run) {
  ged_staging_t *staging = run->rank->staging;
  while (ged_staging_collect(staging, run->loop->outputs)) report_step(run, run->span_count);
  size_t lost = ged_staging_reset(staging);
  run->steps -= lost;
  run->rank->torn |= lost && run->rank->transacts;
}

/* There is room for the spans of one step, so a timed one is never left in the queue. */
static ged_status_t end_step(run_t *run) {
  ged_rank_t *rank = run->rank;
  if (rank->staging) GED_TRY(ged_staging_copy_out(rank->staging, rank->gear));
  ged_transaction_end(&rank->transaction);
  run->steps++;
  if (!rank->staging) {
    report_step(run, run->span_count);
  } else if (run->loop->timed || ged_staging_full(rank->staging)) {
    GED_TRY(ged_frame_synchronize(&rank->frame));
    collect_steps(run);
  }
  run->span_count = run->repeated_spans = 0;
  return GED_OK;
}

/* Leaves the run without a program if there is to be no further step. */
static ged_status_t begin_step(run_t *run) {
  const ged_loop_t *loop = run->loop;
  ged_rank_t *rank = run->rank;
  run->loaded = NULL;
  if (run->steps == loop->iterations) return GED_OK;
  GED_TRY(ged_cancel_check(loop->cancel));
  if (loop->before_step && !loop->before_step(loop->data, rank->feeds)) return GED_OK;
  GED_TRY(ged_frame_begin_step(&rank->frame, loop, rank->feeds));
  if (rank->frame.plan->n_gears) GED_TRY(ged_gear_of(rank->frame.plan, loop->types, &rank->gear));
  rank->step++;
  ged_transaction_begin(&rank->transaction);
  run->loaded = rank->programs;
  return rank->staging ? ged_staging_copy_in(rank->staging, run->steps > 0) : GED_OK;
}

/* A While may be endless, so this is where a run can be cancelled or paused. */
static ged_status_t go_back(run_t *run) {
  GED_TRY(ged_cancel_check(run->loop->cancel));
  run->went_back = true;
  ged_resume_point_t *resume_point = run->loop->resume_point;
  if (!resume_point || ged_now_ns() < resume_point->after_ns) return GED_OK;
  resume_point->program = (uint32_t)(run->loaded - run->rank->programs);
  resume_point->span_count = run->span_count;
  resume_point->repeated_spans = run->repeated_spans;
  run->loaded = NULL;
  return GED_OK;
}

static void resume(run_t *run, ged_resume_point_t *resume_point) {
  run->loaded = &run->rank->programs[resume_point->program];
  run->span_count = resume_point->span_count;
  run->repeated_spans = resume_point->repeated_spans;
  run->submitting = true;
  resume_point->program = 0;
}

/* A step ends where the programs do, or where one starts the first again. */
static ged_status_t choose_program(run_t *run) {
  if (!run->loaded) return begin_step(run);
  ged_loaded_program_t *next;
  GED_TRY(follow_control(run, &next));
  if (!next || next == run->rank->programs) {
    GED_TRY(end_step(run));
    return begin_step(run);
  }
  bool back = next <= run->loaded;
  run->loaded = next;
  return back ? go_back(run) : GED_OK;
}

/* A program's first spans in a step always have room, so that no profiling point is lost. */
static ged_span_t *take_spans(run_t *run) {
  ged_loaded_program_t *loaded = run->loaded;
  if (!run->loop->timed) return NULL;
  if (loaded->timed_in == run->rank->step) {
    if (run->repeated_spans >= REPEATED_SPANS) return NULL;
    run->repeated_spans += loaded->span_count;
  }
  loaded->timed_in = run->rank->step;
  run->span_count += loaded->span_count;
  return run->rank->spans + run->span_count - loaded->span_count;
}

/* A plan that assigns has the session's variables to itself. */
static ged_status_t begin_run(run_t *run) {
  ged_frame_t *frame = &run->rank->frame;
  int64_t counters[GED_COUNTER_COUNT][GED_COUNTER_STRIDE / sizeof(int64_t)] = {
      [GED_COUNTER_LAST] = {(int64_t)counter(run, GED_COUNTER_LAST)}};
  run->begun = true;
  GED_TRY(ged_frame_place_variables(frame, run->loop->variables, run->rank->assigns));
  for (size_t i = 0; i < frame->plan->n_variables; i++)
    if (frame->plan->variables[i]->assigned) frame->variables[i]->content_id = 0;
  return ged_region_write(&frame->counters, 0, counters, sizeof counters);
}

/* All that precedes a submission and may fail with GED_WOULD_BLOCK. */
static ged_status_t prepare_range(run_t *run) {
  if (!run->program) {
    GED_TRY(start(run));
    run->program->work.range = (ged_task_range_t){0};
    run->spans = take_spans(run);
    const ged_digests_t *digests = &run->program->effects.collectives;
    for (size_t i = 0; i < digests->size; i++)
      ged_digests_add(&run->rank->transaction.collectives, digests->data[i], &run->rank->memory);
  }
  GED_TRY(ged_commit_next_range(run));
  run->has_range = true;
  return GED_OK;
}

static ged_status_t issue_next(void *data, bool may_block, bool *out_done) {
  run_t *run = data;
  run->rank->frame.may_block = may_block;
  if (!run->begun) GED_TRY(begin_run(run));
  if (!run->submitting) {
    run->moves_made = 0;
    run->program = NULL;
    GED_TRY(choose_program(run));
    run->submitting = run->loaded;
  }
  if (run->loaded && !run->has_range) GED_TRY(prepare_range(run));
  *out_done = !run->has_range;
  if (*out_done) return GED_OK;
  GED_TRY(ged_program_issue(run->program, run->context, &run->rank->frame, run->spans));
  run->has_range = run->went_back = false;
  run->submitting = ged_commit_has_more(run);
  return GED_OK;
}

static void allocate_spans(ged_rank_t *rank) {
  size_t count = rank->iterates ? REPEATED_SPANS + rank->task_count : 0;
  for (size_t i = 0; i < rank->program_count; i++) count += rank->programs[i].span_count;
  rank->spans = GED_NEW(&rank->memory, ged_span_t, count);
}

/* A run that was stopped may have collected a great deal, and one that failed for want of memory
 * must not keep it from others. */
static void release_after_failure(ged_rank_t *rank, ged_status_t failure) {
  ged_frame_drop_tensors(&rank->frame);
  if (ged_status_code(failure) != GED_RESOURCE_EXHAUSTED) return;
  ged_frame_drop_arena(&rank->frame);
  ged_instances_drop_spares(&rank->instances);
}

static run_t prepare_run(ged_rank_t *rank, ged_context_t *context, const ged_loop_t *loop) {
  ged_frame_t *frame = &rank->frame;
  frame->cancel = loop->cancel;
  frame->context = context;
  if (loop->timed && !rank->spans) allocate_spans(rank);
  context->communicator = rank->communicator;
  context->rank = rank->number;
  run_t run = {rank, context, loop};
  if (loop->resume_point && loop->resume_point->program) resume(&run, loop->resume_point);
  return run;
}

/* Does what a device's thread would not, if that is why the context ended, and says whether it is
 * to run again. Otherwise it ends the run. */
static bool goes_on(run_t *run, ged_status_t *status) {
  ged_rank_t *rank = run->rank;
  if (!rank->frame.may_block && ged_status_code(*status) == GED_WOULD_BLOCK) {
    ged_status_free(*status);
    rank->frame.may_block = true;
    *status = prepare_range(run);
    rank->frame.may_block = false;
    if (!*status) return true;
  }
  run->context->communicator = NULL;
  rank->frame.context = NULL;
  rank->frame.cancel = NULL;
  if (rank->staging) collect_steps(run);
  if (!*status) return false;
  if (rank->communicator)
    ged_communicator_abort(rank->communicator,
                           ged_status_wrap(ged_status_clone(*status), "rank %u", rank->number));
  ged_commit_roll_back(run);
  /* A device may report a fault after the last step, which the caller then takes to have failed. */
  rank->torn |= rank->transacts && run->steps == run->loop->iterations;
  release_after_failure(rank, *status);
  return false;
}

static void start_context(run_t *run) {
  run->running = true;
  run->context->device->backend->start(run->context, issue_next, run);
}

void ged_rank_start(ged_rank_t *rank, ged_context_t *context, const ged_loop_t *loop,
                    ged_progress_t *out) {
  *out = prepare_run(rank, context, loop);
  start_context(out);
}

void ged_rank_continue(ged_progress_t *progress, ged_status_t status) {
  if (goes_on(progress, &status)) {
    start_context(progress);
    return;
  }
  progress->running = false;
  progress->status = status;
}
