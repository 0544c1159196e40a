/* A device's own memory, and the pinned host memory that its streams can copy without waiting. */
#include <inttypes.h>

#include "runtime/ascend/capture.h"

#define NPU_OF(pointer, member)                                                                    \
  ((ged_ascend_device_t *)((char *)(pointer)-offsetof(ged_ascend_device_t, member)))

static ged_status_t no_room(const ged_ascend_device_t *npu, size_t bytes, const char *what,
                            ged_status_t status) {
  size_t left, total;
  ged_status_t asked = GED_CANN(npu->cann, aclrtGetMemInfo, ACL_HBM_MEM, &left, &total);
  if (!asked)
    return ged_status_wrap(status,
                           "%s needs %zu bytes, and device %" PRId32 " has %zu of its %zu free",
                           what, bytes, npu->id, left, total);
  ged_status_free(asked);
  return ged_status_wrap(status, "%s needs %zu bytes on device %" PRId32, what, bytes, npu->id);
}

/* Kernels may touch the padding behind any tensor, and so behind the last one of a region. */
static ged_status_t allocate_on_device(ged_memory_t *memory, size_t bytes, const char *what,
                                       char **out) {
  const ged_ascend_device_t *npu = NPU_OF(memory, memory);
  size_t padded =
      bytes > INT64_MAX / 2 ? bytes : (size_t)ged_target_padded(npu->common.target, (int64_t)bytes);
  GED_TRY(ged_npu_enter(npu, npu->context));
  ged_status_t status =
      GED_CANN(npu->cann, aclrtMalloc, (void **)out, padded, ACL_MEM_MALLOC_HUGE_FIRST);
  if (status) return no_room(npu, padded, what, status);
  status = GED_CANN(npu->cann, aclrtMemset, *out, padded, 0, padded);
  if (status) GED_RELEASE(npu, aclrtFree, *out);
  return status;
}

static void release_on_device(ged_memory_t *memory, const ged_region_t *region) {
  const ged_ascend_device_t *npu = NPU_OF(memory, memory);
  ged_captures_drop_users(npu->all, region->base, region->bytes);
  ged_npu_enter_to_release(npu, npu->context);
  GED_RELEASE(npu, aclrtFree, region->base);
}

int ged_memcpy_kind(ged_direction_t direction) {
  static const int kinds[] = {[GED_TO_DEVICE] = ACL_MEMCPY_HOST_TO_DEVICE,
                              [GED_FROM_DEVICE] = ACL_MEMCPY_DEVICE_TO_HOST,
                              [GED_WITHIN_DEVICE] = ACL_MEMCPY_DEVICE_TO_DEVICE};
  return kinds[direction];
}

static ged_status_t copy(ged_memory_t *memory, ged_direction_t direction, void *to,
                         const void *from, size_t bytes) {
  const ged_ascend_device_t *npu = NPU_OF(memory, memory);
  GED_TRY(ged_npu_enter(npu, npu->context));
  return GED_CANN(npu->cann, aclrtMemcpy, to, bytes, from, bytes, ged_memcpy_kind(direction));
}

static ged_status_t allocate_pinned(ged_memory_t *memory, size_t bytes, const char *what,
                                    char **out) {
  const ged_ascend_device_t *npu = NPU_OF(memory, pinned);
  GED_TRY(ged_npu_enter(npu, npu->context));
  GED_TRY(ged_budget_reserve(npu->common.budget, bytes, what));
  ged_status_t status = GED_CANN(npu->cann, aclrtMallocHost, (void **)out, bytes);
  if (status)
    ged_budget_release(npu->common.budget, bytes);
  else
    memset(*out, 0, bytes);
  return ged_status_wrap(status, "%s needs %zu bytes of pinned host memory", what, bytes);
}

static void release_pinned(ged_memory_t *memory, const ged_region_t *region) {
  const ged_ascend_device_t *npu = NPU_OF(memory, pinned);
  ged_captures_drop_users(npu->all, region->base, region->bytes);
  ged_npu_enter_to_release(npu, npu->context);
  GED_RELEASE(npu, aclrtFreeHost, region->base);
  ged_budget_release(npu->common.budget, region->bytes);
}

void ged_npu_init_memory(ged_ascend_device_t *npu) {
  static const ged_transfers_t transfers = {copy, ged_ascend_copy, ged_ascend_flag};
  npu->memory = (ged_memory_t){allocate_on_device, release_on_device, &transfers};
  npu->pinned = (ged_memory_t){allocate_pinned, release_pinned};
}

ged_status_t ged_npu_make_constants(ged_ascend_device_t *npu) {
  static const char bytes[1 + GED_CONSTANT_ZEROS] = {1};
  void *block;
  GED_TRY(GED_CANN(npu->cann, aclrtMalloc, &block, sizeof bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  ged_status_t status = GED_CANN(npu->cann, aclrtMemcpy, block, sizeof bytes, bytes, sizeof bytes,
                                 ACL_MEMCPY_HOST_TO_DEVICE);
  if (status)
    GED_RELEASE(npu, aclrtFree, block);
  else
    npu->constants = block;
  return status;
}

ged_status_t ged_npu_queue_mark(const ged_ascend_device_t *npu, void *byte, aclrtStream stream) {
  return GED_CANN(npu->cann, aclrtMemcpyAsync, byte, 1, npu->constants, 1,
                  ACL_MEMCPY_DEVICE_TO_HOST, stream);
}

ged_status_t ged_npu_queue_clear(const ged_ascend_device_t *npu, char *bytes, size_t count,
                                 aclrtStream stream) {
  for (size_t done = 0, n; done < count; done += n) {
    n = (size_t)ged_min((int64_t)(count - done), GED_CONSTANT_ZEROS);
    GED_TRY(GED_CANN(npu->cann, aclrtMemcpyAsync, bytes + done, n, npu->constants + 1, n,
                     ACL_MEMCPY_DEVICE_TO_HOST, stream));
  }
  return GED_OK;
}
