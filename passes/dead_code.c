#include "core/subgraph.h"
#include "passes/passes.h"

ged_status_t ged_pass_dead_code(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    bool needed =
        node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT || node->output_count == 0;
    for (uint32_t i = 0; i < node->output_count; i++) needed |= node->outputs[i].use_count > 0;
    if (!needed && !ged_node_communicates(node)) ged_node_erase(node);
  }
  return GED_OK;
}
