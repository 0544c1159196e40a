/* Puts a range of tasks on streams. One thread queues them all, in the plan's order, so each wait
 * is queued after its record and before the event's next, which lets events be used again. */
#include "runtime/accelerator/kernels.h"

typedef struct {
  const ged_submission_t *submission;
  const ged_driver_t *driver;
  const ged_stream_handle_t *streams;
  const ged_event_handle_t *events; /* The plan's, and then one that forks and joins the streams. */
  const ged_event_handle_t *stamps;
  bool *forked; /* By stream. */
  /* By event. An earlier submission's records have passed before this one starts. */
  bool *recorded;
} queuer_t;

/* Makes a stream wait for all that `leader` has been given. */
static ged_status_t follow(const queuer_t *q, uint32_t stream, uint32_t leader) {
  ged_event_handle_t event = q->events[q->submission->work->message->event_count];
  GED_TRY(GED_DRIVER(q->driver, record_event, event, q->streams[leader]));
  return GED_DRIVER(q->driver, wait_event, q->streams[stream], event);
}

static ged_status_t fork_streams(const queuer_t *q) {
  const ged_submission_t *submission = q->submission;
  for (size_t i = submission->work->range.first; i < submission->work->range.end; i++) {
    uint32_t stream = submission->work->message->tasks[i]->stream;
    if (stream == 0 || q->forked[stream]) continue;
    GED_TRY(follow(q, stream, 0));
    q->forked[stream] = true;
  }
  return GED_OK;
}

static ged_status_t join_streams(const queuer_t *q) {
  for (uint32_t stream = 1; stream < q->submission->work->message->stream_count; stream++)
    if (q->forked[stream]) GED_TRY(follow(q, 0, stream));
  return GED_OK;
}

static ged_status_t stamp(queuer_t *q, ged_stream_handle_t stream) {
  return q->stamps ? GED_DRIVER(q->driver, record_event, *q->stamps++, stream) : GED_OK;
}

static ged_status_t queue_task(queuer_t *q, size_t index) {
  const ged_submission_t *submission = q->submission;
  const Ged__V1__Task *task = submission->work->message->tasks[index];
  ged_stream_handle_t stream = q->streams[task->stream];
  switch (task->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_KERNEL:
    GED_TRY(ged_cancel_check(submission->context->cancel));
    GED_TRY(stamp(q, stream));
    GED_TRY(ged_accelerator_launch(submission->context, submission->work, index));
    return stamp(q, stream);
  case GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE: return stamp(q, stream);
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD:
    q->recorded[task->event] = true;
    return GED_DRIVER(q->driver, record_event, q->events[task->event], stream);
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT:
    return q->recorded[task->event]
               ? GED_DRIVER(q->driver, wait_event, stream, q->events[task->event])
               : GED_OK;
  default: return GED_OK;
  }
}

static ged_status_t queue_tasks(queuer_t *q) {
  const ged_submission_t *submission = q->submission;
  const ged_region_t *completed = &ged_kernels_of(submission->work)->completed;
  ged_task_range_t range = submission->work->range;
  if (completed->base)
    GED_TRY(ged_accelerator_queue_clear(submission->context->accelerator,
                                        completed->base + range.first, range.end - range.first,
                                        *q->streams));
  GED_TRY(fork_streams(q));
  for (size_t i = range.first; i < range.end; i++) GED_TRY(queue_task(q, i));
  return GED_OK;
}

/* A capture cannot be ended before its streams are joined, even one that has failed. */
ged_status_t ged_submission_queue(const ged_submission_t *submission) {
  const ged_stream_set_t *stream_set = submission->context->stream_set;
  const Ged__V1__Program *program = submission->work->message;
  ged_arena_t scratch = {0};
  queuer_t q = {submission,
                stream_set->accelerator->driver,
                stream_set->streams.handles,
                stream_set->events[submission->events].handles,
                submission->stamps,
                GED_NEW(&scratch, bool, program->stream_count),
                GED_NEW(&scratch, bool, program->event_count)};
  ged_status_t status = queue_tasks(&q);
  if (!status)
    status = join_streams(&q);
  else if (submission->events == GED_EVENTS_CAPTURED)
    ged_status_free(join_streams(&q));
  ged_arena_clear(&scratch);
  return status;
}
