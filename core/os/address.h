/* The address of a daemon, which users type as "host:port" or "unix:///path".
 *
 * The daemon and gectl both parse addresses here, so they accept and refuse the same texts.
 * Parsing gives the form that gRPC connects to and, for a unix socket, the form that the system
 * binds to. */
#pragma once
#include <sys/socket.h>
#include <sys/un.h>

#include "core/base/arena.h"

typedef struct {
  const char *text;          /* As typed. */
  const char *target;        /* As gRPC takes it. */
  struct sockaddr_un socket; /* Its path is empty for TCP. */
} ged_address_t;

/* Parses an address. The strings in *out lie in `arena`, or in `text`. */
GED_MUST_USE ged_status_t ged_address_parse(const char *text, ged_arena_t *arena,
                                            ged_address_t *out);

/* The address of the machine's daemon: the path in the environment variable GED_SYSTEM_SOCKET, or
 * /run/ged/ged.sock. */
const char *ged_system_address(ged_arena_t *arena);

bool ged_is_loopback(const struct sockaddr *address);

/* Whether anything accepts this user's connections on a unix socket. */
bool ged_socket_is_live(const struct sockaddr_un *address);
