/* Takes a profile (profile.h): divides the model, finds its layers, and sorts each layer's kernels
 * and variables. activations.c does the rest of its memory. */
#include <math.h>

#include "passes/distribute/data_parallel/data_parallel.h"
#include "taskgen/search/profiler.h"

static bool has_known_work(const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node)
    if (node->subgraphs || ged_node_is_open(node)) return false;
  return true;
}

static bool can_cut(const profiler_t *p, ged_cut_kind_t cut, bool local_statistics,
                    ged_propagation_t *out) {
  ged_options_t options = p->out->options;
  options.deploy.local_batch_norm = local_statistics;
  ged_cut_kind_t given = options.deploy.cut;
  if (given != cut && given != GED_CUT_AUTO && given != GED_CUT_ALL) return false;
  ged_status_t status = ged_propagate_cut(p->graph, cut, &options, p->scratch, out);
  ged_status_free(status);
  return !status;
}

static int64_t split_extent(const ged_propagation_t *shares) {
  GED_EACH_NODE (&shares->graph->root, node)
    for (uint32_t i = 0; i < node->output_count; i++)
      if (shares->values[node->outputs[i].id].kind == GED_SPLIT)
        return shares->values[node->outputs[i].id].extent;
  return 1;
}

/* An image's rows stand in for a batch that cannot be divided. */
static void find_shares(profiler_t *p) {
  ged_profile_t *out = p->out;
  const ged_deploy_options_t *given = &out->options.deploy;
  ged_propagation_t by_height;
  out->divides_batch = can_cut(p, GED_CUT_N, true, &p->shares);
  out->divides_height = can_cut(p, GED_CUT_H, given->local_batch_norm, &by_height);
  out->bands_pay = out->divides_height && !ged_describe_repeated_work(&by_height, p->scratch);
  if (out->divides_batch) {
    GED_EACH_NODE (&p->graph->root, node)
      out->has_statistics |=
          node->output_count && sharing_of(p, node->outputs) == GED_LOCAL_STATISTIC;
    if (out->has_statistics && !given->local_batch_norm && given->micro_batches < 2)
      out->divides_batch = can_cut(p, GED_CUT_N, false, &p->shares);
  }
  if (!out->divides_batch && out->divides_height) p->shares = by_height;
  if (!out->divides_batch && !out->divides_height) {
    p->shares = ged_propagation(p->graph, p->scratch);
    ged_propagate_shardings(&p->shares, p->scratch);
  }
  out->batch = out->divides_batch ? p->shares.batch : split_extent(&p->shares);
}

/* A node that any stage may repeat counts in the layer that first reads it. */
static ged_status_t find_layers(profiler_t *p) {
  ged_profile_t *out = p->out;
  ged_stage_assignment_t *a = &p->assignment;
  *a = (ged_stage_assignment_t){p->graph,
                                out->divides_batch ? &p->shares : NULL,
                                .costs = ged_cost_model(&out->options),
                                .replicas = 1,
                                .batch_divisor = 1,
                                .loops = out->divides_batch};
  ged_status_free(ged_find_batch_inputs(p->graph, &out->options, p->scratch, &a->batch));
  GED_TRY(ged_assign_stages(a, p->scratch));
  out->layer_count = a->stages;
  out->layers = GED_NEW(out->arena, ged_layer_profile_t, out->layer_count);
  for (int64_t i = 0; i < out->layer_count; i++) out->layers[i].crossing_bytes = a->layers[i].bytes;
  p->layers = GED_NEW(p->scratch, uint32_t, p->graph->node_ids);
  GED_EACH_NODE_REVERSED (&p->graph->root, node) {
    const ged_node_stage_t *own = ged_node_stage(a, node);
    if (!own->duplicated) p->layers[node->id] = (uint32_t)own->chunk;
    for (uint32_t i = 0; i < node->input_count && node->output_count; i++)
      if (ged_node_stage(a, ged_input(node, i)->producer)->duplicated)
        p->layers[ged_input(node, i)->producer->id] = p->layers[node->id];
  }
  return GED_OK;
}

