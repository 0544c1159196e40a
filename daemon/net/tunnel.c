#include "daemon/net/tunnel.h"

#include <errno.h>
#include <netdb.h>
#include <openssl/err.h>
#include <poll.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "core/base/log.h"
#include "core/os/thread_priority.h"
#include "core/os/tls.h"

enum { BUFFER_BYTES = 64 << 10, STACK_BYTES = 1 << 20 };

/* Bytes on their way in one direction. */
typedef struct {
  size_t start, end;
  char data[BUFFER_BYTES];
} buffer_t;

typedef struct {
  SSL *ssl;
  struct pollfd outer, inner; /* The two sockets, and what is awaited of each. */
  bool moved, over;
  buffer_t in, out;
} relay_t;

/* What a call of OpenSSL that did nothing is waiting for, or 0 if it has failed. */
static short awaited(const SSL *ssl, int result) {
  int error = SSL_get_error(ssl, result);
  return (short)(error == SSL_ERROR_WANT_READ    ? POLLIN
                 : error == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                 : 0);
}

/* These two give the bytes that a call has moved. */
static size_t outer_moved(relay_t *relay, int result) {
  relay->moved |= result > 0;
  if (result > 0) return (size_t)result;
  short events = awaited(relay->ssl, result);
  relay->outer.events = (short)(relay->outer.events | events);
  relay->over |= !events;
  return 0;
}

static size_t inner_moved(relay_t *relay, ssize_t result, short events) {
  relay->moved |= result > 0;
  if (result > 0) return (size_t)result;
  relay->inner.events = (short)(relay->inner.events | events);
  relay->over |= !result || errno != EAGAIN;
  return 0;
}

static void carry_in(relay_t *relay) {
  buffer_t *in = &relay->in;
  if (in->start == in->end) in->start = in->end = 0;
  for (size_t got = 1; got && in->end < BUFFER_BYTES; in->end += got)
    got =
        outer_moved(relay, SSL_read(relay->ssl, in->data + in->end, (int)(BUFFER_BYTES - in->end)));
  if (in->start == in->end) return;
  ssize_t sent = send(relay->inner.fd, in->data + in->start, in->end - in->start, MSG_NOSIGNAL);
  /* Once gRPC has hung up, its last words must still get out. */
  if (sent < 0 && errno != EAGAIN) sent = (ssize_t)(in->end - in->start);
  in->start += inner_moved(relay, sent, POLLOUT);
}

static void carry_out(relay_t *relay) {
  buffer_t *out = &relay->out;
  if (out->start == out->end) {
    out->start = 0;
    out->end = inner_moved(relay, read(relay->inner.fd, out->data, BUFFER_BYTES), POLLIN);
  }
  for (size_t sent = 1; sent && out->start < out->end; out->start += sent)
    sent = outer_moved(relay,
                       SSL_write(relay->ssl, out->data + out->start, (int)(out->end - out->start)));
}

static void await_sockets(relay_t *relay) {
  struct pollfd both[] = {relay->outer, relay->inner};
  if (poll(both, relay->inner.events ? 2 : 1, -1) > 0)
    relay->over |= (both[0].revents & (POLLHUP | POLLERR)) != 0;
}

static void carry(const ged_tunnel_t *tunnel, int inner) {
  relay_t *relay = GED_CALLOC(relay_t);
  relay->ssl = tunnel->ssl;
  relay->outer.fd = tunnel->socket;
  relay->inner.fd = inner;
  while (!relay->over) {
    relay->moved = false;
    relay->outer.events = relay->inner.events = 0;
    carry_in(relay);
    if (!relay->over) carry_out(relay);
    if (!relay->over && !relay->moved) await_sockets(relay);
  }
  free(relay);
}

static const char *explain_failure(const SSL *ssl) {
  long verdict = SSL_get_verify_result(ssl);
  if (verdict == X509_V_ERR_CERT_REJECTED) return "its certificate has no usable name";
  if (verdict != X509_V_OK) return X509_verify_cert_error_string(verdict);
  if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER)
    return "it does not speak TLS";
  const char *reason = ged_tls_reason();
  return reason ? reason : "the connection has ended";
}

static void report_failure(const ged_tunnel_t *tunnel) {
  char host[NI_MAXHOST] = "a client";
  getnameinfo((const struct sockaddr *)&tunnel->peer, sizeof tunnel->peer, host, sizeof host, NULL,
              0, NI_NUMERICHOST);
  ged_log(GED_LOG_WARNING, "handshake_failed", GED_FIELDS(GED_TEXT("peer", host)),
          "the TLS handshake with %s failed: %s", host, explain_failure(tunnel->ssl));
}

/* Closing with bytes unread would reset the connection, and the client might miss the alert. */
static void await_hang_up(int socket) {
  shutdown(socket, SHUT_WR);
  char ignored[1024];
  for (ssize_t got; (got = read(socket, ignored, sizeof ignored)) > 0 || (got && errno == EAGAIN);)
    poll(&(struct pollfd){socket, POLLIN}, 1, -1);
}

static bool shake_hands(ged_tunnel_t *tunnel) {
  int result;
  for (short events;
       (result = SSL_accept(tunnel->ssl)) <= 0 && (events = awaited(tunnel->ssl, result));)
    poll(&(struct pollfd){tunnel->socket, events}, 1, -1);
  if (result > 0) {
    if (SSL_get0_peer_certificate(tunnel->ssl))
      tunnel->chain = ged_allocated(X509_chain_up_ref(SSL_get0_verified_chain(tunnel->ssl)));
    return true;
  }
  tunnel->failed = BIO_number_read(SSL_get_rbio(tunnel->ssl)) > 0; /* Else a probe of the port. */
  if (tunnel->failed) report_failure(tunnel);
  await_hang_up(tunnel->socket);
  return false;
}

static void *serve(void *data) {
  ged_tunnel_t *tunnel = data;
  int pair[2];
  if (shake_hands(tunnel) &&
      !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair)) {
    tunnel->plain = pair[0];
    tunnel->dispatcher->post(tunnel->dispatcher, &tunnel->secured);
    ERR_clear_error();
    ged_raise_thread_priority();
    carry(tunnel, pair[1]);
    close(pair[1]);
  }
  SSL_free(tunnel->ssl);
  tunnel->dispatcher->post(tunnel->dispatcher, &tunnel->ended);
  return NULL;
}

bool ged_tunnel_start(ged_tunnel_t *tunnel, SSL_CTX *context) {
  tunnel->ssl = ged_allocated(SSL_new(context));
  SSL_set_fd(tunnel->ssl, tunnel->socket);
  SSL_set_read_ahead(tunnel->ssl, true);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  tunnel->running = !pthread_create(&tunnel->thread, &attributes, serve, tunnel);
  pthread_attr_destroy(&attributes);
  if (!tunnel->running) SSL_free(tunnel->ssl);
  return tunnel->running;
}

void ged_tunnel_join(ged_tunnel_t *tunnel) {
  if (tunnel->running) pthread_join(tunnel->thread, NULL);
  tunnel->running = false;
}
