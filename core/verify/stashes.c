/* Checks a plan's stashes: their list, each program's use of them, and, along the route of each
 * gear, that no queue is read while it is empty and no stash overflows. */
#include "core/plan/route.h"
#include "core/plan/specialize.h"
#include "core/plan/tensor_info.h"
#include "core/verify/verifier.h"

enum { MAX_DEPTH = 1 << 20, MAX_MOVES = 1 << 28 };

ged_status_t ged_verify_stash_list(ged_verifier_t *v) {
  const Ged__V1__Plan *plan = v->plan;
  bool *listed = GED_NEW(&v->scratch, bool, plan->n_slots);
  for (size_t i = 0; i < plan->n_stashes; i++) {
    const Ged__V1__Stash *stash = plan->stashes[i];
    if (stash->slot >= plan->n_slots || listed[stash->slot] ||
        ged_tensor_info_open(plan->slots[stash->slot]))
      return ged_invalid("stash %zu needs a slot of its own, of known shape", i);
    if (!stash->depth || stash->depth > MAX_DEPTH)
      return ged_invalid("stash %zu cannot have a depth of %u", i, stash->depth);
    if (i && stash->loop < plan->stashes[i - 1]->loop)
      return ged_invalid("stash %zu is out of order", i);
    listed[stash->slot] = true;
  }
  v->stashes = ged_lay_out_stashes(plan, v->swapped_slots, &v->scratch).places;
  v->stash_moves = GED_NEW(&v->scratch, const Ged__V1__Move *, plan->n_slots);
  return GED_OK;
}

ged_status_t ged_verify_stash_uses(const ged_verifier_t *v) {
  const Ged__V1__Program *program = v->program;
  if (!v->stashes) return GED_OK;
  for (size_t i = 0; i < program->n_moves; i++) {
    const Ged__V1__Move *move = program->moves[i];
    if (!ged_move_uses_stash(move)) continue;
    if (v->stash_moves[move->target]) return ged_invalid("move %zu repeats a stash", i);
    v->stash_moves[move->target] = move;
  }
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space != GED__V1__SPACE__SPACE_SLOT || !ged_is_stash(v, buffer->index)) continue;
    const Ged__V1__Move *move = v->stash_moves[buffer->index];
    bool stashes = move && move->kind == GED__V1__MOVE_KIND__MOVE_KIND_STASH;
    if (!move || (stashes ? v->read_first[i] : v->written[i]))
      return ged_invalid("it uses the stash \"%s\" against its moves", buffer->name);
    if (v->written[i]) v->stash_moves[buffer->index] = NULL;
  }
  for (size_t i = 0; i < program->n_moves; i++) {
    const Ged__V1__Move *move = program->moves[i];
    const Ged__V1__TensorInfo *slot = v->plan->slots[move->target];
    if (move->kind == GED__V1__MOVE_KIND__MOVE_KIND_STASH && v->stash_moves[move->target] &&
        ged_tensor_info_bytes(slot))
      return ged_invalid("it does not write the stash \"%s\"", slot->name);
    v->stash_moves[move->target] = NULL;
  }
  return GED_OK;
}

/* A move, with the counts that it changes. */
typedef struct {
  int32_t *queued; /* The tensors in its queue. */
  int32_t *held;   /* Those in its stash. */
  int32_t change, depth;
  uint32_t slot;
} counted_move_t;

typedef struct {
  GED_VEC(counted_move_t) moves;
  uint32_t loop;
  bool spares_stashes; /* Its arena ends before them. */
} counted_program_t;

static ged_status_t list_moves(ged_verifier_t *v, counted_program_t *programs) {
  int32_t *held = GED_NEW(&v->scratch, int32_t, v->plan->n_slots);
  ged_map_t queues = {0};
  for (size_t i = 0; i < v->plan->n_programs; i++)
    for (size_t j = 0; j < v->plan->programs[i]->n_moves; j++) {
      const Ged__V1__Move *move = v->plan->programs[i]->moves[j];
      if (!ged_move_uses_stash(move)) continue;
      const ged_stash_place_t *place = &v->stashes[move->target];
      if (programs[i].moves.size && programs[i].loop != place->loop)
        return ged_invalid("program \"%s\" uses two loops' stashes", v->plan->programs[i]->name);
      uint32_t key[] = {move->target, move->queue};
      void **queued = ged_map_slot(&queues, &v->scratch,
                                   ged_arena_copy(&v->scratch, key, sizeof key), sizeof key);
      if (!*queued) *queued = GED_NEW(&v->scratch, int32_t, 1);
      programs[i].loop = place->loop;
      GED_PUSH(&v->scratch, &programs[i].moves,
               (counted_move_t){*queued, &held[move->target],
                                move->kind == GED__V1__MOVE_KIND__MOVE_KIND_STASH ? 1 : -1,
                                (int32_t)place->depth, move->target});
    }
  return ged_arena_check(&v->scratch);
}

static ged_status_t follow_route(const ged_verifier_t *v, const counted_program_t *programs,
                                 const ged_route_t *route) {
  int64_t waiting = 0, work = 0;
  uint32_t loop = 0;
  for (size_t i = 0; i < route->size; i++) {
    const counted_program_t *program = &programs[route->data[i]];
    if ((waiting || program->moves.size) && !program->spares_stashes)
      return ged_invalid("program \"%s\" may overwrite the stashes",
                         v->plan->programs[route->data[i]]->name);
    if (!program->moves.size) continue;
    if (waiting && program->loop != loop)
      return ged_invalid("two loops' stashes are in use at once");
    if ((work += (int64_t)program->moves.size) > MAX_MOVES)
      return ged_invalid("its stashes are used too often to check");
    loop = program->loop;
    for (const counted_move_t *move = program->moves.data;
         move < program->moves.data + program->moves.size; move++) {
      waiting += move->change;
      bool empty = (*move->queued += move->change) < 0;
      if (empty || (*move->held += move->change) > move->depth)
        return ged_invalid("program \"%s\" would find the stash \"%s\" %s",
                           v->plan->programs[route->data[i]]->name,
                           v->plan->slots[move->slot]->name, empty ? "empty" : "full");
    }
  }
  return waiting ? ged_invalid("a step leaves tensors in its stashes") : GED_OK;
}

ged_status_t ged_verify_stash_depths(ged_verifier_t *v) {
  const Ged__V1__Plan *plan = v->plan;
  if (!plan->n_stashes) return GED_OK;
  counted_program_t *programs = GED_NEW(&v->scratch, counted_program_t, plan->n_programs);
  const bool *stashing = ged_stashing_programs(plan, &v->scratch);
  for (size_t i = 0; i < plan->n_programs; i++)
    programs[i].spares_stashes = stashing[i] && !ged_program_is_open(plan->programs[i]);
  GED_TRY(list_moves(v, programs));
  for (size_t gear = 0; gear < ged_route_count(plan); gear++) {
    ged_route_t route;
    ged_arena_rewind(&v->task_scratch);
    if (!ged_plan_route(plan, gear, &v->task_scratch, &route))
      return ged_invalid(
          "how often it uses its stashes depends on a run, or is too often to check");
    GED_TRY(follow_route(v, programs, &route));
  }
  return GED_OK;
}
