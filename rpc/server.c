#include <assert.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <grpc/support/time.h>
#include <pthread.h>

#include "core/alloc.h"
#include "core/prompt.h"
#include "rpc/methods.h"
#include "rpc/transport.h"

enum { ACCEPTORS = 16 };

/* A standing request to gRPC for the next call. */
typedef struct {
  ged_tag_t tag;
  ged_server_t *server;
  grpc_call *call;
  grpc_call_details details;
  grpc_metadata_array metadata;
} acceptor_t;

struct ged_server {
  ged_service_t *service;
  grpc_server *handle;
  grpc_completion_queue *queue;
  grpc_resource_quota *buffers;
  pthread_t poller;
  ged_arena_t arena;
  GED_VEC(const ged_peer_t *) peers; /* By descriptor. */
  acceptor_t acceptors[ACCEPTORS];
  size_t accepting;
  LIST_HEAD(, ged_rpc) calls, late_calls; /* A drain waits only for the first. */
  ged_tally_t tally;
  enum { SERVING, DRAINING, CLOSING, CLOSED } phase;
  ged_tag_t shutdown_tag;
  ged_event_t *idle, *stopped; /* Each is NULL once posted. */
};

/* The completion queue has no descriptor that a loop could watch. */
static void *poll_queue(void *data) {
  ged_server_t *server = data;
  ged_executor_t *executor = server->service->executor;
  ged_wake_promptly();
  for (;;) {
    grpc_event event =
        grpc_completion_queue_next(server->queue, gpr_inf_future(GPR_CLOCK_REALTIME), NULL);
    if (event.type == GRPC_QUEUE_SHUTDOWN) return NULL;
    ged_tag_t *tag = event.tag;
    tag->succeeded = event.success;
    executor->post(executor, &tag->event);
  }
}

static grpc_arg integer_argument(char *key, int value) {
  return (grpc_arg){GRPC_ARG_INTEGER, key, {.integer = value}};
}

ged_status_t ged_server_create(ged_service_t *service, ged_server_t **out) {
  grpc_init();
  ged_server_t *server = *out = GED_CALLOC(ged_server_t);
  server->service = service;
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
  ged_tally_init(&server->tally);
  server->buffers = grpc_resource_quota_create("ged");
  grpc_arg arguments[] = {
      {GRPC_ARG_POINTER,
       GRPC_ARG_RESOURCE_QUOTA,
       {.pointer = {server->buffers, grpc_resource_quota_arg_vtable()}}},
      /* gRPC's check would come no sooner than a call's own, and would not name the setting. */
      integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1),
      /* No compression, because gRPC inflates a message before it checks the size. */
      integer_argument(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1),
  };
  server->handle = grpc_server_create(&(grpc_channel_args){GED_COUNT(arguments), arguments}, NULL);
  grpc_server_register_completion_queue(server->handle, server->queue, NULL);
  return GED_OK;
}

void ged_server_limit_buffers(ged_server_t *server, size_t bytes) {
  grpc_resource_quota_resize(server->buffers, bytes < PTRDIFF_MAX ? bytes : PTRDIFF_MAX);
}

bool ged_server_is_open(const ged_server_t *server) { return server->phase < CLOSING; }

void ged_server_adopt(ged_server_t *server, int fd, const ged_peer_t *peer) {
  while (server->peers.size <= (size_t)fd) GED_PUSH(&server->arena, &server->peers, NULL);
  server->peers.data[fd] = peer;
  grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
  grpc_server_add_channel_from_fd(server->handle, fd, credentials);
  grpc_server_credentials_release(credentials);
}

/* The descriptor may be a later connection's by now. */
void ged_server_disown(ged_server_t *server, int fd, const ged_peer_t *peer) {
  if (server->peers.data[fd] == peer) server->peers.data[fd] = NULL;
}

/* gRPC names a peer "fd:N". A call keeps its transport, and that its descriptor, so N cannot have
 * passed to another connection. */
static ged_status_t admit(const ged_server_t *server, grpc_call *call, ged_rpc_t *rpc) {
  char *name = grpc_call_get_peer(call);
  size_t fd =
      strncmp(name, "fd:", strlen("fd:")) == 0 ? strtoul(name + strlen("fd:"), NULL, 10) : SIZE_MAX;
  gpr_free(name);
  const ged_peer_t *peer = fd < server->peers.size ? server->peers.data[fd] : NULL;
  if (!peer) return ged_error(GED_UNAVAILABLE, "the connection has ended");
  return peer->refusal ? ged_status_clone(peer->refusal) : ged_rpc_admit(rpc, peer->account);
}

