/* Divides a model into layers, the units that pipeline stages are made of, and gives each its
 * modelled time and the bytes that cross its start.
 *
 * In a graph that only infers, each kernel is a layer. In one that trains, a layer starts where a
 * parameter is first read. What follows the product with the last parameter is the backward pass,
 * each node of which belongs to the layer whose activations and parameters it reads. */
#include "passes/distribute/pipeline/stage_assigner.h"

static void find_layer_nodes(const assigner_t *x) {
  const ged_propagation_t *propagation = x->p->propagation;
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    node_info_t *info = node_info(x, node);
    if (node->output_count == 0 || duplicated(x, node->outputs)) continue;
    info->in_layers |= !x->last_parameter ||
                       (propagation ? ged_works_on_shares(propagation, node) : is_heavy(node));
    for (uint32_t i = 0; i < node->input_count && info->in_layers; i++)
      node_info(x, operand(x, node, i)->producer)->in_layers = !duplicated(x, operand(x, node, i));
  }
}

static void find_forward_layer(assigner_t *x, const ged_node_t *node) {
  node_info_t *info = node_info(x, node);
  if (!x->last_parameter) {
    x->layer_count += ged_is_kernel(node);
    info->layer = larger(x->layer_count - 1, 0);
    return;
  }
  int64_t next = x->layer_count;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *parameter = parameter_of(x, node, i);
    info->layer = larger(info->layer, node_info(x, operand(x, node, i)->producer)->layer);
    if (!parameter) continue;
    lower(&value_info(x, parameter)->first_read, next);
    info->layer = larger(info->layer, value_info(x, parameter)->first_read);
  }
  x->layer_count = larger(x->layer_count, info->layer + 1);
}

/* Returns the first node that the backward pass follows, or NULL. */
static const ged_node_t *follow_forward_end(const assigner_t *x) {
  const ged_node_t *first = NULL;
  GED_EACH_NODE (&x->p->graph->root, node) {
    node_info_t *info = node_info(x, node);
    for (uint32_t i = 0; i < node->input_count && info->in_layers && x->last_parameter; i++) {
      const ged_node_t *producer = operand(x, node, i)->producer;
      ged_node_stage(x->p, node)->backward |=
          ged_node_stage(x->p, producer)->backward || node_info(x, producer)->ends_forward;
      info->ends_forward |= parameter_of(x, node, i) == x->last_parameter && is_heavy(node);
    }
    if (info->ends_forward && !first) first = node;
  }
  return first;
}

/* Whatever the graph computes late for the backward pass alone belongs to it too, such as the slope
 * of an activation. */
static void find_backward(const assigner_t *x) {
  const ged_node_t *forward_end = follow_forward_end(x);
  bool *needed_forward = GED_NEW(x->arena, bool, x->p->graph->node_ids);
  for (const ged_node_t *node = x->p->graph->root.last; forward_end && node != forward_end;
       node = node->previous) {
    ged_node_stage_t *node_stage = ged_node_stage(x->p, node);
    if (!node_info(x, node)->in_layers) continue;
    node_stage->backward |= !needed_forward[node->id] && !node_info(x, node)->ends_forward;
    for (uint32_t i = 0; i < node->input_count && !node_stage->backward; i++)
      needed_forward[operand(x, node, i)->producer->id] = true;
  }
}

static void follow_forward(assigner_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    if (!node_info(x, node)->in_layers || ged_node_stage(x->p, node)->backward) continue;
    find_forward_layer(x, node);
    for (uint32_t i = 0; i < node->input_count; i++)
      if (!duplicated(x, operand(x, node, i)))
        lower(&value_info(x, operand(x, node, i))->first_read, node_info(x, node)->layer);
  }
}

static bool share_an_activation(const assigner_t *x, const ged_node_t *a, const ged_node_t *b) {
  for (uint32_t i = 0; i < a->input_count && i < GED_MAX_INPUTS; i++)
    for (uint32_t j = 0; j < b->input_count && j < GED_MAX_INPUTS; j++)
      if (operand(x, a, i) == operand(x, b, j) && !duplicated(x, operand(x, a, i))) return true;
  return false;
}

