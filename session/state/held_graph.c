#include "session/state/held_graph.h"

ged_held_graph_t *ged_held_graph_retain(ged_held_graph_t *graph) {
  graph->references++;
  return graph;
}

static void destroy_graph(void *object) {
  ged_held_graph_t *graph = object;
  ged_model_destroy(graph->model);
  ged_loading_clear(&graph->loading);
  ged_plan_release(graph->plan);
  ged__v1__miss__free_unpacked(graph->miss, NULL);
  ged_source_destroy(graph->source);
  free(graph);
}

void ged_held_graph_release(ged_held_graph_t *graph) {
  if (!graph || --graph->references) return;
  ged_variables_release(graph->variables);
  ged_budget_disown(graph->quota->budget, graph->charge.bytes);
  ged_quota_release(graph->quota);
  ged_dispose(graph->service->dispatcher, destroy_graph, graph);
}

ged_status_t ged_held_graph_check(const ged_held_graph_t *graph) {
  if (!graph->removed) return GED_OK;
  return ged_error(GED_ABORTED, "graph \"%s\" was removed, or its session closed", graph->id);
}
