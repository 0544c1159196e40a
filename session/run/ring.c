#include "session/run/ring.h"

#include "core/base/alloc.h"

enum { RING_BYTES = 4 << 20, MIN_SLOTS = 2, UNBOUNDED_SLOTS = 8, MAX_SLOTS = 256 };

size_t ged_ring_count_for(size_t bytes, uint64_t most) {
  size_t count = bytes == SIZE_MAX ? UNBOUNDED_SLOTS : RING_BYTES / (bytes ? bytes : 1);
  count = count < MIN_SLOTS ? MIN_SLOTS : count > MAX_SLOTS ? MAX_SLOTS : count;
  return most && most < count ? most : count;
}

ged_status_t ged_ring_create(ged_ring_t *ring, size_t count, size_t slot_bytes,
                             ged_budget_t *budget, const char *what) {
  size_t bytes;
  if (__builtin_mul_overflow(count, slot_bytes, &bytes))
    return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs more bytes than there are addresses", what);
  ged_blob_t *block;
  GED_TRY(ged_blob_create(bytes, budget, what, &block));
  *ring =
      (ged_ring_t){count, slot_bytes, block, ged_allocated(calloc(count, sizeof(void *))), what};
  return GED_OK;
}

ged_status_t ged_ring_announce(ged_ring_t *ring, size_t count, size_t slot_bytes,
                               ged_budget_t *budget, const char *what) {
  size_t bytes;
  if (__builtin_mul_overflow(count, slot_bytes, &bytes)) bytes = SIZE_MAX;
  GED_TRY(ged_budget_check_announced(budget, bytes, what));
  return ged_ring_create(ring, count, bytes <= RING_BYTES ? slot_bytes : 0, budget, what);
}

void ged_ring_destroy(ged_ring_t *ring) {
  for (size_t i = 0; i < ring->count; i++) ged_blob_release(ring->larger[i]);
  free(ring->larger);
  ged_blob_release(ring->block);
}

ged_status_t ged_ring_fit(ged_ring_t *ring, uint64_t entry, size_t bytes) {
  ged_blob_t **larger = &ring->larger[entry % ring->count];
  if (bytes <= (*larger ? (*larger)->size : ring->slot_bytes)) return GED_OK;
  ged_blob_release(*larger);
  return ged_blob_create(bytes, ring->block->budget, ring->what, larger);
}

ged_status_t ged_ring_extend(ged_ring_t *ring, uint64_t entry, size_t arrived, size_t announced) {
  if (arrived <= ring->slot_bytes) return GED_OK;
  ged_blob_t **larger = &ring->larger[entry % ring->count];
  if (!*larger)
    GED_TRY(ged_blob_copy(ged_ring_at(ring, entry), ring->slot_bytes, ring->block->budget,
                          ring->what, larger));
  return ged_blob_extend(*larger, arrived, announced, ring->what);
}

uint8_t *ged_ring_at(const ged_ring_t *ring, uint64_t entry) {
  size_t slot = entry % ring->count;
  return ring->larger[slot] ? ring->larger[slot]->data
                            : ring->block->data + slot * ring->slot_bytes;
}
