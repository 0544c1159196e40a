#include "runtime/accelerator/stream_set.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "runtime/accelerator/capture.h"

enum { GRACE_MS = 2000, NS_PER_MS = 1000 * 1000 };

static void make_room(ged_handles_t *list, size_t count) {
  if (count > list->count)
    list->handles = ged_allocated(realloc(list->handles, count * sizeof(void *)));
}

static ged_status_t add_stream(ged_stream_set_t *stream_set) {
  ged_handles_t *streams = &stream_set->streams;
  GED_TRY(GED_DRIVER(stream_set->accelerator->driver, create_stream,
                     &streams->handles[streams->count]));
  streams->count++;
  return GED_OK;
}

static ged_status_t too_few(const ged_stream_set_t *stream_set, ged_status_t status,
                            const char *kind, size_t needed, size_t given) {
  return ged_status_wrap(status, "the run needs %zu %s%s, and device %" PRId32 " had %zu to give",
                         needed, kind, needed == 1 ? "" : "s", stream_set->accelerator->id, given);
}

ged_status_t ged_stream_set_enter(ged_stream_set_t *stream_set, size_t stream_count) {
  if (stream_set->context)
    GED_TRY(ged_accelerator_enter(stream_set->accelerator, stream_set->context));
  ged_status_t status = stream_set->context
                            ? GED_OK
                            : GED_DRIVER(stream_set->accelerator->driver, create_context,
                                         stream_set->accelerator->id, &stream_set->context);
  stream_set->busy = true;
  make_room(&stream_set->streams, stream_count);
  while (!status && stream_set->streams.count < stream_count) status = add_stream(stream_set);
  if (ged_status_code(status) != GED_RESOURCE_EXHAUSTED) return status;
  return too_few(stream_set, status, "stream", stream_count, stream_set->streams.count);
}

ged_status_t ged_stream_set_reserve_events(ged_stream_set_t *stream_set, ged_event_use_t use,
                                           size_t event_count) {
  ged_handles_t *events = &stream_set->events[use];
  make_room(events, event_count);
  for (; events->count < event_count; events->count++)
    GED_TRY(too_few(stream_set,
                    GED_DRIVER(stream_set->accelerator->driver, create_event,
                               use == GED_EVENTS_TIMED, &events->handles[events->count]),
                    "event", event_count, events->count));
  return GED_OK;
}

void ged_stream_set_mark_idle(ged_stream_set_t *stream_set) {
  stream_set->busy = false;
  stream_set->queued.size = 0;
}

/* Pauses grow with the wait, so that they add a small share to it. */
static ged_status_t poll_stream(const ged_driver_t *driver, ged_stream_handle_t stream,
                                int32_t milliseconds, bool *out_finished) {
  enum { PAUSE_SHARE = 16 };
  for (int64_t start_ns = ged_now_ns();;) {
    GED_TRY(GED_DRIVER(driver, query_stream, stream, out_finished));
    int64_t waited_ns = ged_now_ns() - start_ns;
    if (*out_finished || waited_ns >= (int64_t)milliseconds * NS_PER_MS) return GED_OK;
    nanosleep(&(struct timespec){0, ged_min(waited_ns / PAUSE_SHARE, NS_PER_MS)}, NULL);
  }
}

/* A limited wait polls, since a library may have no timeouts, or log each as an error. It still
 * ends by synchronising, since only that is sure to give a task's fault. */
static ged_status_t await_stream(const ged_driver_t *driver, ged_stream_handle_t handle,
                                 int32_t milliseconds, bool *out_finished) {
  *out_finished = true;
  if (milliseconds < 0) return GED_DRIVER(driver, synchronize_stream, handle, -1, out_finished);
  ged_status_t polled = poll_stream(driver, handle, milliseconds, out_finished);
  if (!polled && !*out_finished) return GED_OK;
  ged_status_t fault = GED_DRIVER(driver, synchronize_stream, handle, GRACE_MS, out_finished);
  if (!fault) return polled;
  ged_status_free(polled);
  return fault;
}

