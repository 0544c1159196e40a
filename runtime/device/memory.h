/* The memories that regions lie in: the host's, an accelerator's, and its staging. */
#pragma once
#include "runtime/runtime.h"

typedef enum { GED_TO_DEVICE, GED_FROM_DEVICE, GED_WITHIN_DEVICE } ged_direction_t;

/* Its functions are thread-safe. They act at once, and wait for no stream. */
typedef struct ged_memory {
  /* The bytes are zeroed, and at least one. An error names `what`. */
  ged_status_t (*allocate)(struct ged_memory *memory, size_t bytes, const char *what, char **out);
  void (*release)(struct ged_memory *memory, const ged_region_t *region);
  /* NULL if the host can follow its addresses. */
  ged_status_t (*copy)(struct ged_memory *memory, ged_direction_t direction, void *to,
                       const void *from, size_t bytes);
  /* May be NULL. All of a region is about to be written. A cancellation cuts the work short. */
  void (*commit)(struct ged_memory *memory, const ged_region_t *region, const ged_cancel_t *cancel);
  /* May be NULL. Enlarges a region by zeroed bytes. Its contents are kept, but may move. */
  ged_status_t (*grow)(struct ged_memory *memory, ged_region_t *region, size_t bytes,
                       const char *what);
} ged_memory_t;

GED_MUST_USE ged_status_t ged_region_alloc_in(ged_memory_t *memory, size_t bytes, const char *what,
                                              ged_region_t *out);

/* Some of a region's bytes. It is not to be freed. */
static inline ged_region_t ged_region_part(const ged_region_t *whole, size_t offset, size_t bytes) {
  return (ged_region_t){whole->base + offset, bytes, .memory = whole->memory};
}

static inline size_t ged_region_held_bytes(const ged_region_t *region) {
  return region->bytes - region->discarded_bytes;
}

/* Copies the first bytes of one region into another, in any memory. */
GED_MUST_USE ged_status_t ged_region_copy(ged_region_t *to, size_t offset, const ged_region_t *from,
                                          size_t bytes);

/* As ged_upload_capacity. An accelerator's memory cannot grow, so it is all that was announced. */
size_t ged_region_upload_capacity(const ged_device_t *device, size_t arrived, size_t announced);

/* Allocates a zeroed region or, in a memory that can, enlarges it. A failure changes nothing. */
GED_MUST_USE ged_status_t ged_region_grow(ged_device_t *device, ged_region_t *region, size_t bytes,
                                          const char *what);

/* Frees the pages of some of the host's bytes, which will never be read again, and stops counting
 * them. No byte may be discarded twice. */
void ged_region_discard(ged_region_t *region, size_t offset, size_t bytes);

/* Where a model needs one of the session's variables. Set `home`, and free `mirror` in the end. */
typedef struct {
  ged_memory_t *home;
  ged_region_t mirror;
} ged_lodging_t;

/* Gives the variable itself if it is there, or if it `may_move` there. Otherwise, since others may
 * be reading it where it is, gives a copy. */
GED_MUST_USE ged_status_t ged_lodge(ged_lodging_t *lodging, ged_region_t *variable, bool may_move,
                                    ged_region_t **out);
