/* Writes one of gectl's output files, such as a plan or a trace, so that a failure leaves no
 * half-written file. The bytes go to a temporary file beside the target, which is renamed over
 * it once it is whole. Symbolic links are followed. A pipe or a device cannot be renamed over,
 * and is written directly.
 *
 * Open an output, write to its stream, and then commit or discard it. ged_output_write does all
 * of that for bytes that are in memory. */
#pragma once
#include "core/base/arena.h"
#include "core/os/file.h"

typedef struct {
  FILE *stream; /* NULL unless it is open. */
  const char *path, *target;
  char *temporary; /* NULL for a pipe or a device. */
  bool replaces;   /* Whether a file was there already. */
} ged_output_t;

/* Where `path` leads once its own links are followed, whether or not a file is there. */
const char *ged_output_target(const char *path, ged_arena_t *arena);

GED_MUST_USE ged_status_t ged_output_open(const char *path, ged_arena_t *arena, ged_output_t *out);

/* The first puts the file in place, unless a write has failed. The second abandons it. Both accept
 * an output that is not open. */
GED_MUST_USE ged_status_t ged_output_commit(ged_output_t *output);
void ged_output_discard(ged_output_t *output);

GED_MUST_USE ged_status_t ged_output_write(const char *path, ged_file_t content,
                                           ged_arena_t *arena);
