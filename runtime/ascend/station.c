#include "runtime/ascend/station.h"

#include <inttypes.h>

#include "core/alloc.h"
#include "core/clock.h"
#include "runtime/ascend/capture.h"

enum { GRACE_MS = 2000, NS_PER_MS = 1000 * 1000 };

static void make_room(ged_handles_t *list, size_t count) {
  if (count > list->count)
    list->handles = ged_allocated(realloc(list->handles, count * sizeof(void *)));
}

/* Otherwise the tasks after a failed one would write what it left into the variables. */
static ged_status_t add_stream(ged_station_t *station) {
  const ged_cann_t *cann = station->card->cann;
  aclrtStream *stream = &station->streams.handles[station->streams.count];
  GED_TRY(GED_CANN(cann, aclrtCreateStreamWithConfig, stream, 0, ACL_STREAM_FAST_LAUNCH));
  station->streams.count++;
  return GED_CANN(cann, aclrtSetStreamFailureMode, *stream, ACL_STOP_ON_FAILURE);
}

static ged_status_t too_few(const ged_station_t *station, ged_status_t status, const char *kind,
                            size_t needed, size_t given) {
  return ged_status_wrap(status, "the run needs %zu %s%s, and device %" PRId32 " had %zu to give",
                         needed, kind, needed == 1 ? "" : "s", station->card->id, given);
}

ged_status_t ged_station_enter(ged_station_t *station, size_t stream_count) {
  if (station->context) GED_TRY(ged_card_enter(station->card, station->context));
  ged_status_t status =
      station->context ? GED_OK : ged_card_create_context(station->card, &station->context);
  station->busy = true;
  make_room(&station->streams, stream_count);
  while (!status && station->streams.count < stream_count) status = add_stream(station);
  if (ged_status_code(status) != GED_RESOURCE_EXHAUSTED) return status;
  return too_few(station, status, "stream", stream_count, station->streams.count);
}

ged_status_t ged_station_reserve(ged_station_t *station, ged_event_use_t use, size_t event_count) {
  ged_handles_t *events = &station->events[use];
  uint32_t flag = use == GED_EVENTS_TIMED ? ACL_EVENT_TIME_LINE : ACL_EVENT_SYNC;
  make_room(events, event_count);
  for (; events->count < event_count; events->count++)
    GED_TRY(too_few(station,
                    GED_CANN(station->card->cann, aclrtCreateEventExWithFlag,
                             &events->handles[events->count], flag),
                    "event", event_count, events->count));
  return GED_OK;
}

void ged_station_rest(ged_station_t *station) {
  station->busy = false;
  station->queued.size = 0;
}

/* Pauses grow with the wait, so that they add a small share to it. */
static ged_status_t poll_stream(const ged_cann_t *cann, aclrtStream stream, int32_t milliseconds,
                                bool *out_finished) {
  enum { PAUSE_SHARE = 16 };
  for (int64_t start_ns = ged_now_ns();;) {
    int state;
    GED_TRY(GED_CANN(cann, aclrtStreamQuery, stream, &state));
    int64_t waited_ns = ged_now_ns() - start_ns;
    *out_finished = state == ACL_STREAM_STATUS_COMPLETE;
    if (*out_finished || waited_ns >= (int64_t)milliseconds * NS_PER_MS) return GED_OK;
    nanosleep(&(struct timespec){0, ged_min(waited_ns / PAUSE_SHARE, NS_PER_MS)}, NULL);
  }
}

/* CANN logs a sync that times out as an error, so a limited wait polls. It still ends with a sync,
 * since only that gives a task's fault. */
ged_status_t ged_station_await(const ged_station_t *station, size_t stream, int32_t milliseconds,
                               bool *out_finished) {
  const ged_cann_t *cann = station->card->cann;
  aclrtStream handle = station->streams.handles[stream];
  *out_finished = true;
  if (milliseconds < 0) return GED_CANN(cann, aclrtSynchronizeStream, handle);
  ged_status_t polled = poll_stream(cann, handle, milliseconds, out_finished);
  if (!polled && !*out_finished) return GED_OK;
  int code = cann->aclrtSynchronizeStreamWithTimeout(handle, GRACE_MS);
  *out_finished = code != ACL_ERROR_RT_STREAM_SYNC_TIMEOUT;
  if (!*out_finished) cann->aclGetRecentErrMsg(); /* Or it would be taken for a later failure's. */
  if (!code || !*out_finished) return polled;
  ged_status_free(polled);
  return ged_cann_status(cann, "aclrtSynchronizeStreamWithTimeout", code);
}

/* The stream that failed has the cause, and the others only that they were stopped. */
static ged_status_t keep_longer(ged_status_t a, ged_status_t b) {
  bool first = !b || (a && strlen(ged_status_message(a)) >= strlen(ged_status_message(b)));
  ged_status_free(first ? b : a);
  return first ? a : b;
}

ged_status_t ged_station_quiesce(ged_station_t *station) {
  const ged_card_t *card = station->card;
  if (!station->context || station->stuck) return GED_OK;
  ged_card_enter_to_release(card, station->context);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < station->streams.count && !station->stuck; i++) {
    bool finished;
    status = keep_longer(
        status, ged_station_await(station, i, station->channels ? GRACE_MS : -1, &finished));
    station->stuck = !finished;
  }
  for (size_t i = 0; i < station->streams.count && station->stuck && card->cann->aclrtStreamAbort;
       i++)
    GED_RELEASE(card, aclrtStreamAbort, station->streams.handles[i]);
  return status;
}

static void close_channels(ged_station_t *station) {
  for (ged_channel_t *channel = station->channels;
       channel < station->channels + station->channel_count; channel++) {
    if (channel->handle) GED_RELEASE(station->card, HcclCommDestroy, channel->handle);
    channel->handle = NULL;
    pthread_mutex_lock(&station->card->all->meeting);
    channel->agreed = false;
    pthread_mutex_unlock(&station->card->all->meeting);
  }
}

static void release_all(ged_handles_t *list, const ged_card_t *card, const char *call,
                        int (*destroy)(void *)) {
  for (size_t i = 0; i < list->count; i++)
    ged_card_note(card, ged_cann_status(card->cann, call, destroy(list->handles[i])));
  free(list->handles);
}

/* Destroying a stream waits for it, so even one that was stuck has let go of the rest by then. */
void ged_station_close(ged_station_t *station) {
  ged_card_t *card = station->card;
  if (!card) return;
  if (station->busy) ged_status_free(ged_station_quiesce(station));
  if (station->context) ged_card_enter_to_release(card, station->context);
  close_channels(station);
  release_all(&station->streams, card, "aclrtDestroyStream", card->cann->aclrtDestroyStream);
  for (size_t i = 0; i < station->doubtful_flags.size; i++) *station->doubtful_flags.data[i] = 0;
  ged_captures_drop_station(station);
  for (size_t use = 0; use < GED_EVENT_USES; use++)
    release_all(&station->events[use], card, "aclrtDestroyEvent", card->cann->aclrtDestroyEvent);
  if (station->context) GED_RELEASE(card, aclrtDestroyContext, station->context);
  ged_arena_clear(&station->memory);
  *station =
      (ged_station_t){card, .channels = station->channels, .channel_count = station->channel_count};
}
