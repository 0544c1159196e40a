/* Reading files and making folders whose paths come from a user, such as models and settings.
 *
 * A file is given whole, as bytes in memory. Usually it is mapped, so that a large model is not
 * copied. Every error names the path and the system's reason, and can be shown to the user as it
 * is. */
#pragma once
#include <stdint.h>
#include <stdio.h>

#include "core/base/status.h"

typedef struct {
  const uint8_t *data;
  size_t size;
} ged_file_t;

/* Maps a regular file for reading. GED_NOT_FOUND if there is none. */
GED_MUST_USE ged_status_t ged_file_map(const char *path, ged_file_t *out);
/* Reads a regular file into a copy, for a small file that may be rewritten meanwhile: touching the
 * map of a file that has shrunk would kill the process. */
GED_MUST_USE ged_status_t ged_file_read(const char *path, ged_file_t *out);

void ged_file_unmap(ged_file_t *file); /* Frees a mapped or a read file. Accepts a zeroed one. */

/* Makes a folder, with any that are missing above it. */
GED_MUST_USE ged_status_t ged_folder_make(const char *path);

/* The error "path: reason", from errno. */
GED_MUST_USE ged_status_t ged_file_error(const char *path);

/* Closes a stream that was written to, and reports any failure of the writing. */
GED_MUST_USE ged_status_t ged_stream_close(FILE *stream, const char *path);
