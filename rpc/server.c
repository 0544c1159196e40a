#include <assert.h>
#include <grpc/grpc_posix.h>
#include <grpc/support/alloc.h>
#include <grpc/support/time.h>
#include <limits.h>
#include <pthread.h>

#include "core/base/alloc.h"
#include "core/os/thread_priority.h"
#include "rpc/grpc_compat.h"
#include "rpc/methods.h"
#include "rpc/transport.h"

enum { ACCEPTORS = 8 };

/* A privilege request to gRPC for a connection's next call. */
typedef struct {
  ged_tag_t tag;
  ged_transport_t *transport;
  grpc_call *call;
  grpc_call_details details;
  grpc_metadata_array metadata;
} acceptor_t;

/* Each connection has a grpc_server to itself, because nothing else that gRPC promises says which
 * adopted socket a call came by. They share the completion queue and the buffers. */
struct ged_transport {
  ged_server_t *server;
  const ged_peer_t *peer;       /* NULL once it is disowned. */
  ged_connection_t *connection; /* Until then. */
  grpc_server *handle;          /* NULL once it has shut down. */
  acceptor_t acceptors[ACCEPTORS];
  size_t pending_tags; /* Of the acceptors, and of the shutdown. */
  bool closing;
  ged_tag_t shutdown_tag;
  LIST_ENTRY(ged_transport) link;
};

struct ged_server {
  ged_service_t *service;
  grpc_completion_queue *queue;
  grpc_resource_quota *buffers;
  pthread_t poller;
  LIST_HEAD(, ged_transport) transports;  /* Those that have a handle. */
  LIST_HEAD(, ged_rpc) calls, late_calls; /* A drain waits only for the first. */
  ged_call_stats_t call_stats;
  enum { SERVING, DRAINING, CLOSING } phase;
  ged_event_t *idle, *stopped; /* Each is NULL once posted. */
};

/* The completion queue has no descriptor that a loop could watch. */
static void *poll_queue(void *data) {
  ged_server_t *server = data;
  ged_dispatcher_t *dispatcher = server->service->dispatcher;
  ged_raise_thread_priority();
  for (;;) {
    grpc_event event =
        grpc_completion_queue_next(server->queue, gpr_inf_future(GPR_CLOCK_REALTIME), NULL);
    if (event.type == GRPC_QUEUE_SHUTDOWN) return NULL;
    ged_tag_t *tag = event.tag;
    tag->succeeded = event.success;
    dispatcher->post(dispatcher, &tag->event);
  }
}

ged_status_t ged_server_create(ged_service_t *service, ged_server_t **out) {
  grpc_init();
  ged_server_t *server = *out = GED_CALLOC(ged_server_t);
  server->service = service;
  LIST_INIT(&server->transports);
  LIST_INIT(&server->calls);
  LIST_INIT(&server->late_calls);
  server->queue = grpc_completion_queue_create_for_next(NULL);
  int error = pthread_create(&server->poller, NULL, poll_queue, server);
  if (error) {
    grpc_completion_queue_destroy(server->queue);
    free(server);
    *out = NULL;
    return ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  }
  ged_call_stats_init(&server->call_stats);
  server->buffers = grpc_resource_quota_create("ged");
  return GED_OK;
}

void ged_server_limit_buffers(ged_server_t *server, size_t bytes) {
  grpc_resource_quota_resize(server->buffers, bytes < PTRDIFF_MAX ? bytes : PTRDIFF_MAX);
}

bool ged_server_is_open(const ged_server_t *server) { return server->phase < CLOSING; }

static ged_status_t admit(const ged_transport_t *transport, ged_rpc_t *rpc) {
  const ged_peer_t *peer = transport->peer;
  if (!peer) return ged_error(GED_UNAVAILABLE, "the connection has ended");
  if (peer->refusal) return ged_status_clone(peer->refusal);
  rpc->privilege = peer->privilege;
  rpc->connection = ged_connection_retain(transport->connection);
  return ged_rpc_admit(rpc, peer->account);
}

static void post_once(ged_server_t *server, ged_event_t **event) {
  if (*event) server->service->dispatcher->post(server->service->dispatcher, *event);
  *event = NULL;
}

static void advance_drain(ged_server_t *server);

/* After each of a transport's tags. It may free the transport. */
static void tag_returned(ged_transport_t *transport) {
  ged_server_t *server = transport->server;
  if (!--transport->pending_tags) {
    grpc_server_destroy(transport->handle);
    transport->handle = NULL;
    LIST_REMOVE(transport, link);
    if (!transport->peer) free(transport);
  }
  advance_drain(server);
}

static void transport_closed(void *transport) { tag_returned(transport); }

static void close_transport(ged_transport_t *transport) {
  if (transport->closing) return;
  transport->closing = true;
  transport->shutdown_tag = (ged_tag_t){{transport_closed, transport}};
  transport->pending_tags++;
  grpc_server_shutdown_and_notify(transport->handle, transport->server->queue,
                                  &transport->shutdown_tag);
}

static void close_connections(ged_server_t *server) {
  if (server->phase != DRAINING) return;
  server->phase = CLOSING;
  for (ged_transport_t *each = LIST_FIRST(&server->transports); each; each = LIST_NEXT(each, link))
    close_transport(each);
}

/* gRPC's shutdown waits for each client to answer a ping, and so to have read what came before it.
 * Begun earlier, it would close a connection right behind its last reply, and a client that was
 * still writing would lose that reply to a broken pipe. */
static void advance_drain(ged_server_t *server) {
  if (server->phase == SERVING || !LIST_EMPTY(&server->calls)) return;
  close_connections(server);
  post_once(server, &server->idle);
  if (LIST_EMPTY(&server->transports) && LIST_EMPTY(&server->late_calls))
    post_once(server, &server->stopped);
}

