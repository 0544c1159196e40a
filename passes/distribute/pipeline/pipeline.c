/* Pipeline parallelism, from the options to each stage's graph. Micro-batches without stages are
 * its case of one stage. It chooses the number of micro-batches, propagates the split of the batch,
 * has stage_assignment.c give each node a stage, and stage_builder.c write the graphs. It refuses
 * what a pipeline cannot run, and warns where stages could not overlap or the result would change.
 */
#include <inttypes.h>

#include "passes/distribute/data_parallel/data_parallel.h"
#include "passes/distribute/pipeline/stage_builder.h"
#include "passes/distribute/pipeline/stage_recomputation.h"
#include "passes/passes.h"

/* The work on one gear. */
typedef struct pipeliner {
  const ged_options_t *options;
  ged_arena_t *arena;
  ged_deployment_t *out;
  ged_stage_assignment_t assignment;
  ged_propagation_t by_micro_batch, by_replica;
  int64_t micro_batches;
  const struct pipeliner *model; /* That of the largest gear, unless this is it. */
} pipeliner_t;

static ged_status_t check_supported(const ged_graph_t *graph, const ged_options_t *options) {
  bool has_stages = options->deploy.stages > 1;
  if (options->deploy.cut > GED_CUT_N)
    return ged_error(GED_UNIMPLEMENTED, "%s share the batch: cut must be n or auto",
                     has_stages ? "a pipeline's replicas" : "with micro_batches the replicas");
  GED_EACH_NODE (&graph->root, node)
    if (node->subgraphs || ged_node_is_open(node))
      return ged_error(
          GED_UNIMPLEMENTED, "%s needs known shapes and no control flow, and node \"%s\" (%s) %s",
          has_stages ? "a pipeline" : "micro_batches", node->origin.name, ged_ops[node->op].name,
          node->subgraphs ? "has subgraphs" : "has a size that only a run knows");
  return GED_OK;
}

/* The first node whose statistics would be a micro-batch's own. */
static const ged_node_t *find_statistics(const ged_propagation_t *propagation) {
  GED_EACH_NODE (&propagation->graph->root, node)
    if (node->output_count && propagation->values[node->outputs->id].kind == GED_LOCAL_STATISTIC)
      return node;
  return NULL;
}

/* With 4 for each stage, at most a fifth of the time is bubbles. A count that divides every share
 * needs only one loop, and is taken if it keeps all stages busy. Virtual stages leave no gaps if it
 * is a multiple of the stages. */
static int64_t default_count(int64_t batch, int64_t replicas, const ged_deploy_options_t *given) {
  int64_t stages = given->stages, step = given->virtual_stages > 1 ? stages : 1;
  int64_t share = batch / replicas, most = share < 4 * stages ? share : 4 * stages;
  for (int64_t count = most / step * step; count >= stages && batch % replicas == 0; count -= step)
    if (share % count == 0) return count;
  return most > 1 ? most : 1;
}

static ged_status_t count_micro_batches(pipeliner_t *x) {
  const ged_deploy_options_t *given = &x->options->deploy;
  int64_t batch = x->by_micro_batch.batch, replicas = x->out->replicas;
  const ged_node_t *norm = find_statistics(&x->by_micro_batch);
  int64_t *count = &x->micro_batches;
  *count = given->micro_batches ? given->micro_batches : default_count(batch, replicas, given);
  if (x->model) *count = ged_max(ged_min(*count, batch / replicas), 1);
  if (*count > 1 && *count > batch / replicas)
    return ged_invalid("micro_batches is %" PRId64 ", and a batch of %" PRId64
                       " gives %s only %" PRId64 " rows",
                       *count, batch,
                       replicas > 1        ? "a replica"
                       : given->stages > 1 ? "the pipeline"
                                           : "the device",
                       batch / replicas);
  if (!norm || *count == 1) return GED_OK;
  const char *effect =
      "takes batch statistics from each micro-batch alone, and averages the running ones; "
      "the result differs from one device's";
  if (!given->micro_batches) {
    *count = 1;
    effect = "takes batch statistics, which micro-batches would change, so the batch stays whole "
             "and the "
             "stages take turns; set micro_batches to overlap them";
  }
  GED_PUSH(x->arena, &x->out->warnings,
           ged_arena_printf(x->arena, "node \"%s\" %s", norm->origin.name, effect));
  return GED_OK;
}

