/* Files and folders that a user names on a command line. Errors name the path. */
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
/* The same as a copy, for a small file that may be rewritten meanwhile: touching the map of a file
 * that has shrunk would kill the process. */
GED_MUST_USE ged_status_t ged_file_read(const char *path, ged_file_t *out);

void ged_file_unmap(ged_file_t *file); /* Accepts a zeroed one. */

/* Makes a folder, with any that are missing above it. */
GED_MUST_USE ged_status_t ged_folder_make(const char *path);

/* "path: reason", from errno. */
GED_MUST_USE ged_status_t ged_file_error(const char *path);

/* Closes a stream that was written to, and reports any failure of the writing. */
GED_MUST_USE ged_status_t ged_stream_close(FILE *stream, const char *path);
