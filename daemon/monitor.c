/* Serves those that watch the daemon from outside: the HTTP pages for metrics and health, and
 * the messages that systemd's watchdog expects. */
#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "core/base/log.h"
#include "daemon/metrics.h"

/* After the drain, how long systemd is asked to wait for a store that writes nothing. */
enum { STALL_MS = 600 * 1000 };

enum { NOTIFY_MS = 15 * 1000 }; /* The longest time between two messages to systemd. */

static int write_page(void *context, const char *path, FILE *body) {
  const ged_daemon_t *daemon = context;
  if (strcmp(path, "/metrics") == 0) {
    ged_metrics_print(body, daemon);
    return 200;
  }
  if (strcmp(path, "/health") == 0) {
    fputs(daemon->draining ? "NOT_SERVING\n" : "SERVING\n", body);
    return daemon->draining ? 503 : 200;
  }
  fputs("There are /metrics and /health.\n", body);
  return 404;
}

static ged_status_t serve_metrics(ged_daemon_t *daemon) {
  const ged_config_t *config = daemon->config;
  const char *text = config->metrics_listen;
  int port;
  GED_TRY(ged_status_wrap(ged_http_listen(&daemon->loop,
                                          (const struct sockaddr *)&config->metrics_address,
                                          write_page, daemon, &daemon->http, &port),
                          "cannot serve metrics on %s", text));
  ged_log(GED_LOG_INFO, "serving_metrics", NULL, "metrics at http://%.*s:%d/metrics",
          (int)(strrchr(text, ':') - text), text, port);
  return GED_OK;
}

/* From the loop, so that a loop that is stuck gets the daemon restarted. WATCHDOG=1 undoes an
 * extension of the watchdog's time, so the extension comes second. A stop is extended for as long
 * as the store keeps writing. */
static void notify_systemd(uv_timer_t *timer) {
  ged_daemon_t *daemon = timer->loop->data;
  if (sd_watchdog_enabled(0, NULL) > 0) sd_notify(0, "WATCHDOG=1");
  if (!daemon->stop_deadline_ms) return;
  uint64_t now_ms = uv_now(timer->loop), written_bytes = ged_store_written_bytes();
  if (written_bytes != daemon->written_bytes && daemon->stop_deadline_ms < now_ms + STALL_MS)
    daemon->stop_deadline_ms = now_ms + STALL_MS;
  daemon->written_bytes = written_bytes;
  if (daemon->stop_deadline_ms > now_ms)
    sd_notifyf(0, "EXTEND_TIMEOUT_USEC=%" PRIu64, (daemon->stop_deadline_ms - now_ms) * 1000);
}

/* The timer never keeps the loop running, so it can last until the last checkpoint has ended. */
ged_status_t ged_daemon_start_monitors(ged_daemon_t *daemon) {
  uv_timer_init(&daemon->loop, &daemon->watchdog);
  uv_unref((uv_handle_t *)&daemon->watchdog);
  uint64_t limit_us, period_ms = NOTIFY_MS;
  if (sd_watchdog_enabled(0, &limit_us) > 0 && limit_us / 4000 < period_ms)
    period_ms = limit_us / 4000 + 1;
  uv_timer_start(&daemon->watchdog, notify_systemd, period_ms, period_ms);
  return daemon->config->metrics_listen ? serve_metrics(daemon) : GED_OK;
}

void ged_daemon_announce_stop(ged_daemon_t *daemon) {
  sd_notify(0, "STOPPING=1");
  daemon->stop_deadline_ms =
      uv_now(&daemon->loop) + daemon->config->drain_seconds * UINT64_C(1000) + STALL_MS;
  notify_systemd(&daemon->watchdog);
}

void ged_daemon_stop_monitors(ged_daemon_t *daemon) { ged_http_close(daemon->http); }

void ged_daemon_stop_watchdog(ged_daemon_t *daemon) {
  if (!daemon->watchdog.loop) return;
  uv_close((uv_handle_t *)&daemon->watchdog, NULL);
  uv_run(&daemon->loop, UV_RUN_NOWAIT);
}
