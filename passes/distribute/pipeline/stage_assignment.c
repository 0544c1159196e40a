#include <inttypes.h>

#include "core/ir/accumulation.h"
#include "core/ir/loop.h"
#include "passes/distribute/pipeline/stage_assigner.h"

bool ged_works_on_shares(const ged_propagation_t *propagation, const ged_node_t *node) {
  ged_sharding_kind_t kind = propagation->values[node->outputs->id].kind;
  return kind == GED_PARTIAL_SUM ? propagation->nodes[node->id].kind == GED_WORK_REDUCES
                                 : kind != GED_WHOLE;
}

static void trace_origins(const assigner_t *x, const ged_node_t *node) {
  value_info_t origin = {.first_read = NONE, .lowest = NONE};
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *parameter = parameter_of(x, node, i);
    origin.from_batch |= value_info(x, ged_input(node, i))->from_batch;
    if (parameter && (!origin.parameter || size_of(parameter) > size_of(origin.parameter)))
      origin.parameter = parameter;
  }
  for (const ged_value_t *value = node->outputs; value < node->outputs + node->output_count;
       value++) {
    value_info_t *info = value_info(x, value);
    bool from_batch = origin.from_batch || info->from_batch;
    *info = origin;
    info->from_batch = from_batch;
    if (ged_op_is(node->op, GED_BOUNDARY) && node->op != GED_OP_CONST && is_real(value))
      info->parameter = value;
    if (from_batch || size_of(value) <= 1) info->parameter = NULL;
  }
}

/* Whether the graph gives something that may be a parameter's next value. */
static bool may_return(const ged_graph_t *graph, const ged_value_t *parameter) {
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_OUTPUT && parameter->producer->op == GED_OP_INPUT &&
        ged_same_type(&ged_input(node, 0)->type, &parameter->type))
      return true;
  return false;
}

static bool is_assigned(const ged_graph_t *graph, const ged_node_t *node) {
  return node->op == GED_OP_VARIABLE && ged_map_get(&graph->assigns, node->origin.name);
}

static void find_parameters(assigner_t *x) {
  const ged_graph_t *graph = x->p->graph;
  bool *multiplied = GED_NEW(x->arena, bool, graph->value_ids);
  for (size_t i = 0; i < x->p->batch.size; i++)
    value_info(x, x->p->batch.data[i])->from_batch = true;
  GED_EACH_NODE (&graph->root, node) {
    trace_origins(x, node);
    for (uint32_t i = 0; i < node->input_count && is_heavy(node); i++) {
      const ged_value_t *parameter = parameter_of(x, node, i);
      if (!parameter || multiplied[parameter->id] || !value_info(x, node->outputs)->from_batch)
        continue;
      multiplied[parameter->id] = true;
      x->last_parameter = parameter;
    }
  }
  if (x->last_parameter && !graph->assigns.size && !may_return(graph, x->last_parameter))
    x->last_parameter = NULL;
}

/* Whether a node takes an input just as a micro-batch has it. */
static bool takes_share(const ged_propagation_t *propagation, const ged_node_t *node,
                        size_t input) {
  const ged_sharding_t *sharding = &propagation->values[ged_input(node, input)->id];
  return sharding->kind != GED_PARTIAL_SUM &&
         ged_same_sharding(sharding, &propagation->nodes[node->id].input_shardings[input]);
}

/* Whether a node only looks up a vector that the step leaves alone, such as the weights of classes.
 * A loss's divisor comes from that, and the backward pass needs it before the loop. */
static bool reads_table(const assigner_t *x, const ged_node_t *node, const ged_value_t *parameter) {
  return (node->op == GED_OP_GATHER || node->op == GED_OP_GATHER_ELEMENTS) &&
         parameter->type.rank == 1 && !is_assigned(x->p->graph, parameter->producer) &&
         !may_return(x->p->graph, parameter);
}

/* Real numbers of the batch are the model's data, and not worth repeating work on, unless they may
 * be a loss's targets. */
static bool is_repeatable(const assigner_t *x, const ged_node_t *node) {
  const ged_propagation_t *propagation = x->p->propagation;
  bool from_batch = value_info(x, node->outputs)->from_batch;
  if (node->op == GED_OP_LOOP_STATE || ged_is_loop_exit(node)) return false;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = operand(x, node, i), *parameter = parameter_of(x, node, i);
    bool layer = from_batch && parameter && !reads_table(x, node, parameter);
    bool data = value_info(x, input)->from_batch && is_real(input) && !input->producer->input_count;
    if (!duplicated(x, input) || layer || (data && !x->last_parameter)) return false;
  }
  return !(from_batch && is_heavy(node)) &&
         !(propagation && propagation->values[node->outputs->id].kind == GED_LOCAL_STATISTIC);
}

static bool is_of_variables(const ged_stage_assignment_t *p, const ged_node_t *node) {
  bool any = node->op == GED_OP_VARIABLE && is_real(node->outputs);
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_node_t *producer = ged_input(node, i)->producer;
    if (!ged_node_stage(p, producer)->of_variables && producer->op != GED_OP_CONST) return false;
    any |= producer->op != GED_OP_CONST;
  }
  return any;
}

