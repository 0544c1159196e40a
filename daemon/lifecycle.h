/* The daemon's state, and the phases of starting and stopping it. Each phase is implemented in
 * the file of its subject (service.c, listen.c, monitor.c, expiry.c, reload.c), and they are
 * declared here in the order in which daemon.c calls them. Private to daemon/. */
#pragma once
#include "daemon/config.h"
#include "daemon/file_locks.h"
#include "daemon/http.h"
#include "daemon/net/gateway.h"
#include "daemon/pool.h"
#include "daemon/resident.h"
#include "rpc/server.h"

enum { GED_WATCHED_SIGNALS = 3 };

typedef struct {
  const ged_config_t *started; /* The settings at the start. They outlive the daemon. */
  const ged_config_t *config;  /* In effect. Event loop only, as a reload frees them. */
  ged_config_t reloaded;       /* Holds `config` after a reload. */
  bool reload_failed;          /* Whether the latest reload failed. */
  ged_file_locks_t file_locks;

  /* service.c */
  ged_budget_t budget;
  ged_device_t *device;
  ged_resident_monitor_t *resident_monitor;
  ged_store_t *store;
  ged_service_t service;

  /* listen.c */
  ged_server_t *server;
  ged_policy_t policy;
  ged_gateway_t *gateway;

  /* expiry.c */
  uv_timer_t expiry;

  /* monitor.c */
  ged_http_t *http;
  uv_timer_t watchdog;
  uint64_t stop_deadline_ms; /* The end of the time asked of systemd for a stop, or 0. */
  uint64_t written_bytes;    /* ged_store_written_bytes at the latest message to systemd. */

  /* daemon.c */
  uv_loop_t loop;
  ged_pool_t *pool;
  uv_signal_t signals[GED_WATCHED_SIGNALS];
  uv_timer_t timer;
  ged_event_t idle, stopped;
  bool draining;
} ged_daemon_t;

/* Opens the memory budget, the device and the state folder, before there is an event loop or a
 * worker. */
GED_MUST_USE ged_status_t ged_daemon_open_resources(ged_daemon_t *daemon);

/* Called on the event loop's thread, before it runs. In order, they: create the shared state and
 * restore its sessions; create the gRPC server; start systemd's watchdog and the metrics page; open
 * the listening sockets; and start the timer that looks for idle sessions. */
GED_MUST_USE ged_status_t ged_daemon_start_service(ged_daemon_t *daemon);
GED_MUST_USE ged_status_t ged_daemon_create_server(ged_daemon_t *daemon);
GED_MUST_USE ged_status_t ged_daemon_start_monitors(ged_daemon_t *daemon);
GED_MUST_USE ged_status_t ged_daemon_listen(ged_daemon_t *daemon);
void ged_daemon_start_expiry(ged_daemon_t *daemon);

/* Reads the certificates and looks up the operators (administrators: see net/policy.h). New
 * connections and calls get them, unless this fails. */
GED_MUST_USE ged_status_t ged_daemon_load_access(ged_daemon_t *daemon, const ged_config_t *config);

/* Reads the configuration file again, and puts all of it into effect or none. It logs which. */
void ged_daemon_reload(ged_daemon_t *daemon);

/* Tells systemd of the stop, and from then on asks it for the time that is needed. */
void ged_daemon_announce_stop(ged_daemon_t *daemon);

/* These undo the phases above. They are called on the event loop, once no call is left or after a
 * failed start. The workers are still running. */
void ged_daemon_stop_expiry(ged_daemon_t *daemon);
void ged_daemon_stop_monitors(ged_daemon_t *daemon);
void ged_daemon_stop_service(ged_daemon_t *daemon);

/* Called after the event loop has ended. */
void ged_daemon_stop_watchdog(ged_daemon_t *daemon);
void ged_daemon_destroy_server(ged_daemon_t *daemon);

/* Undoes ged_daemon_open_resources, after the event loop and the workers have ended, or after a
 * failed opening. */
void ged_daemon_close_resources(ged_daemon_t *daemon);
