/* Lowering linked bodies into the core graph. Errors stick to the builder. */
#pragma once
#include "core/import/onnx/scope.h"

/* The most nodes and iterations that loops, calls and recurrences may unroll to, in all. */
enum { ONNX_MAX_UNROLLED = 1 << 20 };

enum { ONNX_MAX_ATTRIBUTES = 64 };

typedef struct {
  ged_builder_t builder;
  ged_arena_t *scratch;
  onnx_scope_t *scope; /* That in which the builder builds. */
  const ged_options_t *options;
  ged_graph_t *root;   /* The model's graph, which holds the notes. */
  const char *group;   /* The ranks that GE's collectives have named so far, or NULL. */
  onnx_node_t *call;   /* The innermost function call that is being inlined, or NULL. */
  ged_map_t operators; /* For onnx_apply, once it is used. */
  int depth;
  int64_t unrolled;
  bool lenient;   /* Loops stay rolled only if they must, and one of two branches may be invalid. */
  bool may_retry; /* That would change something. */
} onnx_importer_t;

/* A node that is being lowered. */
struct onnx_node {
  onnx_importer_t *importer;
  ged_builder_t *b;
  const onnx_step_t *step;
  const onnx_operator_t *op;
  onnx_node_t *call; /* The call whose attributes this node's may refer to. */
  int64_t opset;
  size_t input_count, output_count;
  ged_value_t *in[ONNX_FIXED_INPUTS]; /* NULL where left out; the required ones are there. */
  uint64_t attributes_read;           /* One that the lowering does not read is refused. */
};

/* Lowers a body whose inputs hold their items. */
void onnx_lower_body(onnx_importer_t *importer, onnx_body_t *body);

/* Lowers a subgraph or function of `n`, within the limits. False after an error. */
bool onnx_lower_nested(onnx_node_t *n, onnx_body_t *body);

/* Lowers an operator for `n`, and returns the last of its one or two results. The node need name no
 * tensors, and an input may be NULL. */
ged_value_t *onnx_apply(onnx_node_t *n, const Onnx__NodeProto *proto, ged_value_t *const *inputs);

/* An output of a body that has just been lowered, which must be a tensor. */
ged_value_t *onnx_body_tensor(onnx_node_t *n, const onnx_body_t *body, size_t index);

/* Makes that output the next result of the subgraph that is being built, and returns it. */
ged_value_t *onnx_emit_body_output(onnx_node_t *n, const onnx_body_t *body, size_t index);

/* Moves the builder to the end of a scope's graph. */
void onnx_build_in(onnx_node_t *n, onnx_scope_t *scope);

/* A value of the current scope or of one around it, as the current one's. Accepts NULL. */
static inline ged_value_t *onnx_bring(onnx_node_t *n, ged_value_t *value) {
  return onnx_scope_bring(n->importer->scope, n->b, value);
}

/* Counts against ONNX_MAX_UNROLLED. False after an error. */
bool onnx_unroll(onnx_node_t *n, int64_t steps);

/* What a symbol holds now, as values of the current scope. Accepts NULL. */
onnx_item_t onnx_symbol_item(onnx_importer_t *importer, onnx_symbol_t *symbol);

/* A constant or a weight. */
ged_value_t *onnx_emit_tensor(onnx_importer_t *importer, const Onnx__TensorProto *tensor);
