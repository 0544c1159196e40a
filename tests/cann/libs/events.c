/* Both kinds of event. A wait binds to an Ex event's latest record, and to a plain one's state. */
#include <inttypes.h>

#include "tests/cann/core/stream.h"

typedef struct {
  object_t object;
  bool ex;
  uint32_t flags;
  mark_t *record; /* The latest that was submitted. */
  /* A plain event. */
  mark_t *signal; /* The record that has run since the last reset. */
  epoch_t reset;
  const void *waiter;
  bool awaits_reset, shared;
} event_t;

typedef struct {
  task_t task;
  const void *event;
  mark_t *mark;
} event_task_t;

static int create(void **out, uint32_t flags, bool ex) {
  REQUIRE(!(flags & ~(EVENT_SYNC | EVENT_TIME_LINE | EVENT_EXTERNAL)), RULE_EVENT, E_PARAMETER,
          "unknown flags %#x", flags);
  if (cann_count(EVENT, cann_context()->object.device) >= cann.settings.events)
    return cann_fail(E_NO_EVENTS, "all %" PRIu64 " events are in use", cann.settings.events);
  event_t *event = cann_create(EVENT, sizeof *event);
  event->ex = ex;
  event->flags = flags;
  *out = event->object.handle;
  return 0;
}

int aclrtCreateEventExWithFlag(void **out, uint32_t flags) {
  ENTER(NEEDS_CONTEXT);
  return create(out, flags, true);
}

int aclrtCreateEventWithFlag(void **out, uint32_t flags) {
  ENTER(NEEDS_CONTEXT);
  return create(out, flags, false);
}

int aclrtDestroyEvent(void *handle) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  GET(event_t, event, handle, EVENT);
  cann_mark_release(event->record);
  cann_mark_release(event->signal);
  cann_destroy(&event->object);
  return cann_outcome();
}

static void release_mark(task_t *task) { cann_mark_release(((event_task_t *)task)->mark); }

static int submit(stream_t *stream, bool (*advance)(task_t *, queue_t *), const event_t *event,
                  uint32_t cost) {
  event_task_t *t = cann_task_create(sizeof *t, advance);
  t->task.cost = cost;
  t->task.release = release_mark;
  t->event = event->object.handle;
  t->mark = event->record ? cann_mark_retain(event->record) : NULL;
  return cann_submit(stream, &t->task);
}

static bool wait_for_record(task_t *task, queue_t *queue) {
  const mark_t *mark = ((event_task_t *)task)->mark;
  const model_t *model = cann_find(mark->model, MODEL);
  if (mark->passes < (model ? model->replays_begun : 1)) return queue->abandoned;
  cann_clock_join(&queue->clock, &mark->clock);
  return true;
}

static event_t *plain_event_of(const task_t *task) {
  event_t *event = cann_find(((const event_task_t *)task)->event, EVENT);
  if (!event) cann_break_late(RULE_LIFETIME, task->name, "its event was destroyed before it ran");
  return event;
}

static bool wait_for_signal(task_t *task, queue_t *queue) {
  const event_t *event = plain_event_of(task);
  if (!event) return true;
  if (!event->signal) return queue->abandoned;
  cann_clock_join(&queue->clock, &event->signal->clock);
  return true;
}

static bool raise_signal(task_t *task, queue_t *queue) {
  event_t *event = plain_event_of(task);
  if (!event) return true;
  if (event->waiter && (event->signal || !cann_clock_follows(&queue->clock, event->reset)))
    cann_break_late(RULE_EVENT, task->name, "a plain event's record is not ordered with its reset");
  cann_mark_release(event->signal);
  event->signal = cann_mark_retain(((event_task_t *)task)->mark);
  return true;
}

static bool lower_signal(task_t *task, queue_t *queue) {
  event_t *event = plain_event_of(task);
  if (!event) return true;
  if (event->signal && !cann_clock_includes(&queue->clock, &event->signal->clock))
    cann_break_late(RULE_EVENT, task->name, "a plain event's record is not ordered with its reset");
  cann_mark_release(event->signal);
  event->signal = NULL;
  event->reset = queue->epoch;
  return true;
}

static int check_use(event_t *event, stream_t *stream) {
  REQUIRE(event->object.device == stream->object.device, RULE_LIFETIME, E_OTHER_CONTEXT,
          "the event belongs to another device");
  if (!stream->capture) return 0;
  if (!event->ex && !(event->flags & EVENT_EXTERNAL))
    return cann_capture_refuse(stream->capture, E_UNSUPPORTED, "a capture takes no plain event");
  cann_use(&stream->capture->uses, &event->object);
  return 0;
}