/* The layer in which the forward pass has an input of a backward node, or NONE. A node that
 * reads both a result and an input of another, as attention's gradient does, lies with that. */
static int64_t anchor_of(const assigner_t *x, const ged_node_t *node, size_t input) {
  const ged_value_t *value = operand(x, node, input), *parameter = parameter_of(x, node, input);
  if (parameter) return value_info(x, parameter)->first_read;
  if (duplicated(x, value) || ged_node_stage(x->p, value->producer)->backward) return NONE;
  if (share_an_activation(x, node, value->producer)) return node_info(x, value->producer)->layer;
  return larger(value_info(x, value)->first_read, node_info(x, value->producer)->layer);
}

/* A node lies no lower than its readers, which keeps a tied weight from drawing the loss down to
 * the embedding. One without an anchor runs as soon as it can. */
static void follow_backward(const assigner_t *x) {
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    node_info_t *info = node_info(x, node);
    if (!ged_node_stage(x->p, node)->backward) continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      info->anchored |= anchor_of(x, node, i) != NONE;
      info->layer = larger(info->layer, anchor_of(x, node, i));
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_node_t *producer = operand(x, node, i)->producer;
      if (ged_node_stage(x->p, producer)->backward)
        node_info(x, producer)->layer = larger(node_info(x, producer)->layer, info->layer);
    }
  }
  GED_EACH_NODE (&x->p->graph->root, node) {
    node_info_t *info = node_info(x, node);
    if (!ged_node_stage(x->p, node)->backward || info->anchored) continue;
    int64_t lowest = NONE;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_node_t *producer = operand(x, node, i)->producer;
      if (ged_node_stage(x->p, producer)->backward) lower(&lowest, node_info(x, producer)->layer);
    }
    info->layer = larger(info->layer, lowest);
  }
}

/* The lowest and the highest layer whose backward pass reads a value, or NONE. */
typedef struct {
  int64_t lowest, highest;
} readers_t;

/* Whether fewer bytes pass down to `layer` if a node runs there than if its results do. */
static bool sends_less_at(const assigner_t *x, const ged_node_t *node, const readers_t *readers,
                          int64_t layer) {
  int64_t saved = 0;
  for (uint32_t i = 0; i < node->output_count; i++) saved += ged_type_bytes(&node->outputs[i].type);
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = operand(x, node, i);
    if (!duplicated(x, input) && readers[input->id].lowest > layer)
      saved -= ged_type_bytes(&input->type);
  }
  return saved > 0;
}

/* A node without an anchor waits for its readers' layer where that sends less, as do the cast and
 * the all-gather of a gradient that passes down anyway. */
static void delay_expansions(const assigner_t *x) {
  const ged_graph_t *graph = x->p->graph;
  readers_t *readers = GED_NEW(x->arena, readers_t, graph->value_ids);
  for (uint32_t id = 0; id < graph->value_ids; id++) readers[id] = (readers_t){NONE, NONE};
  GED_EACH_NODE (&graph->root, node)
    for (uint32_t i = 0; i < node->input_count && ged_node_stage(x->p, node)->backward; i++)
      lower(&readers[operand(x, node, i)->id].lowest, node_info(x, node)->layer);
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    node_info_t *info = node_info(x, node);
    if (!ged_node_stage(x->p, node)->backward) continue;
    int64_t wanted = NONE;
    for (uint32_t i = 0; i < node->output_count; i++)
      wanted = larger(wanted, readers[node->outputs[i].id].highest);
    if (!info->anchored && wanted != NONE && sends_less_at(x, node, readers, wanted))
      info->layer = wanted;
    for (uint32_t i = 0; i < node->input_count; i++) {
      readers_t *own = &readers[operand(x, node, i)->id];
      lower(&own->lowest, info->layer);
      own->highest = larger(own->highest, info->layer);
    }
  }
}

/* The fraction of a tensor that one micro-batch has. */
static double fraction_of(const assigner_t *x, const ged_sharding_t *sharding) {
  return sharding->kind == GED_SPLIT ? 1 / (double)x->p->batch_divisor : 1;
}

