#include "core/target/cost.h"

#include <math.h>

/* The link that carries the bytes of the transfer engine, or of the collective engine. */
static const ged_link_rates_t *link_of(const ged_cost_model_t *model, ged_engine_t engine) {
  return engine == GED_ENGINE_TRANSFER ? &model->target->host_link : &model->target->peer_link;
}

static double link_seconds(const ged_cost_model_t *model, ged_engine_t engine, double bytes) {
  const ged_link_rates_t *link = link_of(model, engine);
  return link->latency_seconds + bytes / link->bytes_per_second;
}

double ged_transfer_seconds(const ged_cost_model_t *model, double bytes) {
  return link_seconds(model, GED_ENGINE_TRANSFER, bytes);
}

double ged_event_seconds(const ged_cost_model_t *model) { return model->target->event_seconds; }

double ged_latency_bound_bytes(const ged_cost_model_t *model) {
  const ged_link_rates_t *link = link_of(model, GED_ENGINE_COLLECTIVE);
  return link->latency_seconds * link->bytes_per_second;
}

/* An all-reduce goes twice round a ring. Gathers, scatters and halos move the rows that a rank
 * lacks or gives up. A send and a receive travel at once. */
double ged_collective_bytes(const ged_call_t *call, const ged_type_t *result, int64_t ranks) {
  double given = (double)ged_type_bytes(call->inputs[0]), taken = (double)ged_type_bytes(result);
  if (call->op == GED_OP_SEND_RECEIVE) return fmax(given, taken);
  ged_rank_group_t group = ged_rank_group_of(call->op, call->attrs);
  double others = 1 - 1 / (double)ged_rank_group_size(&group, ranks);
  if (call->op == GED_OP_ALL_TO_ALL) return given * others;
  return call->op == GED_OP_ALL_REDUCE ? 2 * given * others : fabs(taken - given);
}

ged_engine_t ged_node_engine(const ged_target_t *target, const ged_node_t *node) {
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

double ged_node_flops(ged_graph_t *graph, const ged_node_t *node, ged_arena_t *scratch) {
  if (!node->body) {
    ged_call_t call = ged_node_call(graph, node, scratch);
    return ged_op_flops(&call, &node->outputs->type);
  }
  double flops = 0;
  GED_EACH_NODE (node->body, member)
    if (ged_is_kernel(member)) flops += ged_node_flops(graph, member, scratch);
  return flops;
}

/* A product goes at the rate of its factors, whatever it accumulates in. */
static ged_dtype_t arithmetic_dtype(const ged_node_t *node) {
  const ged_node_t *leader = ged_node_leader(node);
  return (leader->input_count ? ged_input(leader, 0) : leader->outputs)->type.dtype;
}

ged_kernel_work_t ged_node_work(const ged_cost_model_t *model, ged_graph_t *graph,
                                const ged_node_t *node, ged_arena_t *scratch) {
  ged_kernel_work_t work = {ged_node_engine(model->target, node), arithmetic_dtype(node)};
  if (work.engine == GED_ENGINE_COLLECTIVE) {
    ged_call_t call = ged_node_call(graph, node, scratch);
    work.bytes = ged_collective_bytes(&call, &node->outputs->type,
                                      ged_mesh_size(&model->deploy->mesh, GED_ALL_AXES));
    return work;
  }
  for (uint32_t i = 0; i < node->input_count; i++)
    work.bytes += (double)ged_type_bytes(&ged_input(node, i)->type);
  if (work.engine == GED_ENGINE_TRANSFER) return work;
  for (uint32_t i = 0; i < node->output_count; i++)
    work.bytes += (double)ged_type_bytes(&node->outputs[i].type);
  work.flops = ged_node_flops(graph, node, scratch);
  return work;
}

ged_kernel_work_t ged_estimate_work(const ged_cost_model_t *model, ged_graph_t *graph,
                                    const ged_node_t *node, ged_arena_t *scratch) {
  ged_kernel_work_t work = ged_node_work(model, graph, node, scratch);
  ged_call_t call = ged_node_call(graph, node, scratch);
  /* A composite that the target lacks is decomposed, and never leaves the device as a whole. */
  work.falls_back = !ged_ops[node->op].decompose &&
                    !ged_target_computes(model->target, &call, &node->outputs->type);
  if (work.falls_back)
    work.engine = GED_ENGINE_HOST;
  else if (ged_op_is(node->op, GED_ELEMENTWISE))
    work.fused_operands = node->input_count + 1;
  return work;
}

double ged_work_seconds(const ged_cost_model_t *model, const ged_kernel_work_t *work) {
  if (work->engine >= GED_COMPUTE_ENGINES) return link_seconds(model, work->engine, work->bytes);
  const ged_engine_rates_t *rates = &model->target->engines[work->engine];
  ged_dtype_t listed = rates->flops_per_second[work->dtype] > 0 ? work->dtype : GED_F32;
  double arithmetic = work->flops / rates->flops_per_second[listed];
  if (work->fused_operands)
    return fmax(arithmetic, work->bytes / work->fused_operands / rates->bytes_per_second);
  double there_and_back = work->falls_back ? 2 * ged_transfer_seconds(model, work->bytes / 2) : 0;
  return rates->launch_seconds + fmax(arithmetic, work->bytes / rates->bytes_per_second) +
         there_and_back;
}

double ged_estimate_graph_seconds(const ged_cost_model_t *model, ged_graph_t *graph,
                                  ged_arena_t *scratch) {
  double seconds = 0;
  GED_EACH_NODE (&graph->root, node) {
    if (!ged_is_kernel(node) || ged_node_is_open(node)) continue;
    ged_kernel_work_t work = ged_estimate_work(model, graph, node, scratch);
    seconds += ged_work_seconds(model, &work);
  }
  return seconds;
}
