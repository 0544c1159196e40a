#include "tests/cann/core/stream.h"

#include <inttypes.h>
#include <stdlib.h>

static int check_spare_stream(void) {
  int device = cann_context()->object.device;
  size_t count = cann_count(STREAM, device);
  EACH_OBJECT (object, MODEL)
    if (object->device == device) count += ((model_t *)object)->continuations;
  if (count < cann.settings.streams) return 0;
  return cann_fail(E_NO_STREAMS, "all %" PRIu64 " streams are in use", cann.settings.streams);
}

int cann_stream_create(stream_t **out) {
  TRY(check_spare_stream());
  *out = cann_create(STREAM, sizeof **out);
  cann_queue_init(&(*out)->queue);
  return 0;
}

static bool is_idle(const void *queue) { return !((const queue_t *)queue)->head; }

void cann_stream_destroy(stream_t *stream) {
  cann_run_until(is_idle, &stream->queue, -1);
  cann_clock_join(&cann_host_clock, &stream->queue.clock);
  cann_queue_destroy(&stream->queue);
  cann_destroy(&stream->object);
}

int cann_stream_get(const void *handle, stream_t **out) {
  GET(stream_t, stream, handle ? handle : cann_context()->default_stream, STREAM);
  *out = stream;
  REQUIRE(stream->object.context == cann_current_context, RULE_LIFETIME, E_OTHER_CONTEXT,
          "the stream belongs to another context");
  return 0;
}

static int store(model_t *model, branch_t *branch, task_t *task) {
  if (model->invalidated) return cann_fail(E_INVALIDATED, "the capture was invalidated");
  if (branch->load + task->cost > cann.settings.tasks) {
    int error = check_spare_stream();
    model->invalidated = error;
    TRY(error);
    model->continuations++;
    branch->load = 0;
  }
  for (size_t i = 0; i < task->access_count; i++)
    cann_use(&model->uses, &cann_allocation_at(task->accesses[i].region.start)->object);
  *(branch->first ? &branch->last->next : &branch->first) = task;
  branch->last = task;
  branch->load += task->cost;
  branch->end = cann_clock_tick(&branch->captured, branch->queue.agent);
  model->calls_back |= task->calls_back;
  return 0;
}

static bool has_room(const void *queue) {
  return ((const queue_t *)queue)->load < cann.settings.tasks;
}

static int enqueue(stream_t *stream, task_t *task) {
  if (task->cost) {
    const context_t *context = cann_find(stream->object.context, CONTEXT);
    if (context->stopped) return cann_fail(context->stopped, "the context stopped at a failure");
    REQUIRE(!stream->persistent, RULE_CAPTURE, E_UNSUPPORTED, "a persistent stream is for a model");
    if (!has_room(&stream->queue)) cann_run_until(has_room, &stream->queue, -1);
  }
  cann_queue_push(&stream->queue, task);
  return 0;
}

int cann_submit(stream_t *stream, task_t *task) {
  int error =
      stream->capture ? store(stream->capture, stream->branch, task) : enqueue(stream, task);
  if (error) cann_task_destroy(task);
  return error;
}

typedef struct {
  task_t task;
  mark_t *mark;
} marker_t;

static bool pass_mark(task_t *task, queue_t *queue) {
  mark_t *mark = ((marker_t *)task)->mark;
  const model_t *model = cann_find(mark->model, MODEL);
  mark->passes = model ? model->replays_begun : 1;
  mark->ms = cann_now_ms();
  mark->fault = queue->fault;
  cann_clock_join(&mark->clock, &queue->clock);
  return true;
}

static void release_marker(task_t *task) { cann_mark_release(((marker_t *)task)->mark); }

int cann_mark(stream_t *stream, uint32_t cost, mark_t **out) {
  mark_t *mark = cann_alloc(1, sizeof *mark);
  *mark = (mark_t){2, stream->object.handle, stream->capture ? stream->capture->object.handle : 0};
  marker_t *marker = cann_task_create(sizeof *marker, pass_mark);
  marker->task.cost = cost;
  marker->task.release = release_marker;
  marker->mark = mark;
  int error = cann_submit(stream, &marker->task);
  if (error) {
    cann_mark_release(mark);
    return error;
  }
  if (stream->capture) cann_clock_join(&mark->captured, &stream->branch->captured);
  *out = mark;
  return 0;
}

mark_t *cann_mark_retain(mark_t *mark) {
  mark->references++;
  return mark;
}

void cann_mark_release(mark_t *mark) {
  if (!mark || --mark->references) return;
  cann_clock_clear(&mark->clock);
  cann_clock_clear(&mark->captured);
  free(mark);
}

/* The host learns of it here, so that its history can be forgotten as the wait ends. */
static bool is_passed(const void *argument) {
  const mark_t *mark = argument;
  if (mark->passes) cann_clock_join(&cann_host_clock, &mark->clock);
  return mark->passes;
}

int cann_mark_await(mark_t *mark, int32_t ms) {
  bool passed = cann_run_until(is_passed, cann_mark_retain(mark), ms);
  fault_t fault = mark->fault;
  cann_mark_release(mark);
  cann.timeouts += !passed;
  if (!passed) return cann_fail(E_TIMEOUT, "the stream did not finish in %d ms", ms);
  return fault.code ? cann_fail(fault.code, "%s", fault.text) : 0;
}

int cann_synchronize(stream_t *stream, int32_t ms) {
  if (stream->capture)
    return cann_capture_refuse(stream->capture, E_STREAM_CAPTURING, "the stream is capturing");
  mark_t *mark;
  TRY(cann_mark(stream, 0, &mark));
  int error = cann_mark_await(mark, ms);
  stream = cann_find(mark->stream, STREAM);
  if (stream && mark->fault.code) stream->queue.fault.code = 0;
  cann_mark_release(mark);
  const context_t *context = stream ? cann_find(stream->object.context, CONTEXT) : NULL;
  if (error || !context || !context->stopped) return error;
  return cann_fail(context->stopped, "the context stopped at a failure");
}

int cann_query(stream_t *stream, int *busy) {
  if (stream->capture)
    return cann_capture_refuse(stream->capture, E_STREAM_CAPTURING, "the stream is capturing");
  *busy = !cann_run_until(is_idle, &stream->queue, 1);
  if (!*busy) cann_clock_join(&cann_host_clock, &stream->queue.clock);
  int stopped = cann_context()->stopped;
  return stopped ? cann_fail(stopped, "the context stopped at a failure") : 0;
}

void cann_capture_join(model_t *model, stream_t *stream) {
  branch_t **end = &model->branches;
  while (*end) end = &(*end)->next;
  *end = stream->branch = cann_alloc(1, sizeof **end);
  cann_queue_init(&stream->branch->queue);
  stream->branch->queue.keeps_tasks = true;
  stream->capture = model;
}

int cann_capture_refuse(model_t *model, int code, const char *why) {
  if (model) model->invalidated = true;
  return cann_break(RULE_CAPTURE, code, "%s", why);
}

int cann_capture_allows_blocking(void) {
  EACH_OBJECT (object, MODEL) {
    model_t *model = (model_t *)object;
    bool own = pthread_equal(model->thread, pthread_self());
    if (model->capturing && model->mode <= (own ? CAPTURE_THREAD_LOCAL : CAPTURE_GLOBAL))
      return cann_capture_refuse(model, E_CAPTURE_MODE, "a capture's mode bars blocking calls");
  }
  return 0;
}
