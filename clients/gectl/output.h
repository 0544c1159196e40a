/* A file that gectl writes. It is written under a temporary name beside its target, so an older
 * file stays until the new one is whole. Links are followed. A pipe or a device is written as it
 * is. */
#pragma once
#include "core/base/arena.h"
#include "core/os/file.h"

typedef struct {
  FILE *stream; /* NULL unless it is open. */
  const char *path, *target;
  char *temporary; /* NULL for a pipe or a device. */
  bool replaces;
} ged_output_t;

/* Where `path` leads once its own links are followed, whether or not a file is there. */
const char *ged_output_target(const char *path, ged_arena_t *arena);

GED_MUST_USE ged_status_t ged_output_open(const char *path, ged_arena_t *arena, ged_output_t *out);

/* Puts the file in place, unless a write has failed. Both accept an output that is not open. */
GED_MUST_USE ged_status_t ged_output_commit(ged_output_t *output);
void ged_output_discard(ged_output_t *output);

GED_MUST_USE ged_status_t ged_output_write(const char *path, ged_file_t content,
                                           ged_arena_t *arena);
