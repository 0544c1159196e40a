/* Dead code elimination: one backward sweep erases the nodes whose results nothing reads. Inputs
 * and queues stay, as the graph's interface, and so do collectives, for which other ranks wait. */
#include "core/ir/subgraph.h"
#include "passes/partition/analysis.h"
#include "passes/passes.h"

/* A Case or a While whose results nothing reads may still give sizes that others use. */
static bool gives_sizes(ged_graph_t *graph, const ged_node_t *node, ged_graph_analysis_t *analysis,
                        ged_arena_t *scratch) {
  if (!node->subgraphs || !ged_node_is_open(node)) return false;
  if (!analysis->scratch) ged_analyze_graph(graph, scratch, analysis);
  return analysis->root.node_infos[node->id].live;
}

ged_status_t ged_pass_dead_code(ged_graph_t *graph, ged_arena_t *scratch) {
  ged_graph_analysis_t analysis = {0};
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    bool needed =
        node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT || node->output_count == 0;
    for (uint32_t i = 0; i < node->output_count; i++) needed |= node->outputs[i].use_count > 0;
    if (!needed && !ged_node_communicates(node) && !gives_sizes(graph, node, &analysis, scratch))
      ged_node_erase(node);
  }
  return GED_OK;
}
