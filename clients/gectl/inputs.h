/* The files that a command reads. They stay mapped until it ends, so one that is renamed, replaced
 * or linked elsewhere meanwhile keeps the bytes that it had. */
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

/* As ged_file_map. `path` and `arena` must outlive the list. */
GED_MUST_USE ged_status_t ged_inputs_map(ged_inputs_t *inputs, const char *path, ged_arena_t *arena,
                                         ged_file_t *out);

/* Fails if one has been written to since it was mapped. Call it after reading them, and also before
 * if time has passed: reading past the end of a file that has shrunk kills the process. */
GED_MUST_USE ged_status_t ged_inputs_check_unchanged(const ged_inputs_t *inputs);

void ged_inputs_unmap(ged_inputs_t *inputs);
