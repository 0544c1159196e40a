/* Follows the programs in order, with the set of slots, outputs and symbols that have a value on
 * every path so far. One sweep is enough, since a jump back must bring all that held there before.
 */
#include "core/verify/verifier.h"

typedef uint64_t *set_t;

typedef struct {
  ged_verifier_t *v;
  size_t words;
  set_t *at_start; /* By program. NULL until some path reaches it. */
  bool *is_loop_head;
  GED_VEC(set_t) spares;
  set_t now;
} walk_t;

/* A set has the slots, then the outputs, then the symbols. */
static size_t output_bit(const walk_t *w, size_t output) { return w->v->plan->n_slots + output; }

static size_t symbol_bit(const walk_t *w, size_t symbol) {
  return output_bit(w, w->v->plan->n_outputs) + symbol;
}

static bool has(const walk_t *w, size_t bit) { return w->now[bit / 64] >> bit % 64 & 1; }
static void add(walk_t *w, size_t bit) { w->now[bit / 64] |= (uint64_t)1 << bit % 64; }
static void drop(walk_t *w, size_t bit) { w->now[bit / 64] &= ~((uint64_t)1 << bit % 64); }

static ged_status_t need_slot(const walk_t *w, uint32_t slot) {
  if (has(w, slot)) return GED_OK;
  return ged_invalid("it may read slot %u (\"%s\") before that is written", slot,
                     w->v->plan->slots[slot]->name);
}

static ged_status_t follow_start(walk_t *w, const Ged__V1__Program *program) {
  for (size_t i = 0; i < program->n_moves; i++) {
    const Ged__V1__Move *move = program->moves[i];
    if (ged_move_has_source(move)) GED_TRY(need_slot(w, move->source));
    if (move->kind == GED__V1__MOVE_KIND__MOVE_KIND_APPEND) GED_TRY(need_slot(w, move->target));
    if (move->kind == GED__V1__MOVE_KIND__MOVE_KIND_TAKE) drop(w, move->source);
    add(w, move->target);
  }
  for (size_t i = 0; i < program->n_bindings; i++) {
    const Ged__V1__Binding *binding = program->bindings[i];
    if (binding->space == GED__V1__SPACE__SPACE_SLOT) GED_TRY(need_slot(w, binding->index));
    add(w, symbol_bit(w, binding->symbol));
  }
  for (size_t i = 0; i < program->n_sizes; i++) {
    const Ged__V1__Size *size = program->sizes[i];
    if (size->kind == GED__V1__SIZE_KIND__SIZE_KIND_SYMBOL &&
        !has(w, symbol_bit(w, (size_t)size->value)))
      return ged_invalid("it may use the size \"%s\" before that is bound",
                         w->v->plan->symbols[size->value]->name);
  }
  return GED_OK;
}

/* An empty output needs no kernel. */
static ged_status_t follow_tasks(walk_t *w, const Ged__V1__Program *program) {
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space == GED__V1__SPACE__SPACE_OUTPUT && !buffer->bytes && !buffer->open_bytes)
      add(w, output_bit(w, buffer->index));
  }
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    const Ged__V1__Operand *operand;
    for (size_t j = 0; (operand = ged_task_operand(task, j)); j++) {
      const Ged__V1__Buffer *buffer = program->buffers[operand->buffer];
      bool writes = j >= task->n_inputs && task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL;
      bool slot = buffer->space == GED__V1__SPACE__SPACE_SLOT;
      if (slot && !writes) GED_TRY(need_slot(w, buffer->index));
      if (writes && (slot || buffer->space == GED__V1__SPACE__SPACE_OUTPUT))
        add(w, slot ? buffer->index : output_bit(w, buffer->index));
    }
  }
  return GED_OK;
}

static ged_status_t end_step(const walk_t *w) {
  for (size_t i = 0; i < w->v->plan->n_outputs; i++)
    if (!has(w, output_bit(w, i)))
      return ged_invalid("output \"%s\" is not written whole", w->v->plan->outputs[i]->name);
  return GED_OK;
}

static ged_status_t copy_now(walk_t *w, set_t *out) {
  void *copy = w->spares.size ? w->spares.data[--w->spares.size] : NULL;
  if (!copy)
    GED_TRY(ged_arena_try_alloc(&w->v->scratch, w->words * sizeof(uint64_t), "verifying", &copy));
  *out = memcpy(copy, w->now, w->words * sizeof(uint64_t));
  return GED_OK;
}

static ged_status_t jump(walk_t *w, size_t from, size_t to) {
  if (to == 0) return end_step(w);
  set_t there = w->at_start[to];
  if (!there) return copy_now(w, &w->at_start[to]);
  for (size_t i = 0; i < w->words; i++) {
    if (to <= from && (there[i] & ~w->now[i]))
      return ged_invalid("it goes back to program %zu without a slot that was written before", to);
    there[i] &= w->now[i];
  }
  return GED_OK;
}

static ged_status_t follow_program(walk_t *w, size_t number) {
  const Ged__V1__Program *program = w->v->plan->programs[number];
  if (!w->at_start[number]) return ged_invalid("no earlier program starts it");
  w->now = w->at_start[number];
  if (w->is_loop_head[number]) GED_TRY(copy_now(w, &w->now));
  GED_TRY(follow_start(w, program));
  GED_TRY(follow_tasks(w, program));
  const Ged__V1__Task *control = ged_program_control(program);
  if (!control || control->n_targets == 0) GED_TRY(end_step(w));
  for (size_t i = 0; control && i < control->n_targets; i++)
    GED_TRY(jump(w, number, control->targets[i]));
  GED_PUSH(&w->v->scratch, &w->spares, w->now);
  return GED_OK;
}

ged_status_t ged_verify_paths(ged_verifier_t *v, size_t count) {
  const Ged__V1__Plan *plan = v->plan;
  walk_t w = {v, 0, GED_NEW(&v->scratch, set_t, count), GED_NEW(&v->scratch, bool, count)};
  w.words = symbol_bit(&w, plan->n_symbols) / 64 + 1;
  w.at_start[0] = GED_NEW(&v->scratch, uint64_t, w.words);
  for (size_t i = 0; i < count; i++) {
    const Ged__V1__Task *control = ged_program_control(plan->programs[i]);
    for (size_t j = 0; control && j < control->n_targets; j++)
      if (control->targets[j] <= i) w.is_loop_head[control->targets[j]] = true;
  }
  for (size_t i = 0; i < count; i++)
    GED_TRY(ged_status_wrap(follow_program(&w, i), "program \"%s\"", plan->programs[i]->name));
  return GED_OK;
}
