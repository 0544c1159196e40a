/* A frontend may write all its all-reduces after the backward pass, in the parameters' order. */
#include <stdlib.h>

#include "passes/distribute/fusion/buckets.h"

typedef struct {
  bool moves;
  ged_node_t *anchor; /* The node that stays and that it follows: itself, if it stays. */
  uint32_t position;  /* Of an anchor, as is the next. */
  ged_node_t *tail;   /* The last of those that follow it. */
} spot_t;

/* An all-reduce moves with the light work that only leads to it. */
static bool moves(const spot_t *spots, const ged_node_t *node) {
  if ((node->op != GED_OP_ALL_REDUCE && !ged_is_light(node)) || ged_node_pinned(node) ||
      ged_node_open(node))
    return false;
  if (node->op == GED_OP_ALL_REDUCE) return true;
  GED_EACH_USE (node->outputs, use)
    if (!spots[use->node->id].moves) return false;
  return true;
}

static bool is_constant(const ged_node_t *node) {
  return node->op == GED_OP_CONST && !ged_node_pinned(node);
}

/* A constant holds nothing back: it can move to the very start. */
static ged_node_t *latest_anchor(const spot_t *spots, const ged_node_t *node) {
  ged_node_t *latest = NULL;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_node_t *producer = ged_input(node, i)->producer;
    ged_node_t *anchor = spots[producer->id].anchor;
    if (!is_constant(producer) &&
        (!latest || spots[anchor->id].position > spots[latest->id].position))
      latest = anchor;
  }
  return latest;
}

/* When a collective would be issued. */
typedef struct {
  uint32_t position, number;
} turn_t;

typedef struct {
  spot_t *spots; /* By node id. */
  GED_VEC(turn_t) turns;
} moves_t;

static int by_turn(const void *a, const void *b) {
  const turn_t *x = a, *y = b;
  if (x->position != y->position) return x->position < y->position ? -1 : 1;
  return (x->number > y->number) - (x->number < y->number);
}

static moves_t plan_moves(const ged_graph_t *graph, ged_arena_t *scratch) {
  moves_t plan = {GED_NEW(scratch, spot_t, graph->node_ids)};
  spot_t *spots = plan.spots;
  GED_EACH_NODE_REVERSED (&graph->root, node) spots[node->id].moves = moves(spots, node);
  uint32_t position = 0;
  GED_EACH_NODE (&graph->root, node) {
    ged_node_t *anchor = spots[node->id].moves ? latest_anchor(spots, node) : NULL;
    spots[node->id] = (spot_t){anchor != NULL, anchor ? anchor : node, position++, node};
    turn_t turn = {spots[spots[node->id].anchor->id].position, (uint32_t)plan.turns.size};
    if (ged_is_among_replicas(node)) GED_PUSH(scratch, &plan.turns, turn);
  }
  if (plan.turns.size) qsort(plan.turns.data, plan.turns.size, sizeof(turn_t), by_turn);
  return plan;
}

static bool same_order(const moves_t *a, const moves_t *b) {
  bool same = a->turns.size == b->turns.size;
  for (size_t i = 0; same && i < a->turns.size; i++)
    same = a->turns.data[i].number == b->turns.data[i].number;
  return same;
}

static void move(ged_graph_t *graph, spot_t *spots) {
  ged_block_t *block = &graph->root;
  GED_EACH_NODE (block, node) {
    if (!spots[node->id].moves) continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      ged_node_t *producer = ged_input(node, i)->producer;
      if (is_constant(producer) && producer != block->first)
        ged_node_move(producer, block, block->first);
    }
    ged_node_t **tail = &spots[spots[node->id].anchor->id].tail;
    if ((*tail)->next != node) ged_node_move(node, block, (*tail)->next);
    *tail = node;
  }
}

void ged_issue_when_ready(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch) {
  moves_t *plans = GED_NEW(scratch, moves_t, count);
  for (size_t i = 0; i < count; i++) {
    plans[i] = plan_moves(graphs[i], scratch);
    if (!same_order(plans, &plans[i])) return;
  }
  for (size_t i = 0; i < count; i++) move(graphs[i], plans[i].spots);
}