void ged_server_forget(ged_server_t *server, ged_rpc_t *rpc) {
  LIST_REMOVE(rpc, link);
  advance_drain(server);
}

static void request_call(acceptor_t *acceptor) {
  ged_transport_t *transport = acceptor->transport;
  grpc_completion_queue *queue = transport->server->queue;
  grpc_call_details_init(&acceptor->details);
  grpc_metadata_array_init(&acceptor->metadata);
  transport->pending_tags++;
  grpc_call_error error =
      grpc_server_request_call(transport->handle, &acceptor->call, &acceptor->details,
                               &acceptor->metadata, queue, queue, &acceptor->tag);
  assert(error == GRPC_CALL_OK);
  (void)error;
}

/* grpcurl cannot ask for health without reflection. */
static bool is_for_monitors(const ged_method_t *method) {
  return method == &ged_method_health_check || method == &ged_method_health_watch ||
         method == &ged_method_reflection;
}

static void open_call(acceptor_t *acceptor) {
  ged_server_t *server = acceptor->transport->server;
  char *path = grpc_slice_to_c_string(acceptor->details.method);
  const ged_method_t *method = ged_method_find(path);
  ged_rpc_t *rpc = ged_rpc_open(server, server->service, acceptor->call, method);
  rpc->is_late = server->phase != SERVING;
  LIST_INSERT_HEAD(rpc->is_late ? &server->late_calls : &server->calls, rpc, link);
  if (rpc->is_late && !is_for_monitors(method))
    ged_rpc_reject(rpc, ged_error(GED_UNAVAILABLE, "the daemon is shutting down"));
  else if (!method)
    ged_rpc_finish(rpc, ged_error(GED_UNIMPLEMENTED, "there is no method %s", path));
  else
    ged_rpc_fail(rpc, admit(acceptor->transport, rpc));
  ged_rpc_read(rpc);
  gpr_free(path);
}

static void call_arrived(void *data) {
  acceptor_t *acceptor = data;
  if (acceptor->tag.succeeded) open_call(acceptor);
  grpc_call_details_destroy(&acceptor->details);
  grpc_metadata_array_destroy(&acceptor->metadata);
  if (!acceptor->transport->closing) request_call(acceptor);
  tag_returned(acceptor->transport);
}

static grpc_arg integer_argument(char *key, int value) {
  return (grpc_arg){GRPC_ARG_INTEGER, key, {.integer = value}};
}

static grpc_server *start_grpc_server(const ged_server_t *server) {
  grpc_arg arguments[] = {
      {GRPC_ARG_POINTER,
       GRPC_ARG_RESOURCE_QUOTA,
       {.pointer = {server->buffers, grpc_resource_quota_arg_vtable()}}},
      /* gRPC's check would come no sooner than a call's own, and would not name the setting. */
      integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1),
      /* No compression, because gRPC inflates a message before it checks the size. */
      integer_argument(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1),
      /* A client may ping as often as it likes, with or without a call. */
      integer_argument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
      /* The server sends no keepalive pings, which a client in a debugger could not answer. */
      integer_argument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX),
      integer_argument(GRPC_ARG_ENABLE_CHANNELZ, 0),
  };
  grpc_server *handle =
      grpc_server_create(&(grpc_channel_args){GED_COUNT(arguments), arguments}, NULL);
  grpc_server_register_completion_queue(handle, server->queue, NULL);
  grpc_server_start(handle);
  return handle;
}

ged_transport_t *ged_server_adopt(ged_server_t *server, int fd, const ged_peer_t *peer) {
  ged_transport_t *transport = GED_CALLOC(ged_transport_t);
  *transport = (ged_transport_t){server, peer, ged_connection_create(), start_grpc_server(server)};
  LIST_INSERT_HEAD(&server->transports, transport, link);
  for (acceptor_t *each = transport->acceptors; each < transport->acceptors + ACCEPTORS; each++) {
    *each = (acceptor_t){{{call_arrived, each}}, transport};
    request_call(each);
  }
  grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
  grpc_server_add_channel_from_fd(transport->handle, fd, credentials);
  grpc_server_credentials_release(credentials);
  return transport;
}

void ged_transport_disown(ged_transport_t *transport) {
  transport->connection->is_closed = true;
  ged_connection_release(transport->connection);
  if (!transport->handle) {
    free(transport);
    return;
  }
  transport->peer = NULL;
  close_transport(transport);
  grpc_server_cancel_all_calls(transport->handle);
}

ged_call_stats_t *ged_server_call_stats(ged_server_t *server) { return &server->call_stats; }

void ged_server_drain(ged_server_t *server, ged_event_t *idle, ged_event_t *stopped) {
  server->phase = DRAINING;
  server->idle = idle;
  server->stopped = stopped;
  for (ged_rpc_t *rpc = LIST_FIRST(&server->calls); rpc; rpc = LIST_NEXT(rpc, link))
    if (rpc->method && rpc->method->on_drain) ged_rpc_fail(rpc, rpc->method->on_drain(rpc));
  advance_drain(server);
}

void ged_server_disconnect(ged_server_t *server) {
  close_connections(server);
  for (ged_transport_t *each = LIST_FIRST(&server->transports); each; each = LIST_NEXT(each, link))
    grpc_server_cancel_all_calls(each->handle);
}

void ged_server_destroy(ged_server_t *server) {
  if (!server) return;
  grpc_resource_quota_unref(server->buffers);
  grpc_completion_queue_shutdown(server->queue);
  pthread_join(server->poller, NULL);
  grpc_completion_queue_destroy(server->queue);
  ged_arena_clear(&server->call_stats.arena);
  free(server);
  grpc_shutdown_blocking();
}
