/* The graph IR, which importers build, passes rewrite and task generation turns into a plan.
 *
 * A *node* applies an op (op.h) to input values and has typed result *values*. It is in SSA form:
 * each value has one producer, and a list of its uses. A *block* lists nodes in an order in which
 * they can run, and a graph's nodes are in its root block. Inputs, weights, constants and outputs
 * are nodes too, the *boundary* nodes. Add nodes with builder.h; text/text.h prints them.
 *
 * All of a graph lies in one arena, so erased nodes stay readable until the graph is destroyed. Ids
 * are dense and never reused, so a pass keeps what it knows in arrays indexed by id. One thread
 * works on a graph at a time. */
#pragma once
#include "core/base/cancel.h"
#include "core/ir/kernel.h"
#include "core/ir/loop.h"

typedef struct ged_node ged_node_t;
typedef struct ged_value ged_value_t;
typedef struct ged_graph ged_graph_t;

/* An edge: one use of `value` by `node`. It is linked into the value's list of uses. */
typedef struct ged_use {
  ged_value_t *value;
  ged_node_t *node;
  struct ged_use *next, **link;
} ged_use_t;

/* Where a value's elements lie, once the layout pass has run. */
typedef struct {
  ged_value_t *storage; /* The value itself, or the one that it is a view of or a part of. */
  ged_layout_t layout;
} ged_location_t;

/* Here and in a node, what most passes read comes first, so that it shares a cache line. */
struct ged_value {
  uint32_t id;
  uint32_t use_count;
  ged_use_t *uses;
  ged_node_t *producer;
  const char *name;       /* The user's, or NULL. */
  const void *data;       /* Row-major elements, if they are known. Always set for Const. */
  const ged_dim_t *sizes; /* Row-major elements, if they are expressions; see sizes.h. */
  ged_location_t *place;  /* Set by the layout pass. */
  ged_type_t type;
};

/* Nodes in an order in which they can run. The body of a *fusion group*, a node whose ops run as
 * one kernel, is a block too. It takes its inputs through Input nodes and gives its results through
 * Output nodes, as the root does. */
typedef struct {
  ged_node_t *first, *last;
  uint32_t size;
} ged_block_t;

/* A list of the names of the user's nodes whose work a node does. */
typedef struct ged_origin {
  const char *name;
  const struct ged_origin *next;
} ged_origin_t;

/* A graph that runs many training steps in one call (loop.h) becomes several programs. This says
 * which of them a node is in: the step itself, the jump back to it, the end of the loop, or the
 * exit. Any other graph has only the step. These are not the branches of a Case. */
typedef enum {
  GED_BRANCH_STEP,
  GED_BRANCH_REPEAT,
  GED_BRANCH_FINISH,
  GED_BRANCH_EXIT,
  GED_BRANCH_COUNT
} ged_branch_t;

struct ged_node {
  ged_opcode_t op;
  uint32_t id;
  uint32_t input_count;
  uint32_t control_count; /* Edges after the inputs, which only order the node after a producer. */
  uint32_t output_count;
  bool at_load;        /* It depends on no input, and runs once, when the weights are loaded. */
  bool is_update;      /* It is an assignment, or elementwise work that only leads to them. */
  bool on_host;        /* On an accelerator: its results are in the host's memory. */
  bool recomputed;     /* It repeats earlier work; see passes/recompute/recompute.h. */
  uint8_t batch_label; /* 1 + i if only gear i (gear_table.h) runs it. 0 if every gear does. */
  ged_branch_t branch;
  ged_node_t *previous, *next;
  ged_use_t *inputs;
  ged_value_t *outputs;
  const ged_attr_t *attrs;
  ged_origin_t origin;      /* For a boundary node, the name of the tensor. */
  const char *stream_label; /* Names the stream that it is to run on, or is NULL. */
  const char *reason;       /* Of a Require: the message of a run that fails it, or NULL. */
  ged_block_t *body;        /* A fusion group's. */
  ged_graph_t **subgraphs;  /* Of Case or While, ending with NULL. */
  ged_block_t *block;       /* NULL once erased. */
};

/* What a graph borrows from whoever compiles it. Each may be NULL. */
typedef struct {
  ged_budget_t *budget;
  const ged_cancel_t *cancel;
  ged_evaluate_fn evaluate; /* Without it, nothing folds. */
} ged_graph_env_t;

/* What an importer found that the plan must tell its user; see the fields of Plan. */
typedef struct {
  GED_VEC(const char *) warnings;
  const char *group_name; /* The name that the graph's collectives give their group, or NULL. */
  /* How many ranks they say it has, and the fewest that they need; or 0. */
  uint32_t group_size, min_group_size;
  GED_VEC(ged_attr_t) rank_lists;
} ged_import_notes_t;