/* A layer has about one weight, and all its parameters' costs go to that one's class. */
static ged_parameter_costs_t *parameters_of(const profiler_t *p, const ged_node_t *node) {
  ged_parameter_costs_t *classes = layer_of(p, node)->sums.parameters;
  return &classes[classes[GED_OF_ONE_EXPERT].weight_bytes > 0];
}

static double narrowest_read(const ged_value_t *weight) {
  double bytes = bytes_of(weight);
  GED_EACH_USE (weight, use)
    if (use->node->op == GED_OP_CAST && bytes_of(use->node->outputs) < bytes)
      bytes = bytes_of(use->node->outputs);
  return bytes;
}

static void add_gradient(const profiler_t *p, const ged_value_t *like, double bytes) {
  ged_parameter_costs_t *costs = parameters_of(p, like->producer);
  costs->gradient_bytes += bytes;
  costs->sum_bytes += fmax(bytes, 4 * (double)ged_type_elements(&like->type));
  p->out->trains |= ged_type_elements(&like->type) > 1;
}

/* Where nothing is divided, no sum shows a gradient, so each weight that changes is given one. */
static void add_variable(const profiler_t *p, const ged_node_t *node) {
  bool of_expert = !(ged_replica_axes(&p->model, node->origin.name) >> GED_AXIS_EXPERT & 1);
  ged_parameter_costs_t *costs = &layer_of(p, node)->sums.parameters[of_expert];
  bool changes = ged_map_get(&p->graph->assigns, node->origin.name);
  if (p->step.nodes[node->id].feeds_product || !changes) {
    p->out->has_weights |= ged_type_elements(&node->outputs->type) > 1;
    costs->weight_bytes += bytes_of(node->outputs);
    double read = narrowest_read(node->outputs), *largest = &layer_of(p, node)->largest_read_bytes;
    costs->read_bytes += read;
    if (read > *largest) *largest = read;
    if (p->out->batch == 1 && changes) add_gradient(p, node->outputs, read);
  } else {
    p->out->has_state |= ged_type_elements(&node->outputs->type) > 1;
    costs->state_bytes += bytes_of(node->outputs);
  }
}

static void add_boundary(const profiler_t *p, const ged_node_t *node) {
  if (node->op == GED_OP_VARIABLE) add_variable(p, node);
  if (node->op == GED_OP_WEIGHT || node->op == GED_OP_CONST)
    layer_of(p, node)->sums.constant_bytes += bytes_of(node->outputs);
  if (node->op == GED_OP_OUTPUT) p->out->io.fixed += bytes_of(ged_input(node, 0));
  if (node->op != GED_OP_INPUT && node->op != GED_OP_GET_NEXT) return;
  for (const ged_value_t *port = node->outputs; port < node->outputs + node->output_count; port++)
    *(sharing_of(p, port) == GED_SPLIT ? &p->out->io.rows : &p->out->io.fixed) += bytes_of(port);
}

/* Whether a node sums a gradient along the context or the expert axis. The forecast prices that
 * itself, together with the sum along the data axis. */
static bool sums_gradient(const profiler_t *p, const ged_node_t *node) {
  return node->op == GED_OP_ALL_REDUCE && !p->step.nodes[node->id].feeds_product &&
         ged_time_kind(&p->out->options.deploy.mesh, node) != GED_AXIS_TENSOR;
}

/* Counts the collective that a node needs of the replicas for an input. A sum for which no product
 * waits is a gradient. */
