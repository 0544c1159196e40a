/* The gRPC server. It binds no address: the daemon accepts each connection, learns who is
 * calling (daemon/net/gateway.h), and hands the socket over with that identity. The server then
 * routes the connection's calls to their methods (methods.h).
 *
 * One thread of its own polls gRPC's completion queue, and posts each result to the event loop,
 * where all else happens. */
#pragma once
#include "rpc/call.h"
#include "rpc/call_stats.h"

typedef struct ged_server ged_server_t;

GED_MUST_USE ged_status_t ged_server_create(ged_service_t *service, ged_server_t **out);

/* Bounds what gRPC holds of messages that are still arriving. Past it, gRPC cancels calls. */
void ged_server_limit_buffers(ged_server_t *server, size_t bytes);

/* Who is at the other end of a connection. It has either an account (session/loop/quota.h) or a
 * refusal, and the other is NULL. */
typedef struct {
  ged_account_t *account;
  ged_status_t refusal; /* The error that each of its calls gets. */
  ged_privilege_t privilege;
} ged_peer_t;

/* Whether the server takes connections. It does until ged_server_drain has seen the calls in flight
 * end. */
bool ged_server_is_open(const ged_server_t *server);

/* The server's side of one connection. */
typedef struct ged_transport ged_transport_t;

/* An open server takes over a connected, non-blocking socket, and shuts it down when it is done
 * with it. The peer is borrowed until the transport is disowned. */
ged_transport_t *ged_server_adopt(ged_server_t *server, int fd, const ged_peer_t *peer);

/* Once the connection has ended: cancels its calls, and gives the transport up. */
void ged_transport_disown(ged_transport_t *transport);

ged_call_stats_t *ged_server_call_stats(ged_server_t *server);

/* Begins a graceful stop. Refuses new calls, but for health and reflection. Once the calls in
 * flight have ended `idle` is posted, and once every connection has closed as well, `stopped`. */
void ged_server_drain(ged_server_t *server, ged_event_t *idle, ged_event_t *stopped);

/* While draining: cancels the calls that are left, and drops every connection. */
void ged_server_disconnect(ged_server_t *server);

/* Frees a server that has stopped. Accepts NULL. */
void ged_server_destroy(ged_server_t *server);
