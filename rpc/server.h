/* The gRPC server. One thread of its own polls gRPC; all else happens on the executor's loop. */
#pragma once
#include "rpc/tally.h"

typedef struct ged_server ged_server_t;

GED_MUST_USE ged_status_t ged_server_create(ged_service_t *service, ged_server_t **out);

/* Before starting. `address` is "host:port" or "unix:path". *out_port is the TCP port, which the
 * system chooses if it is 0. */
GED_MUST_USE ged_status_t ged_server_listen(ged_server_t *server, const char *address,
                                            int *out_port);

void ged_server_start(ged_server_t *server);

ged_tally_t *ged_server_tally(ged_server_t *server);

/* Refuses new calls, but for health and reflection. Once the calls in flight have ended `idle` is
 * posted, and once every connection has closed as well, `stopped`. */
void ged_server_drain(ged_server_t *server, ged_event_t *idle, ged_event_t *stopped);

/* While draining: cancels the calls that are left, and drops every connection. */
void ged_server_disconnect(ged_server_t *server);

/* For a server that has stopped. Accepts NULL. */
void ged_server_destroy(ged_server_t *server);
