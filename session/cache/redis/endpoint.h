/* Parses the URL of a Redis or Valkey server into its address, credentials and TLS settings, for
 * the daemon's `redis` setting. A URL may hold a password, so no error or log text made here
 * quotes it. */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"
#include "core/os/tls.h"

typedef struct {
  const char *host;            /* Or the path of a unix socket, if the port is 0. */
  const char *user, *password; /* Empty if there is none. */
  uint32_t port, database;
  bool has_tls;
  ged_tls_files_t tls; /* If `ca` is NULL, the system's certificate authorities are trusted. */
} ged_endpoint_t;

/* Reads "redis://[user[:password]@]host[:port][/database]", the same without its scheme or with
 * "rediss://" for TLS, or "unix://[user[:password]@]/path[?db=database]". An error never quotes the
 * text, which may hold a password. What *out points to lies in `arena`. */
GED_MUST_USE ged_status_t ged_endpoint_parse(const char *text, ged_arena_t *arena,
                                             ged_endpoint_t *out);

/* Reads a secret, such as a password: the first line of a file, without the blanks around it. */
GED_MUST_USE ged_status_t ged_read_secret(const char *path, ged_arena_t *arena, const char **out);

/* Makes the OpenSSL context for an endpoint with has_tls. It reads the PEM files anew. */
GED_MUST_USE ged_status_t ged_endpoint_open_tls(const ged_endpoint_t *endpoint, SSL_CTX **out);

ged_endpoint_t ged_endpoint_copy(const ged_endpoint_t *endpoint, ged_arena_t *arena);

/* The server's address for logs: the host and port, or the path. */
const char *ged_endpoint_text(const ged_endpoint_t *endpoint, ged_arena_t *arena);
