/* What the executor queues on a card. It all starts on the first stream, and so stays in order. */
#include "core/task.h"
#include "runtime/ascend/capture.h"

/* The plan's, and one more that parts and joins the streams. */
static ged_status_t reserve_events(ged_station_t *station, ged_event_use_t use,
                                   const Ged__V1__Program *program) {
  bool joins = program->event_count || program->stream_count > 1;
  return ged_station_reserve(station, use, joins ? program->event_count + (size_t)1 : 0);
}

/* None of it is queued yet, so its trail and its stray indices are those of a run which ended,
 * perhaps by failing. */
static ged_status_t note_queued(ged_station_t *station, const ged_work_t *work) {
  ged_ascend_kernels_t *set = ged_kernels_of(work);
  for (size_t i = 0; i < station->queued.size; i++)
    if (station->queued.data[i] == work) return GED_OK;
  GED_TRY(ged_indices_forget(work));
  memset(set->trail.base, 1, set->trail.bytes);
  GED_PUSH(&station->memory, &station->queued, work);
  return GED_OK;
}

/* Ranks meet on the host before each collective, which a replay could not do. */
static bool suits_capture(const ged_ascend_context_t *context, const ged_work_t *work) {
  const ged_ascend_kernels_t *set = ged_kernels_of(work);
  return context->card->cann->aclmdlRICaptureBegin && !set->never_captured &&
         work->message == work->listed && work->message->role != GED__V1__ROLE__ROLE_LOAD &&
         !(set->meets && context->common.communicator);
}

static bool has_tasks(const ged_work_t *work) {
  size_t first = work->range.first;
  return first < work->range.end && !ged_task_is_control(work->message->tasks[first]);
}

/* Even an empty range gets the program's streams and events, so that a step which cannot have them
 * is refused before it commits. */
static ged_status_t submit(ged_ascend_context_t *context, const ged_work_t *work,
                           ged_span_t *spans) {
  const Ged__V1__Program *program = work->message;
  ged_station_t *station = context->station;
  GED_TRY(ged_station_enter(station, program->stream_count ? program->stream_count : 1));
  if (ged_kernels_of(work)->count) GED_TRY(note_queued(station, work));
  bool captures = !spans && suits_capture(context, work);
  GED_TRY(reserve_events(station, captures ? GED_EVENTS_CAPTURED : GED_EVENTS_PLAIN, program));
  if (!has_tasks(work)) return GED_OK;
  if (captures) {
    bool replayed;
    GED_TRY(ged_capture_replay(context, work, &replayed));
    if (replayed) return GED_OK;
  }
  GED_TRY(reserve_events(station, GED_EVENTS_PLAIN, program));
  if (spans) return ged_ascend_time(context, work, spans);
  return ged_passage_queue(&(ged_passage_t){context, work, GED_EVENTS_PLAIN});
}

ged_status_t ged_ascend_submit(ged_context_t *common, const ged_work_t *work, ged_span_t *spans) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  context->cancel = work->range.cancel;
  if (!spans && !ged_kernels_of(work)->count) return GED_OK;
  GED_TRY(ged_cancel_check(context->cancel));
  return ged_ascend_recover(context, submit(context, work, spans));
}

ged_status_t ged_ascend_copy(ged_context_t *common, ged_direction_t direction, void *to,
                             const void *from, size_t bytes) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  ged_status_t status = ged_station_enter(context->station, 1);
  if (!status)
    status = GED_CANN(context->card->cann, aclrtMemcpyAsync, to, bytes, from, bytes,
                      ged_memcpy_kind(direction), *context->station->streams.handles);
  return ged_ascend_recover(context, status);
}

ged_status_t ged_ascend_flag(ged_context_t *common, uint8_t *byte) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  ged_station_t *station = context->station;
  ged_status_t status = ged_station_enter(station, 1);
  if (station->unchecked) GED_PUSH(&station->memory, &station->doubtful_flags, byte);
  if (!status) status = ged_card_queue_mark(context->card, byte, *station->streams.handles);
  return ged_ascend_recover(context, status);
}

ged_status_t ged_ascend_finish(ged_context_t *common) {
  ged_ascend_context_t *context = (ged_ascend_context_t *)common;
  if (!context->station->busy) return GED_OK;
  ged_status_t status = ged_station_enter(context->station, 1);
  if (!status) status = ged_ascend_await(context, 0);
  if (!status) status = ged_indices_check(context->station);
  if (!status) ged_station_rest(context->station);
  return ged_ascend_recover(context, status);
}
