/* Commits a transaction to the state folder asynchronously. A commit waits for the disk, which
 * the event loop must not do, so this runs it on a disk thread and calls back on the event loop
 * with the result. */
#pragma once
#include "session/loop/dispatcher.h"
#include "session/store/records.h"

/* One commit. `fill` adds the changes to an empty transaction, which is committed unless `fill`
 * fails. The caller sets all but the last two members, and keeps it until on_done. */
typedef struct {
  ged_store_t *store;
  const char *session_id;
  ged_status_t (*fill)(void *context, ged_store_txn_t *txn); /* On another thread. */
  void (*on_done)(void *context, ged_status_t status); /* On the event loop. Owns the status. */
  void *context;

  ged_job_t job;
  ged_status_t status;
} ged_commit_t;

void ged_commit_start(ged_commit_t *commit, ged_dispatcher_t *dispatcher);

/* Removes a session from the state folder, while nobody waits. A failure is logged. */
void ged_forget_session(ged_store_t *store, ged_dispatcher_t *dispatcher, const char *id);
