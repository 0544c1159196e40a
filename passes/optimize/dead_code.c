#include "core/ir/subgraph.h"
#include "passes/partition/analysis.h"
#include "passes/passes.h"

/* A Case or a While whose results nothing reads may still give sizes that others use. */
static bool gives_sizes(ged_graph_t *graph, const ged_node_t *node, ged_survey_t *survey,
                        ged_arena_t *scratch) {
  if (!node->subgraphs || !ged_node_open(node)) return false;
  if (!survey->scratch) ged_survey(graph, scratch, survey);
  return survey->root.items[node->id].live;
}

ged_status_t ged_pass_dead_code(ged_graph_t *graph, ged_arena_t *scratch) {
  ged_survey_t survey = {0};
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    bool needed =
        node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT || node->output_count == 0;
    for (uint32_t i = 0; i < node->output_count; i++) needed |= node->outputs[i].use_count > 0;
    if (!needed && !ged_node_communicates(node) && !gives_sizes(graph, node, &survey, scratch))
      ged_node_erase(node);
  }
  return GED_OK;
}
