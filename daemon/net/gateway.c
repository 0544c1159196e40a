#include "daemon/net/gateway.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "core/base/log.h"
#include "daemon/net/liveness.h"
#include "daemon/net/tunnel.h"
#include "rpc/admission.h"

enum {
  HANDSHAKE_MS = 20000,
  REFUSAL_MS = 2000, /* For a connection past the limit to make a call, and so learn why. */
  PAUSE_MS = 100,    /* After the system has refused to accept. */
  MAX_STRANGERS = 1024,
  /* A connection takes up to three descriptors, so these shares leave a fifth for files. */
  DESCRIPTORS_PER_GUEST = 5,
  DESCRIPTORS_PER_STRANGER = 16,
};

typedef struct {
  TAILQ_HEAD(, connection) list; /* The oldest first. */
  size_t size, capacity;
} room_t;

typedef struct connection {
  ged_gateway_t *gateway;
  int socket;
  bool is_tcp;
  ged_identity_t identity;
  ged_transport_t *transport; /* NULL until the server has it. */
  ged_peer_t peer;
  room_t *room;
  TAILQ_ENTRY(connection) link;
  uv_timer_t deadline; /* Of a stranger's time, or of a TCP guest's next check. */
  ged_tunnel_t tunnel;
  uv_poll_t watch; /* Without a tunnel. */
} connection_t;

typedef struct listener {
  uv_poll_t watch;
  ged_gateway_t *gateway;
  int fd;
  SLIST_ENTRY(listener) link;
} listener_t;

struct ged_gateway {
  uv_loop_t *loop;
  ged_service_t *service;
  ged_server_t *server;
  const ged_policy_t *policy;
  SLIST_HEAD(, listener) listeners;
  uv_timer_t pause;
  bool starved; /* Whether the latest accept failed for lack of resources. */
  room_t guests;
  /* Those that are shaking hands or being refused. Each has little time, and the oldest makes room
   * for a new one, so they cannot keep anyone out. */
  room_t strangers;
  room_t leaving;
};

/* To NULL takes it out of every room. */
static void move(connection_t *connection, room_t *to) {
  if (connection->room) {
    TAILQ_REMOVE(&connection->room->list, connection, link);
    connection->room->size--;
  }
  connection->room = to;
  if (to) {
    TAILQ_INSERT_TAIL(&to->list, connection, link);
    to->size++;
  }
  connection->gateway->service->stats.connections = (uint32_t)connection->gateway->guests.size;
}

static void free_connection(uv_handle_t *deadline) {
  connection_t *connection = deadline->data;
  close(connection->socket);
  ged_status_free(connection->peer.refusal);
  sk_X509_pop_free(connection->tunnel.chain, X509_free);
  free(connection);
}

static void close_deadline(connection_t *connection) {
  uv_close((uv_handle_t *)&connection->deadline, free_connection);
}

static void watch_closed(uv_handle_t *watch) { close_deadline(watch->data); }

static void forget(connection_t *connection) {
  ged_gateway_t *gateway = connection->gateway;
  move(connection, NULL);
  uv_timer_stop(&connection->deadline);
  if (connection->transport) ged_transport_disown(connection->transport);
  if (connection->peer.account) {
    connection->peer.account->connections--;
    ged_account_free_if_unused(&gateway->service->accounts, connection->peer.account);
  }
  if (connection->watch.data)
    uv_close((uv_handle_t *)&connection->watch, watch_closed);
  else
    close_deadline(connection);
}

/* Its watch or its tunnel then reports the end. */
static void drop(connection_t *connection) {
  shutdown(connection->socket, SHUT_RDWR);
  uv_timer_stop(&connection->deadline);
  move(connection, &connection->gateway->leaving);
}

static void time_out(uv_timer_t *deadline) { drop(deadline->data); }

static void keep_as_stranger(connection_t *connection, uint64_t ms) {
  room_t *strangers = &connection->gateway->strangers;
  move(connection, strangers);
  uv_timer_start(&connection->deadline, time_out, ms, 0);
  if (strangers->size > strangers->capacity) drop(TAILQ_FIRST(&strangers->list));
}

static ged_status_t check_room(const ged_gateway_t *gateway, const char *identity) {
  ged_service_t *service = gateway->service;
  const ged_account_t *account = ged_table_find(&service->accounts, identity);
  GED_TRY(GED_CHECK_LIMIT(service, "the caller's connections would be",
                          (account ? account->connections : 0) + UINT64_C(1), max_connections));
  return ged_check_limit(service, "all connections would be", gateway->guests.size + 1,
                         "share of its open files (ulimit -n, LimitNOFILE) for them",
                         gateway->guests.capacity);
}

