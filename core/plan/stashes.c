#include "core/plan/stashes.h"

#include "core/plan/tensor_info.h"
#include "core/target/target.h"

/* Enough for every target, whose kernels may write a little past a tensor's end. */
enum { ALIGNMENT = 512, GUARD = 64 };
static const uint64_t most_bytes = INT64_MAX / 16;

uint64_t ged_stash_bytes(const Ged__V1__TensorInfo *slot, uint32_t depth) {
  uint64_t stride = (uint64_t)ged_round_up((int64_t)ged_tensor_info_bytes(slot) + GUARD, ALIGNMENT);
  return depth > most_bytes / stride ? most_bytes : depth * stride;
}

ged_stash_layout_t ged_lay_out_stashes(const Ged__V1__Plan *plan, const bool *swapped,
                                       ged_arena_t *arena) {
  ged_stash_place_t *places = GED_NEW(arena, ged_stash_place_t, plan->n_slots);
  ged_stash_layout_t layout = {places};
  uint64_t ends[2] = {0};
  for (size_t i = 0; i < plan->n_stashes; i++) {
    const Ged__V1__Stash *stash = plan->stashes[i];
    const Ged__V1__TensorInfo *slot = plan->slots[stash->slot];
    if (i && stash->loop != plan->stashes[i - 1]->loop) ends[0] = ends[1] = 0;
    bool on_host = swapped[stash->slot];
    uint64_t *end = &ends[on_host];
    places[stash->slot] =
        (ged_stash_place_t){stash->depth, stash->loop, *end, ged_stash_bytes(slot, 1)};
    if (*end < most_bytes) *end += ged_stash_bytes(slot, stash->depth);
    if (*end <= layout.bytes[on_host]) continue;
    layout.bytes[on_host] = *end;
    if (!on_host) layout.largest_loop = stash->loop;
  }
  return layout;
}