static void find_duplicated(const assigner_t *x) {
  const ged_stage_assignment_t *p = x->p;
  GED_EACH_NODE (&p->graph->root, node) {
    ged_node_stage_t *node_stage = ged_node_stage(p, node);
    if (node->output_count == 0) continue;
    if (ged_ops[node->op].view && size_of(node->outputs) >= size_of(operand(x, node, 0)) &&
        (!p->propagation || takes_share(p->propagation, node, 0)))
      node_stage->base = operand(x, node, 0);
    node_stage->duplicated = node_stage->base || is_repeatable(x, node);
    node_stage->of_variables = node_stage->duplicated && is_of_variables(p, node);
    node_stage->owned =
        is_assigned(p->graph, node) && strcmp(node->origin.name, GED_GLOBAL_STEP) != 0;
  }
}

static void assign_chunk(const assigner_t *x, const ged_node_t *node, int64_t chunk) {
  if (node_info(x, node)->anchored) return;
  node_info(x, node)->anchored = true;
  ged_node_stage(x->p, node)->chunk = chunk;
}

/* A parameter belongs to the stage that first reads it. From here on, `anchored` says that a node
 * has its stage. */
static void assign_layer_nodes(const assigner_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    if (!node_info(x, node)->in_layers) continue;
    ged_node_stage_t *node_stage = ged_node_stage(x->p, node);
    node_stage->chunk = x->layers[node_info(x, node)->layer].stage;
    node_stage->backward &=
        node_stage->chunk < x->p->chunks - 1; /* There the two passes are one. */
    node_info(x, node)->anchored = true;
    for (uint32_t i = 0; i < node->input_count; i++)
      if (parameter_of(x, node, i))
        assign_chunk(x, parameter_of(x, node, i)->producer, node_stage->chunk);
  }
}

/* Work on a parameter goes to its stage, and so does what leads to that work element for
 * element. */
static void assign_updates(const assigner_t *x) {
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    if (node_info(x, node)->in_layers || !node->output_count || duplicated(x, node->outputs))
      continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_value_t *parameter = parameter_of(x, node, i);
      if (parameter && node_info(x, parameter->producer)->anchored)
        assign_chunk(x, node, ged_node_stage(x->p, parameter->producer)->chunk);
    }
    for (uint32_t i = 0; i < node->input_count && node_info(x, node)->anchored; i++) {
      const ged_value_t *input = operand(x, node, i);
      if (!duplicated(x, input) && size_of(input) == size_of(node->outputs))
        assign_chunk(x, input->producer, ged_node_stage(x->p, node)->chunk);
    }
  }
}

/* Any other node stays with its largest input, and any other variable with its next value. */
static void assign_the_rest(const assigner_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    const ged_value_t *largest = NULL;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_value_t *input = operand(x, node, i);
      if (!duplicated(x, input) && (!largest || size_of(input) > size_of(largest))) largest = input;
    }
    if (largest)
      assign_chunk(x, node->op == GED_OP_ASSIGN ? ged_input(node, 0)->producer : node,
                   ged_node_stage(x->p, largest->producer)->chunk);
  }
}

/* What an accumulation loop carries stays on one stage, from its initial value to its result. */
static void join_carried(const assigner_t *x) {
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    const ged_value_t *earlier =
        node->op == GED_OP_LOOP_RESULT ? ged_input(node, 0) : ged_initial_value(node);
    if (earlier)
      ged_node_stage(x->p, ged_view_base(x->p, earlier)->producer)->chunk =
          ged_node_stage(x->p, node)->chunk;
  }
}

/* With one stage, the linear ops on a partial sum are done for each micro-batch, so that the loop
 * adds up the very value that the replicas then sum. */
static bool continues_sum(const ged_stage_assignment_t *p, const ged_node_t *node) {
  return p->stages == 1 && !ged_op_is(node->op, GED_BOUNDARY) &&
         p->propagation->values[node->outputs->id].kind == GED_PARTIAL_SUM;
}

/* The rows of the batch that a node has a share of, or 0. */
static int64_t split_rows(const ged_propagation_t *propagation, const ged_node_t *node) {
  const ged_sharding_t *split = &propagation->values[node->outputs->id];
  for (uint32_t i = 0; i < node->input_count && split->kind != GED_SPLIT; i++)
    split = &propagation->nodes[node->id].input_shardings[i];
  return split->kind == GED_SPLIT ? split->extent : 0;
}

/* Whether a node works on its section's batch, and each replica has rows of that to divide. The
 * first such node tells which batch that is. */
static bool may_loop(ged_stage_assignment_t *p, const ged_node_t *node) {
  if (!p->loops || !(ged_works_on_shares(p->propagation, node) || continues_sum(p, node)))
    return false;
  int64_t rows = split_rows(p->propagation, node);
  int64_t *own = &p->section_rows.data[ged_node_stage(p, node)->section];
  if (!*own && rows >= 2 * p->replicas) *own = rows;
  return *own && (!rows || rows == *own);
}

