/* Regions: blocks of memory that may lie on the host or on an accelerator.
 *
 * Variables, weights and arenas are all regions. Each knows the memory that it came from, so it can
 * be read, written, copied and freed without knowing where it is. The host has one memory. An
 * accelerator has two: its own, whose addresses the host cannot follow, and its staging memory,
 * which is pinned host memory that its streams can copy asynchronously. All the functions are
 * thread-safe and wait for no stream, so the caller orders accesses to the same bytes. */
#pragma once
#include "core/base/cancel.h"
#include "runtime/device/device.h"

/* Tensors in host memory start at a multiple of their element size, and are fastest at this. */
enum { GED_TENSOR_ALIGNMENT = 64 };

typedef struct ged_memory ged_memory_t;

typedef struct {
  char *base; /* A device address: not for the host to follow. */
  size_t bytes;
  /* Identifies the contents, so that a rank can tell whether its copy is stale. 0 is unknown. */
  _Atomic uint64_t content_id;
  ged_memory_t *memory; /* Where the region lies. NULL is for host memory that someone else owns. */
  size_t discarded_bytes; /* See ged_region_discard. */
} ged_region_t;

/* A row-major tensor at the start of a region. */
typedef struct {
  ged_type_t type;
  ged_region_t memory;
} ged_device_tensor_t;

typedef enum { GED_TO_DEVICE, GED_FROM_DEVICE, GED_WITHIN_DEVICE } ged_direction_t;

/* How bytes reach and leave a memory whose addresses the host cannot follow. */
typedef struct {
  ged_status_t (*copy)(ged_memory_t *memory, ged_direction_t direction, void *to, const void *from,
                       size_t bytes);

  /* These two are for a ged_issue_fn (backend.h) to call, and are ordered with its submissions. The
   * host's side is in the device's staging memory. `queue_flag` sets a byte to 1; after a failure
   * the byte is 1 only if all that was submitted before it can be trusted. */
  ged_status_t (*queue_copy)(ged_context_t *context, ged_direction_t direction, void *to,
                             const void *from, size_t bytes);
  ged_status_t (*queue_flag)(ged_context_t *context, uint8_t *byte);
} ged_transfers_t;

/* What a back end provides for each of its memories. */
struct ged_memory {
  /* Allocates zeroed bytes, at least one. An error names `what`. */
  ged_status_t (*allocate)(ged_memory_t *memory, size_t bytes, const char *what, char **out);
  void (*release)(ged_memory_t *memory, const ged_region_t *region);
  const ged_transfers_t *transfers; /* NULL if the host can follow its addresses. */

  /* The remaining members are NULL unless the memory is pageable. `populate` faults in the pages of
   * a region that is about to be written, until it is cancelled. */
  void (*populate)(ged_memory_t *memory, const ged_region_t *region, const ged_cancel_t *cancel);
  /* Enlarges a region by zeroed bytes. Its contents are kept, but may move. */
  ged_status_t (*grow)(ged_memory_t *memory, ged_region_t *region, size_t bytes, const char *what);
  void (*discard)(ged_memory_t *memory, ged_region_t *region, size_t offset, size_t bytes);
};

/* These allocate a zeroed region, aligned and padded for its device: in the device's own memory, or
 * in `memory`. Host memory counts against the device's budget. An error names `what`. */
GED_MUST_USE ged_status_t ged_region_alloc(ged_device_t *device, size_t bytes, const char *what,
                                           ged_region_t *out);
GED_MUST_USE ged_status_t ged_region_alloc_in(ged_memory_t *memory, size_t bytes, const char *what,
                                              ged_region_t *out);
void ged_region_free(ged_device_t *device, ged_region_t *region); /* Accepts a zeroed one. */

GED_MUST_USE ged_status_t ged_region_write(ged_region_t *region, size_t offset, const void *data,
                                           size_t bytes);
GED_MUST_USE ged_status_t ged_region_read(const ged_region_t *region, size_t offset, void *data,
                                          size_t bytes);

/* Copies the first bytes of one region into another, in any memory. */
GED_MUST_USE ged_status_t ged_region_copy(ged_region_t *to, size_t offset, const ged_region_t *from,
                                          size_t bytes);

/* An id that no contents have had. */
uint64_t ged_new_content_id(void);

/* Gives a region's contents an id, if they have none. Others may be reading them meanwhile. */
void ged_region_identify(ged_region_t *region);

/* A view of some of a region's bytes, which is not to be freed. */
static inline ged_region_t ged_region_part(const ged_region_t *whole, size_t offset, size_t bytes) {
  return (ged_region_t){whole->base + offset, bytes, .memory = whole->memory};
}

static inline size_t ged_region_held_bytes(const ged_region_t *region) {
  return region->bytes - region->discarded_bytes;
}

/* How large to make the region of an upload of `announced` bytes, once some have arrived: as
 * ged_upload_capacity says, or whole at once in a memory that cannot grow. */
size_t ged_region_upload_capacity(const ged_device_t *device, size_t arrived, size_t announced);

/* Allocates a zeroed region or, in a memory that can, enlarges it. A failure changes nothing. */
GED_MUST_USE ged_status_t ged_region_grow(ged_device_t *device, ged_region_t *region, size_t bytes,
                                          const char *what);

/* Says that some bytes will never be read again. A pageable memory frees their pages, and stops
 * counting them. No byte may be discarded twice. */
void ged_region_discard(ged_region_t *region, size_t offset, size_t bytes);

/* Where a model (a loaded plan) works on one of the session's variables. Set `home`, and free
 * `copy` in the end. */
typedef struct {
  ged_memory_t *home; /* The memory in which the model needs the variable. */
  ged_region_t copy;  /* The model's own copy, if the variable has to stay in another memory. */
} ged_variable_placement_t;

/* Gives the variable itself if it lies in placement->home, or if it `may_move` there. Otherwise,
 * since others may be reading it where it is, gives a copy. */
GED_MUST_USE ged_status_t ged_place_variable(ged_variable_placement_t *placement,
                                             ged_region_t *variable, bool may_move,
                                             ged_region_t **out);
