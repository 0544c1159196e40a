/* Groups: several sessions that are the ranks of one distributed training, as under torchrun, so
 * that the collectives in their graphs exchange data with one another. Each session joins by name
 * and rank, and session/run/barrier.h brings their runs together.
 *
 * A group that loses a member breaks for good and gives up its name, so the other ranks get an
 * error instead of waiting for ever. Their sessions can run no collective until they join another.
 * Only the event loop calls these functions, and it makes the callbacks. */
#pragma once
#include "runtime/collective/communicator.h"
#include "session/state/session.h"

enum { GED_MAX_GROUP_SIZE = 1024 };
enum { GED_GROUP_KEY_BYTES = GED_IDENTITY_BYTES + GED_MAX_LABEL_BYTES + 1 };

typedef struct ged_group_member {
  struct ged_group *group; /* NULL until a session has this rank. */
  uint32_t rank;
  uint64_t timeout_ms;
  ged_event_t on_break; /* Tells the call that joined of a break. Its `handle` may be NULL. */
  /* Kept up by session/run/barrier.c, while the member has a run with collectives. */
  struct ged_participant *participant;
  ged_event_t on_break_for_run;
  bool is_taking_locks; /* All members' runs are ready, and this one waits for its locks. */
} ged_group_member_t;

typedef struct ged_group {
  ged_entry_t entry;
  ged_service_t *service;
  char id[GED_ID_BYTES], name[GED_MAX_LABEL_BYTES + 1];
  char key[GED_GROUP_KEY_BYTES];
  ged_job_queue_t job_queue; /* For the worker's job that runs all members' steps. */
  ged_communicator_t *communicator;
  ged_status_t failure; /* Why the group broke, or GED_OK. */
  ged_cancel_t broken;  /* The same news, for workers. */
  size_t references;
  uint32_t size;
  ged_group_member_t members[];
} ged_group_t;

/* Gives a session its rank in the named group, which the first member creates. Each identity
 * (caller: see session/loop/quota.h) has names of its own. *out is borrowed. */
GED_MUST_USE ged_status_t ged_group_join(ged_session_t *session,
                                         const Ged__V1__JoinGroupRequest *request,
                                         ged_group_member_t **out);

/* A reference to a member keeps its whole group alive. */
ged_group_member_t *ged_member_retain(ged_group_member_t *member);
void ged_member_release(ged_group_member_t *member); /* Accepts NULL. */

/* Breaks the group, and takes over `reason`. Only the first reason counts. Steps that have begun
 * still finish. */
void ged_group_break(ged_group_t *group, ged_status_t reason);

/* Breaks the group because of what a member did, such as "closed its session". */
void ged_member_lose(ged_group_member_t *member, const char *what);
