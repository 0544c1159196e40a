/* Issues a weight's gather before the reduce-scatters that directly precede it, as FSDP's backward
 * prefetch does. Collectives run in turn. In the other order, a layer's backward pass would wait
 * for the gather, which waits for the sum of the last gradient, and none could overlap a product.
 */
#include "passes/distribute/collectives/buckets.h"

enum { MAX_DEPTH = 8 }; /* Of the ops between a variable and its gather, a bucket's among them. */

static bool comes_from_variables(const ged_node_t *node, int depth) {
  if (node->op == GED_OP_VARIABLE) return true;
  bool may_move = depth == 0 || ged_is_light(node) || node->op == GED_OP_CONCAT;
  if (!may_move || depth == MAX_DEPTH || ged_node_pinned(node) || node->control_count ||
      (node->input_count != 1 && node->op != GED_OP_CONCAT))
    return false;
  for (uint32_t i = 0; i < node->input_count; i++)
    if (!comes_from_variables(ged_input(node, i)->producer, depth + 1)) return false;
  return true;
}

/* Raises, for each collective, the number of the earliest that it may go before. */
static void find_places(const ged_graph_t *graph, uint32_t *places) {
  uint32_t number = 0, first = 0; /* From `first` on, there have been only reduce-scatters. */
  GED_EACH_NODE (&graph->root, node) {
    if (ged_is_among_replicas(node)) {
      bool moves = node->op == GED_OP_ALL_GATHER && first < number && comes_from_variables(node, 0);
      places[number] = (uint32_t)ged_max(places[number], moves ? first : number);
      number++;
    }
    bool blocks = ged_op_is(node->op, GED_COLLECTIVE) || ged_ops[node->op].flops || node->subgraphs;
    if (blocks && node->op != GED_OP_REDUCE_SCATTER) first = number;
  }
}

static void hoist(ged_node_t *node, ged_node_t *before, bool *is_earlier) {
  if (is_earlier[node->id]) return;
  for (uint32_t i = 0; i < node->input_count; i++)
    hoist(ged_input(node, i)->producer, before, is_earlier);
  ged_node_move(node, before->block, before);
  is_earlier[node->id] = true;
}

static void move_gathers(ged_graph_t *graph, const ged_collectives_t *list, const uint32_t *places,
                         ged_arena_t *scratch) {
  bool *is_earlier = GED_NEW(scratch, bool, graph->node_ids);
  const ged_node_t *reached = graph->root.first;
  for (uint32_t i = 0; i < list->size; i++) {
    if (places[i] == i) continue;
    for (; reached != list->data[places[i]]; reached = reached->next)
      is_earlier[reached->id] = true;
    hoist(list->data[i], list->data[places[i]], is_earlier);
  }
}

void ged_prefetch_gathers(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch) {
  ged_collectives_t *lists = GED_NEW(scratch, ged_collectives_t, count);
  for (size_t i = 0; i < count; i++) {
    GED_EACH_NODE (&graphs[i]->root, node)
      if (ged_is_among_replicas(node)) GED_PUSH(scratch, &lists[i], node);
    if (lists[i].size != lists->size) return;
  }
  uint32_t *places = GED_NEW(scratch, uint32_t, lists->size);
  for (size_t i = 0; i < count; i++) find_places(graphs[i], places);
  for (size_t i = 0; i < count; i++) move_gathers(graphs[i], &lists[i], places, scratch);
}
