/* The memory of a ring buffer, for the batches and results of a training loop (loop_io.h).
 *
 * Entry n lies in slot n modulo the number of slots; the caller keeps the read and write
 * positions. Entries may differ in size, so an entry's writer may enlarge its slot, which then
 * stays that large. All of it counts against a memory budget. */
#pragma once
#include "core/base/blob.h"

/* A ring of `count` slots. Zero-initialise it. */
typedef struct {
  size_t count, slot_bytes;
  ged_blob_t *block;   /* Has every slot at its first size. */
  ged_blob_t **larger; /* By slot: NULL until it has outgrown that. */
  const char *what;    /* Names the memory in the budget's errors. */
} ged_ring_t;

/* How many slots to give a ring whose entries have `bytes`: enough to ride out the client's pauses
 * if they are small, and to load one while another is in use if they are large. SIZE_MAX stands for
 * a size without bound. `most` is a limit, unless it is 0. */
size_t ged_ring_count_for(size_t bytes, uint64_t most);

GED_MUST_USE ged_status_t ged_ring_create(ged_ring_t *ring, size_t count, size_t slot_bytes,
                                          ged_budget_t *budget, const char *what);
void ged_ring_destroy(ged_ring_t *ring);

/* Creates a ring for entries whose size a client has only announced. Unless they are small, the
 * slots start empty. */
GED_MUST_USE ged_status_t ged_ring_announce(ged_ring_t *ring, size_t count, size_t slot_bytes,
                                            ged_budget_t *budget, const char *what);

/* Enlarges the slot of an entry that is about to be written, if need be. Its bytes may be lost. */
GED_MUST_USE ged_status_t ged_ring_fit(ged_ring_t *ring, uint64_t entry, size_t bytes);

/* Enlarges the slot of an entry that comes in pieces to hold `arrived` of its `announced` bytes,
 * and keeps what the slot has. */
GED_MUST_USE ged_status_t ged_ring_extend(ged_ring_t *ring, uint64_t entry, size_t arrived,
                                          size_t announced);
uint8_t *ged_ring_at(const ged_ring_t *ring, uint64_t entry);
