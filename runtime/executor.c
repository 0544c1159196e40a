/* Runs a model's programs one after another, as their control tasks direct.
 *
 * The device's thread that finishes a program starts the next. If that would take long, for a new
 * instance or more memory, it hands the start to the thread that called, so that other contexts'
 * streams go on. */
#include "core/clock.h"
#include "core/tensor_info.h"
#include "runtime/model.h"

/* Room for the spans of programs that run again within a step. More would not fit in a trace. */
enum { REPEATED_SPANS = 100 * 1000 };

typedef struct {
  ged_model_t *model;
  ged_context_t *context;
  const ged_loop_t *loop;
  const ged_cancel_t *task_cancel; /* NULL if a step must not be left half done. */
  ged_routine_t *routine;          /* The one that is starting or was issued last, or NULL. */
  bool starting, went_back;
  size_t moves_made;
  ged_program_t *program; /* The routine's, once it has started. */
  size_t span_count, repeated_spans;
  uint64_t steps;
} run_t;

/* After GED_WOULD_BLOCK, another call goes on where this one stopped. */
static ged_status_t start(run_t *run) {
  ged_frame_t *frame = &run->model->frame;
  const Ged__V1__Program *message = run->routine->message;
  for (; run->moves_made < message->n_moves; run->moves_made++)
    GED_TRY(ged_frame_move(frame, message->moves[run->moves_made]));
  for (size_t i = 0; i < message->n_bindings; i++) ged_frame_bind(frame, message->bindings[i]);
  ged_program_t *program = &run->routine->prepared;
  if (run->routine->template)
    GED_TRY(ged_instances_find(&run->model->instances, run->routine->template, run->task_cancel,
                               &program));
  GED_TRY(ged_program_admit(program, frame));
  run->program = program;
  return GED_OK;
}

static int64_t read_counter(const run_t *run, const Ged__V1__Operand *operand) {
  int64_t value;
  size_t index = run->routine->message->buffers[operand->buffer]->index;
  ged_region_read(&run->model->frame.counters, index * sizeof value, &value, sizeof value);
  return value;
}

static size_t choose_target(const run_t *run, const Ged__V1__Task *control) {
  switch (control->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH:
    return read_counter(run, control->inputs[0]) >= read_counter(run, control->inputs[1]);
  case GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N: return run->model->gear;
  case GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH: {
    const Ged__V1__Buffer *buffer = run->routine->message->buffers[control->inputs[0]->buffer];
    size_t label = (size_t)ged_place_element(
        ged_frame_place(&run->model->frame, buffer->space, buffer->index), 0);
    return label < control->n_targets ? label : control->n_targets - 1;
  }
  default: return 0;
  }
}

/* The routine that the finished one starts, or NULL. */
static ged_routine_t *follow_control(const run_t *run) {
  const Ged__V1__Task *control = run->routine->control;
  if (!control || control->n_targets == 0) return NULL;
  return &run->model->routines[control->targets[choose_target(run, control)]];
}

static void end_step(run_t *run) {
  run->steps++;
  if (run->loop->after_step)
    run->loop->after_step(run->loop->data, run->model->spans, run->span_count);
  run->span_count = run->repeated_spans = 0;
}

/* Leaves the run without a routine if there is to be no further step. */
static ged_status_t begin_step(run_t *run) {
  const ged_loop_t *loop = run->loop;
  ged_model_t *model = run->model;
  run->routine = NULL;
  if (run->steps == loop->iterations) return GED_OK;
  GED_TRY(ged_cancel_check(loop->cancel));
  if (loop->before_step && !loop->before_step(loop->data, model->feeds)) return GED_OK;
  GED_TRY(ged_frame_begin_step(&model->frame, loop, model->feeds));
  if (model->frame.plan->n_gears)
    GED_TRY(ged_gear_of(model->frame.plan, loop->types, &model->gear));
  model->step++;
  run->routine = model->routines;
  return GED_OK;
}

/* A While may be endless, so this is where a run can be stopped or left. */
static ged_status_t go_back(run_t *run) {
  GED_TRY(ged_cancel_check(run->loop->cancel));
  run->went_back = true;
  ged_bookmark_t *bookmark = run->loop->bookmark;
  if (!bookmark || ged_now_ns() < bookmark->after_ns) return GED_OK;
  bookmark->program = (uint32_t)(run->routine - run->model->routines);
  bookmark->span_count = run->span_count;
  bookmark->repeated_spans = run->repeated_spans;
  run->routine = NULL;
  return GED_OK;
}

