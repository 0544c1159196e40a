/* The gRPC server and its addresses. */
#include "core/log.h"
#include "daemon/parts.h"

ged_status_t ged_daemon_create_server(ged_daemon_t *daemon) {
  return ged_server_create(&daemon->service, &daemon->server);
}

static ged_status_t listen_on(ged_daemon_t *daemon, const ged_address_t *address) {
  bool is_socket = *address->socket.sun_path;
  if (is_socket) GED_TRY(ged_claim_socket(&daemon->claims, &address->socket));
  int port;
  GED_TRY(ged_server_listen(daemon->server, address->target, &port));
  if (is_socket)
    ged_log(GED_LOG_INFO, "listening", NULL, "listening on %s", address->text);
  else
    ged_log(GED_LOG_INFO, "listening", NULL, "listening on %.*s:%d",
            (int)(strrchr(address->text, ':') - address->text), address->text, port);
  return GED_OK;
}

ged_status_t ged_daemon_listen(ged_daemon_t *daemon) {
  const ged_config_t *config = daemon->config;
  for (size_t i = 0; i < config->listen_count; i++)
    GED_TRY(ged_status_wrap(listen_on(daemon, &config->listen[i]), "cannot listen on %s",
                            config->listen[i].text));
  return GED_OK;
}
