/* Captured models and their replays. */
#include <stdlib.h>

#include "tests/cann/core/stream.h"

int aclmdlRICaptureBegin(void *on, int mode) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(stream, on);
  if (!cann.settings.captures)
    return cann_fail(E_UNSUPPORTED, "%s cannot capture", cann.settings.soc);
  REQUIRE(mode >= 0 && mode <= CAPTURE_RELAXED, RULE_CAPTURE, E_PARAMETER, "unknown mode");
  REQUIRE(!stream->is_default, RULE_CAPTURE, E_DEFAULT_STREAM,
          "the default stream cannot be captured");
  REQUIRE(!stream->capture, RULE_CAPTURE, E_STREAM_CAPTURING, "the stream is capturing");
  model_t *model = cann_create(MODEL, sizeof *model);
  model->capturing = true;
  model->mode = mode;
  model->thread = pthread_self();
  cann_capture_join(model, stream);
  return 0;
}

static void destroy(model_t *model) {
  for (branch_t *branch; (branch = model->branches); free(branch)) {
    model->branches = branch->next;
    for (task_t *task; (task = branch->first); cann_task_destroy(task)) branch->first = task->next;
    cann_queue_destroy(&branch->queue);
    cann_clock_clear(&branch->captured);
  }
  cann_drop_uses(&model->uses);
  cann_destroy(&model->object);
}

/* A program that met an injected fault half way has no means to join its streams. */
static int check_whole(const model_t *model) {
  if (model->invalidated) return cann_fail(E_INVALIDATED, "the capture was invalidated");
  for (const branch_t *branch = model->branches; branch; branch = branch->next) {
    if (cann_clock_follows(&model->branches->captured, branch->end)) continue;
    const char *why = "a stream does not lead back to the first";
    return json_array_size(cann.injected) ? cann_fail(E_NOT_JOINED, "%s", why)
                                          : cann_capture_refuse(NULL, E_NOT_JOINED, why);
  }
  return cann_outcome();
}

int aclmdlRICaptureEnd(void *on, void **out) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  GET_STREAM(stream, on);
  model_t *model = stream->capture;
  REQUIRE(model, RULE_CAPTURE, E_NOT_CAPTURING, "the stream is not capturing");
  REQUIRE(stream->branch == model->branches, RULE_CAPTURE, E_WRONG_STREAM,
          "another stream began the capture");
  REQUIRE(model->mode == CAPTURE_RELAXED || pthread_equal(model->thread, pthread_self()),
          RULE_CAPTURE, E_WRONG_THREAD, "another thread began the capture");
  model->capturing = false;
  EACH_OBJECT (object, STREAM)
    if (((stream_t *)object)->capture == model) ((stream_t *)object)->capture = NULL;
  int error = check_whole(model);
  *out = error ? NULL : model->object.handle;
  if (error) destroy(model);
  return error;
}

int aclmdlRICaptureGetInfo(void *on, int *status, void **out) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(stream, on);
  *status = stream->capture ? 1 + stream->capture->invalidated : 0;
  if (out) *out = stream->capture ? stream->capture->object.handle : NULL;
  return 0;
}

typedef struct {
  task_t task;
  model_t *model;
} replay_t;

static void start_lanes(model_t *model, queue_t *queue) {
  model->runner = queue;
  model->replays_begun++;
  for (branch_t *branch = model->branches; branch; branch = branch->next) {
    cann_clock_join(&branch->queue.clock, &queue->clock);
    branch->queue.stops_on_failure = queue->stops_on_failure;
    cann_queue_replay(&branch->queue, branch->first);
  }
}

static bool advance(task_t *task, queue_t *queue) {
  model_t *model = ((replay_t *)task)->model;
  if (model->runner != queue) {
    if (queue->abandoned) return true;
    if (!cann_clock_follows(&queue->clock, model->last_replay) || model->runner) {
      cann_break_late(RULE_CAPTURE, task->name, "two replays of a model are not ordered");
      return true;
    }
    model->last_replay = queue->epoch;
    start_lanes(model, queue);
  }
  for (const branch_t *branch = model->branches; branch; branch = branch->next)
    if (branch->queue.head) return false;
  for (branch_t *branch = model->branches; branch; branch = branch->next) {
    cann_clock_join(&queue->clock, &branch->queue.clock);
    if (branch->queue.fault.code) cann_queue_fail(queue, E_MODEL, branch->queue.fault.text);
    branch->queue.fault.code = 0;
  }
  model->runner = NULL;
  return true;
}

static void release(task_t *task) { ((replay_t *)task)->model->replays_queued--; }

int aclmdlRIExecuteAsync(void *handle, void *on) {
  ENTER(NEEDS_CONTEXT);
  GET(model_t, model, handle, MODEL);
  GET_STREAM(stream, on);
  REQUIRE(!model->capturing && !stream->capture, RULE_CAPTURE, E_STREAM_CAPTURING,
          "the model or the stream is still capturing");
  REQUIRE(model->object.context == cann_current_context, RULE_LIFETIME, E_OTHER_CONTEXT,
          "the model belongs to another context");
  replay_t *replay = cann_task_create(sizeof *replay, advance);
  replay->task.release = release;
  replay->task.calls_back = model->calls_back;
  replay->model = model;
  model->replays_queued++;
  return cann_submit(stream, &replay->task);
}

int aclmdlRIDestroy(void *handle) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  GET(model_t, model, handle, MODEL);
  REQUIRE(!model->capturing, RULE_CAPTURE, E_STREAM_CAPTURING, "the model is still capturing");
  REQUIRE(!model->replays_queued && cann_clock_follows(&cann_host_clock, model->last_replay),
          RULE_CAPTURE, E_PARAMETER, "the host has not waited for the model's replays");
  destroy(model);
  return cann_outcome();
}
