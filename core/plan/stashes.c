#include "core/plan/stashes.h"

#include "core/plan/task.h"
#include "core/plan/tensor_info.h"
#include "core/target/target.h"

enum { GUARD = 64 }; /* A kernel may write a little past a tensor's end. */
static const uint64_t most_bytes = INT64_MAX / 16;

uint64_t ged_stash_bytes(const Ged__V1__TensorInfo *slot, uint32_t depth) {
  uint64_t stride =
      (uint64_t)ged_round_up((int64_t)ged_tensor_info_bytes(slot) + GUARD, GED_STASH_ALIGNMENT);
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

/* A loop's last program jumps back to its first. A jump to program 0 starts another step. */
const bool *ged_stashing_programs(const Ged__V1__Plan *plan, ged_arena_t *arena) {
  bool *stashing = GED_NEW(arena, bool, plan->n_programs);
  size_t latest = 0; /* The last program with a move that no loop has enclosed yet. */
  for (size_t i = 0; i < plan->n_programs && plan->n_stashes; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    for (size_t j = 0; j < program->n_moves; j++)
      if (ged_move_uses_stash(program->moves[j])) latest = i;
    const Ged__V1__Task *control = ged_program_control(program);
    for (size_t j = 0; control && j < control->n_targets; j++) {
      if (control->targets[j] == 0 || control->targets[j] > latest) continue;
      for (size_t k = control->targets[j]; k <= i; k++) stashing[k] = true;
      latest = 0;
    }
  }
  return stashing;
}
