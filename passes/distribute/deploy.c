#include "passes/distribute/deploy.h"

#include "passes/distribute/accumulation/accumulation.h"
#include "passes/distribute/data_parallel/data_parallel.h"
#include "passes/distribute/join_chunks.h"
#include "passes/passes.h"
#include "passes/recompute/recompute.h"

static ged_status_t check_undeployed(const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    if (ged_op_is(node->op, GED_COLLECTIVE))
      return ged_error(GED_FAILED_PRECONDITION,
                       "the graph is deployed already: node \"%s\" is a collective. Run it as one "
                       "rank of a group, or deploy the graph for one device",
                       node->origin.name);
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      GED_TRY(check_undeployed(node->subgraphs[i]));
  }
  return GED_OK;
}

/* What these passes remove or merge would otherwise cost collectives, which no pass may drop. */
static ged_status_t simplify_first(ged_graph_t *graph) {
  static ged_pass_fn *const passes[] = {ged_pass_dead_code, ged_pass_fold_constants,
                                        ged_pass_simplify, ged_pass_common_subexpressions,
                                        ged_pass_dead_code};
  for (size_t i = 0; i < GED_COUNT(passes); i++) {
    ged_arena_t scratch = {.budget = graph->env.budget};
    ged_status_t status = passes[i](graph, &scratch);
    ged_arena_clear(&scratch);
    GED_TRY(status);
  }
  return GED_OK;
}

ged_status_t ged_prepare_deployment(ged_graph_t *graph, const ged_options_t *options, bool loops) {
  if (options->recompute == GED_RECOMPUTE_NONE) ged_forget_recomputed(graph);
  if (options->deploy.devices > 1) GED_TRY(check_undeployed(graph));
  if (options->deploy.devices > 1 || loops || options->recompute_fraction > 0)
    GED_TRY(simplify_first(graph));
  ged_arena_t scratch = {.budget = graph->env.budget};
  if (loops) ged_merge_recomputed(graph, &scratch);
  ged_status_t status =
      options->deploy.devices > 1 || loops ? ged_pass_join_chunks(graph, &scratch) : GED_OK;
  if (!status) status = ged_order_loops(graph, &scratch);
  ged_arena_clear(&scratch);
  return status;
}

static bool split_alike(const ged_split_model_t *a, const ged_split_model_t *b) {
  bool alike = a->tensors.size == b->tensors.size;
  for (size_t i = 0; alike && i < a->tensors.size; i++) {
    const ged_split_tensor_t *x = a->tensors.data[i],
                             *y =
                                 ged_map_get(x->is_variable ? &b->variables : &b->weights, x->name);
    alike = y && x->count == y->count;
    for (int j = 0; alike && j < x->count; j++)
      alike = x->splits[j].axis == y->splits[j].axis && x->splits[j].outer == y->splits[j].outer;
  }
  return alike;
}

/* Replaces a gear's graph by that of one rank of the tensor, context and expert axes. */
static ged_status_t split_model(ged_graph_t **graph, size_t gear, const ged_options_t *options,
                                ged_arena_t *arena, ged_deployment_t *out) {
  ged_split_model_t model;
  GED_TRY(ged_split_model(*graph, options, arena, &model));
  if (!model.graph) return GED_OK;
  ged_graph_adopt(*graph, model.graph);
  *graph = model.graph;
  for (size_t i = 0; i < model.warnings.size; i++)
    GED_PUSH(arena, &out->warnings, model.warnings.data[i]);
  if (gear == 0) out->model = model;
  if (split_alike(&out->model, &model)) return GED_OK;
  return ged_invalid("gears 0 and %zu would split the weights among the devices in different ways",
                     gear);
}

static ged_status_t recompute(ged_graph_t *graph, const ged_options_t *options) {
  ged_arena_t scratch = {.budget = graph->env.budget};
  ged_status_t status = ged_recompute(graph, options, NULL, &scratch, &(ged_node_copies_t){0});
  ged_arena_clear(&scratch);
  return status;
}

ged_status_t ged_deploy(ged_graph_t *const *gears, size_t count, const ged_options_t *options,
                        ged_arena_t *arena, ged_deployment_t *out) {
  *out = (ged_deployment_t){options->deploy.mesh.sizes[GED_AXIS_DATA], GED_CUT_NONE, "",
                            .mesh = options->deploy.mesh};
  bool loops = options->deploy.stages > 1 || options->deploy.micro_batches > 1;
  ged_graph_t **graphs = ged_arena_copy(arena, gears, count * sizeof *gears);
  for (size_t gear = 0; gear < count; gear++) {
    GED_TRY(ged_prepare_deployment(graphs[gear], options, loops));
    GED_TRY(split_model(&graphs[gear], gear, options, arena, out));
    if (!loops) GED_TRY(recompute(graphs[gear], options)); /* A loop's follows its stages. */
  }
  if (loops)
    GED_TRY(ged_pipeline_parallel(graphs, count, options, arena, out));
  else if (out->replicas > 1)
    GED_TRY(ged_data_parallel(graphs, count, options, arena, out));
  else
    GED_PUSH(arena, &out->classes, (ged_rank_class_t){.graphs = graphs});
  return ged_arrange_collectives(out, count, options, arena);
}
