/* A reference-counted buffer for large data, such as a weight, a tensor or an uploaded file.
 *
 * Its size is reserved in a memory budget before it is allocated, and given back with the last
 * reference. Its bytes are aligned for any kernel, so the service, the cache and the runtime can
 * share one buffer without copying it. */
#pragma once
#include "core/base/budget.h"
#include "core/base/digest.h"

typedef struct {
  uint8_t *data; /* Never NULL. Whoever creates the blob fills it before sharing it. */
  size_t size;
  ged_digest_hex_t digest; /* Empty unless its creator has hashed it. */
  ged_budget_t *budget;
  atomic_size_t references;
} ged_blob_t;

/* These make a blob with one reference: of undefined bytes, or with a copy of `data`. An error
 * names `what`. */
GED_MUST_USE ged_status_t ged_blob_create(size_t size, ged_budget_t *budget, const char *what,
                                          ged_blob_t **out);
GED_MUST_USE ged_status_t ged_blob_copy(const void *data, size_t size, ged_budget_t *budget,
                                        const char *what, ged_blob_t **out);

/* Makes *blob hold at least `size` bytes, replacing it if it is NULL or smaller. The old bytes
 * are then lost. No one else may hold a reference to it. */
GED_MUST_USE ged_status_t ged_blob_fit(ged_blob_t **blob, size_t size, ged_budget_t *budget,
                                       const char *what);

/* How much memory to hold for an upload of `announced` bytes, of which `arrived` are here. It is
 * at most twice `arrived`, so a client cannot take memory just by announcing a large upload. */
size_t ged_upload_capacity(size_t arrived, size_t announced);

/* Grows a blob that no one shares to ged_upload_capacity, unless it has room for the bytes that
 * have arrived. Its data is kept, but may move. With the last byte its size is the announced
 * one. */
GED_MUST_USE ged_status_t ged_blob_extend(ged_blob_t *blob, size_t arrived, size_t announced,
                                          const char *what);

/* These add and drop a reference. They are thread-safe and accept NULL. */
ged_blob_t *ged_blob_retain(ged_blob_t *blob);
void ged_blob_release(ged_blob_t *blob);
