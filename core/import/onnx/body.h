/* Linking: resolves the names in an ONNX graph or function, before any of it is lowered.
 *
 * ONNX connects nodes by strings, in any order and across subgraphs. A *body* is one graph,
 * subgraph or function in which each name has become a *symbol*, and each node a *vertex* that
 * points to its symbols. (These are not the symbols of core/ir/dim.h.) Its `order` lists the nodes
 * that the outputs need, producers first; lower.h walks that.
 *
 * A body is linked once and may be lowered many times, as a function or an unrolled loop is.
 * Functions do not recurse, so at most one lowering of a body is under way, and each symbol can
 * hold its current value itself. */
#pragma once
#include "core/import/lower/scope.h"
#include "core/import/onnx/operator.h"
#include "core/target/options.h"

/* An attribute of any node, for control edges: all that the node lowers to waits for the tensor
 * that it names. */
#define ONNX_AFTER "_after"

/* An *item* is what a name stands for: a tensor, a sequence of tensors, or nothing (an empty
 * optional). */
typedef struct {
  ged_value_t *tensor;
  import_values_t *sequence; /* Its first `length` values; a longer sequence may share them. */
  size_t length;
  ged_value_t *stack; /* Instead of those, if only a run knows how many: the values along axis 0. */
} onnx_item_t;

typedef struct {
  const char *name;
  struct onnx_vertex *producer;
  const Onnx__TensorProto *initializer; /* Emitted when it is first read. */
  const ged_input_shape_t *given;       /* The shape that input_shape gives it, or NULL. */
  bool used;                            /* A node or an output reads it. */
  onnx_item_t item;                     /* Its value in the lowering that is under way. */
} onnx_symbol_t;

typedef struct onnx_vertex {
  const Onnx__NodeProto *proto;
  onnx_symbol_t **inputs, **outputs; /* NULL where the name is empty. */
  GED_VEC(onnx_symbol_t *) captures; /* What its subgraphs read of this body, and `after`. */
  onnx_symbol_t *after;              /* By ONNX_AFTER, or NULL. */
  struct onnx_body **subgraphs;      /* By attribute; NULL if it has no subgraph. */
  const onnx_operator_t *op;         /* This or `callee` is set by onnx_resolve_operators. */
  struct onnx_body *callee;
  const char *origin; /* Its name in the graph's arena, once it has been lowered. */
  enum { ONNX_UNSORTED, ONNX_SORTING, ONNX_SORTED } state;
  bool needed; /* An output depends on it, or it has an effect (onnx_has_effect). */
} onnx_vertex_t;

typedef struct onnx_body {
  struct onnx_body *outer;
  onnx_vertex_t *owner;                /* The node of `outer` that holds this subgraph. */
  const Onnx__FunctionProto *function; /* If it is one. */
  int64_t opset;                       /* Of the standard domain; 0 if none is imported. */
  ged_map_t symbols;
  GED_VEC(onnx_symbol_t *) inputs, outputs; /* Inputs that have an initializer are left out. */
  onnx_vertex_t *vertices;                  /* As in the file. */
  size_t vertex_count;
  GED_VEC(onnx_vertex_t *) order; /* Those that the outputs need, producers first. */
  enum { ONNX_UNRESOLVED, ONNX_RESOLVING, ONNX_RESOLVED } state;
} onnx_body_t;

/* Links the main graph and its subgraphs, to compute `out_nodes` if there are any. Refuses a name
 * that is defined twice or never, a cycle, and nesting past the limit. */
GED_MUST_USE ged_status_t onnx_link_model(const Onnx__ModelProto *model,
                                          const char *const *out_nodes, size_t out_node_count,
                                          ged_arena_t *arena, onnx_body_t *out);

/* Links a function's body. `opset` is used if the function imports no standard opset itself. */
GED_MUST_USE ged_status_t onnx_link_function(const Onnx__FunctionProto *function, int64_t opset,
                                             ged_arena_t *arena, onnx_body_t *out);

/* Finds the operator or function of every needed node, or lists all that are not supported. */
GED_MUST_USE ged_status_t onnx_resolve_operators(const Onnx__ModelProto *model, onnx_body_t *main,
                                                 ged_arena_t *arena);

/* For a loop's body that carries a sequence from `input` to `output`: the value that it appends, or
 * NULL unless appending one value is all that it does with the sequence. */
onnx_symbol_t *onnx_appended(const onnx_body_t *body, size_t input, size_t output);

/* Refuses a depth past GED_ONNX_MAX_NESTING. */
GED_MUST_USE ged_status_t onnx_check_nesting(int depth);

/* Whether a node, or one in its subgraphs, changes a variable or a queue, or starts the choice
 * among gears (listed sets of input sizes). It is then kept whether or not an output depends on
 * it. */
bool onnx_has_effect(const Onnx__NodeProto *node);
