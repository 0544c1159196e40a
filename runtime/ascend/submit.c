/* What the executor queues on a device. It all starts on the first stream, and so stays in order.
 */
#include "core/plan/task.h"
#include "runtime/ascend/capture.h"

/* The plan's, and one more that parts and joins the streams. */
static ged_status_t reserve_events(ged_acl_context_t *acl_context, ged_event_use_t use,
                                   const Ged__V1__Program *program) {
  bool joins = program->event_count || program->stream_count > 1;
  return ged_acl_context_reserve(acl_context, use, joins ? program->event_count + (size_t)1 : 0);
}

/* None of it is queued yet, so its trail and its stray indices are those of a run which ended,
 * perhaps by failing. */
static ged_status_t note_queued(ged_acl_context_t *acl_context, const ged_device_program_t *work) {
  ged_ascend_kernels_t *set = ged_kernels_of(work);
  for (size_t i = 0; i < acl_context->queued.size; i++)
    if (acl_context->queued.data[i] == work) return GED_OK;
  GED_TRY(ged_indices_forget(work));
  memset(set->trail.base, 1, set->trail.bytes);
  GED_PUSH(&acl_context->memory, &acl_context->queued, work);
  return GED_OK;
}

/* Ranks meet on the host before each collective, which a replay could not do. */
static bool suits_capture(const ged_ascend_context_t *context, const ged_device_program_t *work) {
  const ged_ascend_kernels_t *set = ged_kernels_of(work);
  return context->npu->cann->aclmdlRICaptureBegin && !set->never_captured &&
         work->message == work->listed && work->message->role != GED__V1__ROLE__ROLE_LOAD &&
         !(set->meets && context->common.communicator);
}

static bool has_tasks(const ged_device_program_t *work) {
  size_t first = work->range.first;
  return first < work->range.end && !ged_task_is_control(work->message->tasks[first]);
}

/* Even an empty range gets the program's streams and events, so that a step which cannot have them
 * is refused before it commits. */
static ged_status_t submit(ged_ascend_context_t *context, const ged_device_program_t *work,
                           ged_span_t *spans) {
  const Ged__V1__Program *program = work->message;
  ged_acl_context_t *acl_context = context->acl_context;
  GED_TRY(ged_acl_context_enter(acl_context, program->stream_count ? program->stream_count : 1));
  if (ged_kernels_of(work)->count) GED_TRY(note_queued(acl_context, work));
  bool captures = !spans && suits_capture(context, work);
  GED_TRY(reserve_events(acl_context, captures ? GED_EVENTS_CAPTURED : GED_EVENTS_PLAIN, program));
  if (!has_tasks(work)) return GED_OK;
  if (captures) {
    bool replayed;
    GED_TRY(ged_capture_replay(context, work, &replayed));
    if (replayed) return GED_OK;
  }
  GED_TRY(reserve_events(acl_context, GED_EVENTS_PLAIN, program));
  if (spans) return ged_ascend_time(context, work, spans);
  return ged_passage_queue(&(ged_passage_t){context, work, GED_EVENTS_PLAIN});
}

ged_status_t ged_ascend_submit(ged_context_t *common, const ged_device_program_t *work,
                               ged_span_t *spans) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  context->cancel = work->range.cancel;
  if (!spans && !ged_kernels_of(work)->count) return GED_OK;
  GED_TRY(ged_cancel_check(context->cancel));
  return ged_ascend_recover(context, submit(context, work, spans));
}

ged_status_t ged_ascend_copy(ged_context_t *common, ged_direction_t direction, void *to,
                             const void *from, size_t bytes) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  ged_status_t status = ged_acl_context_enter(context->acl_context, 1);
  if (!status)
    status = GED_CANN(context->npu->cann, aclrtMemcpyAsync, to, bytes, from, bytes,
                      ged_memcpy_kind(direction), *context->acl_context->streams.handles);
  return ged_ascend_recover(context, status);
}

ged_status_t ged_ascend_flag(ged_context_t *common, uint8_t *byte) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  ged_acl_context_t *acl_context = context->acl_context;
  ged_status_t status = ged_acl_context_enter(acl_context, 1);
  if (acl_context->unchecked) GED_PUSH(&acl_context->memory, &acl_context->doubtful_flags, byte);
  if (!status) status = ged_npu_queue_mark(context->npu, byte, *acl_context->streams.handles);
  return ged_ascend_recover(context, status);
}

ged_status_t ged_ascend_finish(ged_context_t *common) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  if (!context->acl_context->busy) return GED_OK;
  ged_status_t status = ged_acl_context_enter(context->acl_context, 1);
  if (!status) status = ged_ascend_await(context, 0);
  if (!status) status = ged_indices_check(context->acl_context);
  if (!status) ged_acl_context_rest(context->acl_context);
  return ged_ascend_recover(context, status);
}
