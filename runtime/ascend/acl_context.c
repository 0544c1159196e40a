#include "runtime/ascend/acl_context.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "runtime/ascend/capture.h"

enum { GRACE_MS = 2000, NS_PER_MS = 1000 * 1000 };

static void make_room(ged_handles_t *list, size_t count) {
  if (count > list->count)
    list->handles = ged_allocated(realloc(list->handles, count * sizeof(void *)));
}

/* Otherwise the tasks after a failed one would write what it left into the variables. */
static ged_status_t add_stream(ged_acl_context_t *acl_context) {
  const ged_cann_t *cann = acl_context->npu->cann;
  aclrtStream *stream = &acl_context->streams.handles[acl_context->streams.count];
  GED_TRY(GED_CANN(cann, aclrtCreateStreamWithConfig, stream, 0, ACL_STREAM_FAST_LAUNCH));
  acl_context->streams.count++;
  return GED_CANN(cann, aclrtSetStreamFailureMode, *stream, ACL_STOP_ON_FAILURE);
}

static ged_status_t too_few(const ged_acl_context_t *acl_context, ged_status_t status,
                            const char *kind, size_t needed, size_t given) {
  return ged_status_wrap(status, "the run needs %zu %s%s, and device %" PRId32 " had %zu to give",
                         needed, kind, needed == 1 ? "" : "s", acl_context->npu->id, given);
}

ged_status_t ged_acl_context_enter(ged_acl_context_t *acl_context, size_t stream_count) {
  if (acl_context->context) GED_TRY(ged_npu_enter(acl_context->npu, acl_context->context));
  ged_status_t status = acl_context->context
                            ? GED_OK
                            : ged_npu_create_context(acl_context->npu, &acl_context->context);
  acl_context->busy = true;
  make_room(&acl_context->streams, stream_count);
  while (!status && acl_context->streams.count < stream_count) status = add_stream(acl_context);
  if (ged_status_code(status) != GED_RESOURCE_EXHAUSTED) return status;
  return too_few(acl_context, status, "stream", stream_count, acl_context->streams.count);
}

ged_status_t ged_acl_context_reserve(ged_acl_context_t *acl_context, ged_event_use_t use,
                                     size_t event_count) {
  ged_handles_t *events = &acl_context->events[use];
  uint32_t flag = use == GED_EVENTS_TIMED ? ACL_EVENT_TIME_LINE : ACL_EVENT_SYNC;
  make_room(events, event_count);
  for (; events->count < event_count; events->count++)
    GED_TRY(too_few(acl_context,
                    GED_CANN(acl_context->npu->cann, aclrtCreateEventExWithFlag,
                             &events->handles[events->count], flag),
                    "event", event_count, events->count));
  return GED_OK;
}

void ged_acl_context_rest(ged_acl_context_t *acl_context) {
  acl_context->busy = false;
  acl_context->queued.size = 0;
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
ged_status_t ged_acl_context_await(const ged_acl_context_t *acl_context, size_t stream,
                                   int32_t milliseconds, bool *out_finished) {
  const ged_cann_t *cann = acl_context->npu->cann;
  aclrtStream handle = acl_context->streams.handles[stream];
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

ged_status_t ged_acl_context_quiesce(ged_acl_context_t *acl_context) {
  const ged_ascend_device_t *npu = acl_context->npu;
  if (!acl_context->context || acl_context->stuck) return GED_OK;
  ged_npu_enter_to_release(npu, acl_context->context);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < acl_context->streams.count && !acl_context->stuck; i++) {
    bool finished;
    status = keep_longer(
        status,
        ged_acl_context_await(acl_context, i, acl_context->channels ? GRACE_MS : -1, &finished));
    acl_context->stuck = !finished;
  }
  for (size_t i = 0;
       i < acl_context->streams.count && acl_context->stuck && npu->cann->aclrtStreamAbort; i++)
    GED_RELEASE(npu, aclrtStreamAbort, acl_context->streams.handles[i]);
  return status;
}

static void close_channels(ged_acl_context_t *acl_context) {
  for (ged_hccl_comm_t *channel = acl_context->channels;
       channel < acl_context->channels + acl_context->channel_count; channel++) {
    if (channel->handle) GED_RELEASE(acl_context->npu, HcclCommDestroy, channel->handle);
    channel->handle = NULL;
    pthread_mutex_lock(&acl_context->npu->all->meeting);
    channel->agreed = false;
    pthread_mutex_unlock(&acl_context->npu->all->meeting);
  }
}

static void release_all(ged_handles_t *list, const ged_ascend_device_t *npu, const char *call,
                        int (*destroy)(void *)) {
  for (size_t i = 0; i < list->count; i++)
    ged_npu_note(npu, ged_cann_status(npu->cann, call, destroy(list->handles[i])));
  free(list->handles);
}

/* Destroying a stream waits for it, so even one that was stuck has let go of the rest by then. */
void ged_acl_context_close(ged_acl_context_t *acl_context) {
  ged_ascend_device_t *npu = acl_context->npu;
  if (!npu) return;
  if (acl_context->busy) ged_status_free(ged_acl_context_quiesce(acl_context));
  if (acl_context->context) ged_npu_enter_to_release(npu, acl_context->context);
  close_channels(acl_context);
  release_all(&acl_context->streams, npu, "aclrtDestroyStream", npu->cann->aclrtDestroyStream);
  for (size_t i = 0; i < acl_context->doubtful_flags.size; i++)
    *acl_context->doubtful_flags.data[i] = 0;
  ged_captures_drop_acl_context(acl_context);
  for (size_t use = 0; use < GED_EVENT_USES; use++)
    release_all(&acl_context->events[use], npu, "aclrtDestroyEvent", npu->cann->aclrtDestroyEvent);
  if (acl_context->context) GED_RELEASE(npu, aclrtDestroyContext, acl_context->context);
  ged_arena_clear(&acl_context->memory);
  *acl_context = (ged_acl_context_t){npu, .channels = acl_context->channels,
                                     .channel_count = acl_context->channel_count};
}
