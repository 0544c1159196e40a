/* A CANN context, with the streams, events and HCCL communicators that belong to it. It is opened
 * when it is first used, and closed after any failure, since a failed task stops its whole context.
 * For one thread at a time. */
#pragma once
#include "core/base/arena.h"
#include "runtime/ascend/device.h"

typedef struct {
  void **handles;
  size_t count;
} ged_handles_t;

/* An event that a capture has recorded may not be waited for outside it, so each use has its own.
 */
typedef enum {
  GED_EVENTS_PLAIN,
  GED_EVENTS_CAPTURED,
  GED_EVENTS_TIMED,
  GED_EVENT_USES
} ged_event_use_t;

/* An HCCL communicator: with a stage's replicas, or with one rank of another stage. */
typedef struct {
  HcclComm handle;
  bool agreed; /* It has been made, or is about to be. Under the meeting's lock. */
  HcclRootInfo root;
} ged_hccl_comm_t;

typedef struct {
  ged_ascend_device_t *npu;
  aclrtContext context;  /* NULL while it is closed. */
  ged_handles_t streams; /* All work starts from the first, and leads back to it. */
  ged_handles_t events[GED_EVENT_USES];
  ged_hccl_comm_t *channels; /* By the stage at their other end. */
  uint32_t channel_count;

  bool busy;   /* Something has been queued since it was last waited for. */
  bool failed; /* It is about to be closed. */
  bool stuck;  /* Its streams would not finish. */
  ged_arena_t memory;
  GED_VEC(const ged_device_program_t *) queued; /* The programs since then, in order. */

  /* An index out of range shows only when those are checked. So the flags that are queued after an
   * operator that takes indices are lowered again, if the ACL context is closed before that. */
  bool unchecked;
  GED_VEC(uint8_t *) doubtful_flags;
} ged_acl_context_t;

/* Makes it current, with that many streams at least, and takes it to be busy. */
GED_MUST_USE ged_status_t ged_acl_context_enter(ged_acl_context_t *acl_context,
                                                size_t stream_count);
GED_MUST_USE ged_status_t ged_acl_context_reserve(ged_acl_context_t *acl_context,
                                                  ged_event_use_t use, size_t event_count);

/* All its streams have been seen to finish. */
void ged_acl_context_rest(ged_acl_context_t *acl_context);

/* Waits for one stream, for ever if `milliseconds` is -1. Running out of time is no failure. */
GED_MUST_USE ged_status_t ged_acl_context_await(const ged_acl_context_t *acl_context, size_t stream,
                                                int32_t milliseconds, bool *out_finished);

/* Waits until nothing runs, and gives the failure that says most. Streams that may be waiting for a
 * rank which has failed are given a moment, and then aborted. */
GED_MUST_USE ged_status_t ged_acl_context_quiesce(ged_acl_context_t *acl_context);

void ged_acl_context_close(ged_acl_context_t *acl_context); /* Accepts one that is closed. */
