/* The phases of the daemon's life that create the gRPC server, open its listening sockets, and
 * load the access policy that says who may reach it. */
#include "core/base/log.h"
#include "daemon/daemon.h"
#include "daemon/lifecycle.h"
#include "daemon/net/sockets.h"

/* No refusal, since the daemon can serve without sharing. */
static void report_missing_secret(const ged_config_t *config) {
  if (config->redis && !config->shared.secret)
    ged_log(GED_LOG_ERROR, "redis_unused", NULL,
            "no plans are shared through Redis without redis_secret_file: give every daemon the "
            "same file, as made by `openssl rand -hex 32`");
}

ged_status_t ged_daemon_check_access(const ged_config_t *config) {
  report_missing_secret(config);
  ged_policy_t policy;
  ged_status_t status = ged_policy_load(config, &policy);
  ged_policy_clear(&policy);
  return status ? status : ged_sockets_check(config);
}

ged_status_t ged_daemon_create_server(ged_daemon_t *daemon) {
  GED_TRY(ged_server_create(&daemon->service, &daemon->server));
  daemon->gateway =
      ged_gateway_create(&daemon->loop, &daemon->service, daemon->server, &daemon->policy);
  return GED_OK;
}

/* A line that is missing from the file must not open a running daemon's ports to everyone. */
static ged_status_t check_guards_stay(const ged_tls_files_t *now, const ged_tls_files_t *next) {
  if (now->cert && !next->cert)
    return ged_error(GED_FAILED_PRECONDITION, "tls_cert is gone, and only a restart turns TLS off");
  if (now->ca && !next->ca)
    return ged_error(GED_FAILED_PRECONDITION,
                     "tls_client_ca is gone, and only a restart turns mutual TLS off");
  return GED_OK;
}

ged_status_t ged_daemon_load_access(ged_daemon_t *daemon, const ged_config_t *config) {
  GED_TRY(check_guards_stay(&daemon->config->tls, &config->tls));
  ged_policy_t policy;
  ged_status_t status = ged_policy_load(config, &policy);
  if (status) {
    ged_policy_clear(&policy);
    return status;
  }
  ged_policy_clear(&daemon->policy);
  daemon->policy = policy;
  daemon->service.operators = policy.operators;
  ged_gateway_apply_policy(daemon->gateway);
  ged_server_limit_buffers(daemon->server, config->limits.max_buffer_bytes);
  return GED_OK;
}

/* NULL without TLS: programs take the port from the end of the line. */
static const char *guard_of(const ged_config_t *config, const char *address) {
  if (!config->tls.cert || strncmp(address, "unix:", strlen("unix:")) == 0) return NULL;
  return config->tls.ca ? "mutual TLS" : "TLS";
}

ged_status_t ged_daemon_listen(ged_daemon_t *daemon) {
  const ged_config_t *config = daemon->config;
  GED_TRY(ged_daemon_load_access(daemon, config));
  report_missing_secret(config);
  ged_sockets_t sockets;
  ged_status_t status = ged_sockets_open(config, &daemon->file_locks, &sockets);
  for (const ged_socket_t *each = sockets.data; each < sockets.data + sockets.size; each++) {
    ged_gateway_listen(daemon->gateway, each->fd);
    if (each->address)
      ged_log(GED_LOG_INFO, "listening",
              GED_FIELDS(GED_TEXT("security", guard_of(config, each->address))), "listening on %s",
              each->address);
  }
  return status;
}

void ged_daemon_destroy_server(ged_daemon_t *daemon) {
  ged_server_destroy(daemon->server);
  ged_gateway_destroy(daemon->gateway);
  ged_policy_clear(&daemon->policy);
}