static void resume(run_t *run, ged_bookmark_t *bookmark) {
  run->routine = &run->model->routines[bookmark->program];
  run->span_count = bookmark->span_count;
  run->repeated_spans = bookmark->repeated_spans;
  run->starting = true;
  bookmark->program = 0;
}

/* A step ends where the programs do, or where one starts the first again. */
static ged_status_t choose_routine(run_t *run) {
  if (!run->routine) return begin_step(run);
  ged_routine_t *next = follow_control(run);
  if (!next || next == run->model->routines) {
    end_step(run);
    return begin_step(run);
  }
  bool back = next <= run->routine;
  run->routine = next;
  return back ? go_back(run) : GED_OK;
}

/* A routine's first spans in a step always have room, so that no profiling point is lost. */
static ged_span_t *take_spans(run_t *run) {
  ged_routine_t *routine = run->routine;
  if (!run->loop->timed) return NULL;
  if (routine->timed_in == run->model->step) {
    if (run->repeated_spans >= REPEATED_SPANS) return NULL;
    run->repeated_spans += routine->span_count;
  }
  routine->timed_in = run->model->step;
  run->span_count += routine->span_count;
  return run->model->spans + run->span_count - routine->span_count;
}

static ged_status_t issue_next(void *data, bool *out_done) {
  run_t *run = data;
  if (!run->starting) {
    run->moves_made = 0;
    run->program = NULL;
    GED_TRY(choose_routine(run));
    run->starting = run->routine;
  }
  *out_done = !run->routine;
  if (!run->routine) return GED_OK;
  if (!run->program) GED_TRY(start(run));
  ged_program_issue(run->program, run->context, &run->model->frame, take_spans(run));
  /* So that even a While without kernels lets other contexts have their turns. */
  if (run->went_back) ged_stream_stamp(run->context, 0, NULL);
  run->starting = run->went_back = false;
  return GED_OK;
}

static ged_status_t run_steps(run_t *run) {
  ged_frame_t *frame = &run->model->frame;
  for (;;) {
    frame->may_block = false;
    ged_status_t status = ged_context_run(run->context, issue_next, run, run->task_cancel);
    if (ged_status_code(status) != GED_WOULD_BLOCK) return status;
    ged_status_free(status);
    frame->may_block = true;
    GED_TRY(start(run));
  }
}

static void allocate_spans(ged_model_t *model) {
  size_t count = model->iterates ? REPEATED_SPANS + model->task_count : 0;
  for (size_t i = 0; i < model->routine_count; i++) count += model->routines[i].span_count;
  model->spans = GED_NEW(&model->memory, ged_span_t, count);
}

/* A run that was stopped may have collected a great deal, and one that failed for want of memory
 * must not keep it from others. */
static void tidy_after(ged_model_t *model, ged_status_t failure) {
  ged_frame_drop_tensors(&model->frame);
  if (ged_status_code(failure) != GED_RESOURCE_EXHAUSTED) return;
  ged_frame_drop_arena(&model->frame);
  ged_instances_drop_spares(&model->instances);
}

ged_status_t ged_model_loop(ged_model_t *model, ged_context_t *context, const ged_loop_t *loop,
                            uint64_t *out_steps) {
  *out_steps = 0;
  ged_frame_t *frame = &model->frame;
  if ((frame->plan->n_variables && !loop->variables) ||
      (frame->plan->n_queues && !loop->before_step))
    return ged_error(GED_FAILED_PRECONDITION, "the plan needs a session's variables or queues");
  if (frame->plan->n_gears && !loop->types) return ged_invalid("a plan with gears needs shapes");
  if (loop->iterations == 0) return GED_OK;
  int64_t counters[GED_COUNTER_COUNT] = {[GED_COUNTER_LAST] = loop->iterations > INT64_MAX
                                                                  ? INT64_MAX
                                                                  : (int64_t)loop->iterations - 1};
  ged_region_write(&frame->counters, 0, counters, sizeof counters);
  frame->variables = loop->variables;
  if (loop->timed && !model->spans) allocate_spans(model);
  ged_context_reserve(context, model->stream_count, model->event_count, model->task_count + 1);
  run_t run = {model, context, loop, model->assigns ? NULL : loop->cancel};
  if (loop->bookmark && loop->bookmark->program) resume(&run, loop->bookmark);
  ged_status_t status = run_steps(&run);
  *out_steps = run.steps;
  if (status) tidy_after(model, status);
  return status;
}

ged_status_t ged_model_run(ged_model_t *model, ged_context_t *context, const void *const *inputs,
                           void *const *outputs, const ged_cancel_t *cancel) {
  uint64_t steps;
  return ged_model_loop(model, context,
                        &(ged_loop_t){inputs, outputs, .iterations = 1, .cancel = cancel}, &steps);
}
