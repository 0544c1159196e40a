/* The host as a device, and its memory. */
#include "runtime/host/device.h"

#include <errno.h>
#include <omp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/alloc.h"
#include "runtime/host/kernels/onednn.h"

enum { MAX_THREADS = 1024 };

ged_status_t ged_device_open(const ged_device_options_t *options, ged_device_t **out) {
  *out = NULL;
  if (options->backend && strcmp(options->backend, "host") != 0)
    return ged_error(GED_UNIMPLEMENTED, "this build has no back end \"%s\", only \"host\"",
                     options->backend);
  if (options->threads < 0 || options->threads > MAX_THREADS)
    return ged_invalid("threads is %d, outside 0 to %d", options->threads, MAX_THREADS);
  ged_device_t *device = GED_CALLOC(ged_device_t);
  device->threads = options->threads ? options->threads : omp_get_num_procs();
  device->budget = options->budget;
  device->stress_seed = options->stress_seed;
  device->link = options->link;
  ged_status_t status = ged_simd_choose(getenv("GED_SIMD"), &device->simd);
  if (!status) status = ged_onednn_open(&device->engine);
  if (!status) status = ged_lanes_start(device->threads, &device->lanes);
  if (status) {
    ged_device_close(device);
    return status;
  }
  snprintf(device->description, sizeof device->description, "host: %d thread%s, %s",
           device->threads, device->threads == 1 ? "" : "s", device->simd->name);
  *out = device;
  return GED_OK;
}

void ged_device_close(ged_device_t *device) {
  if (!device) return;
  ged_lanes_stop(device->lanes);
  ged_onednn_close(device->engine);
  free(device);
}

const char *ged_device_description(const ged_device_t *device) { return device->description; }

ged_budget_t *ged_device_budget(const ged_device_t *device) { return device->budget; }

const ged_link_t *ged_device_link(const ged_device_t *device) { return device->link; }

ged_status_t ged_region_alloc(ged_device_t *device, size_t bytes, const char *what,
                              ged_region_t *out) {
  *out = (ged_region_t){0};
  if (bytes == 0) bytes = 1;
  GED_TRY(ged_budget_reserve(device->budget, bytes, what));
  void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) {
    ged_budget_release(device->budget, bytes);
    return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs %zu bytes: %s", what, bytes,
                     strerror(errno));
  }
  madvise(base, bytes, MADV_HUGEPAGE);
  *out = (ged_region_t){base, bytes};
  return GED_OK;
}

void ged_region_free(ged_device_t *device, ged_region_t *region) {
  if (!region->base) return;
  munmap(region->base, region->bytes);
  ged_budget_release(device->budget, region->bytes);
  *region = (ged_region_t){0};
}

ged_status_t ged_region_write(ged_region_t *region, size_t offset, const void *data, size_t bytes) {
  region->edition = 0;
  if (bytes) memcpy(region->base + offset, data, bytes);
  return GED_OK;
}

ged_status_t ged_region_read(const ged_region_t *region, size_t offset, void *data, size_t bytes) {
  if (bytes) memcpy(data, region->base + offset, bytes);
  return GED_OK;
}

ged_status_t ged_region_copy(ged_region_t *to, size_t offset, const ged_region_t *from,
                             size_t bytes) {
  return ged_region_write(to, offset, from->base, bytes);
}

void ged_region_commit(const ged_device_t *device, ged_region_t *region) {
  if (device->stress_seed) memset(region->base, 0xff, region->bytes);
  madvise(region->base, region->bytes, MADV_POPULATE_WRITE);
}

void ged_region_discard(ged_region_t *region, size_t offset, size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size_t first = (offset + page - 1) / page * page, end = (offset + bytes) / page * page;
  if (first < end) madvise(region->base + first, end - first, MADV_DONTNEED);
}
