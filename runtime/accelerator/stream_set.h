/* A stream set: one context of an accelerator's driver (as a CUDA context is), with the streams,
 * events and comms that belong to it. A *comm* is a communicator of the vendor's collective
 * library.
 *
 * Everything that a run queues on the device goes through one set, which makes streams and events
 * as programs (lists of a plan's tasks) need them. They are grouped because they fail together: a
 * failed task stops its whole context. So a set is opened when it is first used and closed after
 * any failure, and the next run opens it afresh. A task's error shows only later, during a wait,
 * so the set remembers which programs have been queued since it was last idle. For one thread at a
 * time. */
#pragma once
#include "core/base/arena.h"
#include "core/ir/mesh.h"
#include "runtime/accelerator/device.h"

typedef struct {
  void **handles;
  size_t count;
} ged_handles_t;

/* What an event is for. An event recorded during stream capture (capture.h, as for CUDA graphs) may
 * not be waited for outside that capture, so each use has events of its own. */
typedef enum {
  GED_EVENTS_PLAIN,
  GED_EVENTS_CAPTURED,
  GED_EVENTS_TIMED,
  GED_EVENT_USES
} ged_event_use_t;

/* One device's end of a comm. The comm joins it to a group of its pipeline stage's ranks
 * (core/ir/mesh.h), or to one device of another stage. */
typedef struct ged_comm {
  struct ged_comm *next;
  int64_t stages_on; /* To the other stage, or 0. */
  ged_rank_group_t group;
  ged_comm_handle_t handle;
  /* Its members have agreed on `id`, so the comm exists or is about to. Guarded by
   * accelerator->platform->mutex. */
  bool agreed;
  ged_comm_id_t id;
} ged_comm_t;

typedef struct {
  ged_accelerator_t *accelerator;
  ged_context_handle_t context; /* NULL while the set is closed. */
  ged_handles_t streams;        /* Work forks from stream 0, and joins it at the end. */
  ged_handles_t events[GED_EVENT_USES];
  bool has_peers;    /* It is a rank's, in a communicator. */
  ged_comm_t *comms; /* A list, which grows while the rank waits in a collective. */

  bool busy;            /* Something has been queued since the set was last waited for. */
  bool failed;          /* A task or a call has failed, and the set is about to be closed. */
  bool stuck;           /* ged_stream_set_quiesce has given up waiting for a stream. */
  bool replays_jointly; /* A replay with collectives may be unfinished on its first stream. */
  ged_arena_t memory;
  /* The programs queued since the set was last idle, in order. */
  GED_VEC(const ged_device_program_t *) queued;

  /* An operator that takes indices, such as a gather, does not stop at one that is out of range: it
   * notes the error on the device, for indices.c to read later. `unchecked` says that such an
   * operator has been queued, and its errors not yet read. `unchecked_flags` are the host bytes
   * queued since then, which the device sets to 1 to say that the work before them succeeded
   * (queue_flag, in runtime/device/memory.h). If the set is closed before the check has passed,
   * they are reset to 0, since that work may be wrong. */
  bool unchecked;
  GED_VEC(uint8_t *) unchecked_flags;
} ged_stream_set_t;

/* Makes the set's context current, with at least that many streams, and marks the set as busy. */
GED_MUST_USE ged_status_t ged_stream_set_enter(ged_stream_set_t *stream_set, size_t stream_count);
/* Creates events until the set has `event_count` for that use. */
GED_MUST_USE ged_status_t ged_stream_set_reserve_events(ged_stream_set_t *stream_set,
                                                        ged_event_use_t use, size_t event_count);

/* Records that all its streams have been seen to finish. */
void ged_stream_set_mark_idle(ged_stream_set_t *stream_set);

/* Waits for one stream, for ever if `milliseconds` is -1. Running out of time is no failure. */
GED_MUST_USE ged_status_t ged_stream_set_await(ged_stream_set_t *stream_set, size_t stream,
                                               int32_t milliseconds, bool *out_finished);

/* Waits until nothing runs, and returns the streams' failure. Of several, it takes the longest
 * message, since the others say only that their streams were stopped. Streams that may be waiting
 * for a rank which has failed are given a moment, and then aborted. */
GED_MUST_USE ged_status_t ged_stream_set_quiesce(ged_stream_set_t *stream_set);

void ged_stream_set_close(ged_stream_set_t *stream_set); /* Accepts one that is closed. */
