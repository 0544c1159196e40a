#include "rpc/change.h"

#include "core/base/alloc.h"
#include "session/state/durable/commit.h"

typedef struct {
  ged_rpc_t *rpc;
  ged_session_t *session;
  const ged_change_t *change;
  ged_lock_request_t lock_request;
  ged_commit_t commit;
} changing_t;

static ged_status_t check(ged_rpc_t *rpc, ged_session_t *session, const ged_change_t *change) {
  return change->check ? change->check(rpc, session) : GED_OK;
}

static ged_status_t save(void *context, ged_store_txn_t *txn) {
  const changing_t *changing = context;
  return changing->change->save(changing->rpc, txn);
}

static ged_status_t check_open(const ged_session_t *session) {
  return session->closed ? ged_error(GED_NOT_FOUND, "the session was closed") : GED_OK;
}

static void finish(void *context, ged_status_t status) {
  changing_t *changing = context;
  const ged_change_t *change = changing->change;
  ged_session_t *session = changing->session;
  if (!status) status = check_open(session);
  if (!status)
    status = change->apply(changing->rpc, session);
  else if (change->undo && !session->closed)
    change->undo(session);
  ged_rpc_fail(changing->rpc, status);
  ged_rw_lock_release(&changing->lock_request);
  ged_session_release(session);
  ged_rpc_release(changing->rpc);
  free(changing);
}

/* A refusal goes by way of the loop's mail too, so that the call never ends under its handler. */
static void refused(void *data) {
  changing_t *changing = data;
  finish(changing, changing->commit.status);
}

static void begin(void *context) {
  changing_t *changing = context;
  ged_rpc_t *rpc = changing->rpc;
  ged_dispatcher_t *dispatcher = rpc->service->dispatcher;
  ged_commit_t *commit = &changing->commit;
  *commit = (ged_commit_t){rpc->service->store, changing->session->id, save, finish, changing};
  commit->status = ged_rpc_is_over(rpc) ? ged_error(GED_CANCELLED, "the call has ended")
                                        : check_open(changing->session);
  if (!commit->status) commit->status = check(rpc, changing->session, changing->change);
  commit->job.done = (ged_event_t){refused, changing};
  if (commit->status)
    dispatcher->post(dispatcher, &commit->job.done);
  else
    ged_commit_start(commit, dispatcher);
}

static ged_status_t start(ged_rpc_t *rpc, ged_session_t *session, const ged_change_t *change,
                          ged_rw_lock_t *rw_lock) {
  if (!rpc->service->store) {
    GED_TRY(check(rpc, session, change));
    return change->apply(rpc, session);
  }
  changing_t *changing = GED_CALLOC(changing_t);
  *changing =
      (changing_t){ged_rpc_retain(rpc), ged_session_retain(session), change, {begin, changing}};
  if (rw_lock)
    ged_rw_lock_acquire(rw_lock, &changing->lock_request);
  else
    begin(changing);
  return GED_OK;
}

ged_status_t ged_rpc_change(ged_rpc_t *rpc, ged_session_t *session, const ged_change_t *change) {
  return start(rpc, session, change, &session->rw_lock);
}

ged_status_t ged_rpc_change_locked(ged_rpc_t *rpc, ged_session_t *session,
                                   const ged_change_t *change) {
  return start(rpc, session, change, NULL);
}
