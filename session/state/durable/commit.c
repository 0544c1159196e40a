#include "session/state/durable/commit.h"

#include <string.h>

#include "core/base/alloc.h"
#include "core/base/log.h"

static bool commit_work(void *data, ged_context_t *context) {
  (void)context;
  ged_commit_t *commit = data;
  commit->status =
      ged_store_commit(commit->store, commit->session_id, commit->fill, commit->context);
  return false;
}

static void commit_done(void *data) {
  ged_commit_t *commit = data;
  commit->on_done(commit->context, commit->status);
}

void ged_commit_start(ged_commit_t *commit, ged_dispatcher_t *dispatcher) {
  commit->job = (ged_job_t){commit_work, {commit_done, commit}, .is_disk_work = true};
  dispatcher->submit(dispatcher, &commit->job);
}

typedef struct {
  ged_commit_t commit;
  char id[];
} forgetting_t;

static ged_status_t remove_all(void *context, ged_store_txn_t *txn) {
  (void)context;
  ged_txn_remove_all(txn);
  return GED_OK;
}

static void forgotten(void *forgetting, ged_status_t status) {
  if (status)
    ged_log(GED_LOG_ERROR, "session_not_removed", NULL,
            "a closed session is still stored, and will return at the next start: %s",
            ged_status_message(status));
  ged_status_free(status);
  free(forgetting);
}

void ged_forget_session(ged_store_t *store, ged_dispatcher_t *dispatcher, const char *id) {
  forgetting_t *forgetting = ged_allocated(malloc(sizeof *forgetting + strlen(id) + 1));
  memcpy(forgetting->id, id, strlen(id) + 1);
  forgetting->commit = (ged_commit_t){store, forgetting->id, remove_all, forgotten, forgetting};
  ged_commit_start(&forgetting->commit, dispatcher);
}
