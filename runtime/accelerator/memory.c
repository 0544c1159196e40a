/* A device's own memory, and the pinned host memory that its streams can copy without waiting. */
#include <inttypes.h>

#include "runtime/accelerator/capture.h"

#define ACCELERATOR_OF(pointer, member)                                                            \
  ((ged_accelerator_t *)((char *)(pointer)-offsetof(ged_accelerator_t, member)))

static ged_status_t no_room(const ged_accelerator_t *accelerator, size_t bytes, const char *what,
                            ged_status_t status) {
  size_t left, total;
  ged_status_t asked = GED_DRIVER(accelerator->driver, measure_memory, &left, &total);
  if (!asked)
    return ged_status_wrap(status,
                           "%s needs %zu bytes, and device %" PRId32 " has %zu of its %zu free",
                           what, bytes, accelerator->id, left, total);
  ged_status_free(asked);
  return ged_status_wrap(status, "%s needs %zu bytes on device %" PRId32, what, bytes,
                         accelerator->id);
}

/* Kernels may touch the padding behind any tensor, and so behind the last one of a region. */
static ged_status_t allocate_on_device(ged_memory_t *memory, size_t bytes, const char *what,
                                       char **out) {
  const ged_accelerator_t *accelerator = ACCELERATOR_OF(memory, memory);
  size_t padded = bytes > INT64_MAX / 2
                      ? bytes
                      : (size_t)ged_target_padded(accelerator->common.target, (int64_t)bytes);
  GED_TRY(ged_accelerator_enter(accelerator, accelerator->context));
  ged_status_t status = GED_DRIVER(accelerator->driver, allocate, padded, (void **)out);
  if (status) return no_room(accelerator, padded, what, status);
  status = GED_DRIVER(accelerator->driver, zero, *out, padded);
  if (status) GED_RELEASE(accelerator, release, *out);
  return status;
}

static void release_on_device(ged_memory_t *memory, const ged_region_t *region) {
  const ged_accelerator_t *accelerator = ACCELERATOR_OF(memory, memory);
  ged_captures_drop_users(accelerator->platform, region->base, region->bytes);
  ged_accelerator_enter_to_release(accelerator, accelerator->context);
  GED_RELEASE(accelerator, release, region->base);
}

static ged_status_t copy(ged_memory_t *memory, ged_direction_t direction, void *to,
                         const void *from, size_t bytes) {
  const ged_accelerator_t *accelerator = ACCELERATOR_OF(memory, memory);
  GED_TRY(ged_accelerator_enter(accelerator, accelerator->context));
  return GED_DRIVER(accelerator->driver, copy, direction, to, from, bytes);
}

static ged_status_t allocate_pinned(ged_memory_t *memory, size_t bytes, const char *what,
                                    char **out) {
  const ged_accelerator_t *accelerator = ACCELERATOR_OF(memory, pinned);
  GED_TRY(ged_accelerator_enter(accelerator, accelerator->context));
  GED_TRY(ged_budget_reserve(accelerator->common.budget, bytes, what));
  ged_status_t status = GED_DRIVER(accelerator->driver, allocate_pinned, bytes, (void **)out);
  if (status)
    ged_budget_release(accelerator->common.budget, bytes);
  else
    memset(*out, 0, bytes);
  return ged_status_wrap(status, "%s needs %zu bytes of pinned host memory", what, bytes);
}

static void release_pinned(ged_memory_t *memory, const ged_region_t *region) {
  const ged_accelerator_t *accelerator = ACCELERATOR_OF(memory, pinned);
  ged_captures_drop_users(accelerator->platform, region->base, region->bytes);
  ged_accelerator_enter_to_release(accelerator, accelerator->context);
  GED_RELEASE(accelerator, release_pinned, region->base);
  ged_budget_release(accelerator->common.budget, region->bytes);
}

void ged_accelerator_init_memory(ged_accelerator_t *accelerator) {
  static const ged_transfers_t transfers = {copy, ged_accelerator_queue_copy,
                                            ged_accelerator_queue_flag};
  accelerator->memory = (ged_memory_t){allocate_on_device, release_on_device, &transfers};
  accelerator->pinned = (ged_memory_t){allocate_pinned, release_pinned};
}

ged_status_t ged_accelerator_make_constants(ged_accelerator_t *accelerator) {
  static const char bytes[1 + GED_CONSTANT_ZEROS] = {1};
  void *block;
  GED_TRY(GED_DRIVER(accelerator->driver, allocate, sizeof bytes, &block));
  ged_status_t status =
      GED_DRIVER(accelerator->driver, copy, GED_TO_DEVICE, block, bytes, sizeof bytes);
  if (status)
    GED_RELEASE(accelerator, release, block);
  else
    accelerator->constants = block;
  return status;
}

ged_status_t ged_accelerator_queue_mark(const ged_accelerator_t *accelerator, void *byte,
                                        ged_stream_handle_t stream) {
  return GED_DRIVER(accelerator->driver, queue_copy, GED_FROM_DEVICE, byte, accelerator->constants,
                    1, stream);
}

ged_status_t ged_accelerator_queue_clear(const ged_accelerator_t *accelerator, char *bytes,
                                         size_t count, ged_stream_handle_t stream) {
  for (size_t done = 0, n; done < count; done += n) {
    n = (size_t)ged_min((int64_t)(count - done), GED_CONSTANT_ZEROS);
    GED_TRY(GED_DRIVER(accelerator->driver, queue_copy, GED_FROM_DEVICE, bytes + done,
                       accelerator->constants + 1, n, stream));
  }
  return GED_OK;
}
