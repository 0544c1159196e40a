/* TLS for one accepted connection. A thread of its own shakes hands, and then carries the plain
 * bytes to and from a socket pair.
 *
 * gRPC could do this only on ports that it accepts on itself. It bounds neither their connections
 * nor its descriptors, and would decrypt every upload on the thread that also carries the health
 * checks. */
#pragma once
#include <openssl/ssl.h>
#include <pthread.h>
#include <sys/socket.h>

#include "session/loop/dispatcher.h"

/* One connection's TLS. The caller zeroes it and sets the first five members. */
typedef struct {
  ged_dispatcher_t *dispatcher;
  int socket;                   /* Borrowed, and non-blocking. Shutting it down ends the tunnel. */
  struct sockaddr_storage peer; /* For the log: a socket that was reset no longer tells. */
  ged_event_t secured; /* Posted if the handshake succeeds. Its handler takes over `plain`. */
  ged_event_t ended;   /* Posted last. Its handler calls ged_tunnel_join. */

  /* The client's verified certificate and its issuers', or NULL. The caller frees them. */
  STACK_OF(X509) * chain;
  int plain;   /* The end of the socket pair that gRPC is to use. */
  bool failed; /* Whether the peer tried a handshake in vain. */

  SSL *ssl;
  pthread_t thread;
  bool running;
} ged_tunnel_t;

/* Starts the tunnel's thread. False if the system cannot create one. */
bool ged_tunnel_start(ged_tunnel_t *tunnel, SSL_CTX *context);

/* Waits for the tunnel's thread to end, if it has one. */
void ged_tunnel_join(ged_tunnel_t *tunnel);
