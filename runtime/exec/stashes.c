#include "runtime/exec/stashes.h"

#include <string.h>

#include "core/plan/statistics.h"

/* The room for one tensor. */
typedef struct {
  uint32_t number, queue;
} cell_t;

/* A stash's cells: those in use, oldest first, and then the free ones. */
struct ged_stash_cells {
  cell_t *all;
  uint32_t used;
};

ged_stashes_t ged_stashes_create(const Ged__V1__Plan *plan, const bool *swapped,
                                 const ged_target_t *target, ged_arena_t *arena) {
  ged_stashes_t stashes = {ged_lay_out_stashes(plan, swapped, arena),
                           .cells = GED_NEW(arena, struct ged_stash_cells, plan->n_slots)};
  for (size_t i = 0; i < plan->n_stashes; i++)
    stashes.cells[plan->stashes[i]->slot].all = GED_NEW(arena, cell_t, plan->stashes[i]->depth);
  const bool *stashing = ged_stashing_programs(plan, arena);
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    uint64_t bytes =
        target->accelerator ? ged_device_arena_bytes(program, target) : program->arena_bytes;
    if (stashing[i] && bytes > stashes.start)
      stashes.start = (uint64_t)ged_round_up((int64_t)bytes, GED_STASH_ALIGNMENT);
  }
  return stashes;
}

void ged_stashes_empty(ged_stashes_t *stashes, const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_stashes; i++) {
    struct ged_stash_cells *cells = &stashes->cells[plan->stashes[i]->slot];
    cells->used = 0;
    for (uint32_t j = 0; j < plan->stashes[i]->depth; j++) cells->all[j] = (cell_t){j};
  }
}

static cell_t take_oldest(struct ged_stash_cells *cells, uint32_t queue) {
  cell_t *oldest = cells->all, *last = &cells->all[--cells->used];
  while (oldest->queue != queue) oldest++;
  cell_t cell = *oldest;
  memmove(oldest, oldest + 1, (size_t)(last - oldest) * sizeof *oldest);
  return *last = cell;
}

uint64_t ged_stashes_move(ged_stashes_t *stashes, const Ged__V1__Move *move) {
  const ged_stash_place_t *place = &stashes->layout.places[move->target];
  struct ged_stash_cells *cells = &stashes->cells[move->target];
  if (move->kind == GED__V1__MOVE_KIND__MOVE_KIND_UNSTASH)
    return place->offset + place->stride * take_oldest(cells, move->queue).number;
  cell_t *cell = &cells->all[cells->used++];
  cell->queue = move->queue;
  return place->offset + place->stride * cell->number;
}
