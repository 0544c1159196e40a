/* When each node of a scope runs. A stage is a stretch in which no symbol gets a value: it starts
 * with its Measures and ends with its Cases and Whiles, and every node takes the first stage that
 * it can, so independent Measures share one cut. Within a stage, nodes of known shapes have odd
 * ranks and open ones even ranks, again the first that they can. Updates of variables come last of
 * all, behind every read. Collectives keep their order, and no work moves ahead of control flow
 * that holds one, such as a pipeline's loop, for all of which its results would have to be kept. */
#include <stdlib.h>

#include "passes/partition/analysis.h"

enum { MEASURE_RANK, FIRST_RANK };
#define LAST UINT32_MAX

typedef struct {
  ged_survey_t *survey;
  ged_scope_t *scope;
  ged_item_t *item;
  const ged_item_t *collective; /* The latest that communicates... */
  const ged_item_t *barrier;    /* ...and the latest such owner. */
  GED_VEC(ged_dim_t) stack;
  uint32_t bound; /* The stage from which all symbols of the nodes so far have values. */
} timing_t;

static uint32_t larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

/* The first stage that has what a node gives. */
static uint32_t stage_after(const timing_t *t, const ged_item_t *item) {
  return item && item->scope == t->scope ? item->stage + (item->subscopes != NULL) : 0;
}

/* False, having put it on the stack, if it is not timed yet. */
static bool take_stage(timing_t *t, ged_dim_t dim, uint32_t *stage) {
  const ged_size_fact_t *size = ged_size_fact(t->survey, dim);
  if (size && size->timed_in != t->scope) {
    GED_PUSH(t->survey->scratch, &t->stack, dim);
    return false;
  }
  if (size) *stage = larger(*stage, size->stage);
  return true;
}

static void wait_for_size(void *timing, ged_dim_t dim) {
  timing_t *t = timing;
  if (take_stage(t, dim, &t->item->stage)) return;
  while (t->stack.size) {
    const ged_dim_entry_t *top = ged_dim_entry(t->survey->dims, t->stack.data[t->stack.size - 1]);
    ged_size_fact_t *size = ged_size_fact(t->survey, top->dim);
    uint32_t stage = stage_after(t, size->binder);
    if (top->kind != GED_DIM_SYMBOL &&
        !(take_stage(t, top->left, &stage) && take_stage(t, top->right, &stage)))
      continue;
    size->stage = stage;
    size->timed_in = t->scope;
    t->stack.size--;
  }
  take_stage(t, dim, &t->item->stage);
}

static bool is_computed(const timing_t *t, const ged_item_t *item) {
  return item->scope == t->scope && !ged_op_is(item->node->op, GED_BOUNDARY);
}

/* Whether an input of an owner is one that it does not need. */
static bool is_dead_input(const ged_item_t *item, size_t index) {
  if (!item->subscopes || index >= item->node->input_count) return false;
  if (index == 0) return !ged_chooses(item);
  bool live = index <= ged_carried(item) && ged_result(item, index - 1)->live;
  for (uint32_t i = 0; i < item->subscope_count; i++)
    live |= ged_result(item->subscopes[i].inputs[index - 1], 0)->live;
  return !live;
}

static void wait_for_inputs(timing_t *t) {
  ged_item_t *item = t->item;
  size_t count = item->node->input_count + item->node->control_count;
  for (size_t i = 0; i < count; i++)
    if (!is_dead_input(item, i))
      item->stage = larger(item->stage, stage_after(t, ged_operand(item, i)->item));
  const ged_item_t *earlier = item->communicates ? t->collective : NULL;
  item->stage = larger(item->stage, stage_after(t, earlier));
  if (!item->floats) item->stage = larger(item->stage, stage_after(t, t->barrier));
  if (item->communicates) t->collective = item;
  if (item->communicates && item->subscopes) t->barrier = item;
  item->rank = earlier && earlier->stage == item->stage ? earlier->rank : FIRST_RANK;
  for (size_t i = 0; i < count; i++) {
    const ged_item_t *producer = ged_operand(item, i)->item;
    if (is_computed(t, producer) && producer->stage == item->stage)
      item->rank = larger(item->rank, producer->rank);
  }
}

/* A subgraph may name any symbol that its owner could, so the owner waits for them all. */
static void time_owner(timing_t *t, ged_item_t *item) {
  item->stage = t->bound;
  wait_for_inputs(t);
  item->rank = LAST;
  for (uint32_t i = 0; i < item->node->output_count; i++)
    if (ged_result(item, i)->measured) t->bound = item->stage + 1;
}

static void time_item(timing_t *t, ged_item_t *item) {
  const ged_node_t *node = item->node;
  t->item = item;
  if (item->subscopes) {
    time_owner(t, item);
  } else if (node->op == GED_OP_MEASURE) {
    const ged_item_t *producer = ged_operand(item, 0)->item;
    item->stage = stage_after(t, producer) + is_computed(t, producer);
    item->rank = MEASURE_RANK;
    t->bound = larger(t->bound, item->stage);
  } else {
    ged_each_size(node, wait_for_size, t);
    wait_for_inputs(t);
    bool open = ged_node_open(node), among_open = item->rank % 2 == 0;
    if (open != among_open && (open || node->op != GED_OP_OUTPUT)) item->rank++;
  }
}

static bool is_update(const ged_scope_t *scope, const ged_node_t *node) {
  if (node->op == GED_OP_ASSIGN) return true;
  if (!ged_op_is(node->op, GED_ELEMENTWISE) && !ged_ops[node->op].view) return false;
  GED_EACH_USE (node->outputs, use) {
    const ged_item_t *user = &scope->items[use->node->id];
    if (!user->is_update && (user->live || user->subscopes)) return false;
  }
  return !ged_node_open(node);
}

static int by_time(const void *a, const void *b) {
  const ged_item_t *x = *(ged_item_t *const *)a, *y = *(ged_item_t *const *)b;
  if (x->stage != y->stage) return x->stage < y->stage ? -1 : 1;
  if (x->rank != y->rank) return x->rank < y->rank ? -1 : 1;
  return (x->order > y->order) - (x->order < y->order);
}

ged_items_t ged_timetable(ged_survey_t *survey, ged_scope_t *scope) {
  timing_t t = {survey, scope};
  ged_items_t table = {0};
  GED_EACH_NODE (&scope->graph->root, node) {
    ged_item_t *item = &scope->items[node->id];
    bool source = node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT;
    if (!item->live || item->constant || source) continue;
    time_item(&t, item);
    if (!item->floats) GED_PUSH(survey->scratch, &table, item);
  }
  GED_EACH_NODE_REVERSED (&scope->graph->root, node) {
    ged_item_t *item = &scope->items[node->id];
    item->is_update = scope->graph->assigns.size && item->live && is_update(scope, node);
    if (!item->is_update) continue;
    item->stage = LAST;
    item->rank = FIRST_RANK;
  }
  if (table.size > 1) qsort(table.data, table.size, sizeof *table.data, by_time);
  return table;
}
