/* Scopes: which core graph an importer is building in, and how values from further out get there.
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

/* A new subgraph within `outer`. */
import_scope_t *import_scope_create(import_scope_t *outer);

static inline bool import_scope_owns(const import_scope_t *scope, const ged_value_t *value) {
  return value->producer->block == &scope->graph->root;
}

/* These emit into the scope's graph, wherever `b` builds, and leave their errors with `b`. */
ged_value_t *import_scope_weight(import_scope_t *scope, ged_builder_t *b, const char *name,
                                 const ged_type_t *type);

/* The next input, which takes a value of the outer scope as one of `type`. */
ged_value_t *import_scope_input(import_scope_t *scope, ged_builder_t *b, ged_value_t *argument,
                                const ged_type_t *type);

/* As import_scope_input, for a value that stays as it is. */
ged_value_t *import_scope_capture(import_scope_t *scope, ged_builder_t *b, ged_value_t *argument);

/* A value of this scope or of one around it, as this one's. Accepts NULL. */
ged_value_t *import_scope_bring(import_scope_t *scope, ged_builder_t *b, ged_value_t *value);

/* Something that only a run can give and that a value of the scope depends on, or NULL. It is a
 * weight only if there is nothing else. Each node is traced once, so asking is cheap. */
const ged_value_t *import_runtime_source(import_scope_t *scope, const ged_value_t *value);

/* What messages call the result of a node that only a run can compute; NULL for other nodes. */
const char *import_source_kind(const ged_node_t *node);
