#include "runtime/host/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "core/base/mapping.h"
#include "runtime/host/device.h"

static const ged_host_t *owner_of(const ged_memory_t *memory) {
  return (const ged_host_t *)((const char *)memory - offsetof(ged_host_t, memory));
}

static ged_budget_t *budget_of(const ged_memory_t *memory) {
  return owner_of(memory)->common.budget;
}

static ged_status_t system_refused(const ged_memory_t *memory, size_t reserved, const char *what) {
  ged_budget_release(budget_of(memory), reserved);
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs %zu bytes: %s", what, reserved,
                   strerror(errno));
}

static ged_status_t allocate(ged_memory_t *memory, size_t bytes, const char *what, char **out) {
  GED_TRY(ged_budget_reserve(budget_of(memory), bytes, what));
  *out = ged_mapping_create(bytes);
  return *out ? GED_OK : system_refused(memory, bytes, what);
}

static void release(ged_memory_t *memory, const ged_region_t *region) {
  ged_mapping_destroy(region->base, region->bytes);
  ged_budget_release(budget_of(memory), ged_region_held_bytes(region));
}

static void populate(ged_memory_t *memory, const ged_region_t *region, const ged_cancel_t *cancel) {
  if (owner_of(memory)->stress_seed) memset(region->base, 0xff, region->bytes);
  ged_mapping_populate(region->base, region->bytes, cancel);
}

static ged_status_t grow(ged_memory_t *memory, ged_region_t *region, size_t bytes,
                         const char *what) {
  GED_TRY(ged_budget_reserve(budget_of(memory), bytes - region->bytes, what));
  char *base = ged_mapping_grow(region->base, region->bytes, bytes);
  if (!base) return system_refused(memory, bytes - region->bytes, what);
  region->base = base;
  region->bytes = bytes;
  return GED_OK;
}

static void discard(ged_memory_t *memory, ged_region_t *region, size_t offset, size_t bytes) {
  size_t freed = ged_mapping_discard(region->base + offset, bytes);
  /* Or the kernel would in time fill the holes again, to make huge pages. */
  if (freed && !region->discarded_bytes) madvise(region->base, region->bytes, MADV_NOHUGEPAGE);
  region->discarded_bytes += freed;
  ged_budget_release(budget_of(memory), freed);
}

const ged_memory_t ged_host_memory = {allocate, release, NULL, populate, grow, discard};