ged_status_t ged_stream_set_await(ged_stream_set_t *stream_set, size_t stream, int32_t milliseconds,
                                  bool *out_finished) {
  ged_status_t status =
      await_stream(stream_set->accelerator->driver, stream_set->streams.handles[stream],
                   milliseconds, out_finished);
  if (stream == 0 && *out_finished) stream_set->replays_jointly = false;
  return status;
}

/* The stream that failed has the cause, and the others only that they were stopped. */
static ged_status_t keep_longer(ged_status_t a, ged_status_t b) {
  bool first = !b || (a && strlen(ged_status_message(a)) >= strlen(ged_status_message(b)));
  ged_status_free(first ? b : a);
  return first ? a : b;
}

ged_status_t ged_stream_set_quiesce(ged_stream_set_t *stream_set) {
  const ged_accelerator_t *accelerator = stream_set->accelerator;
  if (!stream_set->context || stream_set->stuck) return GED_OK;
  ged_accelerator_enter_to_release(accelerator, stream_set->context);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < stream_set->streams.count && !stream_set->stuck; i++) {
    bool finished;
    status =
        keep_longer(status, ged_stream_set_await(stream_set, i,
                                                 stream_set->has_peers ? GRACE_MS : -1, &finished));
    stream_set->stuck = !finished;
  }
  for (size_t i = 0;
       i < stream_set->streams.count && stream_set->stuck && accelerator->driver->abort_stream; i++)
    GED_RELEASE(accelerator, abort_stream, stream_set->streams.handles[i]);
  return status;
}

static void close_comms(ged_stream_set_t *stream_set) {
  for (ged_comm_t *comm = stream_set->comms; comm; comm = comm->next) {
    if (comm->handle) GED_RELEASE(stream_set->accelerator, destroy_comm, comm->handle);
    comm->handle = NULL;
    pthread_mutex_lock(&stream_set->accelerator->platform->mutex);
    comm->agreed = false;
    pthread_mutex_unlock(&stream_set->accelerator->platform->mutex);
  }
}

static void release_all(ged_handles_t *list, const ged_accelerator_t *accelerator,
                        ged_status_t (*destroy)(const ged_driver_t *, void *)) {
  for (size_t i = 0; i < list->count; i++)
    ged_accelerator_log_failure(accelerator, destroy(accelerator->driver, list->handles[i]));
  free(list->handles);
}

/* Destroying a stream waits for it, so even one that was stuck has let go of the rest by then. */
void ged_stream_set_close(ged_stream_set_t *stream_set) {
  ged_accelerator_t *accelerator = stream_set->accelerator;
  if (!accelerator) return;
  if (stream_set->busy) ged_status_free(ged_stream_set_quiesce(stream_set));
  if (stream_set->context) ged_accelerator_enter_to_release(accelerator, stream_set->context);
  /* Only the end of its comm frees a replay that waits for a rank which has failed. */
  if (!stream_set->stuck || !stream_set->replays_jointly) ged_captures_drop_joint(stream_set);
  close_comms(stream_set);
  release_all(&stream_set->streams, accelerator, accelerator->driver->destroy_stream);
  for (size_t i = 0; i < stream_set->unchecked_flags.size; i++)
    *stream_set->unchecked_flags.data[i] = 0;
  ged_captures_drop_stream_set(stream_set);
  for (size_t use = 0; use < GED_EVENT_USES; use++)
    release_all(&stream_set->events[use], accelerator, accelerator->driver->destroy_event);
  if (stream_set->context) GED_RELEASE(accelerator, destroy_context, stream_set->context);
  ged_arena_clear(&stream_set->memory);
  *stream_set =
      (ged_stream_set_t){accelerator, .has_peers = stream_set->has_peers, stream_set->comms};
}