static void post_once(ged_server_t *server, ged_event_t **event) {
  if (*event) server->service->executor->post(server->service->executor, *event);
  *event = NULL;
}

static void advance_drain(ged_server_t *server);

static void connections_closed(void *data) {
  ged_server_t *server = data;
  server->phase = CLOSED;
  advance_drain(server);
}

static void close_connections(ged_server_t *server) {
  if (server->phase != DRAINING) return;
  server->phase = CLOSING;
  server->shutdown_tag = (ged_tag_t){{connections_closed, server}};
  grpc_server_shutdown_and_notify(server->handle, server->queue, &server->shutdown_tag);
}

/* gRPC's shutdown waits for each client to answer a ping, and so to have read what came before it.
 * Begun earlier, it would close a connection right behind its last reply, and a client that was
 * still writing would lose that reply to a broken pipe. */
static void advance_drain(ged_server_t *server) {
  if (server->phase == SERVING || !LIST_EMPTY(&server->calls)) return;
  close_connections(server);
  post_once(server, &server->idle);
  if (server->phase == CLOSED && !server->accepting && LIST_EMPTY(&server->late_calls))
    post_once(server, &server->stopped);
}

void ged_server_forget(ged_server_t *server, ged_rpc_t *rpc) {
  LIST_REMOVE(rpc, link);
  advance_drain(server);
}

static void request_call(acceptor_t *acceptor) {
  ged_server_t *server = acceptor->server;
  grpc_call_details_init(&acceptor->details);
  grpc_metadata_array_init(&acceptor->metadata);
  server->accepting++;
  grpc_call_error error =
      grpc_server_request_call(server->handle, &acceptor->call, &acceptor->details,
                               &acceptor->metadata, server->queue, server->queue, &acceptor->tag);
  assert(error == GRPC_CALL_OK);
  (void)error;
}

/* grpcurl cannot ask for health without reflection. */
static bool is_for_monitors(const ged_method_t *method) {
  return method == &ged_method_health_check || method == &ged_method_health_watch ||
         method == &ged_method_reflection;
}

static void open_call(acceptor_t *acceptor) {
  ged_server_t *server = acceptor->server;
  char *path = grpc_slice_to_c_string(acceptor->details.method);
  const ged_method_t *method = ged_method_find(path);
  ged_rpc_t *rpc = ged_rpc_open(server, server->service, acceptor->call, method);
  rpc->is_late = server->phase != SERVING;
  LIST_INSERT_HEAD(rpc->is_late ? &server->late_calls : &server->calls, rpc, link);
  if (rpc->is_late && !is_for_monitors(method))
    ged_rpc_turn_away(rpc, ged_error(GED_UNAVAILABLE, "the daemon is shutting down"));
  else if (!method)
    ged_rpc_finish(rpc, ged_error(GED_UNIMPLEMENTED, "there is no method %s", path));
  else
    ged_rpc_fail(rpc, admit(server, acceptor->call, rpc));
  ged_rpc_read(rpc);
  gpr_free(path);
}

static void call_arrived(void *data) {
  acceptor_t *acceptor = data;
  ged_server_t *server = acceptor->server;
  server->accepting--;
  if (acceptor->tag.succeeded) open_call(acceptor);
  grpc_call_details_destroy(&acceptor->details);
  grpc_metadata_array_destroy(&acceptor->metadata);
  if (server->phase < CLOSING) request_call(acceptor);
  advance_drain(server);
}

void ged_server_start(ged_server_t *server) {
  grpc_server_start(server->handle);
  for (acceptor_t *acceptor = server->acceptors; acceptor < server->acceptors + ACCEPTORS;
       acceptor++) {
    *acceptor = (acceptor_t){{{call_arrived, acceptor}}, server};
    request_call(acceptor);
  }
}

ged_tally_t *ged_server_tally(ged_server_t *server) { return &server->tally; }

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
  grpc_server_cancel_all_calls(server->handle);
}

void ged_server_destroy(ged_server_t *server) {
  if (!server) return;
  grpc_server_destroy(server->handle);
  grpc_resource_quota_unref(server->buffers);
  grpc_completion_queue_shutdown(server->queue);
  pthread_join(server->poller, NULL);
  grpc_completion_queue_destroy(server->queue);
  ged_arena_clear(&server->tally.arena);
  ged_arena_clear(&server->arena);
  free(server);
  grpc_shutdown_blocking();
}
