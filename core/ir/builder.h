/* The graph builder, through which importers and passes add nodes to a graph (graph.h).
 *
 * ged_emit takes an op, its input values and its attributes. It checks them by the op's shape rule
 * (op.h), adds a node, and returns that node's typed result. So no graph holds an ill-typed node.
 *
 * The builder keeps the first error. That call and all later ones return NULL, and accept NULL
 * values, so code that emits is written as plain expressions and reads its status once, with
 * ged_builder_finish. Check for NULL only before reading a value's fields. */
#pragma once
#include "core/ir/graph.h"
#include "core/ir/mesh.h"

typedef struct ged_builder {
  ged_graph_t *graph;
  ged_block_t *block;
  ged_node_t *before;  /* New nodes go before this one, or last if it is NULL. */
  const char *origin;  /* The name of the user's node that new ones belong to. Interned. */
  ged_branch_t branch; /* The `branch` of new nodes; see graph.h. */
  ged_status_t status;
  bool recomputed; /* The `recomputed` of new nodes; see graph.h. */
} ged_builder_t;

/* A builder that adds nodes at the end of the graph's root block. */
ged_builder_t ged_builder(ged_graph_t *graph);
/* A builder that adds nodes just before `node`, and under that node's name. */
ged_builder_t ged_builder_before(ged_graph_t *graph, ged_node_t *node);

/* Hands over the first error, if any, and clears it. */
GED_MUST_USE ged_status_t ged_builder_finish(ged_builder_t *b);

/* Takes `status` as the builder's error unless it has one. Returns true if the builder still has no
 * error. */
bool ged_builder_accept(ged_builder_t *b, ged_status_t status);

/* Adds a node of any op that has a shape rule. Returns its first result; the others follow that in
 * an array. Attributes are copied. */
ged_value_t *ged_emit(ged_builder_t *b, ged_opcode_t op, ged_value_t *const *inputs,
                      size_t input_count, const ged_attr_t *attrs);

/* These declare a graph's inputs, weights and outputs. Each kind is numbered in the order of these
 * calls. Names are copied. */
ged_value_t *ged_emit_input(ged_builder_t *b, const char *name, const ged_type_t *type);
ged_value_t *ged_emit_weight(ged_builder_t *b, const char *name, const ged_type_t *type);
void ged_emit_output(ged_builder_t *b, const char *name, ged_value_t *value);

/* Declares a variable: a tensor that the session keeps from one execution of the graph to the next.
 * The same name gives the same value again, and is an error if the type differs. */
ged_value_t *ged_emit_variable(ged_builder_t *b, const char *name, const ged_type_t *type);

/* Gives a variable its value for the next execution. Every read in this one sees the old value. A
 * graph may assign to each variable once. */
void ged_emit_assign(ged_builder_t *b, ged_value_t *variable, ged_value_t *value);

/* Takes the next batch, of `count` tensors, from an input queue, and returns the first. A graph
 * reads each queue once. */
ged_value_t *ged_emit_get_next(ged_builder_t *b, const char *queue, const ged_type_t *types,
                               size_t count);

/* Adds a node of a GED_BOUNDARY op (op.h), unchecked. The caller sets its result's type, if it has
 * a result. */
ged_node_t *ged_emit_boundary(ged_builder_t *b, ged_opcode_t op, ged_value_t *const *inputs,
                              const ged_attr_t *attrs);

/* Copies all of an op's attributes into the graph's arena. */
const ged_attr_t *ged_copy_attrs(ged_graph_t *graph, ged_opcode_t op, const ged_attr_t *attrs);

/* A constant whose zeroed, row-major elements the caller fills through *out_data. */
ged_value_t *ged_emit_blank(ged_builder_t *b, const ged_type_t *type, void **out_data);
/* A constant with a copy of the row-major elements at `data`. */
ged_value_t *ged_emit_const(ged_builder_t *b, const ged_type_t *type, const void *data);
ged_value_t *ged_emit_scalar(ged_builder_t *b, ged_dtype_t dtype, double value);
ged_value_t *ged_emit_ints(ged_builder_t *b, const int64_t *values, size_t count); /* i64[count] */

ged_value_t *ged_emit_unary(ged_builder_t *b, ged_opcode_t op, ged_value_t *x);
ged_value_t *ged_emit_binary(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, ged_value_t *y);
ged_value_t *ged_emit_select(ged_builder_t *b, ged_value_t *condition, ged_value_t *if_true,
                             ged_value_t *if_false);

/* An op of one input and one attribute: Transpose, Expand, a reduction, Softmax. */
ged_value_t *ged_emit_with(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, ged_attr_t attr);

/* This rank's position in a group, as a scalar i64. */
ged_value_t *ged_emit_rank(ged_builder_t *b, const ged_rank_group_t *group);
/* A collective whose one attribute is its group: AllReduce, ReduceScatter or AllToAll. */
ged_value_t *ged_emit_collective(ged_builder_t *b, ged_opcode_t op, ged_value_t *x,
                                 const ged_rank_group_t *group);
/* An AllGather of x[outer, rows, inner], which gives `extent` rows. The group has `ranks`. */
ged_value_t *ged_emit_gather_rows(ged_builder_t *b, ged_value_t *x, int64_t ranks, ged_dim_t extent,
                                  const ged_rank_group_t *group);

/* A Cast and a Reshape. Each returns x itself where it would change nothing. */
ged_value_t *ged_emit_cast(ged_builder_t *b, ged_value_t *x, ged_dtype_t dtype);
ged_value_t *ged_emit_reshape(ged_builder_t *b, ged_value_t *x, const ged_dim_t *dims, size_t rank);

/* The type in which sums and chains of arithmetic are done: f32 for a 16-bit float. */
static inline ged_dtype_t ged_widened_dtype(ged_dtype_t dtype) {
  return dtype == GED_F16 || dtype == GED_BF16 ? GED_F32 : dtype;
}

/* Reduces x by `op` over the axes whose bits are set in `axes`. Those stay, with extent 1. */
ged_value_t *ged_emit_reduce(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, unsigned axes);

typedef struct {
  ged_value_t *mean_a, *mean_b, *covariance;
} ged_covariance_t;

/* The results of a Covariance over the axes whose bits are set. */
ged_covariance_t ged_emit_covariance(ged_builder_t *b, ged_value_t *x, ged_value_t *y,
                                     unsigned axes);

/* `count` elements of one axis, from `start`, `step` apart. */
ged_value_t *ged_emit_slice(ged_builder_t *b, ged_value_t *x, int axis, ged_dim_t start,
                            ged_dim_t step, ged_dim_t count);
