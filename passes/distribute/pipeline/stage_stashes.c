#include "passes/distribute/pipeline/stage_stashes.h"

typedef struct {
  ged_stash_t stash;
  bool *users; /* By chunk. */
} shared_stash_t;

/* The stashes of one type. */
typedef struct {
  GED_VEC(shared_stash_t *) stashes;
  int64_t chunk; /* The latest, which has taken... */
  size_t taken;  /* ...this many of them. */
} alike_t;

typedef struct {
  ged_arena_t *arena;
  int64_t loop, chunk_count;
  ged_map_t by_type; /* Of the flow at hand. */
  GED_VEC(shared_stash_t *) all;
} chooser_t;

static ged_stash_t *take_stash(chooser_t *c, int64_t chunk, const ged_type_t *type) {
  int64_t *key = GED_NEW(c->arena, int64_t, 1 + type->rank);
  key[0] = type->dtype;
  memcpy(key + 1, type->dims, (size_t)type->rank * sizeof *key);
  void **entry = ged_map_slot(&c->by_type, c->arena, key, (size_t)(1 + type->rank) * sizeof *key);
  if (!*entry) *entry = GED_NEW(c->arena, alike_t, 1);
  alike_t *alike = *entry;
  if (alike->chunk != chunk) alike->chunk = chunk, alike->taken = 0;
  if (alike->taken == alike->stashes.size) {
    shared_stash_t *added = GED_NEW(c->arena, shared_stash_t, 1);
    *added = (shared_stash_t){{c->loop, (int64_t)c->all.size, 1, *type},
                              GED_NEW(c->arena, bool, c->chunk_count)};
    GED_PUSH(c->arena, &alike->stashes, added);
    GED_PUSH(c->arena, &c->all, added);
  }
  shared_stash_t *shared = alike->stashes.data[alike->taken++];
  shared->users[chunk] = true;
  return &shared->stash;
}

static void choose_for_flow(chooser_t *c, ged_chunk_t *chunks, ged_flow_t flow, bool leaving) {
  c->by_type = (ged_map_t){0};
  for (int64_t i = 0; i < c->chunk_count; i++) {
    const ged_values_t *values = leaving ? &ged_giver(&chunks[i], flow)->out.of[flow]
                                         : &ged_taker(&chunks[i], flow)->in.of[flow];
    ged_stash_t **stashes = GED_NEW(c->arena, ged_stash_t *, values->size);
    for (size_t j = 0; j < values->size; j++) stashes[j] = take_stash(c, i, &values->data[j]->type);
    (leaving ? chunks[i].out : chunks[i].in)[flow] = stashes;
  }
}

/* What is sent or received waits for less than a tick, so its stashes have a depth of 1. */
void ged_choose_stashes(ged_chunk_t *chunks, int64_t count, const ged_stage_schedule_t *schedule,
                        int64_t loop, ged_arena_t *arena) {
  chooser_t c = {arena, loop, count};
  choose_for_flow(&c, chunks, GED_FLOW_KEPT, true);
  for (int64_t i = 0; i < count; i++) chunks[i].in[GED_FLOW_KEPT] = chunks[i].out[GED_FLOW_KEPT];
  for (size_t i = 0; i < c.all.size; i++)
    c.all.data[i]->stash.depth = ged_most_in_flight(schedule, c.all.data[i]->users);
  for (ged_flow_t flow = GED_FLOW_ACTIVATION; flow <= GED_FLOW_GRADIENT; flow++) {
    choose_for_flow(&c, chunks, flow, false);
    choose_for_flow(&c, chunks, flow, true);
  }
}
