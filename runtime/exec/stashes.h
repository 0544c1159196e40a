/* Keeps track of which tensors wait in a frame's stashes (core/plan/stashes.h), and where. The
 * verifier has shown that none overflows or is read while empty, so that is not checked here. */
#pragma once
#include "core/plan/stashes.h"
#include "runtime/device/memory.h"

typedef struct {
  ged_stash_layout_t layout;
  ged_region_t regions[2];       /* As layout.bytes. The frame allocates and frees them. */
  struct ged_stash_cells *cells; /* By slot. */
} ged_stashes_t;

/* `swapped` says by slot whether swap keeps it on the host. */
ged_stashes_t ged_stashes_create(const Ged__V1__Plan *plan, const bool *swapped,
                                 ged_arena_t *arena);

/* Forgets all that waits, so that each step puts its tensors in the same places. */
void ged_stashes_empty(ged_stashes_t *stashes, const Ged__V1__Plan *plan);

/* Makes a move that stashes or unstashes, and returns its tensor's offset in the region. */
uint64_t ged_stashes_move(ged_stashes_t *stashes, const Ged__V1__Move *move);
