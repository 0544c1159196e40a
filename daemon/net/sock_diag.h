/* Finds which local user holds the other end of a TCP connection, by asking the kernel's
 * sock_diag(7). TCP has no peer credentials as unix sockets do, and without this all users of a
 * machine would be one caller on loopback, and could read each other's sessions. */
#pragma once
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/types.h>

#include "core/base/status.h"

/* `fd` is an accepted socket, and `peer` the address that accept gave. *out_is_local is false for a
 * peer on another machine or in another network namespace. A peer that is, or must be, on this
 * machine but has no provable user is an error. */
GED_MUST_USE ged_status_t ged_find_tcp_peer_user(int fd, const struct sockaddr_storage *peer,
                                                 bool *out_is_local, uid_t *out_user);
