/* What watches the daemon from outside: a scraper of metrics, and systemd's watchdog. */
#include <systemd/sd-daemon.h>

#include "core/log.h"
#include "daemon/metrics.h"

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

/* From the loop, so that a loop that is stuck gets the daemon restarted. */
static void feed_watchdog(uv_timer_t *timer) {
  (void)timer;
  sd_notify(0, "WATCHDOG=1");
}

ged_status_t ged_daemon_start_monitors(ged_daemon_t *daemon) {
  uv_timer_init(&daemon->loop, &daemon->watchdog);
  uint64_t limit_us;
  if (sd_watchdog_enabled(0, &limit_us) > 0) {
    uint64_t period_ms = limit_us / 4000 + 1;
    uv_timer_start(&daemon->watchdog, feed_watchdog, period_ms, period_ms);
  }
  return daemon->config->metrics_listen ? serve_metrics(daemon) : GED_OK;
}

void ged_daemon_stop_monitors(ged_daemon_t *daemon) {
  uv_close((uv_handle_t *)&daemon->watchdog, NULL);
  ged_http_close(daemon->http);
}
