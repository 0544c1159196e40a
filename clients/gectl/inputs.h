/* The list of files that a gectl command reads, such as the model and its weights.
 *
 * They are mapped rather than copied, since weights can take gigabytes, and stay mapped until
 * the command ends. A file that is renamed or replaced meanwhile keeps the bytes that it had.
 * One that is written in place does not, so the list records each file's status to detect that. */
#pragma once
#include <sys/stat.h>

#include "core/base/arena.h"
#include "core/os/file.h"

typedef struct {
  const char *path;
  struct stat status; /* From just before it was mapped. */
  ged_file_t file;
} ged_input_file_t;

typedef GED_VEC(ged_input_file_t) ged_inputs_t; /* Zero-initialise it. */

/* Maps a file as ged_file_map does, and adds it to the list. `path` and `arena` must outlive the
 * list. */
GED_MUST_USE ged_status_t ged_inputs_map(ged_inputs_t *inputs, const char *path, ged_arena_t *arena,
                                         ged_file_t *out);

/* Fails if any of the files has been written to since it was mapped. Call it after reading them,
 * and also before if time has passed: reading past the end of a file that has shrunk kills the
 * process. */
GED_MUST_USE ged_status_t ged_inputs_check_unchanged(const ged_inputs_t *inputs);

void ged_inputs_unmap(ged_inputs_t *inputs);
