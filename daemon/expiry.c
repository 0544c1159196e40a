/* A timer that looks over all sessions. It starts the periodic checkpoints that are due, and
 * unloads or closes the sessions that have been idle for too long. */
#include "core/base/log.h"
#include "daemon/lifecycle.h"
#include "session/state/durable/autosave.h"
#include "session/state/durable/unload.h"

enum { SWEEP_MS = 500 };

/* How long a session stays loaded after its client's connection has closed. A client may reconnect,
 * and gectl and grpcurl connect anew for each command. */
enum { RECONNECT_SECONDS = 10 };

/* Whether closing a session would lose variables, or anything that is stored. */
static bool must_be_kept(const ged_daemon_t *daemon, const ged_session_t *session) {
  bool has_variables = session->variables->table.size > 0;
  if (!daemon->store) return has_variables && !daemon->config->expire_variables;
  return has_variables || session->graphs.size || session->blobs.size;
}

static void expire(ged_session_t *session, uint64_t idle_seconds) {
  ged_log(GED_LOG_INFO, "session_expired",
          GED_FIELDS(GED_TEXT("name", session->name), GED_TEXT("owner", session->owner),
                     GED_NUMBER("idle_seconds", idle_seconds)),
          "a session is closed, because it has been idle for max_idle_seconds");
  session->service->stats.sessions_expired++;
  ged_session_close(session);
}

static void check_idleness(const ged_daemon_t *daemon, ged_session_t *session) {
  uint32_t limit = daemon->service.limits.max_idle_seconds;
  uint64_t idle_seconds = ged_quota_idle_seconds(session->quota);
  bool is_too_idle = limit && idle_seconds >= limit;
  bool is_deserted = idle_seconds >= RECONNECT_SECONDS && ged_quota_is_disconnected(session->quota);
  if (is_too_idle && !must_be_kept(daemon, session))
    expire(session, idle_seconds);
  else if ((is_too_idle || is_deserted) && ged_session_is_unloadable(session))
    ged_session_unload(session, is_too_idle ? "idle" : "disconnected", NULL, NULL);
}

static void sweep(uv_timer_t *timer) {
  const ged_daemon_t *daemon = timer->loop->data;
  uint32_t interval_seconds = daemon->store ? daemon->config->checkpoint_seconds : 0;
  for (ged_session_t *each = ged_table_oldest(&daemon->service.sessions), *next; each;
       each = next) {
    next = ged_table_next(&each->entry);
    if (interval_seconds) ged_autosave_if_due(each, interval_seconds);
    if (!daemon->draining) check_idleness(daemon, each);
  }
}

void ged_daemon_start_expiry(ged_daemon_t *daemon) {
  uv_timer_init(&daemon->loop, &daemon->expiry);
  uv_timer_start(&daemon->expiry, sweep, SWEEP_MS, SWEEP_MS);
}

void ged_daemon_stop_expiry(ged_daemon_t *daemon) {
  uv_close((uv_handle_t *)&daemon->expiry, NULL);
}
