/* The analysis that graph partitioning (partition.h) runs before it divides a graph into *parts*,
 * the basic blocks that are compiled separately.
 *
 * It takes a graph with its nested subgraphs, and gives a record for each node, value and size:
 * whether it is live, which node gives each symbolic size its value, and which values a Case or a
 * While merely passes on. A *scope* is one graph, the root or a subgraph, and its *owner* is the
 * Case or While that holds it. Liveness runs through all scopes at once, and through sizes too, so
 * that a loop's unused state is dropped while a node that only supplies a size is kept.
 *
 * A *symbol* is a size that only a run knows. A node *binds* a symbol if the symbol takes its value
 * from that node's result. */
#pragma once
#include "passes/partition/partition.h"

typedef struct ged_scope ged_scope_t;

/* What is known of a node. */
typedef struct {
  ged_node_t *node;
  ged_scope_t *scope;
  ged_scope_t *subscopes; /* Of a Case or a While. */
  uint32_t subscope_count;
  bool live;
  bool folded;     /* The node's result is small and known, so its inputs do not matter. */
  bool constant;   /* The node depends on constants and weights alone. */
  bool duplicated; /* Each part that reads the node computes a copy, as of a constant or a view. */
  /* The node assigns a variable, or is elementwise work that only leads to assignments. */
  bool is_update;
  /* The node is or holds a collective or a stash's op. Those are never dropped, and keep their
   * order. */
  bool communicates;
  uint32_t phase, level, order; /* Sort keys that say when the node runs; see node_order.c. */
  ged_part_t *part;             /* The part that the node has been put in... */
  ged_node_t *copy;             /* ...and its copy in that part's graph. */
} ged_node_info_t;

/* What is known of a value. */
typedef struct ged_value_info {
  ged_value_t *value;
  ged_node_info_t *node_info;
  struct ged_value_info *same; /* The value that this one merely passes on, or NULL. */
  bool live;
  bool measured;      /* One of the value's extents binds a symbol that other nodes need. */
  bool in_place;      /* It is a loop's state, which lies where its next value will. */
  ged_site_t site;    /* Where other parts find it, once that is decided. */
  ged_site_t wanted;  /* Where its scope must leave it, if it is a result. */
  ged_part_t *reader; /* The latest part that has the value... */
  ged_value_t *local; /* ...and its copy in that part's graph. */
} ged_value_info_t;

/* One graph: the root, or a subgraph of a Case or a While. */
struct ged_scope {
  ged_graph_t *graph;
  ged_node_info_t *owner;              /* NULL for the root. */
  ged_node_info_t *node_infos;         /* By node id. */
  ged_value_info_t *value_infos;       /* By value id. */
  ged_node_info_t **inputs, **outputs; /* By index. */
  bool accumulates;                    /* It is a loop's body that updates a tensor in place. */
};

/* What is known of a size: an entry of the table of symbolic dimensions (core/ir/dim.h). */
typedef struct {
  /* For a symbol: the node that gives it its value, and the result whose extent it is. */
  ged_node_info_t *binder;
  /* NULL if the binder is a Measure, which reads a size out of a tensor. */
  ged_value_info_t *value_info;
  bool live;
  const ged_scope_t *ordered_in; /* The scope for which `phase` holds. */
  uint32_t phase;
} ged_size_info_t;

typedef struct {
  ged_arena_t *scratch;
  ged_dim_table_t *dims;
  ged_size_info_t *sizes; /* By ged_dim_index. */
  ged_scope_t root;
} ged_graph_analysis_t;

typedef GED_VEC(ged_node_info_t *) ged_node_infos_t;

/* Replaces each Case whose index is constant by its branch, or at least drops the others. */
void ged_inline_cases(ged_graph_t *graph, ged_arena_t *scratch);

/* Finds which node binds each symbol, which nodes are duplicated, and which are live. *out lies in
 * `scratch`. */
void ged_analyze_graph(ged_graph_t *graph, ged_arena_t *scratch, ged_graph_analysis_t *out);

/* Sets `in_place` and `accumulates` in the body of a While, once that has been analysed. */
void ged_find_in_place(ged_node_info_t *owner);

/* The live nodes of a scope that are neither duplicated nor inputs, in the order in which they
 * run. */
ged_node_infos_t ged_order_nodes(ged_graph_analysis_t *analysis, ged_scope_t *scope);

/* The record of a value, even if it merely passes on another. */
static inline ged_value_info_t *ged_value_info(const ged_scope_t *scope, const ged_value_t *value) {
  return &scope->value_infos[value->id];
}

/* What an input of a node really is, which may be a value of an outer scope. */
static inline ged_value_info_t *ged_operand(const ged_node_info_t *node_info, size_t index) {
  ged_value_info_t *value_info =
      ged_value_info(node_info->scope, ged_input(node_info->node, index));
  return value_info->same ? value_info->same : value_info;
}

static inline ged_value_info_t *ged_result(const ged_node_info_t *node_info, size_t index) {
  return ged_value_info(node_info->scope, &node_info->node->outputs[index]);
}

/* The number of loop-carried values of a While: its first arguments, which each iteration replaces
 * by its results. 0 for a Case. */
static inline size_t ged_carried(const ged_node_info_t *owner) {
  return owner->node->op == GED_OP_WHILE ? (size_t)ged_attr_int(owner->node, 0) : 0;
}

/* Whether an owner's first input, a While's condition or a Case's index, decides anything. It does
 * not for a Case with one branch. */
static inline bool ged_chooses(const ged_node_info_t *owner) {
  return owner->node->op == GED_OP_WHILE || owner->subscope_count > 1;
}

/* The record of a size, or NULL for a constant. */
static inline ged_size_info_t *ged_size_info(const ged_graph_analysis_t *analysis, ged_dim_t dim) {
  return ged_dim_entry(analysis->dims, dim) ? &analysis->sizes[ged_dim_index(dim)] : NULL;
}

/* Calls `visit` on the extents of a node's results and on its attributes. */
void ged_each_size(const ged_node_t *node, void (*visit)(void *data, ged_dim_t dim), void *data);
