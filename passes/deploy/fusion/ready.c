/* A frontend may write all its all-reduces after the backward pass, in the parameters' order. */
#include "passes/deploy/fusion/fusion.h"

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

/* A constant holds nothing back: it is moved to the very start. */
static spot_t *latest_anchor(spot_t *spots, const ged_node_t *node) {
  spot_t *latest = NULL;
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_node_t *producer = ged_input(node, i)->producer;
    if (producer->op == GED_OP_CONST && !ged_node_pinned(producer)) {
      if (producer != node->block->first) ged_node_move(producer, node->block, node->block->first);
      continue;
    }
    const ged_node_t *anchor = spots[producer->id].anchor;
    if (!latest || spots[anchor->id].position > latest->position) latest = &spots[anchor->id];
  }
  return latest;
}

void ged_issue_when_ready(ged_graph_t *graph, ged_arena_t *scratch) {
  spot_t *spots = GED_NEW(scratch, spot_t, graph->node_ids);
  GED_EACH_NODE_REVERSED (&graph->root, node) spots[node->id].moves = moves(spots, node);
  uint32_t position = 0;
  GED_EACH_NODE (&graph->root, node) {
    spot_t *latest = spots[node->id].moves ? latest_anchor(spots, node) : NULL;
    if (!latest) {
      spots[node->id] = (spot_t){false, node, position++, node};
      continue;
    }
    if (latest->tail->next != node) ged_node_move(node, node->block, latest->tail->next);
    spots[node->id].anchor = latest->anchor;
    latest->tail = node;
  }
}
