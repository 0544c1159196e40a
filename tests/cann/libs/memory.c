/* Allocations, copies and fills. */
#include <string.h>

#include "tests/cann/core/stream.h"

enum { LAST_POLICY = 2, HBM = 1 };

static size_t available_memory(void) {
  size_t used = cann_memory_in_use(cann_context()->object.device);
  return used < cann.settings.memory ? cann.settings.memory - used : 0;
}

static int allocate(kind_t kind, void **out, size_t size) {
  REQUIRE(size, RULE_MEMORY, E_PARAMETER, "the size is 0");
  bool fits = size <= (kind == DEVICE_MEMORY ? available_memory() : (size_t)1 << 40);
  const allocation_t *allocation = fits ? cann_allocate(kind, size) : NULL;
  if (!allocation) return cann_fail(E_MEMORY, "out of %s", cann_kind_names[kind]);
  *out = allocation->address;
  return 0;
}

static int release(kind_t kind, void *address) {
  allocation_t *allocation = cann_allocation_at(address);
  REQUIRE(allocation && allocation->address == address && allocation->object.kind == kind,
          RULE_LIFETIME, E_PARAMETER, "%p starts no live %s", address, cann_kind_names[kind]);
  cann_free(allocation);
  return cann_outcome();
}

int aclrtMalloc(void **out, size_t size, int policy) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(policy >= 0 && policy <= LAST_POLICY, RULE_MEMORY, E_PARAMETER, "unknown policy");
  return allocate(DEVICE_MEMORY, out, size);
}

int aclrtMallocHost(void **out, size_t size) {
  ENTER(NEEDS_CONTEXT);
  return allocate(PINNED_MEMORY, out, size);
}

int aclrtFree(void *address) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  return release(DEVICE_MEMORY, address);
}

int aclrtFreeHost(void *address) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  return release(PINNED_MEMORY, address);
}

int aclrtGetMemInfo(int attribute, size_t *available, size_t *total) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(attribute == HBM, RULE_MEMORY, E_PARAMETER, "only ACL_HBM_MEM is known");
  *available = available_memory();
  *total = cann.settings.memory;
  return 0;
}

/* A fill has no source. */
typedef struct {
  task_t task;
  void *to;
  const void *from;
  int value;
  size_t size;
} transfer_t;

static bool is_pageable(const void *address) {
  return !cann_is_device_address(address) && !cann_allocation_at(address);
}

static int check_copy(void *to, size_t room, const void *from, size_t size) {
  REQUIRE(to && from, RULE_MEMORY, E_PARAMETER, "an address is NULL");
  REQUIRE(size <= room, RULE_MEMORY, E_PARAMETER, "%zu bytes do not fit in %zu", size, room);
  if (!is_pageable(to)) TRY(cann_check_range(to, size, "the destination"));
  if (!is_pageable(from)) TRY(cann_check_range(from, size, "the source"));
  region_t written = cann_range(to, size), read = cann_range(from, size);
  REQUIRE(!cann_regions_overlap(&written, &read), RULE_MEMORY, E_PARAMETER,
          "the source and the destination overlap");
  return 0;
}

static int check_fill(void *to, size_t room, size_t size) {
  REQUIRE(size <= room, RULE_MEMORY, E_PARAMETER, "%zu bytes do not fit in %zu", size, room);
  return cann_check_range(to, size, "the destination");
}

static void move(const transfer_t *t) {
  if (t->from)
    memcpy(cann_bytes_at(t->to), cann_bytes_at(t->from), t->size);
  else
    memset(cann_bytes_at(t->to), t->value, t->size);
}

static void move_on_host(const transfer_t *t) {
  if (t->from) cann_track_host(&(access_t){READ, cann_range(t->from, t->size)});
  cann_track_host(&(access_t){WRITE, cann_range(t->to, t->size)});
  move(t);
}

static int transfer_now(const transfer_t *t) {
  TRY(cann_capture_allows_blocking());
  move_on_host(t);
  return 0;
}

static bool advance(task_t *task, queue_t *queue) {
  if (!queue->abandoned) move((transfer_t *)task);
  return true;
}

static int transfer_later(stream_t *stream, transfer_t transfer) {
  transfer_t *t = cann_task_create(sizeof *t, advance);
  transfer.task = t->task;
  *t = transfer;
  if (t->from) cann_task_access(&t->task, READ, cann_range(t->from, t->size));
  cann_task_access(&t->task, WRITE, cann_range(t->to, t->size));
  return cann_submit(stream, &t->task);
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind) {
  ENTER(NEEDS_CONTEXT);
  (void)kind;
  TRY(check_copy(to, room, from, size));
  return transfer_now(&(transfer_t){.to = to, .from = from, .size = size});
}

int aclrtMemset(void *to, size_t room, int32_t value, size_t size) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_fill(to, room, size));
  return transfer_now(&(transfer_t){.to = to, .value = value, .size = size});
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind, void *on) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(stream, on);
  if (!size) return 0;
  TRY(check_copy(to, room, from, size));
  int direction = cann_is_device_address(to) + 2 * cann_is_device_address(from);
  REQUIRE(direction != HOST_TO_HOST, RULE_MEMORY, E_UNSUPPORTED, "both sides are on the host");
  REQUIRE(kind == direction || kind == ANY_DIRECTION, RULE_MEMORY, E_PARAMETER,
          "the kind is %d, but the addresses make it %d", kind, direction);
  bool blocks = is_pageable(to) || is_pageable(from);
  if (blocks && stream->capture)
    return cann_capture_refuse(stream->capture, E_COPY_WOULD_BLOCK,
                               "a captured copy needs pinned memory");
  TRY(transfer_later(stream, (transfer_t){.to = to, .from = from, .size = size}));
  return blocks ? cann_synchronize(stream, -1) : 0;
}

int aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t size, void *on) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(stream, on);
  if (!size) return 0;
  TRY(check_fill(to, room, size));
  transfer_t fill = {.to = to, .value = value, .size = size};
  if (cann_is_device_address(to)) return transfer_later(stream, fill);
  move_on_host(&fill); /* It has no place in the stream, or in a capture. */
  return 0;
}
