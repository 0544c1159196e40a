#include "session/loop/rw_lock.h"

void ged_rw_lock_init(ged_rw_lock_t *rw_lock) {
  *rw_lock = (ged_rw_lock_t){0};
  TAILQ_INIT(&rw_lock->waiting);
}

/* Callbacks may enter and leave; the outermost call does the admitting for them. */
static void admit(ged_rw_lock_t *rw_lock) {
  if (rw_lock->admitting) return;
  rw_lock->admitting = true;
  for (ged_lock_request_t *request; (request = TAILQ_FIRST(&rw_lock->waiting));) {
    if (rw_lock->holders && !(rw_lock->shared && request->shared)) break;
    TAILQ_REMOVE(&rw_lock->waiting, request, link);
    rw_lock->holders++;
    rw_lock->shared = request->shared;
    request->granted = true;
    request->on_grant(request->context);
  }
  rw_lock->admitting = false;
}

void ged_rw_lock_acquire(ged_rw_lock_t *rw_lock, ged_lock_request_t *request) {
  request->rw_lock = rw_lock;
  TAILQ_INSERT_TAIL(&rw_lock->waiting, request, link);
  admit(rw_lock);
}

void ged_rw_lock_release(ged_lock_request_t *request) {
  ged_rw_lock_t *rw_lock = request->rw_lock;
  if (!rw_lock) return;
  if (request->granted)
    rw_lock->holders--;
  else
    TAILQ_REMOVE(&rw_lock->waiting, request, link);
  request->rw_lock = NULL;
  request->granted = false;
  admit(rw_lock);
}