int aclrtRecordEvent(void *handle, void *on) {
  ENTER(NEEDS_CONTEXT);
  GET(event_t, event, handle, EVENT);
  GET_STREAM(stream, on);
  TRY(check_use(event, stream));
  REQUIRE(!event->awaits_reset || !event->record, RULE_EVENT, E_PARAMETER,
          "a plain event is used again without a reset");
  mark_t *mark;
  TRY(cann_mark(stream, 1, &mark));
  cann_mark_release(event->record);
  event->record = mark;
  return event->ex ? 0 : submit(stream, raise_signal, event, 0);
}

int aclrtResetEvent(void *handle, void *on) {
  ENTER(NEEDS_CONTEXT);
  GET(event_t, event, handle, EVENT);
  GET_STREAM(stream, on);
  TRY(check_use(event, stream));
  REQUIRE(!event->ex, RULE_EVENT, E_UNSUPPORTED, "an Ex event cannot be reset");
  REQUIRE(!event->shared, RULE_EVENT, E_PARAMETER, "a reset is unsafe with several waiters");
  REQUIRE(!event->awaits_reset || event->waiter == stream->object.handle, RULE_EVENT, E_PARAMETER,
          "the reset is not on the waiting stream");
  event->awaits_reset = false;
  return submit(stream, lower_signal, event, 1);
}

/* A wait for a captured record draws the stream into that capture. */
static int follow_capture(event_t *event, stream_t *stream) {
  const mark_t *record = event->record;
  model_t *model = cann_find(record->model, MODEL);
  if (!record->model && !stream->capture) return 0;
  if (stream->capture && stream->capture != model)
    return cann_capture_refuse(stream->capture, E_UNCAPTURED_WORK,
                               "the event was recorded outside this capture");
  if (!model || !model->capturing)
    return cann_capture_refuse(NULL, E_EVENT_CAPTURED, "the event was recorded in a past capture");
  if (stream->is_default)
    return cann_capture_refuse(model, E_DEFAULT_STREAM, "the default stream cannot be captured");
  if (!stream->capture) cann_capture_join(model, stream);
  cann_clock_join(&stream->branch->captured, &record->captured);
  return 0;
}

int aclrtStreamWaitEvent(void *on, void *handle) {
  ENTER(NEEDS_CONTEXT);
  GET(event_t, event, handle, EVENT);
  GET_STREAM(stream, on);
  TRY(check_use(event, stream));
  REQUIRE(event->flags & (EVENT_SYNC | EVENT_EXTERNAL), RULE_EVENT, E_PARAMETER,
          "the event lacks the SYNC flag");
  if (!event->ex) {
    event->shared |= event->awaits_reset && event->waiter != stream->object.handle;
    event->waiter = stream->object.handle;
    event->awaits_reset = true;
    return submit(stream, wait_for_signal, event, 1);
  }
  REQUIRE(event->record, RULE_EVENT, 0, "an Ex event has no record, so the wait orders nothing");
  TRY(follow_capture(event, stream));
  return submit(stream, wait_for_record, event, 1);
}

static int check_uncaptured(const event_t *event) {
  if (!event->record || !event->record->model) return 0;
  model_t *model = cann_find(event->record->model, MODEL);
  return cann_capture_refuse(model && model->capturing ? model : NULL, E_EVENT_CAPTURED,
                             "the event was recorded in a capture");
}

int aclrtSynchronizeEvent(void *handle) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  GET(event_t, event, handle, EVENT);
  TRY(check_uncaptured(event));
  if (event->record) TRY(cann_mark_await(event->record, -1));
  return cann_outcome();
}

int aclrtQueryEventStatus(void *handle, int *status) {
  ENTER(NEEDS_CONTEXT);
  GET(event_t, event, handle, EVENT);
  TRY(check_uncaptured(event));
  *status = !event->record || event->record->passes;
  if (!*status)
    cann_step();
  else if (event->record)
    cann_clock_join(&cann_host_clock, &event->record->clock);
  return 0;
}

static int check_timed(const event_t *event) {
  TRY(check_uncaptured(event));
  REQUIRE(event->flags & EVENT_TIME_LINE, RULE_EVENT, E_PARAMETER,
          "the event lacks the TIME_LINE flag");
  const mark_t *record = event->record;
  bool awaited = record && record->passes && cann_clock_includes(&cann_host_clock, &record->clock);
  REQUIRE(awaited, RULE_EVENT, E_PARAMETER, "the host has not waited for the event's record");
  return 0;
}

int aclrtEventElapsedTime(float *ms, void *start, void *end) {
  ENTER(NEEDS_CONTEXT);
  GET(event_t, first, start, EVENT);
  GET(event_t, second, end, EVENT);
  TRY(check_timed(first));
  TRY(check_timed(second));
  REQUIRE(first->record->stream == second->record->stream, RULE_EVENT, E_PARAMETER,
          "the events were recorded on different streams");
  *ms = (float)(second->record->ms - first->record->ms);
  return 0;
}
