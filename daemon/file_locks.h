/* Keeps two daemons from using the same state folder or unix socket. Each is guarded by a lock
 * on a file, which the system frees however the process ends, so a crash leaves nothing to clean
 * up by hand. */
#pragma once
#include "core/os/address.h"

/* The locks that the daemon holds. Zero-initialise it. */
typedef struct {
  ged_arena_t arena;
  GED_VEC(struct ged_lock) locks;
} ged_file_locks_t;

/* Locks a state folder, which is made if it is missing. */
GED_MUST_USE ged_status_t ged_lock_folder(ged_file_locks_t *file_locks, const char *path);

/* Locks a socket's path, and removes a dead socket that is there. Releasing the locks removes the
 * new one. */
GED_MUST_USE ged_status_t ged_lock_socket(ged_file_locks_t *file_locks,
                                          const struct sockaddr_un *address);

void ged_file_locks_release(ged_file_locks_t *file_locks);
