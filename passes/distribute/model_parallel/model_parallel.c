#include "passes/distribute/model_parallel/model_parallel.h"

#include "passes/distribute/data_parallel/data_parallel.h"
#include "passes/distribute/model_parallel/seeder.h"
#include "passes/passes.h"

static bool is_parameter(const ged_node_t *node) {
  return node->op == GED_OP_VARIABLE || node->op == GED_OP_WEIGHT;
}

/* Control flow is not partitioned, so what it names must stay whole. */
static void list_kept_whole(ged_seeder_t *s, const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    if (is_parameter(node) && graph != s->propagation.graph)
      ged_map_put(&s->kept_whole, s->arena, node->origin.name, s);
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      list_kept_whole(s, node->subgraphs[i]);
  }
}

static void list_split_tensors(const ged_propagation_t *p, ged_mesh_axis_t axis, ged_arena_t *arena,
                               ged_split_model_t *out) {
  GED_EACH_NODE (&p->graph->root, node) {
    if (!is_parameter(node) || p->values[node->outputs->id].kind != GED_SPLIT) continue;
    const ged_sharding_t *split = &p->values[node->outputs->id];
    const ged_type_t *type = &node->outputs->type;
    ged_map_t *by_name = node->op == GED_OP_VARIABLE ? &out->variables : &out->weights;
    ged_split_tensor_t *tensor = ged_map_get(by_name, node->origin.name);
    if (!tensor) {
      tensor = GED_NEW(arena, ged_split_tensor_t, 1);
      *tensor = (ged_split_tensor_t){ged_arena_strdup(arena, node->origin.name),
                                     node->op == GED_OP_VARIABLE, *type};
      ged_map_put(by_name, arena, tensor->name, tensor);
      GED_PUSH(arena, &out->tensors, tensor);
    }
    tensor->splits[tensor->count].axis = axis;
    tensor->splits[tensor->count++].outer = ged_type_span(type, 0, split->axis) * split->outer;
  }
}

/* Makes out->graph the rank's graph along one more axis. It adopts the one that it was made of. */
static ged_status_t split_axis(ged_seeder_t *s, ged_mesh_axis_t axis, ged_arena_t *arena,
                               ged_split_model_t *out) {
  static ged_seed_fn *const seed[] = {ged_seed_tensor_axis, ged_seed_context_axis,
                                      ged_seed_expert_axis};
  static const char *const option[] = {"tensor_parallel", "context_parallel", "expert_parallel"};
  ged_propagation_t *p = &s->propagation;
  p->mesh = s->options->deploy.mesh;
  p->group = ged_mesh_group(&p->mesh, 1U << axis);
  p->even_ranks = p->mesh.sizes[axis];
  p->whole_inputs = true;
  p->seeds = GED_NEW(s->arena, const ged_node_choice_t *, p->graph->node_ids);
  s->step = ged_find_step_structure(p->graph, s->arena);
  s->values = GED_NEW(s->arena, struct ged_reached_value, p->graph->value_ids);
  s->nodes = GED_NEW(s->arena, struct ged_reached_node, p->graph->node_ids);
  s->round = 1;
  list_kept_whole(s, p->graph);
  GED_TRY(ged_find_batch_inputs(p->graph, s->options, s->arena, &s->batch));
  GED_TRY(seed[axis](s));
  ged_propagate_shardings(p, s->arena);
  GED_TRY(ged_arena_check(s->arena));
  list_split_tensors(p, axis, arena, out);
  const char *warning = ged_describe_repeated_work(p, arena);
  if (warning)
    GED_PUSH(arena, &out->warnings, ged_arena_printf(arena, "under %s, %s", option[axis], warning));

  ged_graph_t *graph = ged_graph_create(&p->graph->env);
  graph->dims = p->graph->dims;
  if (out->graph) ged_graph_adopt(graph, out->graph);
  out->graph = graph;
  GED_TRY(ged_partition_spmd(p, p->even_ranks, 0, GED_FOR_ALIKE_RANKS, graph));
  return ged_pass_dead_code(graph, s->arena);
}

ged_status_t ged_split_model(ged_graph_t *graph, const ged_options_t *options, ged_arena_t *arena,
                             ged_split_model_t *out) {
  *out = (ged_split_model_t){0};
  ged_status_t status = GED_OK;
  for (ged_mesh_axis_t axis = 0; axis < GED_AXIS_DATA && !status; axis++) {
    if (options->deploy.mesh.sizes[axis] == 1) continue;
    ged_arena_t scratch = {.budget = graph->env.budget};
    ged_seeder_t s = {ged_propagation(out->graph ? out->graph : graph, &scratch), options,
                      &scratch};
    status = split_axis(&s, axis, arena, out);
    ged_arena_clear(&scratch);
  }
  if (status) ged_graph_destroy(out->graph), out->graph = NULL;
  return status;
}
