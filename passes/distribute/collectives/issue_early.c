/* Moves each all-reduce up to just after the node that produces its input. A frontend may write all
 * its all-reduces after the backward pass, in the parameters' order, where none could overlap the
 * computation and every gradient would be kept until then. */
#include <stdlib.h>

#include "passes/distribute/collectives/buckets.h"

typedef struct {
  bool moves;
  ged_node_t *anchor; /* The node that stays and that it follows: itself, if it stays. */
  uint32_t position;  /* Of an anchor, as is the next. */
  ged_node_t *tail;   /* The last of those that follow it. */
} destination_t;

/* An all-reduce moves with the light work that only leads to it. */
static bool moves(const destination_t *destinations, const ged_node_t *node) {
  if ((node->op != GED_OP_ALL_REDUCE && !ged_is_light(node)) || ged_node_pinned(node) ||
      ged_node_is_open(node))
    return false;
  if (node->op == GED_OP_ALL_REDUCE) return true;
  GED_EACH_USE (node->outputs, use)
    if (!destinations[use->node->id].moves) return false;
  return true;
}

static bool is_constant(const ged_node_t *node) {
  return node->op == GED_OP_CONST && !ged_node_pinned(node);
}

/* A constant holds nothing back: it can move to the very start. */
static ged_node_t *latest_anchor(const destination_t *destinations, const ged_node_t *node) {
  ged_node_t *latest = NULL;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_node_t *producer = ged_input(node, i)->producer;
    ged_node_t *anchor = destinations[producer->id].anchor;
    if (!is_constant(producer) &&
        (!latest || destinations[anchor->id].position > destinations[latest->id].position))
      latest = anchor;
  }
  return latest;
}

/* When a collective would be issued. */
typedef struct {
  uint32_t position, number;
} issue_time_t;

typedef struct {
  destination_t *destinations; /* By node id. */
  GED_VEC(issue_time_t) issue_times;
} moves_t;

static int by_issue_time(const void *a, const void *b) {
  const issue_time_t *x = a, *y = b;
  if (x->position != y->position) return x->position < y->position ? -1 : 1;
  return (x->number > y->number) - (x->number < y->number);
}

static moves_t plan_moves(const ged_graph_t *graph, ged_arena_t *scratch) {
  moves_t plan = {GED_NEW(scratch, destination_t, graph->node_ids)};
  destination_t *destinations = plan.destinations;
  GED_EACH_NODE_REVERSED (&graph->root, node)
    destinations[node->id].moves = moves(destinations, node);
  uint32_t position = 0;
  GED_EACH_NODE (&graph->root, node) {
    ged_node_t *anchor = destinations[node->id].moves ? latest_anchor(destinations, node) : NULL;
    destinations[node->id] =
        (destination_t){anchor != NULL, anchor ? anchor : node, position++, node};
    issue_time_t issue_time = {destinations[destinations[node->id].anchor->id].position,
                               (uint32_t)plan.issue_times.size};
    if (ged_is_among_replicas(node)) GED_PUSH(scratch, &plan.issue_times, issue_time);
  }
  if (plan.issue_times.size)
    qsort(plan.issue_times.data, plan.issue_times.size, sizeof(issue_time_t), by_issue_time);
  return plan;
}

static bool same_order(const moves_t *a, const moves_t *b) {
  bool same = a->issue_times.size == b->issue_times.size;
  for (size_t i = 0; same && i < a->issue_times.size; i++)
    same = a->issue_times.data[i].number == b->issue_times.data[i].number;
  return same;
}

static void move(ged_graph_t *graph, destination_t *destinations) {
  ged_block_t *block = &graph->root;
  GED_EACH_NODE (block, node) {
    if (!destinations[node->id].moves) continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      ged_node_t *producer = ged_input(node, i)->producer;
      if (is_constant(producer) && producer != block->first)
        ged_node_move(producer, block, block->first);
    }
    ged_node_t **tail = &destinations[destinations[node->id].anchor->id].tail;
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
  for (size_t i = 0; i < count; i++) move(graphs[i], plans[i].destinations);
}
