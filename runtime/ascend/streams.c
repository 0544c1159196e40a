/* Puts tasks on streams. One thread queues them all, in the plan's order, so each wait is called
 * after its record and before the event's next, which is all that Ex events ask of the host. */
#include "runtime/ascend/kernels.h"

typedef struct {
  const ged_passage_t *passage;
  const ged_cann_t *cann;
  const aclrtStream *streams;
  const aclrtEvent *events; /* The plan's, and then one that parts and joins the streams. */
  const aclrtEvent *stamps;
  bool *parted;   /* By stream. */
  bool *recorded; /* By event. An earlier passage's record has passed before this one starts. */
} queuer_t;

static ged_status_t follow(const queuer_t *q, uint32_t stream, uint32_t leader) {
  aclrtEvent event = q->events[q->passage->work->message->event_count];
  GED_TRY(GED_CANN(q->cann, aclrtRecordEvent, event, q->streams[leader]));
  return GED_CANN(q->cann, aclrtStreamWaitEvent, q->streams[stream], event);
}

static ged_status_t part_streams(const queuer_t *q) {
  const ged_passage_t *passage = q->passage;
  for (size_t i = passage->work->range.first; i < passage->work->range.end; i++) {
    uint32_t stream = passage->work->message->tasks[i]->stream;
    if (stream == 0 || q->parted[stream]) continue;
    GED_TRY(follow(q, stream, 0));
    q->parted[stream] = true;
  }
  return GED_OK;
}

static ged_status_t join_streams(const queuer_t *q) {
  for (uint32_t stream = 1; stream < q->passage->work->message->stream_count; stream++)
    if (q->parted[stream]) GED_TRY(follow(q, 0, stream));
  return GED_OK;
}

static ged_status_t stamp(queuer_t *q, aclrtStream stream) {
  return q->stamps ? GED_CANN(q->cann, aclrtRecordEvent, *q->stamps++, stream) : GED_OK;
}

static ged_status_t queue_task(queuer_t *q, size_t index) {
  const ged_passage_t *passage = q->passage;
  const Ged__V1__Task *task = passage->work->message->tasks[index];
  aclrtStream stream = q->streams[task->stream];
  switch (task->kind) {
  case GED__V1__TASK_KIND__TASK_KIND_KERNEL:
    GED_TRY(ged_cancel_check(passage->context->cancel));
    GED_TRY(stamp(q, stream));
    GED_TRY(ged_ascend_launch(passage->context, passage->work, index));
    return stamp(q, stream);
  case GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE: return stamp(q, stream);
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD:
    q->recorded[task->event] = true;
    return GED_CANN(q->cann, aclrtRecordEvent, q->events[task->event], stream);
  case GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT:
    return q->recorded[task->event]
               ? GED_CANN(q->cann, aclrtStreamWaitEvent, stream, q->events[task->event])
               : GED_OK;
  default: return GED_OK;
  }
}

static ged_status_t queue_tasks(queuer_t *q) {
  const ged_passage_t *passage = q->passage;
  const ged_region_t *trail = &ged_kernels_of(passage->work)->trail;
  ged_task_range_t range = passage->work->range;
  if (trail->base)
    GED_TRY(ged_npu_queue_clear(passage->context->npu, trail->base + range.first,
                                range.end - range.first, *q->streams));
  GED_TRY(part_streams(q));
  for (size_t i = range.first; i < range.end; i++) GED_TRY(queue_task(q, i));
  return GED_OK;
}

/* A capture cannot be ended before its streams are joined, even one that has failed. */
ged_status_t ged_passage_queue(const ged_passage_t *passage) {
  const ged_acl_context_t *acl_context = passage->context->acl_context;
  const Ged__V1__Program *program = passage->work->message;
  ged_arena_t scratch = {0};
  queuer_t q = {passage,
                acl_context->npu->cann,
                acl_context->streams.handles,
                acl_context->events[passage->events].handles,
                passage->stamps,
                GED_NEW(&scratch, bool, program->stream_count),
                GED_NEW(&scratch, bool, program->event_count)};
  ged_status_t status = queue_tasks(&q);
  if (!status)
    status = join_streams(&q);
  else if (passage->events == GED_EVENTS_CAPTURED)
    ged_status_free(join_streams(&q));
  ged_arena_clear(&scratch);
  return status;
}
