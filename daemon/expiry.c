/* Closes the sessions that have been idle for max_idle_seconds. */
#include "core/log.h"
#include "daemon/parts.h"

enum { SWEEP_MS = 1000 };

static void expire(ged_session_t *session, uint64_t idle_seconds) {
  ged_log(GED_LOG_INFO, "session_expired",
          GED_FIELDS(GED_TEXT("name", session->name), GED_TEXT("owner", session->owner),
                     GED_NUMBER("idle_seconds", idle_seconds)),
          "a session is closed, because it has been idle for max_idle_seconds");
  session->service->stats.sessions_expired++;
  ged_session_close(session);
}

static void sweep(uv_timer_t *timer) {
  const ged_daemon_t *daemon = timer->loop->data;
  uint32_t limit = daemon->service.limits.max_idle_seconds;
  if (!limit || daemon->draining) return;
  for (ged_session_t *each = ged_table_oldest(&daemon->service.sessions), *next; each;
       each = next) {
    next = ged_table_next(&each->entry);
    uint64_t idle_seconds = ged_quota_idle_seconds(each->quota);
    if (idle_seconds >= limit) expire(each, idle_seconds);
  }
}

void ged_daemon_start_expiry(ged_daemon_t *daemon) {
  uv_timer_init(&daemon->loop, &daemon->expiry);
  uv_timer_start(&daemon->expiry, sweep, SWEEP_MS, SWEEP_MS);
}

void ged_daemon_stop_expiry(ged_daemon_t *daemon) {
  uv_close((uv_handle_t *)&daemon->expiry, NULL);
}