static ged_loop_phase_t find_phase(const assigner_t *x, const ged_node_t *node) {
  const ged_stage_assignment_t *p = x->p;
  if (node->output_count == 0) return GED_AFTER_LOOP;
  bool in_loop = may_loop(x->p, node);
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = operand(x, node, i);
    const ged_node_stage_t *made = ged_node_stage(p, input->producer);
    bool earlier = made->section != ged_node_stage(p, node)->section;
    if (!earlier && made->phase == GED_AFTER_LOOP) return GED_AFTER_LOOP;
    bool adds = in_loop && continues_sum(p, node) &&
                p->propagation->nodes[node->id].input_shardings[i].kind == GED_PARTIAL_SUM;
    if (!earlier && made->phase == GED_IN_LOOP) {
      if (!adds && !(in_loop && takes_share(p->propagation, node, i))) return GED_AFTER_LOOP;
    } else if (adds || (in_loop && !made->duplicated &&
                        p->propagation->values[input->id].kind != GED_WHOLE)) {
      return GED_AFTER_LOOP; /* A pass takes its part only of the ports, and of what it repeats. */
    }
  }
  return in_loop ? GED_IN_LOOP : GED_BEFORE_LOOP;
}

/* What needs the results of all micro-batches waits for the loop's end, as does all that follows.
 */
static void find_phases(const assigner_t *x) {
  ged_stage_assignment_t *p = x->p;
  GED_EACH_NODE (&p->graph->root, node) {
    if (!node->previous || node->op == GED_OP_ITERATION || node->previous->op == GED_OP_LOOP_END)
      GED_PUSH(x->arena, &p->section_rows, 0);
    ged_node_stage_t *node_stage = ged_node_stage(p, node);
    node_stage->section = (uint32_t)p->section_rows.size - 1;
    if (!node_stage->duplicated) node_stage->phase = find_phase(x, node);
  }
}

/* Gears have the same layers, unless a size of 1 has simplified some away. */
static void balance_layers(const assigner_t *x) {
  const ged_stage_assignment_t *p = x->p;
  if (p->model && p->model->layer_count == x->layer_count) {
    for (int64_t i = 0; i < x->layer_count; i++) x->layers[i].stage = p->model->layers[i].stage;
    return;
  }
  double seconds_per_byte = ged_boundary_seconds_per_byte(&p->costs, x->last_parameter);
  ged_balance_stages(x->layers, x->layer_count, p->chunks,
                     seconds_per_byte / (double)(p->propagation ? p->batch_divisor : 1), x->arena);
}

/* The chunk that the model gear gives a variable, or NONE. */
static int64_t model_chunk(const ged_stage_assignment_t *p, const ged_node_t *node) {
  if (!p->model || node->op != GED_OP_VARIABLE) return NONE;
  const ged_node_t *own = ged_map_get(&p->model->graph->variables, node->origin.name);
  return own && own->block && ged_node_stage(p->model, own)->owned
             ? ged_node_stage(p->model, own)->chunk
             : NONE;
}

/* A variable that only the model gear changes has its owner here too. */
static void follow_model(const assigner_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    if (model_chunk(x->p, node) == NONE) continue;
    ged_node_stage(x->p, node)->owned = true;
    assign_chunk(x, node, model_chunk(x->p, node));
  }
}

static ged_status_t check_owners(const ged_stage_assignment_t *p) {
  GED_EACH_NODE (&p->graph->root, node) {
    if (!p->model || p->stages == 1 || !ged_node_stage(p, node)->owned) continue;
    int64_t chunk = model_chunk(p, node);
    if (chunk == NONE || chunk % p->stages != ged_stage_of(p, node))
      return ged_error(GED_UNIMPLEMENTED,
                       "the gears differ so much that they would keep variable \"%s\" on "
                       "different stages",
                       node->origin.name);
  }
  return GED_OK;
}

ged_status_t ged_assign_stages(ged_stage_assignment_t *assignment, ged_arena_t *arena) {
  const ged_graph_t *graph = assignment->graph;
  assigner_t x = {assignment, arena, GED_NEW(arena, node_info_t, graph->node_ids),
                  GED_NEW(arena, value_info_t, graph->value_ids)};
  assignment->node_stages = GED_NEW(arena, ged_node_stage_t, graph->node_ids);
  find_parameters(&x);
  find_duplicated(&x);
  ged_find_layers(&x);
  assignment->layers = x.layers;
  assignment->layer_count = x.layer_count;
  if (!assignment->stages) assignment->stages = assignment->chunks = x.layer_count;
  if (x.layer_count < assignment->chunks)
    return ged_invalid("pipeline_stages%s is %" PRId64 ", and the graph has work for only %" PRId64
                       ": each stage needs %s",
                       assignment->chunks > assignment->stages ? " times virtual_stages" : "",
                       assignment->chunks, x.layer_count,
                       x.last_parameter ? "a parameter of its own" : "an op on the batch");

  balance_layers(&x);
  follow_model(&x);
  assign_layer_nodes(&x);
  assign_updates(&x);
  assign_the_rest(&x);
  join_carried(&x);
  GED_TRY(check_owners(assignment));
  find_phases(&x);
  return ged_arena_check(arena);
}
