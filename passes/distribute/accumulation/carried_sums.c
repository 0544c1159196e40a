#include "passes/distribute/accumulation/carried_sums.h"

bool ged_is_zeros(const ged_value_t *x) {
  while (ged_ops[x->producer->op].view) x = ged_input(x->producer, 0);
  return x->data && ged_type_elements(&x->type) == 1 &&
         ged_get_real(x->type.dtype, x->data, 0) == 0;
}

static const ged_value_t *input_of(ged_sum_finder_t *finder, ged_graph_t *graph, size_t index) {
  void **slot = ged_map_slot(&finder->inputs, finder->scratch,
                             ged_arena_copy(finder->scratch, &graph, sizeof graph), sizeof graph);
  if (!*slot) {
    ged_value_t **inputs = *slot = GED_NEW(finder->scratch, ged_value_t *, graph->input_count);
    GED_EACH_NODE (&graph->root, node)
      if (node->op == GED_OP_INPUT) inputs[ged_attr_int(node, 0)] = node->outputs;
  }
  return ((ged_value_t **)*slot)[index];
}

enum { NOWHERE = -1 };

/* The number of the output that an input of a subgraph becomes, if it is only added to. */
static int64_t follow(ged_sum_finder_t *finder, ged_graph_t *graph, size_t index) {
  for (const ged_value_t *x = input_of(finder, graph, index); x->use_count == 1;) {
    ged_node_t *node = x->uses->node;
    uint32_t input = (uint32_t)(x->uses - node->inputs);
    int64_t result = node->op == GED_OP_ADD ? 0 : NOWHERE;
    GED_PUSH(finder->scratch, &finder->values, (ged_value_t *)x);
    if (node->op == GED_OP_OUTPUT) return ged_attr_int(node, 0);
    if (node->op == GED_OP_ADD) {
      if (!ged_same_type(&ged_input(node, !input)->type, &x->type)) break;
      GED_PUSH(finder->scratch, &finder->additions, (ged_addition_t){graph, node, !input});
    }
    for (size_t i = 0; node->op == GED_OP_CASE && input && node->subgraphs[i]; i++) {
      int64_t own = follow(finder, node->subgraphs[i], input - 1);
      if (own == NOWHERE || (i && own != result)) return NOWHERE;
      result = own;
    }
    if (result == NOWHERE) break;
    x = &node->outputs[result];
  }
  return NOWHERE;
}

ged_use_t *ged_find_carried_sum(ged_sum_finder_t *finder, ged_value_t *total) {
  ged_use_t *initial = NULL;
  finder->values.size = finder->additions.size = 0;
  for (; total->producer->op == GED_OP_WHILE; total = initial->value) {
    ged_node_t *loop = total->producer;
    int64_t index = total - loop->outputs;
    if (total->use_count != 1 || index >= ged_attr_int(loop, 0) ||
        follow(finder, *loop->subgraphs, (size_t)index) != 1 + index)
      return NULL;
    GED_PUSH(finder->scratch, &finder->values, total);
    initial = &loop->inputs[1 + index];
  }
  return ged_is_zeros(total) ? initial : NULL;
}
