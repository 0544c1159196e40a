/* Scopes: which graph of the compiler's own IR (a *core graph*) an importer is building in, and how
 * values from further out get there.
 *
 * A *scope* is the model's graph, or the subgraph of a branch or a loop. In ONNX a subgraph may
 * read any value around it, but a core subgraph is closed (core/ir/subgraph.h). So a value from
 * further out is *brought in* when it is first read: a constant or a weight is emitted again, and
 * anything else becomes one more argument of the Case or While. */
#pragma once
#include "core/ir/builder.h"

typedef GED_VEC(ged_value_t *) import_values_t;

typedef struct import_scope {
  struct import_scope *outer;
  ged_graph_t *graph;
  ged_arena_t *scratch;
  import_values_t arguments; /* The outer scope's value for each input. */
  ged_map_t brought;         /* By the address of a value from further out, its stand-in. */
  ged_map_t weights;         /* Those emitted so far, by name. */
  /* By value id, up to the node `traced`: what import_runtime_source gives. */
  GED_VEC(const ged_value_t *) sources;
  const ged_node_t *traced;
} import_scope_t;

/* A new scope, with an empty subgraph, within `outer`. */
import_scope_t *import_scope_create(import_scope_t *outer);

/* Whether a value is of the scope's own graph, and so need not be brought in. */
static inline bool import_scope_owns(const import_scope_t *scope, const ged_value_t *value) {
  return value->producer->block == &scope->graph->root;
}

/* The next four functions add nodes to the scope's graph, even if `b` builds another, and leave
 * their errors with `b`. This one gives the scope's value for a weight, and emits it at the first
 * call. */
ged_value_t *import_scope_weight(import_scope_t *scope, ged_builder_t *b, const char *name,
                                 const ged_type_t *type);

/* Adds an input of `type` to the subgraph. The Case or While will pass `argument`, a value of the
 * outer scope, for it. */
ged_value_t *import_scope_input(import_scope_t *scope, ged_builder_t *b, ged_value_t *argument,
                                const ged_type_t *type);

/* As import_scope_input, with the argument's own type, for a value that no iteration changes.
 * Capturing it again gives the same input. */
ged_value_t *import_scope_capture(import_scope_t *scope, ged_builder_t *b, ged_value_t *argument);

/* Brings in a value from a scope further out. One of this scope is returned as it is. Accepts
 * NULL. */
ged_value_t *import_scope_bring(import_scope_t *scope, ged_builder_t *b, ged_value_t *value);

/* Why a value of the scope cannot be computed at compile time: an input, variable, weight or the
 * like that it depends on. NULL if there is none. A weight is given only if there is no other
 * cause. Each node is traced once, so asking is cheap. */
const ged_value_t *import_runtime_source(import_scope_t *scope, const ged_value_t *value);

/* The words for such a cause in error messages, such as "run-time input"; NULL for other nodes. */
const char *import_source_kind(const ged_node_t *node);
