/* Switch and Merge, and the conditions that say which tensors between them are alive. Equal
 * conditions are one object, so that all ops of one side can share a branch; see guard.c. */
#include "core/import/ge/translator.h"

static ge_condition_t *new_condition(ge_op_t *op, ge_condition_t condition) {
  return ged_arena_copy(op->arena, &condition, sizeof condition);
}

/* Where the model keeps what is made of two tensors, in the op's graph and gear. */
static void **shared_slot(ge_op_t *op, const char *kind, const char *a, const char *b) {
  ge_model_t *model = op->scope->model;
  const char *key =
      ged_arena_printf(op->arena, "%s\n%s\n%s\n%s\n%s", op->scope->prefix,
                       model->gears.current ? model->gears.current->pivot : "", kind, a, b);
  return ged_map_slot(&model->conditions, op->arena, key, strlen(key));
}

/* To miss an implication only costs a node, so the search is bounded. */
static bool implies(const ge_condition_t *a, const ge_condition_t *b) {
  enum { MAX_DEPTH = 64 };
  for (int depth = 0; a && depth < MAX_DEPTH; depth++, a = a->outer)
    if (a == b || a->other == b) return true;
  return !b;
}

const ge_condition_t *ge_both_alive(ge_op_t *op, const ge_condition_t *a, const ge_condition_t *b) {
  if (implies(a, b)) return a;
  if (implies(b, a)) return b;
  void **slot = shared_slot(op, "And", a->name, b->name);
  if (*slot) return *slot;
  char *name = ge_emit_always(op, "And", GE_NAMES(op, a->name, b->name));
  return *slot = new_condition(op, (ge_condition_t){name, a, b});
}

static const ge_condition_t *either_alive(ge_op_t *op, const ge_condition_t *a,
                                          const ge_condition_t *b) {
  if (implies(a, b)) return b;
  if (implies(b, a)) return a;
  if (a->opposite == b) return a->outer;
  void **slot = shared_slot(op, "Or", a->name, b->name);
  if (*slot) return *slot;
  char *name = ge_emit_always(op, "Or", GE_NAMES(op, a->name, b->name));
  return *slot = new_condition(op, (ge_condition_t){name, op->scope->alive});
}

/* Condition i holds where the op is alive and the scalar `index` is i. */
static ge_condition_t *new_sides(ge_op_t *op, char *index, size_t count) {
  ge_condition_t *sides = GED_NEW(op->arena, ge_condition_t, count);
  for (size_t i = 0; i < count; i++) {
    Onnx__NodeProto *port = ge_emit(op, "Constant", (onnx_names_t){0});
    onnx_add_attribute(op->arena, port, onnx_new_int(op->arena, "value_int", (int64_t)i));
    char *name = GE_EMIT(op, "Equal", index, *port->output);
    if (op->alive) name = ge_emit_always(op, "And", GE_NAMES(op, op->alive->name, name));
    sides[i] = (ge_condition_t){name, op->alive};
  }
  return sides;
}

/* Sends the first input to the output that the second numbers, as a bool or as an integer. */
static void route(ge_op_t *op, bool by_bool, size_t count) {
  char *index = ge_read(&op->inputs.data[1]);
  void **slot = shared_slot(op, ged_arena_printf(op->arena, "%s%zu", op->def->type, count), index,
                            op->alive ? op->alive->name : "");
  ge_condition_t *sides = *slot;
  if (!sides) {
    if (by_bool) index = ge_as_scalar(op, index, GED_BOOL);
    *slot = sides = new_sides(op, ge_as_scalar(op, index, GED_I64), count);
    for (size_t i = 0; by_bool && i < count; i++) sides[i].opposite = &sides[1 - i];
  }
  for (size_t i = 0; i < count; i++) {
    ge_tensor_t output = *op->inputs.data;
    output.alive = &sides[i];
    GED_PUSH(op->arena, &op->outputs, output);
  }
}

ged_status_t ge_translate_switch(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, 2));
  route(op, true, 2);
  return GED_OK;
}

ged_status_t ge_translate_switch_n(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, 2));
  if (ge_switches_gears(op->def)) return ge_translate_gear_switch(op);
  route(op, false, op->def->n_output_desc);
  return GED_OK;
}

ged_status_t ge_translate_merge(ge_op_t *op) {
  if (ge_merges_gears(op->def)) return ge_translate_gear_merge(op);
  GED_TRY(ge_need_inputs(op, op->inputs.size ? op->inputs.size : 1));
  onnx_names_t conditions = {0};
  op->alive = op->inputs.data->alive;
  for (size_t i = 0; i < op->inputs.size; i++) {
    const ge_condition_t *alive = op->inputs.data[i].alive;
    GED_PUSH(op->arena, &conditions, alive ? alive->name : "");
    op->alive = either_alive(op, op->alive, alive);
  }
  char *index = *ge_emit(op, "ge.FirstAlive", conditions)->output;
  Onnx__NodeProto *choice = ge_emit_own(op, "ge.Case", GE_NAMES(op, index), 1);
  for (size_t i = 0; i < op->inputs.size; i++)
    ge_add_branch(op, choice, (onnx_nodes_t){0}, GE_NAMES(op, ge_read(&op->inputs.data[i])));
  GED_PUSH(op->arena, &op->outputs, (ge_tensor_t){index, .alive = op->alive});
  return GED_OK;
}

void ge_require_alive(const ge_scope_t *scope, ge_tensors_t *results) {
  ged_arena_t *arena = scope->model->arena;
  for (size_t i = 0; i < results->size; i++) {
    ge_tensor_t *result = &results->data[i];
    if (implies(scope->alive, result->alive)) continue;
    ge_op_t op = {scope, arena, .name = ged_arena_printf(arena, "%soutput_%zu", scope->prefix, i),
                  .alive = scope->alive};
    *result = (ge_tensor_t){GE_EMIT(&op, "ge.Alive", ge_read(result), result->alive->name),
                            .alive = scope->alive};
  }
}
