/* The private interface between server.c, which accepts calls from gRPC, and call.c, which
 * carries each call's messages. Handlers of methods need only call.h. */
#pragma once
#include <grpc/grpc.h>

#include "rpc/call.h"
#include "rpc/server.h"

/* What gRPC hands back when an operation ends. The server's polling thread posts its event to the
 * event loop. */
typedef struct {
  ged_event_t event;
  bool succeeded;
} ged_tag_t;

/* Takes over a call that gRPC has accepted. The caller admits it and starts its first read, or
 * finishes it. The method may be NULL. */
ged_rpc_t *ged_rpc_open(ged_server_t *server, ged_service_t *service, grpc_call *handle,
                        const ged_method_t *method);

/* Ends a call that no handler has seen, and tells the client so. */
void ged_rpc_reject(ged_rpc_t *rpc, ged_status_t status);

/* Called by a call just before it is freed. */
void ged_server_forget(ged_server_t *server, ged_rpc_t *rpc);
