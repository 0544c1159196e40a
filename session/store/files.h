/* Atomic, hashed file I/O within one directory of the state folder.
 *
 * A file appears whole or not at all, even across a power cut: it is written under a temporary
 * name, flushed, and renamed. Its bytes come from a callback and go to one, piece by piece, so a
 * variable in an accelerator's memory needs no whole copy on the host. All functions are
 * thread-safe. */
#pragma once
#include "core/base/digest.h"
#include "core/base/status.h"

/* Gives the bytes at `offset` to be written, or takes those that were read. */
typedef ged_status_t ged_transfer_fn(void *context, size_t offset, void *data, size_t size);

/* These two have plain memory as their context. */
ged_transfer_fn ged_from_memory, ged_to_memory;

typedef struct {
  int fd;
  const char *name; /* For messages. */
} ged_directory_t;

typedef struct {
  int fd;
  char name[32];
  size_t size;
} ged_temporary_t;

/* Makes the error "cannot ACTION: reason" from errno. Any lack of room is
 * GED_RESOURCE_EXHAUSTED. */
GED_MUST_USE ged_status_t ged_disk_error(const char *action, const char *name);

/* Opens a folder within another, which is made if it is missing. `name` is borrowed. */
GED_MUST_USE ged_status_t ged_directory_open(const ged_directory_t *parent, const char *name,
                                             ged_directory_t *out);
void ged_directory_close(ged_directory_t *directory); /* Accepts a zeroed one. */

/* Flushes the directory, so that the files published so far survive a power cut. */
GED_MUST_USE ged_status_t ged_directory_sync(const ged_directory_t *directory);

/* Calls `visit` with each file's name. It may remove or rename that file. Names that the store
 * never gives are passed over, since the folder may have been the user's before. */
GED_MUST_USE ged_status_t ged_directory_each(const ged_directory_t *directory,
                                             ged_status_t (*visit)(void *context, const char *name),
                                             void *context);

/* A file's size in bytes, or -1 if there is no such file. */
int64_t ged_directory_size(const ged_directory_t *directory, const char *name);

/* Writes a file under a temporary name, and hashes it unless `out_digest` is NULL. After success
 * the caller discards it, whether or not it has published it. */
GED_MUST_USE ged_status_t ged_directory_write(const ged_directory_t *directory, size_t size,
                                              ged_transfer_fn *source, void *context,
                                              ged_digest_hex_t *out_digest, ged_temporary_t *out);
/* Waits until a temporary file's bytes are on the disk. */
GED_MUST_USE ged_status_t ged_directory_flush(const ged_directory_t *directory,
                                              const ged_temporary_t *file);

/* Gives a flushed file its name, in place of any that has it. */
GED_MUST_USE ged_status_t ged_directory_publish(const ged_directory_t *directory,
                                                ged_temporary_t *file, const char *name);
/* Closes a temporary file, and deletes it unless it has been published. */
void ged_directory_discard(const ged_directory_t *directory, ged_temporary_t *file);

/* Passes a file to `sink`, which may be NULL, and hashes it unless `out_digest` is NULL. One that
 * is missing, unreadable or of another size is GED_DATA_LOSS. */
GED_MUST_USE ged_status_t ged_directory_read(const ged_directory_t *directory, const char *name,
                                             size_t size, ged_transfer_fn *sink, void *context,
                                             ged_digest_hex_t *out_digest);