/* Weights are read for each micro-batch, and a sum is read again to be added to. */
static double model_bytes(const assigner_t *x, const ged_node_t *node) {
  const ged_propagation_t *propagation = x->p->propagation;
  double bytes = 0;
  for (uint32_t i = 0; i < node->output_count; i++)
    bytes += (double)ged_type_bytes(&node->outputs[i].type);
  if (propagation) bytes *= fraction_of(x, &propagation->values[node->outputs->id]);
  if (x->p->loops && propagation->values[node->outputs->id].kind == GED_PARTIAL_SUM) bytes *= 3;
  for (uint32_t i = 0; i < node->input_count; i++)
    bytes += (double)ged_type_bytes(&ged_input(node, i)->type) *
             (propagation ? fraction_of(x, &propagation->nodes[node->id].input_shardings[i]) : 1);
  return bytes;
}

/* A scatter goes over all of its result, however few rows it adds. */
static double fraction_of_work(const assigner_t *x, const ged_node_t *node) {
  const ged_sharding_rule_t *rule = ged_ops[node->op].sharding;
  if (!x->p->propagation || !rule || rule->combine != GED_COMBINE_SCATTER)
    return 1 / (double)x->p->batch_divisor;
  return fraction_of(x, &x->p->propagation->values[node->outputs->id]);
}

/* The modelled time of a node for one micro-batch. */
static double model_seconds(const assigner_t *x, const ged_node_t *node) {
  if (!ged_is_kernel(node)) return 0;
  ged_kernel_work_t work = ged_estimate_work(&x->p->costs, x->p->graph, node, x->arena);
  work.flops *= fraction_of_work(x, node);
  work.bytes = model_bytes(x, node);
  return ged_work_seconds(&x->p->costs, &work);
}

/* A node that is duplicated for each micro-batch, such as a dropout mask, is paid for by its
 * readers, and in both passes. */
static void time_layers(const assigner_t *x) {
  const ged_propagation_t *propagation = x->p->propagation;
  double *seconds_per_reader =
      GED_NEW(x->arena, double, x->p->graph->value_ids); /* For each reader. */
  GED_EACH_NODE (&x->p->graph->root, node) {
    bool in_layers = node_info(x, node)->in_layers;
    if (!in_layers && !(node->output_count && duplicated(x, node->outputs) && propagation &&
                        ged_works_on_shares(propagation, node)))
      continue;
    double seconds = model_seconds(x, node);
    for (uint32_t i = 0; i < node->input_count; i++)
      seconds +=
          seconds_per_reader[ged_input(node, i)->id] * (in_layers && x->last_parameter ? 2 : 1);
    if (in_layers)
      x->layers[node_info(x, node)->layer].seconds += seconds;
    else
      seconds_per_reader[node->outputs->id] = seconds / (double)larger(node->outputs->use_count, 1);
  }
}

static void measure_traffic(const assigner_t *x) {
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    if (!node_info(x, node)->in_layers) continue;
    int64_t layer = node_info(x, node)->layer;

    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
      bool made = i >= node->input_count;
      const ged_value_t *value = made ? &node->outputs[i - node->input_count] : operand(x, node, i);
      value_info_t *info = value_info(x, value);
      lower(&info->lowest, layer);
      info->highest = larger(info->highest, layer);
      if (!made) continue;
      x->layers[info->lowest + 1].bytes += (double)ged_type_bytes(&value->type);
      x->layers[info->highest + 1].bytes -= (double)ged_type_bytes(&value->type);
    }
  }
  for (int64_t i = 1; i < x->layer_count; i++) x->layers[i].bytes += x->layers[i - 1].bytes;
}

void ged_find_layers(assigner_t *x) {
  find_layer_nodes(x);
  find_backward(x);
  follow_forward(x);
  follow_backward(x);
  delay_expansions(x);
  x->layer_count = larger(x->layer_count, 1); /* Views alone lie in layer 0 too. */
  x->layers = GED_NEW(x->arena, ged_layer_t, x->layer_count + 1);
  time_layers(x);
  measure_traffic(x);
}
