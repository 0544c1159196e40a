/* A stream set: one context of the driver, with the streams, events and comms that belong to it. A
 * comm is a communicator of the vendor's collective library.
 *
 * Everything that a run queues goes through one set, which makes streams and events as programs
 * need them, and remembers which programs (lists of a plan's tasks) have been queued since it was
 * last idle. It is opened when it is first used, and closed after any failure, since a failed task
 * stops its whole context. The next run then opens it afresh. For one thread at a time. */
#pragma once
#include "core/base/arena.h"
#include "runtime/accelerator/device.h"

typedef struct {
  void **handles;
  size_t count;
} ged_handles_t;

/* What an event is for. One that a capture (capture.h) has recorded may not be waited for outside
 * it, so each use has events of its own. */
typedef enum {
  GED_EVENTS_PLAIN,
  GED_EVENTS_CAPTURED,
  GED_EVENTS_TIMED,
  GED_EVENT_USES
} ged_event_use_t;

/* A rank's end of a comm: with its stage's replicas, or with one rank of another stage. */
typedef struct {
  ged_comm_handle_t handle;
  bool agreed; /* The comm has been created, or is about to be. Under the platform's mutex. */
  ged_comm_id_t id;
} ged_comm_t;

typedef struct {
  ged_accelerator_t *accelerator;
  ged_context_handle_t context; /* NULL while the set is closed. */
  ged_handles_t streams;        /* All work starts from the first, and leads back to it. */
  ged_handles_t events[GED_EVENT_USES];
  ged_comm_t *comms; /* By the pipeline stage at their other end. */
  uint32_t comm_count;

  bool busy;   /* Something has been queued since the set was last waited for. */
  bool failed; /* A task or a call has failed, and the set is about to be closed. */
  bool stuck;  /* ged_stream_set_quiesce has given up waiting for a stream. */
  ged_arena_t memory;
  /* The programs queued since the set was last idle, in order. */
  GED_VEC(const ged_device_program_t *) queued;

  /* An index out of range shows only when those programs are checked (indices.c). So the flags
   * (queue_flag, in runtime/device/memory.h) that are queued after an operator that takes indices,
   * and would tell that their steps succeeded, are cleared if the set is closed before that. */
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
GED_MUST_USE ged_status_t ged_stream_set_await(const ged_stream_set_t *stream_set, size_t stream,
                                               int32_t milliseconds, bool *out_finished);

/* Waits until nothing runs, and gives the streams' failure with the longest message. Streams that
 * may be waiting for a rank which has failed are given a moment, and then aborted. */
GED_MUST_USE ged_status_t ged_stream_set_quiesce(ged_stream_set_t *stream_set);

void ged_stream_set_close(ged_stream_set_t *stream_set); /* Accepts one that is closed. */
