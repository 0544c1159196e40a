#include "tests/cann/core/memory.h"

#include <stdlib.h>
#include <string.h>

struct past_access {
  access_t access;
  epoch_t epoch;
  const char *name;
};

/* Device addresses go round this range, so a stale one stays stale for long. */
static const size_t address_space = (size_t)1 << 39;
static char *addresses;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

size_t cann_padded(size_t size) { return round_up(size, 32) + (cann.settings.pads ? 32 : 0); }

/* Aligned to 64 bytes and never to more, with a gap before it. */
static char *next_address(size_t size) {
  static size_t used;
  if (!addresses) addresses = cann_reserve(address_space);
  size_t needed = round_up(size, 4096) + 8192;
  for (bool vacant = false; !vacant;) {
    if (used + needed > address_space) used = 0;
    vacant = true;
    EACH_OBJECT (object, DEVICE_MEMORY) {
      const allocation_t *a = (allocation_t *)object;
      size_t start = a->address - addresses;
      if (start >= used + needed || start + a->size < used) continue;
      used = round_up(start + a->size + 1, 4096);
      vacant = false;
    }
  }
  used += needed;
  return addresses + used - needed + 64;
}

allocation_t *cann_allocate(kind_t kind, size_t size) {
  size_t room = round_up(cann_padded(size), 64);
  char *bytes = aligned_alloc(64, room);
  if (!bytes) return NULL;
  memset(bytes, POISON, room);
  char *address = kind == DEVICE_MEMORY ? next_address(room) : bytes;
  allocation_t *a = cann_create(kind, sizeof *a);
  a->address = address;
  a->bytes = bytes;
  a->size = size;
  return a;
}

void cann_free(allocation_t *allocation) {
  cann_track_host(&(access_t){WRITE, cann_range(allocation->address, allocation->size)});
  free(allocation->history);
  free(allocation->bytes);
  cann_destroy(&allocation->object);
}

size_t cann_memory_in_use(int device) {
  size_t total = 0;
  EACH_OBJECT (object, DEVICE_MEMORY)
    if (object->device == device) total += ((allocation_t *)object)->size;
  return total;
}

bool cann_is_device_address(const void *address) {
  return addresses && (uintptr_t)address - (uintptr_t)addresses < address_space;
}

/* An allocation is itself a block, and so owns its padding. */
allocation_t *cann_allocation_at(const void *address) {
  kind_t kind = cann_is_device_address(address) ? DEVICE_MEMORY : PINNED_MEMORY;
  EACH_OBJECT (object, kind) {
    allocation_t *a = (allocation_t *)object;
    if ((uintptr_t)address - (uintptr_t)a->address < cann_padded(a->size)) return a;
  }
  return NULL;
}

char *cann_bytes_at(const void *address) {
  if (!cann_is_device_address(address)) return (char *)address;
  const allocation_t *a = cann_allocation_at(address);
  return a ? a->bytes + ((const char *)address - a->address) : NULL;
}

int cann_check_range(const void *address, size_t size, const char *what) {
  const allocation_t *a = cann_allocation_at(address);
  REQUIRE(a, RULE_MEMORY, E_PARAMETER, "%s, at %p, is in no live allocation", what, address);
  size_t offset = (const char *)address - a->address;
  REQUIRE(size <= a->size && offset <= a->size - size, RULE_MEMORY, E_PARAMETER,
          "%s, %zu bytes at offset %zu, overruns its allocation of %zu", what, size, offset,
          a->size);
  int device = cann_context()->object.device;
  REQUIRE(a->object.kind == PINNED_MEMORY || a->object.device == device, RULE_MEMORY, E_PARAMETER,
          "%s is on device %d, not %d", what, a->object.device, device);
  return 0;
}

int cann_check_device_range(const void *address, size_t size, const char *what) {
  REQUIRE(cann_is_device_address(address), RULE_MEMORY, E_PARAMETER,
          "%s, at %p, is not device memory", what, address);
  return cann_check_range(address, size, what);
}

static bool conflict(const access_t *a, const access_t *b) {
  return (a->effect != b->effect || a->effect == WRITE) &&
         cann_regions_overlap(&a->region, &b->region);
}

/* Whatever would race with the earlier access would race with the later one too. */
static bool supersedes(const access_t *later, const access_t *earlier) {
  return (later->effect == WRITE || later->effect == earlier->effect) &&
         cann_region_covers(&later->region, &earlier->region);
}

void cann_track(const access_t *access, const char *name, const vclock_t *clock, epoch_t epoch) {
  static const char *const verbs[] = {"read", "write", "write to padding"};
  allocation_t *a = cann_allocation_at(access->region.start);
  if (!a || !access->region.span) return;
  size_t kept = 0;
  for (size_t i = 0; i < a->history_count; i++) {
    const struct past_access *past = &a->history[i];
    if (cann_clock_follows(clock, past->epoch)) {
      if (supersedes(access, &past->access)) continue;
    } else if (conflict(access, &past->access)) {
      cann_break_late(
          RULE_RACE, name, "its %s at offset %td is not ordered with the %s at %td by %s",
          verbs[access->effect], access->region.start - a->address, verbs[past->access.effect],
          past->access.region.start - a->address, past->name);
    }
    if (kept++ != i) a->history[kept - 1] = *past;
  }
  if (kept == a->history_count) a->history = cann_grow(a->history, kept, sizeof *a->history);
  a->history[kept] = (struct past_access){*access, epoch, name};
  a->history_count = kept + 1;
}

void cann_track_host(const access_t *access) {
  epoch_t epoch = cann_clock_tick(&cann_host_clock, HOST_AGENT);
  cann_track(access, cann_call_name(), &cann_host_clock, epoch);
}

void cann_forget_history(void) {
  for (kind_t kind = DEVICE_MEMORY; kind <= PINNED_MEMORY; kind++) {
    EACH_OBJECT (object, kind) {
      allocation_t *a = (allocation_t *)object;
      size_t kept = 0;
      for (size_t i = 0; i < a->history_count; i++)
        if (!cann_clock_follows(&cann_host_clock, a->history[i].epoch))
          a->history[kept++] = a->history[i];
      a->history_count = kept;
    }
  }
}
