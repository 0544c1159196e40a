#include "session/state/loading.h"

#include "core/base/alloc.h"
#include "session/state/session.h"

/* What a plan says that a model takes: its weights, and its largest step's arena on each device. */
static size_t planned_bytes(const Ged__V1__Plan *plan) {
  size_t arena = 0, bytes;
  for (size_t i = 0; i < plan->n_programs; i++)
    if (plan->programs[i]->role != GED__V1__ROLE__ROLE_LOAD &&
        plan->programs[i]->arena_bytes > arena)
      arena = plan->programs[i]->arena_bytes;
  size_t devices = plan->deployment ? plan->deployment->n_ranks : 1;
  return __builtin_mul_overflow(arena, devices, &bytes) ||
                 __builtin_add_overflow(bytes, plan->weight_bytes, &bytes)
             ? SIZE_MAX
             : bytes;
}

/* The model takes the place of the blobs that nothing else holds, which the session counts now. */
static ged_status_t count_planned(ged_held_graph_t *graph) {
  size_t bytes = planned_bytes(ged_plan_message(graph->plan)), counted = graph->charge.bytes;
  for (size_t i = 0; i < graph->loading.weight_count; i++) {
    const ged_blob_t *blob = graph->loading.blobs[i];
    if (blob && blob->references == 1) counted += blob->size;
  }
  if (bytes <= counted) return GED_OK;
  GED_TRY(ged_budget_attribute(graph->quota->budget, bytes - counted, "the model"));
  graph->charge.bytes += bytes - counted;
  return GED_OK;
}

static ged_status_t take_weights(ged_held_graph_t *graph) {
  size_t count = ged_plan_message(graph->plan)->n_weights;
  ged_loading_t *loading = &graph->loading;
  *loading = (ged_loading_t){count, ged_allocated(calloc(count + 1, sizeof(void *))),
                             ged_allocated(calloc(count + 1, sizeof(ged_blob_t *)))};
  ged_status_t status = ged_source_find_weights(graph->source, graph->plan, loading->weights);
  if (status)
    ged_loading_clear(loading);
  else
    ged_source_take_blobs(graph->source, graph->plan, graph->service->dispatcher, loading->blobs);
  return status;
}

ged_status_t ged_loading_begin(ged_held_graph_t *graph) {
  if (!graph->loading.weights) GED_TRY(take_weights(graph));
  return count_planned(graph);
}

static void recount(ged_held_graph_t *graph, const ged_model_t *model) {
  size_t bytes = model ? ged_model_bytes(model) : 0;
  ged_budget_reattribute(graph->quota->budget, graph->charge.bytes, bytes);
  graph->charge.bytes = bytes;
}

ged_status_t ged_loading_finish(ged_held_graph_t *graph, ged_context_t *context,
                                const ged_cancel_t *cancel, ged_model_t **out) {
  ged_loading_t *loading = &graph->loading;
  GED_TRY(ged_status_wrap(ged_source_load_weights(graph->source, graph->plan, graph->service->store,
                                                  cancel, loading->weights, loading->blobs),
                          "graph \"%s\"", graph->id));
  GED_TRY(ged_model_resume_load(context, graph->plan, loading->weights, loading->blobs, cancel,
                                &loading->model));
  *out = loading->model;
  loading->model = NULL;
  ged_loading_clear(loading);
  recount(graph, *out);
  graph->charge.part = graph->quota->budget;
  ged_model_charge_growth(*out, &graph->charge);
  return GED_OK;
}

void ged_loading_recount(ged_held_graph_t *graph) {
  recount(graph, graph->model ? graph->model : graph->loading.model);
}

void ged_loading_clear(ged_loading_t *loading) {
  ged_model_destroy(loading->model);
  for (size_t i = 0; i < loading->weight_count; i++) ged_blob_release(loading->blobs[i]);
  free(loading->weights);
  free(loading->blobs);
  *loading = (ged_loading_t){0};
}