/* Other gears split the ports that the largest does, whatever their own sizes would suggest. */
static ged_status_t propagate(const pipeliner_t *x, bool local_statistics, ged_propagation_t *out) {
  ged_options_t options = *x->options;
  options.deploy.local_batch_norm = local_statistics;
  ged_graph_t *graph = x->assignment.graph;
  if (!x->model || !x->model->assignment.propagation)
    return ged_propagate_cut(graph, GED_CUT_N, &options, x->arena, out);
  ged_propagation_t model = x->model->by_micro_batch;
  model.local_statistics = local_statistics;
  *out = ged_propagate_like(&model, graph, x->arena);
  return GED_OK;
}

/* A batch that cannot be split can still go through the stages whole. */
static ged_status_t propagate_batch_split(pipeliner_t *x) {
  const ged_deploy_options_t *given = &x->options->deploy;
  ged_status_t status = propagate(x, true, &x->by_micro_batch);
  x->micro_batches = 1;
  if (status && (x->out->replicas > 1 || given->micro_batches > 1)) return status;
  if (!status) GED_TRY(count_micro_batches(x));
  x->assignment.loops = x->micro_batches > 1;
  x->assignment.batch_divisor = x->out->replicas * x->micro_batches;
  x->assignment.propagation = status ? NULL : &x->by_micro_batch;
  ged_status_free(status);
  if (x->out->replicas == 1) {
    x->by_replica = ged_propagation(x->assignment.graph, x->arena);
    ged_propagate_shardings(&x->by_replica, x->arena);
    return GED_OK;
  }
  x->by_replica = x->by_micro_batch;
  x->assignment.propagation = &x->by_replica;
  return x->assignment.loops ? GED_OK : propagate(x, given->local_batch_norm, &x->by_replica);
}

static void warn_of_waits(const pipeliner_t *x) {
  const ged_stage_assignment_t *p = &x->assignment;
  double total = 0, outside = 0;
  const ged_node_t *first = NULL;
  GED_EACH_NODE (&p->graph->root, node) {
    const ged_node_stage_t *node_stage = ged_node_stage(p, node);
    if (node_stage->duplicated || !node->output_count) continue;
    if (!first && node_stage->phase != GED_IN_LOOP && !ged_op_is(node->op, GED_BOUNDARY))
      first = node;
    if (!ged_ops[node->op].flops) continue;
    double flops = ged_node_flops(p->graph, node, x->arena);
    total += flops;
    if (node_stage->phase != GED_IN_LOOP) outside += flops;
  }
  if (first && outside > 0.1 * total)
    GED_PUSH(
        x->arena, &x->out->warnings,
        ged_arena_printf(x->arena,
                         "%s for %.0f%% of the arithmetic, from node \"%s\" (%s) "
                         "on, which needs all micro-batches at once",
                         p->stages > 1 ? "the stages take turns" : "micro_batches saves no memory",
                         100 * outside / total, first->origin.name, ged_ops[first->op].name));
}

/* A stage's replicas are of one class up to the first that has a row less of some batch. */
static const bool *find_class_starts(const pipeliner_t *gears, size_t count) {
  int64_t replicas = gears->out->replicas;
  bool *starts = GED_NEW(gears->arena, bool, replicas);
  starts[0] = true;
  for (const pipeliner_t *x = gears; x < gears + count; x++) {
    ged_deployment_t own = {0};
    ged_list_split_ports(&x->by_replica, x->arena, &own);
    for (size_t i = 0; i < own.ports.size; i++) starts[own.ports.data[i].extent % replicas] = true;
  }
  return starts;
}