static void add_resharding(const profiler_t *p, const ged_node_t *node, uint32_t input,
                           bool *resharded) {
  const ged_value_t *value = ged_input(node, input);
  ged_sharding_kind_t held = sums_gradient(p, node) ? GED_PARTIAL_SUM : sharing_of(p, value);
  if (sums_gradient(p, node))
    resharded[node->outputs->id] = true;
  else if (p->shares.nodes[node->id].input_shardings[input].kind == held)
    return;
  if ((held != GED_SPLIT && held != GED_PARTIAL_SUM) || resharded[value->id]) return;
  resharded[value->id] = true;
  if (held == GED_PARTIAL_SUM && !p->step.nodes[node->id].feeds_product) {
    if (p->out->batch > 1) add_gradient(p, value, bytes_of(value));
  } else {
    ged_layer_sums_t *sums = &layer_of(p, value->producer)->sums;
    sums->blocking_count++;
    sums->blocking_bytes += held == GED_SPLIT ? bytes_of(value) / 2 : bytes_of(value);
  }
}

static void add_work(profiler_t *p, const ged_node_t *node, double count) {
  const ged_step_node_t *own = &p->step.nodes[node->id];
  const ged_node_stage_t *stage = ged_node_stage(&p->assignment, node);
  bool on_shares = ged_works_on_shares(&p->shares, node);
  bool loads = !own->fed && own->parameter && own->parameter->producer->op == GED_OP_WEIGHT;
  if (loads || sums_gradient(p, node)) return;
  if (!on_shares && !own->feeds_product)
    parameters_of(p, node)->update_seconds += count * ged_whole_batch_seconds(p, node);
  else if (!on_shares && own->parameter && !own->fed)
    parameters_of(p, node)->cast_seconds += ged_whole_batch_seconds(p, node);
  else if (on_shares && p->assignment.loops && !stage->duplicated && stage->phase != GED_IN_LOOP)
    layer_of(p, node)->sums.unlooped_seconds += count * ged_whole_batch_seconds(p, node);
  else
    ged_add_kernel(p, node, count);
}

static void add_nodes(profiler_t *p) {
  bool *resharded = GED_NEW(p->scratch, bool, p->graph->value_ids);
  double count = 1;
  GED_EACH_NODE (&p->graph->root, node) {
    if (node->op == GED_OP_ITERATION) count = (double)ged_attr_int(node, 0);
    if (node->op == GED_OP_LOOP_END) count = 1;
    if (count > p->out->repeats) p->out->repeats = count;
    for (uint32_t i = 0; i < node->input_count; i++) add_resharding(p, node, i, resharded);
    if (ged_op_is(node->op, GED_BOUNDARY)) add_boundary(p, node);
    if (ged_is_kernel(node) && node->output_count) add_work(p, node, count);
  }
}

void ged_add_layer_sums(ged_layer_sums_t *sums, const ged_layer_sums_t *terms, double factor) {
  double to[sizeof *sums / sizeof(double)], from[GED_COUNT(to)];
  memcpy(to, sums, sizeof to);
  memcpy(from, terms, sizeof from);
  for (size_t i = 0; i < GED_COUNT(to); i++) to[i] += factor * from[i];
  memcpy(sums, to, sizeof to);
}

static ged_status_t profile_rank(profiler_t *p) {
  find_shares(p);
  GED_TRY(find_layers(p));
  p->step = ged_find_step_structure(p->graph, p->scratch);
  ged_find_lifetimes(p);
  add_nodes(p);
  ged_profile_activations(p);
  for (ged_layer_profile_t *layer = p->out->layers + 1;
       layer < p->out->layers + p->out->layer_count; layer++)
    ged_add_layer_sums(&layer->sums, &layer[-1].sums, 1);
  GED_TRY(ged_arena_check(p->scratch));
  return ged_graph_poll(p->graph);
}

ged_status_t ged_take_profile(ged_graph_t *graph, const ged_options_t *options, ged_arena_t *arena,
                              ged_profile_t *out) {
  ged_arena_t scratch = {.budget = arena->budget};
  *out = (ged_profile_t){*options, graph, arena};
  profiler_t p = {out, graph, &scratch};
  ged_status_t status = ged_split_model(graph, options, &scratch, &p.model);
  if (p.model.graph) p.graph = p.model.graph;
  if (!status && has_known_work(p.graph)) status = profile_rank(&p);
  ged_graph_destroy(p.model.graph);
  ged_arena_clear(&scratch);
  return status ? status : ged_arena_check(arena);
}