static void expel(connection_t *guest, const char *why) {
  ged_log(GED_LOG_WARNING, "connection_dropped",
          GED_FIELDS(GED_TEXT("identity", guest->identity.text)), "dropped a connection: %s", why);
  drop(guest);
}

/* The time until the first certificate of a chain expires, or 0 if one has. Accepts NULL. */
static uint64_t validity_ms(const STACK_OF(X509) * chain) {
  uint64_t least = UINT64_MAX;
  for (int i = 0; i < sk_X509_num(chain); i++) {
    int days = 0, seconds = 0;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(sk_X509_value(chain, i)));
    int64_t left = days * INT64_C(86400) + seconds;
    least = MIN(least, left > 0 ? (uint64_t)left * 1000 : 0);
  }
  return least;
}

static void check_tcp_guest(uv_timer_t *deadline) {
  connection_t *guest = deadline->data;
  uint64_t alive_ms = ged_tcp_check_peer(guest->socket);
  uint64_t valid_ms = validity_ms(guest->tunnel.chain);
  if (alive_ms && valid_ms)
    uv_timer_start(deadline, check_tcp_guest, MIN(alive_ms, valid_ms), 0);
  else
    expel(guest, alive_ms ? "its certificate has expired" : "its peer no longer answers");
}

/* Why a connection could no longer be made as it was, or NULL if it could. */
static const char *conflict_with_policy(const connection_t *connection) {
  const ged_policy_t *policy = connection->gateway->policy;
  if (!connection->is_tcp || !policy->tls) return NULL;
  if (connection->watch.data) return "it has no TLS";
  if (!ged_policy_is_mutual(policy) || ged_policy_trusts(policy, connection->tunnel.chain))
    return NULL;
  return "it has no certificate from an authority in tls_client_ca";
}

/* Takes over `fd`, which has the connection's plain bytes. */
static void hand_over(connection_t *connection, int fd) {
  ged_gateway_t *gateway = connection->gateway;
  ged_peer_t *peer = &connection->peer;
  if (!peer->refusal) peer->refusal = check_room(gateway, connection->identity.text);
  if (peer->refusal) {
    keep_as_stranger(connection, REFUSAL_MS);
  } else {
    move(connection, &gateway->guests);
    if (connection->is_tcp) uv_timer_start(&connection->deadline, check_tcp_guest, 0, 0);
    peer->privilege = ged_policy_privilege(&connection->identity, connection->is_tcp);
    peer->account = ged_account_open(&gateway->service->accounts, connection->identity.text);
    peer->account->connections++;
  }
  connection->transport = ged_server_adopt(gateway->server, fd, peer);
}

/* The policy may have changed during the handshake. */
static void tunnel_secured(void *data) {
  connection_t *connection = data;
  const STACK_OF(X509) *chain = connection->tunnel.chain;
  if (ged_server_is_open(connection->gateway->server) && !conflict_with_policy(connection) &&
      (!chain || ged_identity_of_certificate(sk_X509_value(chain, 0), &connection->identity)))
    hand_over(connection, connection->tunnel.plain);
  else
    close(connection->tunnel.plain);
}

static void tunnel_ended(void *data) {
  connection_t *connection = data;
  ged_tunnel_join(&connection->tunnel);
  connection->gateway->service->stats.handshakes_failed += connection->tunnel.failed;
  forget(connection);
}

static bool start_tunnel(connection_t *connection, const struct sockaddr_storage *peer) {
  ged_gateway_t *gateway = connection->gateway;
  connection->tunnel = (ged_tunnel_t){gateway->service->dispatcher,
                                      connection->socket,
                                      *peer,
                                      {tunnel_secured, connection},
                                      {tunnel_ended, connection}};
  keep_as_stranger(connection, HANDSHAKE_MS);
  return ged_tunnel_start(&connection->tunnel, gateway->policy->tls);
}

static void hung_up(uv_poll_t *watch, int status, int events) {
  (void)status, (void)events;
  forget(watch->data);
}

/* gRPC does not say when it is done with a socket, but it shuts it down, which shows on ours. */
static bool start_plain(connection_t *connection) {
  if (uv_poll_init(connection->gateway->loop, &connection->watch, connection->socket)) return false;
  connection->watch.data = connection;
  int fd = fcntl(connection->socket, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) return false;
  uv_poll_start(&connection->watch, UV_DISCONNECT, hung_up);
  hand_over(connection, fd);
  return true;
}