struct ged_graph {
  ged_arena_t arena;
  ged_graph_env_t env;
  ged_block_t root;
  ged_dim_table_t *dims;
  uint32_t first_symbol;      /* In a subgraph, symbols numbered below this come from outside it. */
  ged_graph_t *parent, *next; /* From the root on, `next` lists the graphs destroyed with it. */
  ged_map_t requirements;     /* From a requirement (dim.h) to the Require node that states it. */
  ged_map_t names;            /* The strings of ged_intern. */
  ged_map_t variables, assigns, queues;             /* By name, to the node that declares it. */
  uint32_t node_ids, value_ids;                     /* Above every id given so far. */
  uint32_t input_count, weight_count, output_count; /* Of the root's boundary nodes. */
  ged_node_t *spare_nodes;                          /* Allocated ahead, for ged_node_create. */
  uint32_t spare_node_count;
  bool geared;        /* An op of gears.h has been added to it at some time. */
  double folded_work; /* What folding has spent of its budget. */
  ged_import_notes_t notes;
};

/* These iterate over a block's nodes. The loop's body may erase the current node, and add nodes
 * before it. */
#define GED_EACH_NODE(block, node)                                                                 \
  for (ged_node_t * (node) = (block)->first, *node##_next = NULL;                                  \
       (node) && (node##_next = (node)->next, true); (node) = node##_next)

#define GED_EACH_NODE_REVERSED(block, node)                                                        \
  for (ged_node_t * (node) = (block)->last, *node##_next = NULL;                                   \
       (node) && (node##_next = (node)->previous, true); (node) = node##_next)

#define GED_EACH_USE(value, use) for (ged_use_t * (use) = (value)->uses; (use); (use) = (use)->next)

ged_graph_t *ged_graph_create(const ged_graph_env_t *env);
void ged_graph_destroy(ged_graph_t *graph); /* Takes a root, or NULL. */

/* Erases every node, so that the graph can be built anew. */
void ged_graph_clear(ged_graph_t *graph);

/* Passes the ownership of `graph`, a root, to `parent`. It and all that it has adopted are then
 * destroyed with the root of `parent`. */
void ged_graph_adopt(ged_graph_t *parent, ged_graph_t *graph);

/* Fails if the work is cancelled or over its memory budget. Long loops call it now and then. */
GED_MUST_USE ged_status_t ged_graph_poll(const ged_graph_t *graph);

/* Checks the IR's own invariants: order, use lists and types. GED_INTERNAL if a pass broke one. */
GED_MUST_USE ged_status_t ged_graph_check(ged_graph_t *graph);

/* The graph's one copy of a name. */
const char *ged_intern(ged_graph_t *graph, const char *name);

/* A node in no block, with unconnected inputs and untyped outputs. Most callers want builder.h. */
ged_node_t *ged_node_create(ged_graph_t *graph, ged_opcode_t op, size_t input_count,
                            size_t output_count);

/* Copies a node of another graph, leaving the copy in no block and its inputs unconnected. The copy
 * borrows the original's attributes, data and subgraphs. The node must not be a fusion group. */
ged_node_t *ged_node_clone(ged_graph_t *graph, const ged_node_t *node);

/* Puts a node before another, or last if that is NULL, taking it from wherever it was. */
void ged_node_move(ged_node_t *node, ged_block_t *block, ged_node_t *before);

/* Removes a node whose outputs are unused. */
void ged_node_erase(ged_node_t *node);

/* Adds a control edge, so that the node runs after the producer of `after`. This moves
 * node->inputs. */
void ged_node_add_control(ged_graph_t *graph, ged_node_t *node, ged_value_t *after);

/* Records that a node also does the work of another. */
void ged_node_add_origins(ged_graph_t *graph, ged_node_t *node, const ged_node_t *other);

/* Points an edge at a value, or at nothing. */
void ged_use_set(ged_use_t *use, ged_value_t *value);

/* Points every use of `old` at `replacement`. An unnamed replacement takes the old value's name. */
void ged_replace_uses(ged_value_t *old, ged_value_t *replacement);

/* A node as its op's rules see it. The list of types is put in `scratch`. */
ged_call_t ged_node_call(ged_graph_t *graph, const ged_node_t *node, ged_arena_t *scratch);

static inline ged_value_t *ged_input(const ged_node_t *node, size_t index) {
  return node->inputs[index].value;
}

static inline int64_t ged_attr_int(const ged_node_t *node, int attr) {
  return node->attrs[attr].ints[0];
}

static inline bool ged_use_is_control(const ged_use_t *use) {
  return use >= use->node->inputs + use->node->input_count;
}

/* Whether a node computes: it is no boundary and no view. */
static inline bool ged_is_kernel(const ged_node_t *node) {
  return !ged_op_is(node->op, GED_BOUNDARY) && !ged_ops[node->op].view;
}

/* After the layout pass: whether a kernel's result may share the storage of one of its inputs. */
bool ged_can_overwrite(const ged_value_t *storage, const ged_value_t *result);

/* Whether a node is *open*: one of its inputs, results or attributes has a size that only a run
 * knows. */
bool ged_node_is_open(const ged_node_t *node);

/* Whether control edges or a stream label tie the node to its place, so that it must stay. */
bool ged_node_pinned(const ged_node_t *node);

/* The first op of a fusion group, such as the product before an epilogue, or any other node
 * itself. */
const ged_node_t *ged_node_leader(const ged_node_t *node);
