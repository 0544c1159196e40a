#include "runtime/device/memory.h"

#include <stdatomic.h>

#include "core/base/alloc.h"
#include "core/base/blob.h"
#include "runtime/device/backend.h"

enum { RELAY_BYTES = 4 << 20 };

ged_status_t ged_region_alloc_in(ged_memory_t *memory, size_t bytes, const char *what,
                                 ged_region_t *out) {
  *out = (ged_region_t){0};
  if (bytes == 0) bytes = 1;
  char *base;
  GED_TRY(memory->allocate(memory, bytes, what, &base));
  *out = (ged_region_t){base, bytes, .memory = memory};
  return GED_OK;
}

ged_status_t ged_region_alloc(ged_device_t *device, size_t bytes, const char *what,
                              ged_region_t *out) {
  return ged_region_alloc_in(device->memory, bytes, what, out);
}

size_t ged_region_upload_capacity(const ged_device_t *device, size_t arrived, size_t announced) {
  return device->memory->grow ? ged_upload_capacity(arrived, announced) : announced;
}

ged_status_t ged_region_grow(ged_device_t *device, ged_region_t *region, size_t bytes,
                             const char *what) {
  if (!region->base) return ged_region_alloc(device, bytes, what, region);
  return bytes > region->bytes ? region->memory->grow(region->memory, region, bytes, what) : GED_OK;
}

void ged_region_free(ged_device_t *device, ged_region_t *region) {
  (void)device; /* It may have moved since that one made it. */
  if (region->base) region->memory->release(region->memory, region);
  *region = (ged_region_t){0};
}

void ged_region_discard(ged_region_t *region, size_t offset, size_t bytes) {
  if (region->memory->discard) region->memory->discard(region->memory, region, offset, bytes);
}

static bool is_remote(const ged_region_t *region) {
  return region->memory && region->memory->transfers;
}

static ged_status_t copy_bytes(const ged_region_t *region, ged_direction_t direction, void *to,
                               const void *from, size_t bytes) {
  if (is_remote(region))
    return region->memory->transfers->copy(region->memory, direction, to, from, bytes);
  memcpy(to, from, bytes);
  return GED_OK;
}

ged_status_t ged_region_write(ged_region_t *region, size_t offset, const void *data, size_t bytes) {
  region->content_id = 0;
  return bytes ? copy_bytes(region, GED_TO_DEVICE, region->base + offset, data, bytes) : GED_OK;
}

ged_status_t ged_region_read(const ged_region_t *region, size_t offset, void *data, size_t bytes) {
  return bytes ? copy_bytes(region, GED_FROM_DEVICE, data, region->base + offset, bytes) : GED_OK;
}

/* Between two accelerators, by way of the host. */
static ged_status_t copy_through_host(ged_region_t *to, size_t offset, const ged_region_t *from,
                                      size_t bytes) {
  void *room = ged_allocated(malloc(RELAY_BYTES));
  ged_status_t status = GED_OK;
  for (size_t done = 0; done < bytes && !status; done += RELAY_BYTES) {
    size_t piece = bytes - done < RELAY_BYTES ? bytes - done : RELAY_BYTES;
    status = ged_region_read(from, done, room, piece);
    if (!status) status = ged_region_write(to, offset + done, room, piece);
  }
  free(room);
  return status;
}

ged_status_t ged_region_copy(ged_region_t *to, size_t offset, const ged_region_t *from,
                             size_t bytes) {
  if (!bytes || !is_remote(from)) return ged_region_write(to, offset, from->base, bytes);
  to->content_id = 0;
  if (!is_remote(to)) return ged_region_read(from, 0, to->base + offset, bytes);
  if (to->memory != from->memory) return copy_through_host(to, offset, from, bytes);
  return to->memory->transfers->copy(to->memory, GED_WITHIN_DEVICE, to->base + offset, from->base,
                                     bytes);
}

uint64_t ged_new_content_id(void) {
  static _Atomic uint64_t latest;
  return ++latest;
}

void ged_region_identify(ged_region_t *region) {
  if (!region->content_id)
    atomic_compare_exchange_strong(&region->content_id, &(uint64_t){0}, ged_new_content_id());
}

ged_status_t ged_place_variable(ged_variable_placement_t *placement, ged_region_t *variable,
                                bool may_move, ged_region_t **out) {
  *out = variable;
  if (variable->memory == placement->home) return GED_OK;
  ged_region_t *copy = &placement->copy;
  if (copy->bytes != variable->bytes) {
    ged_region_free(NULL, copy);
    GED_TRY(ged_region_alloc_in(placement->home, variable->bytes, "it", copy));
  }
  uint64_t content_id = variable->content_id;
  if (!content_id || content_id != copy->content_id)
    GED_TRY(ged_region_copy(copy, 0, variable, variable->bytes));
  copy->content_id = content_id;
  if (!may_move) {
    *out = copy;
    return GED_OK;
  }
  ged_region_t old = *variable;
  variable->base = copy->base;
  variable->memory = copy->memory;
  *copy = (ged_region_t){0};
  ged_region_free(NULL, &old);
  return GED_OK;
}