static void receive(ged_gateway_t *gateway, int socket, const struct sockaddr_storage *peer) {
  const ged_policy_t *policy = gateway->policy;
  bool is_tcp = peer->ss_family != AF_UNIX;
  connection_t *connection = GED_CALLOC(connection_t);
  *connection = (connection_t){gateway, socket, is_tcp};
  uv_timer_init(gateway->loop, &connection->deadline);
  connection->deadline.data = connection;
  if (!is_tcp || !ged_policy_is_mutual(policy))
    connection->peer.refusal = ged_identity_of_socket(socket, peer, &connection->identity);
  if (is_tcp) {
    ged_policy_map_tcp_user(policy, &connection->identity);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){true}, sizeof(int));
    ged_tcp_start_probes(socket);
  }
  if (!(is_tcp && policy->tls ? start_tunnel(connection, peer) : start_plain(connection)))
    forget(connection);
}

static void accept_one(uv_poll_t *watch, int status, int events);

static void resume_accepting(uv_timer_t *pause) {
  const ged_gateway_t *gateway = pause->data;
  for (listener_t *each = SLIST_FIRST(&gateway->listeners); each; each = SLIST_NEXT(each, link))
    uv_poll_start(&each->watch, UV_READABLE, accept_one);
}

/* The connection stays in the backlog, and would wake the loop without end. */
static void pause_accepting(listener_t *listener, int error) {
  ged_gateway_t *gateway = listener->gateway;
  if (!gateway->starved)
    ged_log(GED_LOG_ERROR, "accept_failed", NULL, "new connections must wait: %s", strerror(error));
  gateway->starved = true;
  uv_poll_stop(&listener->watch);
  uv_timer_start(&gateway->pause, resume_accepting, PAUSE_MS, 0);
}

static void accept_one(uv_poll_t *watch, int status, int events) {
  (void)status, (void)events;
  listener_t *listener = (listener_t *)watch;
  if (!ged_server_is_open(listener->gateway->server)) {
    uv_poll_stop(watch); /* On a socket of systemd's, the next daemon takes the backlog. */
    return;
  }
  struct sockaddr_storage peer = {0};
  int socket = accept4(listener->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                       SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket >= 0) {
    listener->gateway->starved = false;
    receive(listener->gateway, socket, &peer);
  } else if (errno != EAGAIN && errno != ECONNABORTED) {
    pause_accepting(listener, errno);
  }
}

static size_t raise_descriptor_limit(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  bool raised = !setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
  return raised ? limit.rlim_max : limit.rlim_cur;
}

ged_gateway_t *ged_gateway_create(uv_loop_t *loop, ged_service_t *service, ged_server_t *server,
                                  const ged_policy_t *policy) {
  ged_gateway_t *gateway = GED_CALLOC(ged_gateway_t);
  *gateway = (ged_gateway_t){loop, service, server, policy};
  uv_timer_init(loop, &gateway->pause);
  gateway->pause.data = gateway;
  TAILQ_INIT(&gateway->guests.list);
  TAILQ_INIT(&gateway->strangers.list);
  TAILQ_INIT(&gateway->leaving.list);
  size_t descriptors = raise_descriptor_limit(), strangers = descriptors / DESCRIPTORS_PER_STRANGER;
  gateway->guests.capacity = descriptors / DESCRIPTORS_PER_GUEST;
  gateway->strangers.capacity = strangers < MAX_STRANGERS ? strangers : MAX_STRANGERS;
  return gateway;
}

void ged_gateway_listen(ged_gateway_t *gateway, int fd) {
  listener_t *listener = GED_CALLOC(listener_t);
  *listener = (listener_t){.gateway = gateway, .fd = fd};
  uv_poll_init(gateway->loop, &listener->watch, fd);
  uv_poll_start(&listener->watch, UV_READABLE, accept_one);
  SLIST_INSERT_HEAD(&gateway->listeners, listener, link);
}

void ged_gateway_apply_policy(ged_gateway_t *gateway) {
  for (connection_t *each = TAILQ_FIRST(&gateway->guests.list), *next; each; each = next) {
    next = TAILQ_NEXT(each, link);
    const char *conflict = conflict_with_policy(each);
    if (conflict) expel(each, conflict);
  }
}

static void free_listener(uv_handle_t *watch) {
  close(((listener_t *)watch)->fd);
  free(watch);
}

void ged_gateway_close(ged_gateway_t *gateway) {
  uv_close((uv_handle_t *)&gateway->pause, NULL);
  for (listener_t *each = SLIST_FIRST(&gateway->listeners); each; each = SLIST_NEXT(each, link))
    uv_close((uv_handle_t *)&each->watch, free_listener);
  while (gateway->guests.size) drop(TAILQ_FIRST(&gateway->guests.list));
  while (gateway->strangers.size) drop(TAILQ_FIRST(&gateway->strangers.list));
  /* So that each tunnel's last event is in the mail before the dispatcher closes. */
  for (connection_t *each = TAILQ_FIRST(&gateway->leaving.list); each;
       each = TAILQ_NEXT(each, link))
    ged_tunnel_join(&each->tunnel);
}

void ged_gateway_destroy(ged_gateway_t *gateway) { free(gateway); }
