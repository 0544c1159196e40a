#include "runtime/device/device.h"

#include <inttypes.h>

#include "runtime/device/backend.h"

void ged_device_close(ged_device_t *device) {
  if (device) device->backend->close(device);
}

const char *ged_device_description(const ged_device_t *device) { return device->description; }

const ged_target_t *ged_device_target(const ged_device_t *device) { return device->target; }

ged_status_t ged_device_check_ranks(const ged_device_t *device, size_t count) {
  if (count <= device->max_ranks) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION,
                   "%zu ranks need a device each, and there %s %" PRIu32 " (%s)", count,
                   device->max_ranks == 1 ? "is" : "are", device->max_ranks, device->description);
}

ged_status_t ged_device_of_rank(ged_device_t *device, uint32_t rank, ged_device_t **out) {
  *out = device;
  GED_TRY(ged_device_check_ranks(device, (size_t)rank + 1));
  return device->backend->device_of_rank(device, rank, out);
}

ged_status_t ged_context_create(ged_device_t *device, ged_context_t **out) {
  *out = device->backend->create_context(device);
  return GED_OK;
}

void ged_context_destroy(ged_context_t *context) {
  for (ged_context_t *next; context; context = next) {
    next = context->sibling;
    context->device->backend->destroy_context(context);
  }
}

ged_context_t *ged_context_on(ged_context_t *context, ged_device_t *device) {
  for (; context->device != device; context = context->sibling)
    if (!context->sibling) context->sibling = device->backend->create_context(device);
  return context;
}
