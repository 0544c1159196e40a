/* Keeps track of which tensors wait in a frame's stashes (core/plan/stashes.h), and where. The
 * verifier has shown that none overflows or is read while empty, so that is not checked here. */
#pragma once
#include "core/plan/stashes.h"
#include "core/target/target.h"
#include "runtime/device/memory.h"

typedef struct {
  ged_stash_layout_t layout;
  uint64_t start;                /* Of the region on the device, within the frame's arena. */
  ged_region_t swapped;          /* The region on the host. The frame allocates and frees it. */
  struct ged_stash_cells *cells; /* By slot. */
} ged_stashes_t;

/* `swapped` says by slot whether swap keeps it on the host. `target` is that of the device. */
ged_stashes_t ged_stashes_create(const Ged__V1__Plan *plan, const bool *swapped,
                                 const ged_target_t *target, ged_arena_t *arena);

/* Forgets all that waits, so that each step puts its tensors in the same places. */
void ged_stashes_empty(ged_stashes_t *stashes, const Ged__V1__Plan *plan);

/* Makes a move that stashes or unstashes, and returns its tensor's offset in the region. */
uint64_t ged_stashes_move(ged_stashes_t *stashes, const Ged__V1__Move *move);
