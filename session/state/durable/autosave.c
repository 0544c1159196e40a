#include "session/state/durable/autosave.h"

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "session/state/durable/checkpoint.h"
#include "session/state/durable/commit.h"
#include "session/state/group.h"

/* Steps get this many times a checkpoint's duration. That makes it 4% of the time, and leaves room
 * for the note of change that the next step writes. */
enum { STEPS_PER_CHECKPOINT_TIME = 24 };

/* For what no checkpoint has timed yet: 250 MB/s, and a flush of each variable's file. */
enum { ASSUMED_NS_PER_BYTE = 4, ASSUMED_NS_PER_VARIABLE = 2 * 1000 * 1000 };

typedef struct {
  ged_session_t *session;
  ged_lock_request_t lock_request;
} participant_t;

typedef struct {
  void (*on_done)(void *context, ged_status_t status);
  void *context;
  ged_commit_t commit;
  int64_t started_ns, estimate_ns;
  size_t count, waiting;
  participant_t participants[]; /* The session that it was asked for comes first. */
} checkpoint_t;

/* The sessions of the same group follow one another in a ring. Alone, a session follows itself. */
static ged_session_t *next_peer(ged_session_t *session) {
  if (!session->member) return session;
  for (ged_session_t *each = session;;) {
    each = ged_table_next(&each->entry);
    if (!each) each = ged_table_oldest(&session->service->sessions);
    if (each->member && each->member->group == session->member->group) return each;
  }
}

bool ged_autosave_can_start(const ged_session_t *session) {
  const ged_group_t *group = session->member ? session->member->group : NULL;
  for (uint32_t rank = 0; group && rank < group->size; rank++)
    if (group->members[rank].is_taking_locks) return false;
  return true;
}

/* Of the time that storing their changes takes. */
static int64_t estimate_ns(const ged_variables_t *variables) {
  int64_t ns = 0;
  for (const ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry))
    if (each->state == GED_VARIABLE_CHANGED)
      ns += ASSUMED_NS_PER_VARIABLE + ged_type_bytes(&each->type) * ASSUMED_NS_PER_BYTE;
  return ns;
}

static ged_status_t fill(void *context, ged_store_txn_t *txn) {
  const checkpoint_t *checkpoint = context;
  for (size_t i = 0; i < checkpoint->count; i++) {
    const ged_session_t *session = checkpoint->participants[i].session;
    Ged__V1__CheckpointVariablesResponse written = GED__V1__CHECKPOINT_VARIABLES_RESPONSE__INIT;
    if (i) ged_txn_switch_session(txn, session->id);
    GED_TRY(ged_checkpoint_fill(session->variables, false, txn, &written));
  }
  return GED_OK;
}

static void finish(checkpoint_t *checkpoint, ged_status_t status) {
  checkpoint->on_done(checkpoint->context, status);
  for (size_t i = 0; i < checkpoint->count; i++) {
    participant_t *each = &checkpoint->participants[i];
    each->session->autosave.in_progress--;
    ged_rw_lock_release(&each->lock_request);
    ged_session_release(each->session);
  }
  free(checkpoint);
}

static void log_failure(const ged_session_t *session, ged_log_level_t level, const char *outcome,
                        ged_status_t status) {
  ged_log(level, "checkpoint_failed",
          GED_FIELDS(GED_TEXT("session", ged_session_tag(session->id).text),
                     GED_TEXT("name", session->name)),
          "the variables of session \"%s\" %s: %s", session->name, outcome,
          ged_status_message(status));
}

