/* Opens the daemon's listening sockets: those that its settings name, and those that systemd
 * hands it by socket activation. It refuses an address that the settings would expose unsafely.
 * gateway.h then accepts connections on them. */
#pragma once
#include "daemon/config.h"
#include "daemon/file_locks.h"

typedef struct {
  int fd;
  const char *address; /* As a client would name it. NULL if the one before has the same name. */
} ged_socket_t;

typedef GED_VEC(ged_socket_t) ged_sockets_t;

/* Refuses what ged_sockets_open would for the settings alone. It binds nothing. */
GED_MUST_USE ged_status_t ged_sockets_check(const ged_config_t *config);

/* Lists the inherited sockets and then binds the configured ones. The list lies in the file_locks'
 * arena, and the caller takes over its descriptors, whatever the result. */
GED_MUST_USE ged_status_t ged_sockets_open(const ged_config_t *config, ged_file_locks_t *file_locks,
                                           ged_sockets_t *out);
