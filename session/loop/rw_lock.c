#include "session/loop/rw_lock.h"

void ged_rw_lock_init(ged_rw_lock_t *rw_lock) {
  *rw_lock = (ged_rw_lock_t){0};
  TAILQ_INIT(&rw_lock->waiting);
}

/* Callbacks may enter and leave; the outermost call does the admitting for them. */
static void admit(ged_rw_lock_t *rw_lock) {
  if (rw_lock->admitting) return;
  rw_lock->admitting = true;
  for (ged_turn_t *turn; (turn = TAILQ_FIRST(&rw_lock->waiting));) {
    if (rw_lock->holders && !(rw_lock->shared && turn->shared)) break;
    TAILQ_REMOVE(&rw_lock->waiting, turn, link);
    rw_lock->holders++;
    rw_lock->shared = turn->shared;
    turn->granted = true;
    turn->on_turn(turn->context);
  }
  rw_lock->admitting = false;
}

void ged_rw_lock_enter(ged_rw_lock_t *rw_lock, ged_turn_t *turn) {
  turn->rw_lock = rw_lock;
  TAILQ_INSERT_TAIL(&rw_lock->waiting, turn, link);
  admit(rw_lock);
}

void ged_rw_lock_leave(ged_turn_t *turn) {
  ged_rw_lock_t *rw_lock = turn->rw_lock;
  if (!rw_lock) return;
  if (turn->granted)
    rw_lock->holders--;
  else
    TAILQ_REMOVE(&rw_lock->waiting, turn, link);
  turn->rw_lock = NULL;
  turn->granted = false;
  admit(rw_lock);
}
