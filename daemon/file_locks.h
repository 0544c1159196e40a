/* What only one daemon may have at a time. A claim is a lock on a file, which the system frees
 * however the process ends. */
#pragma once
#include "core/os/address.h"

/* Zero-initialise it. */
typedef struct {
  ged_arena_t arena;
  GED_VEC(struct ged_lock) locks;
} ged_file_locks_t;

/* Makes the folder if it is missing. */
GED_MUST_USE ged_status_t ged_lock_folder(ged_file_locks_t *file_locks, const char *path);

/* Clears the path for binding, of a dead socket only. Releasing the claim removes the new one. */
GED_MUST_USE ged_status_t ged_lock_socket(ged_file_locks_t *file_locks,
                                          const struct sockaddr_un *address);

void ged_file_locks_release(ged_file_locks_t *file_locks);
