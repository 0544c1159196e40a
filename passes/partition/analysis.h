/* What the cut finds out about a graph and its subgraphs before it makes any part. */
#pragma once
#include "passes/partition/parts.h"

typedef struct ged_scope ged_scope_t;

/* Of a node. */
typedef struct {
  ged_node_t *node;
  ged_scope_t *scope;
  ged_scope_t *subscopes; /* Of a Case or a While. */
  uint32_t subscope_count;
  bool live;
  bool folded;   /* Its result is small and known, so its inputs do not matter. */
  bool constant; /* It depends on constants and weights alone. */
  bool floats;   /* It has no part of its own: each that reads it gets a copy. */
  bool is_update;
  bool communicates; /* It is or holds a collective, so it stays, and in its order among such. */
  uint32_t stage, rank, order; /* When it runs; see timing.c. */
  ged_part_t *part;            /* Once it has been put in one... */
  ged_node_t *copy;            /* ...as this node. */
} ged_item_t;

/* Of a value. */
typedef struct ged_fact {
  ged_value_t *value;
  ged_item_t *item;
  struct ged_fact *same; /* The value that it merely passes on, or NULL. */
  bool live;
  bool measured;      /* Others need a symbol that one of its extents binds. */
  ged_site_t site;    /* Where other parts find it, once that is settled. */
  ged_site_t wanted;  /* Where its scope must leave it, if it is a result. */
  ged_part_t *reader; /* The latest part that has it... */
  ged_value_t *local; /* ...and what it is there. */
} ged_fact_t;

/* Of a graph. */
struct ged_scope {
  ged_graph_t *graph;
  ged_item_t *owner;              /* NULL for the root. */
  ged_item_t *items;              /* By node id. */
  ged_fact_t *facts;              /* By value id. */
  ged_item_t **inputs, **outputs; /* By index. */
};

/* Of an entry of the dimension table. */
typedef struct {
  ged_item_t *binder; /* For a symbol: the node that gives it its value... */
  ged_fact_t *fact;   /* ...and the result whose extent it is, unless that is a Measure. */
  bool live;
  const ged_scope_t *timed_in; /* The scope for which `stage` holds. */
  uint32_t stage;
} ged_size_fact_t;

typedef struct {
  ged_arena_t *scratch;
  ged_dim_table_t *dims;
  ged_size_fact_t *sizes; /* By ged_dim_index. */
  ged_scope_t root;
} ged_survey_t;

typedef GED_VEC(ged_item_t *) ged_items_t;

/* Replaces each Case whose index is constant by its branch, or at least drops the others. */
void ged_inline_cases(ged_graph_t *graph, ged_arena_t *scratch);

/* Finds who binds each symbol, what floats, and what the root's results and requirements need. */
void ged_survey(ged_graph_t *graph, ged_arena_t *scratch, ged_survey_t *out);

/* The live nodes of a scope that do not float and are no source, in the order in which they run. */
ged_items_t ged_timetable(ged_survey_t *survey, ged_scope_t *scope);

static inline ged_fact_t *ged_raw_fact(const ged_scope_t *scope, const ged_value_t *value) {
  return &scope->facts[value->id];
}

/* What an input of a node really is, which may be a value of an outer scope. */
static inline ged_fact_t *ged_operand(const ged_item_t *item, size_t index) {
  ged_fact_t *fact = ged_raw_fact(item->scope, ged_input(item->node, index));
  return fact->same ? fact->same : fact;
}

static inline ged_fact_t *ged_result(const ged_item_t *item, size_t index) {
  return ged_raw_fact(item->scope, &item->node->outputs[index]);
}

/* How many of its first arguments an owner replaces by results. */
static inline size_t ged_carried(const ged_item_t *owner) {
  return owner->node->op == GED_OP_WHILE ? (size_t)ged_attr_int(owner->node, 0) : 0;
}

/* Whether an owner's first input decides anything. */
static inline bool ged_chooses(const ged_item_t *owner) {
  return owner->node->op == GED_OP_WHILE || owner->subscope_count > 1;
}

/* NULL for a constant. */
static inline ged_size_fact_t *ged_size_fact(const ged_survey_t *survey, ged_dim_t dim) {
  return ged_dim_entry(survey->dims, dim) ? &survey->sizes[ged_dim_index(dim)] : NULL;
}

/* Calls `visit` on the extents of a node's results and on its attributes. */
void ged_each_size(const ged_node_t *node, void (*visit)(void *data, ged_dim_t dim), void *data);
