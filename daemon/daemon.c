#include "daemon/daemon.h"

#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/os/thread_priority.h"
#include "core/os/threads.h"
#include "daemon/lifecycle.h"
#include "daemon/logger.h"

/* After the last call, the time that clients get to close their connections. One that is frozen or
 * not polling would otherwise hold the daemon for 20 seconds. */
enum { LINGER_MS = 500 };

enum { PARENT_POLL_MS = 100 };

static const int watched_signals[GED_WATCHED_SIGNALS] = {SIGTERM, SIGINT, SIGHUP};

static void disconnect(uv_timer_t *timer) {
  const ged_daemon_t *daemon = timer->loop->data;
  ged_server_disconnect(daemon->server);
}

static void calls_ended(void *data) {
  ged_daemon_t *daemon = data;
  uv_timer_start(&daemon->timer, disconnect, LINGER_MS, 0);
}

static void server_stopped(void *data) {
  ged_daemon_t *daemon = data;
  uv_close((uv_handle_t *)&daemon->timer, NULL);
  for (size_t i = 0; i < GED_COUNT(daemon->signals); i++) {
    uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    signal(watched_signals[i], SIG_IGN); /* Closing has restored the action that kills. */
  }
  ged_gateway_close(daemon->gateway);
  ged_daemon_stop_expiry(daemon);
  ged_daemon_stop_monitors(daemon);
  ged_daemon_stop_service(daemon);
  ged_pool_close(daemon->pool);
}

static void drain(ged_daemon_t *daemon) {
  daemon->draining = true;
  daemon->idle = (ged_event_t){calls_ended, daemon};
  daemon->stopped = (ged_event_t){server_stopped, daemon};
  uv_timer_start(&daemon->timer, disconnect, daemon->config->drain_seconds * UINT64_C(1000), 0);
  ged_server_drain(daemon->server, &daemon->idle, &daemon->stopped);
}

static void stop_requested(ged_daemon_t *daemon, int number) {
  if (daemon->draining) {
    ged_log(GED_LOG_WARNING, "drain_cut_short", NULL, "SIG%s again: cancelling the calls in flight",
            sigabbrev_np(number));
    ged_server_disconnect(daemon->server);
    return;
  }
  drain(daemon);
  ged_daemon_announce_stop(daemon);
  ged_log(GED_LOG_INFO, "draining", NULL, "SIG%s: draining", sigabbrev_np(number));
}

/* The kernel's own notice comes when the parent's thread ends, which may be long before its
 * process. Draining takes the timer over. */
static void check_parent(uv_timer_t *timer) {
  ged_daemon_t *daemon = timer->loop->data;
  if ((uint32_t)getppid() == daemon->config->parent) return;
  drain(daemon);
  ged_server_disconnect(daemon->server);
}

static void signal_arrived(uv_signal_t *handle, int number) {
  ged_daemon_t *daemon = handle->loop->data;
  if (number != SIGHUP)
    stop_requested(daemon, number);
  else if (!daemon->draining)
    ged_daemon_reload(daemon);
}

static void watch_signals(ged_daemon_t *daemon) {
  uv_timer_init(&daemon->loop, &daemon->timer);
  for (size_t i = 0; i < GED_COUNT(daemon->signals); i++) {
    uv_signal_init(&daemon->loop, &daemon->signals[i]);
    uv_signal_start(&daemon->signals[i], signal_arrived, watched_signals[i]);
  }
}

/* gRPC starts threads at its first connection, one for each CPU up to 32 and a few for timers. If
 * it cannot, it later waits for them for ever, on the loop. */
static ged_status_t check_room_for_grpc(void) {
  size_t count = (size_t)ged_min(sysconf(_SC_NPROCESSORS_CONF), 32) + 8;
  return ged_status_wrap(ged_threads_check_room(count), "gRPC needs %zu more threads", count);
}

/* After a failure, the loop has only what is needed to wind down. */
static ged_status_t start_serving(ged_daemon_t *daemon) {
  const ged_config_t *config = daemon->config;
  ged_status_t status = ged_daemon_start_service(daemon);
  if (!status) status = ged_daemon_create_server(daemon);
  if (status) {
    ged_daemon_stop_service(daemon);
    ged_pool_close(daemon->pool);
    return status;
  }
  watch_signals(daemon);
  ged_daemon_start_expiry(daemon);
  status = ged_daemon_start_monitors(daemon);
  if (!status) status = check_room_for_grpc();
  if (!status) status = ged_daemon_listen(daemon);
  if (status) {
    drain(daemon);
    return status;
  }
  if (config->parent) uv_timer_start(&daemon->timer, check_parent, 0, PARENT_POLL_MS);
  ged_log(GED_LOG_INFO, "ready", NULL, "ready, with %u workers on %s", config->workers,
          ged_device_description(daemon->device));
  ged_logger_flush();
  sd_notify(0, "READY=1");
  return GED_OK;
}

static ged_status_t run_loop(ged_daemon_t *daemon) {
  int error = uv_loop_init(&daemon->loop);
  if (error) return ged_error(GED_RESOURCE_EXHAUSTED, "libuv: %s", uv_strerror(error));
  daemon->loop.data = daemon;
  ged_status_t status =
      ged_pool_create(&daemon->loop, daemon->device, daemon->config->workers, &daemon->pool);
  if (!status) status = start_serving(daemon);
  ged_raise_thread_priority();
  uv_run(&daemon->loop, UV_RUN_DEFAULT);
  ged_daemon_stop_watchdog(daemon);
  ged_daemon_destroy_server(daemon);
  ged_pool_destroy(daemon->pool);
  uv_loop_close(&daemon->loop);
  return status;
}

ged_status_t ged_daemon_run(const ged_config_t *config, bool *out_has_served) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN); /* A limit on files' size is then a full disk like any other. */
  signal(SIGHUP, SIG_IGN);  /* Until the loop takes it. */
  ged_daemon_t daemon = {.started = config, .config = config};
  ged_status_t status = ged_daemon_open_resources(&daemon);
  if (!status) status = run_loop(&daemon);
  *out_has_served = !status;
  if (!status && daemon.service.failed_checkpoints)
    status = ged_error(GED_DATA_LOSS, "stopped without a checkpoint of %zu of its sessions",
                       daemon.service.failed_checkpoints);
  ged_daemon_close_resources(&daemon);
  ged_arena_clear(&daemon.reloaded.arena);
  if (!status) ged_log(GED_LOG_INFO, "stopped", NULL, "stopped");
  return status;
}
