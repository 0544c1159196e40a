#include "core/target/cost.h"

#include <math.h>

#include "core/ir/composites/composites.h"

double ged_event_seconds(const ged_cost_model_t *model) { return model->target->event_seconds; }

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

static bool is_grouped(ged_opcode_t op) {
  return op == GED_OP_GROUPED_MATMUL || op == GED_OP_GROUPED_MATMUL_GRADIENT;
}

/* The window's share of the keys is its share of the arithmetic. */
static double keys_seen(const ged_call_t *call, const ged_type_t *result) {
  ged_attr_t attrs[GED_MAX_ATTRS];
  memcpy(attrs, call->attrs, (size_t)ged_op_attr_count(call->op) * sizeof *attrs);
  attrs[GED_ATTENTION_LEFT] = attrs[GED_ATTENTION_RIGHT] = GED_INT(-1);
  ged_call_t unmasked = *call;
  unmasked.attrs = attrs;
  return (double)call->inputs[GED_ATTENTION_K]->dims[2] * ged_op_flops(call, result) /
         fmax(1, ged_op_flops(&unmasked, result));
}

/* See ged_kernel_work_t. Pools count their arithmetic too, but are no products. */
static double depth_of(const ged_call_t *call, const ged_type_t *result) {
  if (!ged_ops[call->op].flops || call->op == GED_OP_MAX_POOL || call->op == GED_OP_AVG_POOL ||
      call->op == GED_OP_MAX_POOL_GRADIENT)
    return 0;
  if (ged_is_attention(call->op)) return keys_seen(call, result);
  return ged_op_flops(call, result) / 2 / fmax(1, (double)ged_type_elements(result));
}

/* Under expert parallelism a grouped product has room for the rows of all ranks, and a kernel
 * multiplies only this one's. The decomposition multiplies twice as many as there is room for. */
static double grouped_share(const ged_cost_model_t *model, const ged_call_t *call,
                            const ged_type_t *result) {
  if (!ged_target_computes(model->target, call, result)) return 2;
  return 1 / (double)model->deploy->mesh.sizes[GED_AXIS_EXPERT];
}

/* A product goes at the rate of its factors, whatever it accumulates in. */
ged_kernel_work_t ged_node_work(const ged_cost_model_t *model, ged_graph_t *graph,
                                const ged_node_t *node, ged_arena_t *scratch) {
  const ged_node_t *leader = ged_node_leader(node);
  ged_call_t call = ged_node_call(graph, leader, scratch);
  ged_kernel_work_t work = {
      ged_node_engine(model->target, node),
      (leader->input_count ? ged_input(leader, 0) : leader->outputs)->type.dtype, .op = leader->op};
  if (work.engine == GED_ENGINE_COLLECTIVE) {
    work.bytes = ged_collective_payload(&call, &node->outputs->type);
    work.group = ged_rank_group_of(call.op, call.attrs);
    return work;
  }
  for (uint32_t i = 0; i < node->input_count; i++)
    work.bytes += (double)ged_type_bytes(&ged_input(node, i)->type);
  if (work.engine == GED_ENGINE_TRANSFER) return work;
  for (uint32_t i = 0; i < node->output_count; i++)
    work.bytes += (double)ged_type_bytes(&node->outputs[i].type);
  work.flops = ged_node_flops(graph, node, scratch);
  work.depth = depth_of(&call, &leader->outputs->type);
  double share = is_grouped(work.op) ? grouped_share(model, &call, &leader->outputs->type) : 1;
  work.flops *= share;
  if (work.op == GED_OP_GROUPED_MATMUL_GRADIENT) work.depth *= share; /* It sums over the rows. */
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

static double rate_of(const double *by_dtype, ged_dtype_t dtype) {
  return by_dtype[by_dtype[dtype] > 0 ? dtype : GED_F32];
}

/* A library cuts the sums of a product with few results, and so keeps a quarter of the cores busy.
 */
static double arithmetic_seconds(const ged_target_t *target, const ged_kernel_work_t *work) {
  const ged_engine_rates_t *rates = &target->engines[work->engine];
  if (work->depth == 0) return work->flops / rate_of(rates->vector_flops_per_second, work->dtype);
  double seconds = work->flops / rate_of(rates->matrix_flops_per_second, work->dtype);
  if (work->engine != target->vector_engine || seconds == 0) return seconds;
  if (ged_is_attention(work->op))
    return seconds * (1 + target->attention_block / work->depth) / target->attention_efficiency;
  double results = work->flops / 2 / work->depth;
  return seconds * (1 + fmin(3, target->idle_results / results)) *
         (1 + target->fill_terms / work->depth);
}

double ged_work_seconds(const ged_cost_model_t *model, const ged_kernel_work_t *work) {
  if (work->engine == GED_ENGINE_TRANSFER) return ged_transfer_seconds(model, work->bytes);
  if (work->op == GED_OP_SEND_RECEIVE) return ged_send_seconds(model, work->bytes);
  if (work->engine == GED_ENGINE_COLLECTIVE)
    return ged_collective_seconds(model, work->op, work->bytes, &work->group);
  const ged_engine_rates_t *rates = &model->target->engines[work->engine];
  double arithmetic = arithmetic_seconds(model->target, work);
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
