/* The interface for writing a gRPC method's handlers, over gRPC's C core.
 *
 * A method is a ged_method_t: callbacks that get parsed request messages, and answer through the
 * functions below. All callbacks run on the event loop, and hand slow work to a worker thread
 * with ged_rpc_offload. A handler that returns an error ends the call with it. Sending on a call
 * that has ended or has been cancelled does nothing, so handlers need not check. */
#pragma once
#include "session/state/session.h"

typedef struct ged_rpc ged_rpc_t;
typedef ged_status_t ged_handler_t(ged_rpc_t *rpc);

typedef struct {
  const ProtobufCMessageDescriptor *request;
  /* Gets the first message, and another for each ged_rpc_read. It lasts until the next read. */
  ged_status_t (*on_message)(ged_rpc_t *rpc, void *message);
  size_t state_bytes; /* The size of each call's rpc->state. */
  /* Each of these may be NULL. */
  ged_handler_t *on_end;            /* A read has found the end of the client's stream. */
  ged_handler_t *on_sent;           /* All that was sent has left. */
  ged_handler_t *on_drain;          /* The server is stopping, and waits for this call. */
  void (*on_close)(ged_rpc_t *rpc); /* The last callback, however the call ended. */
  bool is_light; /* It gives the workers nothing to do, so a full queue does not refuse it. */
} ged_method_t;

/* What a caller may do without being named in any setting. Root and the daemon's user can read the
 * state folder in any case. Over TCP they are no operators (who may list and close every session),
 * since they may be forwarding a port. */
typedef enum {
  GED_ORDINARY_CALLER,
  GED_ADMINISTRATOR_OVER_TCP, /* May use the sessions of GED_ANONYMOUS. */
  GED_ADMINISTRATOR,          /* Is an operator as well. */
} ged_privilege_t;

/* One call in progress. */
struct ged_rpc {
  ged_service_t *service;
  const ged_method_t *method;
  bool is_late;                 /* It arrived while the server was stopping. */
  void *state;                  /* The method's state_bytes, zeroed at first. */
  ged_arena_t arena;            /* Lasts as long as the call. */
  const char *identity;         /* Who is calling: see session/loop/quota.h. */
  ged_account_t *account;       /* The caller's. */
  ged_privilege_t privilege;    /* The caller's. */
  ged_connection_t *connection; /* The one that it came by. Set once it is admitted. */
  ged_quota_t *quota; /* Of the session that it has found, or NULL: its memory and job queue. */
  bool is_queued;     /* Whether it counts against max_queue_depth there. */
  ged_graph_limits_t graph_limits; /* The service's when the call came, for workers to read. */
  struct ged_upload *upload;       /* NULL until ged_rpc_offload_upload. */
  LIST_ENTRY(ged_rpc) link;
};

/* Keeps a call, with its state and latest message, from closing. Its handlers must not release the
 * last reference. */
ged_rpc_t *ged_rpc_retain(ged_rpc_t *rpc);
void ged_rpc_release(ged_rpc_t *rpc);

/* Asks for the next message of the client's stream. It returns GED_OK, as a handler. */
ged_status_t ged_rpc_read(ged_rpc_t *rpc);

/* Queues a copy of a message. Whoever has much to send waits for on_sent in between. */
void ged_rpc_send(ged_rpc_t *rpc, const ProtobufCMessage *message);

/* Whether nothing is waiting to leave. */
bool ged_rpc_all_sent(const ged_rpc_t *rpc);

/* Whether the call has ended, or has been cancelled. */
bool ged_rpc_is_over(const ged_rpc_t *rpc);

/* Ends the call after what is queued, and consumes the status. */
void ged_rpc_finish(ged_rpc_t *rpc, ged_status_t status);

/* Ends the call if the status is an error, and otherwise does nothing. */
void ged_rpc_fail(ged_rpc_t *rpc, ged_status_t status);

/* Sends the last message and ends the call. It returns GED_OK, for a handler to return. */
ged_status_t ged_rpc_reply(ged_rpc_t *rpc, const ProtobufCMessage *message);

/* Calls `work` on a worker and, if it succeeds, `then` on the event loop. `work` may use the state,
 * the arena and the latest message. `bytes` is how much data it will handle: if that is little, the
 * event loop does it at once. SIZE_MAX is for work that may take as long as a compile. Returns what
 * a handler should. A call may have one such piece of work at a time. */
GED_MUST_USE ged_status_t ged_rpc_offload(ged_rpc_t *rpc, size_t bytes, ged_handler_t *work,
                                          ged_handler_t *then);
