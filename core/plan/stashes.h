/* Lays out the memory of a plan's stashes, the slots in which several tensors wait (plan.proto).
 * They lie in one region on the device, or in one on the host if swap keeps them there. Each
 * loop's stashes start at the region's beginning.
 *
 * The region on the device follows the arena of the loops' own programs. Any other program runs
 * while the stashes are empty, so its arena may reach into them, as an optimiser's does. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

/* Of each tensor, and of the region. It is enough for every target. */
enum { GED_STASH_ALIGNMENT = 512 };

typedef struct {
  uint32_t depth; /* 0 for a slot that is no stash. */
  uint32_t loop;
  uint64_t offset, stride; /* Of its first tensor, and from one to the next. */
} ged_stash_place_t;

typedef struct {
  const ged_stash_place_t *places; /* By slot. */
  uint64_t bytes[2];               /* Of the region on the device, and of that on the host. */
  uint32_t largest_loop;           /* The one that fills the first. */
} ged_stash_layout_t;

/* `swapped` says by slot whether swap keeps it on the host. Sizes saturate. */
ged_stash_layout_t ged_lay_out_stashes(const Ged__V1__Plan *plan, const bool *swapped,
                                       ged_arena_t *arena);

/* By program: whether it lies in an innermost loop that uses stashes. */
const bool *ged_stashing_programs(const Ged__V1__Plan *plan, ged_arena_t *arena);

/* The memory of one stash. */
uint64_t ged_stash_bytes(const Ged__V1__TensorInfo *slot, uint32_t depth);

static inline bool ged_move_has_source(const Ged__V1__Move *move) {
  return move->kind == GED__V1__MOVE_KIND__MOVE_KIND_TAKE ||
         move->kind == GED__V1__MOVE_KIND__MOVE_KIND_APPEND;
}

static inline bool ged_move_uses_stash(const Ged__V1__Move *move) {
  return move->kind == GED__V1__MOVE_KIND__MOVE_KIND_STASH ||
         move->kind == GED__V1__MOVE_KIND__MOVE_KIND_UNSTASH;
}