static ged_status_t add_classes(const pipeliner_t *gears, size_t count) {
  ged_deployment_t *out = gears->out;
  ged_arena_t *arena = gears->arena;
  const bool *starts = find_class_starts(gears, count);
  size_t stages = (size_t)gears->assignment.stages;
  for (size_t stage = 0; stage < stages; stage++)
    for (int64_t replica = 0; replica < out->replicas; replica++)
      if (starts[replica])
        GED_PUSH(arena, &out->classes,
                 (ged_rank_class_t){(int64_t)stage, replica, GED_NEW(arena, ged_graph_t *, count)});
  size_t kinds = out->classes.size / stages;
  ged_graph_t **graphs = GED_NEW(arena, ged_graph_t *, stages);
  for (size_t i = 0; i < kinds * count; i++) {
    const pipeliner_t *x = &gears[i % count];
    ged_rank_class_t *first = &out->classes.data[i / count];
    GED_TRY(ged_write_stages(&x->assignment, &x->by_replica, out->replicas, first->replica,
                             x->micro_batches, graphs));
    for (size_t stage = 0; stage < stages; stage++)
      first[stage * kinds].graphs[i % count] = graphs[stage];
  }
  return GED_OK;
}

static ged_status_t find_batch(pipeliner_t *x) {
  ged_stage_assignment_t *p = &x->assignment;
  if (!x->model) return ged_find_batch_inputs(p->graph, x->options, x->arena, &p->batch);
  ged_values_t own = ged_gear_ports(p->graph, x->arena),
               others = ged_gear_ports(p->model->graph, x->arena);
  for (size_t i = 0; i < own.size && i < others.size; i++)
    for (size_t j = 0; j < p->model->batch.size; j++)
      if (p->model->batch.data[j] == others.data[i]) GED_PUSH(x->arena, &p->batch, own.data[i]);
  return GED_OK;
}

static ged_status_t plan_gear(pipeliner_t *x, ged_graph_t *graph) {
  const ged_deploy_options_t *given = &x->options->deploy;
  x->assignment = (ged_stage_assignment_t){
      graph,
      .costs = ged_cost_model(x->options),
      given->stages,
      given->stages * given->virtual_stages,
      x->out->replicas,
      .passes_read_variables = given->shard == GED_SHARD_WEIGHT && given->stages > 1,
      .model = x->model ? &x->model->assignment : NULL};
  GED_TRY(check_supported(graph, x->options));
  ged_builder_t b = ged_builder(graph);
  ged_count_steps(&b);
  GED_TRY(ged_builder_finish(&b));
  GED_TRY(find_batch(x));
  GED_TRY(propagate_batch_split(x));
  GED_TRY(ged_assign_stages(&x->assignment, x->arena));
  if (x->assignment.loops && !x->model) warn_of_waits(x);
  return ged_recompute_in_stages(&x->assignment, &x->by_replica, x->options, x->arena);
}

ged_status_t ged_pipeline_parallel(ged_graph_t *const *graphs, size_t count,
                                   const ged_options_t *options, ged_arena_t *arena,
                                   ged_deployment_t *out) {
  pipeliner_t *gears = GED_NEW(arena, pipeliner_t, count);
  size_t largest = ged_largest_gear(graphs, count, arena);
  for (size_t i = 0; i < count; i++) {
    size_t gear = (largest + i) % count;
    gears[gear] = (pipeliner_t){options, arena, out, .model = i ? &gears[largest] : NULL};
    GED_TRY(plan_gear(&gears[gear], graphs[gear]));
    /* Two gears may give a rank the same share, so it must see the whole to tell them apart. */
    gears[gear].by_replica.whole_inputs = count > 1;
  }
  out->micro_batches = gears[largest].micro_batches;
  out->cut = out->replicas > 1 ? GED_CUT_N : GED_CUT_NONE;
  out->reason = options->deploy.stages == 1
                    ? "micro-batches divide each replica's share of the batch"
                : out->replicas > 1 ? "a pipeline's replicas share the batch"
                                    : "each stage has one device";
  if (count == 1) ged_list_split_ports(&gears->by_replica, arena, out);
  return add_classes(gears, count);
}
