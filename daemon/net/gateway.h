/* Accepts the daemon's connections, and hands each to the gRPC server as a plain socket with its
 * caller's identity (identity.h).
 *
 * gRPC could accept by itself, but could then neither tell which local user is calling, nor take
 * systemd's sockets, nor bound the number of connections. TLS is ended here too (tunnel.h). Only
 * the event loop calls these functions. */
#pragma once
#include <uv.h>

#include "daemon/net/policy.h"
#include "rpc/server.h"

typedef struct ged_gateway ged_gateway_t;

/* Creates a gateway, which borrows the arguments. Each connection gets the access policy as it is
 * then. This also raises the process's limit on descriptors as far as it may. */
ged_gateway_t *ged_gateway_create(uv_loop_t *loop, ged_service_t *service, ged_server_t *server,
                                  const ged_policy_t *policy);

/* Takes over a listening socket. */
void ged_gateway_listen(ged_gateway_t *gateway, int fd);

/* After the policy has changed: drops the TCP connections whose TLS it would refuse. */
void ged_gateway_apply_policy(ged_gateway_t *gateway);

/* Once the server has stopped: closes the gateway's libuv handles, so that the event loop can
 * end. */
void ged_gateway_close(ged_gateway_t *gateway);

/* Frees the gateway, after the event loop has ended. Accepts NULL. */
void ged_gateway_destroy(ged_gateway_t *gateway);
