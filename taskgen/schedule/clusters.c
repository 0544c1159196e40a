/* Engine placement, the cost model, and the second partition. */
#include <math.h>

#include "taskgen/schedule/schedule.h"

static ged_engine_t choose_engine(const ged_target_t *target, const ged_node_t *node) {
  if (node->op == GED_OP_TRANSFER) return GED_ENGINE_TRANSFER;
  if (ged_op_is(node->op, GED_COLLECTIVE)) return GED_ENGINE_COLLECTIVE;
  if (node->on_host || !target->accelerator) return GED_ENGINE_HOST;
  bool vector = !ged_op_is(ged_node_leader(node)->op, GED_IRREGULAR);
  for (uint32_t i = 0; i < node->input_count; i++)
    vector &= target->vector_dtypes >> ged_input(node, i)->type.dtype & 1;
  for (uint32_t i = 0; i < node->output_count; i++)
    vector &= target->vector_dtypes >> node->outputs[i].type.dtype & 1;
  return vector ? target->vector_engine : target->scalar_engine;
}

static double count_flops(ged_graph_t *graph, const ged_node_t *node, ged_arena_t *scratch) {
  if (!node->body) {
    ged_call_t call = ged_node_call(graph, node, scratch);
    return ged_op_flops(&call, &node->outputs->type);
  }
  double flops = 0;
  GED_EACH_NODE (node->body, step)
    if (ged_is_kernel(step)) flops += count_flops(graph, step, scratch);
  return flops;
}

/* A launch, then arithmetic or memory traffic, whichever takes longer. */
static double model_seconds(const ged_plan_builder_t *build, const ged_kernel_job_t *job,
                            ged_arena_t *scratch) {
  const struct ged_engine_costs *costs = &build->options->target->engines[job->engine];
  const ged_node_t *node = job->node;
  if (job->engine == GED_ENGINE_COLLECTIVE) {
    const ged_deploy_options_t *deploy = &build->options->deploy;
    ged_call_t call = ged_node_call(build->graph, node, scratch);
    return ged_collective_seconds(build->options->target, &call, &node->outputs->type,
                                  deploy->devices / deploy->stages);
  }
  double bytes = 0;
  for (uint32_t i = 0; i < node->input_count; i++)
    bytes += (double)ged_type_bytes(&ged_input(node, i)->type);
  for (uint32_t i = 0; i < node->output_count; i++)
    bytes += (double)ged_type_bytes(&node->outputs[i].type);
  double flops = count_flops(build->graph, node, scratch);
  return costs->launch_time + fmax(flops / costs->flops, bytes / costs->bandwidth);
}

/* The one job that a job follows, or NULL if there are none or several. */
static ged_kernel_job_t *only_predecessor(const ged_kernel_job_t *job) {
  for (size_t i = 1; i < job->after.size; i++)
    if (job->after.data[i] != job->after.data[0]) return NULL;
  return job->after.size ? job->after.data[0] : NULL;
}

/* A cluster is a chain on one engine and under one label. Nothing enters or leaves it midway, so
 * clusters form no cycle, and no stream could run part of one sooner. */
ged_status_t ged_build_partition(ged_plan_builder_t *build, ged_schedule_t *program,
                                 ged_arena_t *scratch) {
  ged_arena_t brief = {0};
  uint32_t *successors = GED_NEW(scratch, uint32_t, program->jobs.size);
  for (size_t i = 0; i < program->jobs.size; i++)
    for (size_t j = 0; j < program->jobs.data[i]->after.size; j++)
      successors[program->jobs.data[i]->after.data[j]->position]++;
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i], *before = only_predecessor(job);
    job->engine = choose_engine(build->options->target, job->node);
    job->seconds =
        program->pooled && ged_node_open(job->node) ? 0 : model_seconds(build, job, &brief);
    ged_arena_rewind(&brief);
    bool continues = before && successors[before->position] == job->after.size &&
                     before->engine == job->engine &&
                     before->node->stream_label == job->node->stream_label;
    job->cluster = continues ? before->cluster : job;
  }
  ged_arena_clear(&brief);
  return GED_OK;
}