/* After a failure the wait begins anew, and only the first of a series is logged. */
static void committed(void *context, ged_status_t status) {
  checkpoint_t *checkpoint = context;
  const ged_session_t *first = checkpoint->participants[0].session;
  bool failed = status && !first->closed;
  first->service->stats.checkpoints += !status;
  first->service->stats.checkpoints_failed += failed;
  if (failed && !first->autosave.failed_ns)
    log_failure(first, GED_LOG_WARNING, "have changes that are only in memory", status);
  int64_t now_ns = ged_now_ns();
  for (size_t i = 0; i < checkpoint->count; i++) {
    ged_session_t *session = checkpoint->participants[i].session;
    session->autosave.duration_ns = now_ns - checkpoint->started_ns;
    session->autosave.estimate_ns = checkpoint->estimate_ns;
    session->autosave.failed_ns = failed ? now_ns : 0;
    if (!status)
      ged_checkpoint_mark_saved(session->variables, false);
    else if (session->variables->changed_ns)
      session->variables->changed_ns = now_ns;
  }
  finish(checkpoint, status);
}

static void found_unchanged(void *checkpoint) { finish(checkpoint, GED_OK); }

static void lock_granted(void *context) {
  checkpoint_t *checkpoint = context;
  if (--checkpoint->waiting) return;
  bool changed = false;
  for (size_t i = 0; i < checkpoint->count; i++) {
    const ged_variables_t *variables = checkpoint->participants[i].session->variables;
    changed |= variables->changed_ns != 0;
    checkpoint->estimate_ns += estimate_ns(variables);
  }
  ged_dispatcher_t *dispatcher = checkpoint->participants[0].session->service->dispatcher;
  checkpoint->started_ns = ged_now_ns();
  checkpoint->commit.job.done = (ged_event_t){found_unchanged, checkpoint};
  if (changed)
    ged_commit_start(&checkpoint->commit, dispatcher);
  else
    dispatcher->post(dispatcher, &checkpoint->commit.job.done);
}

/* A group's steps ask for their locks all at once, as this does, so it comes between the same two
 * steps at every rank. */
void ged_autosave_start(ged_session_t *session, void (*on_done)(void *context, ged_status_t status),
                        void *context) {
  size_t count = 1;
  for (ged_session_t *each = next_peer(session); each != session; each = next_peer(each)) count++;
  checkpoint_t *checkpoint =
      ged_allocated(calloc(1, sizeof *checkpoint + count * sizeof(participant_t)));
  *checkpoint = (checkpoint_t){on_done,
                               context,
                               {session->service->store, session->id, fill, committed, checkpoint},
                               .count = count,
                               .waiting = count};
  for (size_t i = 0; i < count; i++, session = next_peer(session)) {
    participant_t *each = &checkpoint->participants[i];
    *each = (participant_t){ged_session_retain(session), {lock_granted, checkpoint}};
    session->autosave.in_progress++;
    ged_rw_lock_acquire(&session->variables->rw_lock, &each->lock_request);
  }
}

static void ignore_result(void *context, ged_status_t status) {
  (void)context;
  ged_status_free(status);
}

/* The latest checkpoint's duration, and the estimate for whatever more there is to write now. */
static int64_t expected_duration_ns(ged_session_t *session) {
  int64_t more_ns = estimate_ns(session->variables) - session->autosave.estimate_ns;
  for (ged_session_t *each = next_peer(session); each != session; each = next_peer(each))
    more_ns += estimate_ns(each->variables);
  return session->autosave.duration_ns + (more_ns > 0 ? more_ns : 0);
}

void ged_autosave_if_due(ged_session_t *session, uint32_t interval_seconds) {
  if (!session->variables->changed_ns || session->autosave.in_progress) return;
  int64_t unsaved_ns = ged_now_ns() - session->variables->changed_ns;
  if (unsaved_ns >= interval_seconds * INT64_C(1000000000) && ged_autosave_can_start(session) &&
      unsaved_ns >= STEPS_PER_CHECKPOINT_TIME * expected_duration_ns(session))
    ged_autosave_start(session, ignore_result, NULL);
}

static void last_ended(void *context, ged_status_t status) {
  const ged_session_t *session = context;
  if (status) log_failure(session, GED_LOG_ERROR, "will be rolled back", status);
  session->service->failed_checkpoints += status != GED_OK;
  ged_status_free(status);
}

void ged_autosave_at_exit(ged_session_t *session) {
  if (session->service->store) ged_autosave_start(session, last_ended, session);
}
