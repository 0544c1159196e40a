#include "core/import/lower/scope.h"

#include "core/ir/fold.h"
#include "core/ir/sizes.h"
#include "core/ir/subgraph.h"

/* The most elements of an outer value that is computed so as to be a constant within. */
enum { MAX_FOLDED = 1 << 16 };

import_scope_t *import_scope_create(import_scope_t *outer) {
  import_scope_t *scope = GED_NEW(outer->scratch, import_scope_t, 1);
  *scope = (import_scope_t){outer, ged_subgraph_create(outer->graph), outer->scratch};
  return scope;
}

const char *import_source_kind(const ged_node_t *node) {
  switch (node->op) {
  case GED_OP_INPUT: return "run-time input";
  case GED_OP_WEIGHT: return "weight";
  case GED_OP_VARIABLE: return "variable";
  case GED_OP_GET_NEXT: return "queue";
  case GED_OP_RANDOM: return "random numbers of";
  case GED_OP_ALL_REDUCE: return "all-reduce";
  case GED_OP_GEAR_VALUES:
  case GED_OP_MERGE: return "gear at";
  case GED_OP_CASE:
  case GED_OP_WHILE: return "control flow of";
  default: return ged_node_is_open(node) ? "open shape at" : NULL;
  }
}

static void trace(import_scope_t *scope, const ged_node_t *node) {
  const ged_value_t *source = import_source_kind(node) ? node->outputs : NULL;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *other = scope->sources.data[ged_input(node, i)->id];
    if (other && (!source || other->producer->op != GED_OP_WEIGHT)) source = other;
  }
  for (const ged_value_t *result = node->outputs; result < node->outputs + node->output_count;
       result++) {
    while (scope->sources.size <= result->id) GED_PUSH(scope->scratch, &scope->sources, NULL);
    scope->sources.data[result->id] = result->data ? NULL : source;
  }
  scope->traced = node;
}

const ged_value_t *import_runtime_source(import_scope_t *scope, const ged_value_t *value) {
  while (scope->sources.size <= value->id)
    trace(scope, scope->traced ? scope->traced->next : scope->graph->root.first);
  return scope->sources.data[value->id];
}

static ged_builder_t builder_of(const import_scope_t *scope, const ged_builder_t *b) {
  ged_builder_t own = ged_builder(scope->graph);
  own.origin = b->origin;
  return own;
}

ged_value_t *import_scope_weight(import_scope_t *scope, ged_builder_t *b, const char *name,
                                 const ged_type_t *type) {
  ged_builder_t own = builder_of(scope, b);
  ged_value_t *weight = ged_map_get(&scope->weights, name);
  if (!weight) weight = ged_emit_weight(&own, name, type);
  ged_map_put(&scope->weights, scope->scratch, name, weight);
  return ged_builder_accept(b, own.status) ? weight : NULL;
}

ged_value_t *import_scope_input(import_scope_t *scope, ged_builder_t *b, ged_value_t *argument,
                                const ged_type_t *type) {
  if (b->status) return NULL;
  ged_builder_t own = builder_of(scope, b);
  GED_PUSH(scope->scratch, &scope->arguments, argument);
  ged_value_t *input = ged_emit_input(&own, argument->name ? argument->name : b->origin, type);
  return ged_builder_accept(b, own.status) ? input : NULL;
}

static ged_value_t *remember(import_scope_t *scope, ged_value_t *outer, ged_value_t *stand_in) {
  void *key = ged_arena_copy(scope->scratch, &outer, sizeof(ged_value_t *));
  return *ged_map_slot(&scope->brought, scope->scratch, key, sizeof(ged_value_t *)) = stand_in;
}

static ged_value_t *recall(const import_scope_t *scope, const ged_value_t *outer) {
  return ged_map_find(&scope->brought, &outer, sizeof(ged_value_t *));
}

ged_value_t *import_scope_capture(import_scope_t *scope, ged_builder_t *b, ged_value_t *argument) {
  if (b->status) return NULL;
  ged_value_t *input = recall(scope, argument);
  if (input) return input;
  input = import_scope_input(scope, b, argument, &argument->type);
  if (input) input->sizes = argument->sizes;
  ged_builder_t own = builder_of(scope, b);
  ged_emit_overflow_checks(&own, argument);
  ged_builder_accept(b, own.status);
  return remember(scope, argument, input);
}

static bool is_constant(import_scope_t *scope, ged_value_t *value) {
  while (!import_scope_owns(scope, value)) scope = scope->outer;
  const ged_value_t *blocker;
  if (ged_type_elements(&value->type) <= MAX_FOLDED && !import_runtime_source(scope, value))
    ged_status_free(ged_fold_value(scope->graph, value, &blocker)); /* A run will meet the fault. */
  return value->data;
}

ged_value_t *import_scope_bring(import_scope_t *scope, ged_builder_t *b, ged_value_t *value) {
  if (!value || import_scope_owns(scope, value)) return value;
  if (b->status) return NULL;
  ged_value_t *stand_in = recall(scope, value);
  if (stand_in) return stand_in;
  if (value->producer->op == GED_OP_WEIGHT)
    return import_scope_weight(scope, b, value->producer->origin.name, &value->type);
  if (!is_constant(scope, value))
    return import_scope_capture(scope, b, import_scope_bring(scope->outer, b, value));
  ged_builder_t own = builder_of(scope, b);
  stand_in = ged_emit_const(&own, &value->type, value->data);
  return ged_builder_accept(b, own.status) ? remember(scope, value, stand_in) : NULL;
}
