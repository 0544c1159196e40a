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

typedef struct {
  const ged_options_t *options;
  ged_arena_t *arena;
  ged_deployment_t *out;
  ged_stage_assignment_t assignment;
  ged_propagation_t by_micro_batch, by_replica;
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
  int64_t *count = &x->out->micro_batches;
  *count = given->micro_batches ? given->micro_batches : default_count(batch, replicas, given);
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

/* A batch that cannot be split can still go through the stages whole. */
static ged_status_t propagate_batch_split(pipeliner_t *x, ged_graph_t *graph) {
  ged_options_t local = *x->options;
  local.deploy.local_batch_norm = true;
  ged_status_t status = ged_propagate_cut(graph, GED_CUT_N, &local, x->arena, &x->by_micro_batch);
  x->out->micro_batches = 1;
  if (status && (x->out->replicas > 1 || local.deploy.micro_batches > 1)) return status;
  if (!status) GED_TRY(count_micro_batches(x));
  x->assignment.loops = x->out->micro_batches > 1;
  x->assignment.batch_divisor = x->out->replicas * x->out->micro_batches;
  x->assignment.propagation = status ? NULL : &x->by_micro_batch;
  ged_status_free(status);
  if (x->out->replicas == 1) {
    x->by_replica = ged_propagation(graph, x->arena);
    ged_propagate_shardings(&x->by_replica, x->arena);
    return GED_OK;
  }
  x->by_replica = x->by_micro_batch;
  x->assignment.propagation = &x->by_replica;
  return x->assignment.loops
             ? GED_OK
             : ged_propagate_cut(graph, GED_CUT_N, x->options, x->arena, &x->by_replica);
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
static ged_status_t add_classes(const pipeliner_t *x) {
  ged_deployment_t *out = x->out;
  bool *starts = GED_NEW(x->arena, bool, out->replicas);
  for (size_t i = 0; i < out->ports.size; i++)
    starts[out->ports.data[i].extent % out->replicas] = true;
  int64_t stages = x->assignment.stages;
  GED_VEC(ged_rank_class_t) kinds = {0}; /* Each has the graphs of all stages. */
  for (int64_t replica = 0; replica < out->replicas; replica++) {
    if (replica && !starts[replica]) continue;
    ged_graph_t **graphs = GED_NEW(x->arena, ged_graph_t *, stages);
    GED_TRY(ged_write_stages(&x->assignment, &x->by_replica, out->replicas, replica,
                             out->micro_batches, graphs));
    GED_PUSH(x->arena, &kinds, (ged_rank_class_t){0, replica, graphs});
  }
  for (int64_t stage = 0; stage < stages; stage++)
    for (const ged_rank_class_t *kind = kinds.data; kind < kinds.data + kinds.size; kind++)
      GED_PUSH(x->arena, &out->classes,
               (ged_rank_class_t){stage, kind->replica, &kind->graphs[stage]});
  return GED_OK;
}

ged_status_t ged_pipeline_parallel(ged_graph_t *graph, const ged_options_t *options,
                                   ged_arena_t *arena, ged_deployment_t *out) {
  const ged_deploy_options_t *given = &options->deploy;
  pipeliner_t x = {options,
                   arena,
                   out,
                   {graph, .costs = ged_cost_model(options), given->stages,
                    given->stages * given->virtual_stages, out->replicas}};
  GED_TRY(check_supported(graph, options));
  ged_builder_t b = ged_builder(graph);
  ged_count_steps(&b);
  GED_TRY(ged_builder_finish(&b));
  GED_TRY(ged_find_batch_inputs(graph, options, arena, &x.assignment.batch));
  GED_TRY(propagate_batch_split(&x, graph));
  GED_TRY(ged_assign_stages(&x.assignment, arena));
  if (x.assignment.loops) warn_of_waits(&x);
  GED_TRY(ged_recompute_in_stages(&x.assignment, &x.by_replica, options, arena));
  out->cut = out->replicas > 1 ? GED_CUT_N : GED_CUT_NONE;
  out->reason = options->deploy.stages == 1
                    ? "micro-batches divide each replica's share of the batch"
                : out->replicas > 1 ? "a pipeline's replicas share the batch"
                                    : "each stage has one device";
  ged_list_split_ports(&x.by_replica, arena, out);
  return add_classes(&x);
}
