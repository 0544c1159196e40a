/* The model's trunk is cut into layers, and runs of layers become stages.
 *
 * In a graph that only infers, each kernel is a layer. In one that trains, a layer starts where a
 * parameter is first read. What follows the product with the last parameter is the backward pass,
 * each node of which belongs to the layer whose activations and parameters it reads. Whatever comes
 * after the trunk, such as the optimiser, goes to the stage of the parameter that it updates. */
#include "passes/deploy/pipeline/placement.h"

#include <inttypes.h>
#include <math.h>

#include "core/loop.h"

enum { NONE = -1 };

/* Of a node. */
typedef struct {
  bool trunk;
  bool turns;    /* The backward pass follows it. */
  bool anchored; /* It reads something that has a layer or a stage already. */
  int64_t layer;
} trait_t;

/* Of a value. */
typedef struct {
  bool fed;                     /* It depends on the batch. */
  const ged_value_t *parameter; /* If not: the largest tensor of real numbers that it comes from. */
  int64_t first_read;           /* The first layer whose forward pass reads it. */
  int64_t lowest, highest;      /* Of all the layers that have it. */
} note_t;

typedef struct {
  ged_placement_t *p;
  ged_arena_t *arena;
  trait_t *traits;
  note_t *notes;
  const ged_value_t *last_parameter; /* NULL unless the graph trains. */
  ged_layer_t *layers;
  int64_t layer_count;
} placer_t;

static trait_t *trait_of(const placer_t *x, const ged_node_t *node) { return &x->traits[node->id]; }

static note_t *note_of(const placer_t *x, const ged_value_t *value) { return &x->notes[value->id]; }

static const ged_value_t *operand(const placer_t *x, const ged_node_t *node, size_t input) {
  return ged_base(x->p, ged_input(node, input));
}

static const ged_value_t *parameter_of(const placer_t *x, const ged_node_t *node, size_t input) {
  return note_of(x, ged_input(node, input))->parameter;
}

static bool floats(const placer_t *x, const ged_value_t *value) {
  return ged_station(x->p, value->producer)->floats;
}

static bool is_heavy(const ged_node_t *node) { return ged_ops[node->op].flops; }

static bool is_real(const ged_value_t *value) {
  return ged_dtype_in(value->type.dtype, GED_FLOATS);
}

static int64_t size_of(const ged_value_t *value) { return ged_type_elements(&value->type); }

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static void lower(int64_t *least, int64_t value) {
  if (*least == NONE || value < *least) *least = value;
}

bool ged_works_on_shares(const ged_spreading_t *spreading, const ged_node_t *node) {
  ged_spread_kind_t kind = spreading->values[node->outputs->id].kind;
  return kind == GED_PARTIAL ? spreading->nodes[node->id].kind == GED_WORK_REDUCES
                             : kind != GED_WHOLE;
}

static void trace_origins(const placer_t *x, const ged_node_t *node) {
  note_t origin = {.first_read = NONE, .lowest = NONE};
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *parameter = parameter_of(x, node, i);
    origin.fed |= note_of(x, ged_input(node, i))->fed;
    if (parameter && (!origin.parameter || size_of(parameter) > size_of(origin.parameter)))
      origin.parameter = parameter;
  }
  for (const ged_value_t *value = node->outputs; value < node->outputs + node->output_count;
       value++) {
    note_t *note = note_of(x, value);
    bool fed = origin.fed || note->fed;
    *note = origin;
    note->fed = fed;
    if (ged_op_is(node->op, GED_BOUNDARY) && node->op != GED_OP_CONST && is_real(value))
      note->parameter = value;
    if (fed || size_of(value) <= 1) note->parameter = NULL;
  }
}

/* Whether the graph gives something that may be a parameter's next value. */
static bool may_update(const ged_graph_t *graph, const ged_value_t *parameter) {
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_OUTPUT && parameter->producer->op == GED_OP_INPUT &&
        ged_same_type(&ged_input(node, 0)->type, &parameter->type))
      return true;
  return graph->assigns.size;
}

static void find_parameters(placer_t *x) {
  const ged_graph_t *graph = x->p->graph;
  bool *multiplied = GED_NEW(x->arena, bool, graph->value_ids);
  for (size_t i = 0; i < x->p->batch.size; i++) note_of(x, x->p->batch.data[i])->fed = true;
  GED_EACH_NODE (&graph->root, node) {
    trace_origins(x, node);
    for (uint32_t i = 0; i < node->input_count && is_heavy(node); i++) {
      const ged_value_t *parameter = parameter_of(x, node, i);
      if (!parameter || multiplied[parameter->id] || !note_of(x, node->outputs)->fed) continue;
      multiplied[parameter->id] = true;
      x->last_parameter = parameter;
    }
  }
  if (x->last_parameter && !may_update(graph, x->last_parameter)) x->last_parameter = NULL;
}

/* Whether a node takes an input just as a micro-batch has it. */
static bool takes_share(const ged_spreading_t *spreading, const ged_node_t *node, size_t input) {
  const ged_spread_t *spread = &spreading->values[ged_input(node, input)->id];
  return spread->kind != GED_PARTIAL &&
         ged_same_spread(spread, &spreading->nodes[node->id].wants[input]);
}

/* Real numbers of the batch are the model's data, and not worth repeating work on, unless they may
 * be a loss's targets. */
static bool is_repeatable(const placer_t *x, const ged_node_t *node) {
  const ged_spreading_t *spreading = x->p->spreading;
  bool fed = note_of(x, node->outputs)->fed;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = operand(x, node, i);
    bool data = note_of(x, input)->fed && is_real(input) && !input->producer->input_count;
    if (!floats(x, input) || (fed && parameter_of(x, node, i)) || (data && !x->last_parameter))
      return false;
  }
  return !(fed && is_heavy(node)) &&
         !(spreading && spreading->values[node->outputs->id].kind == GED_LOCAL);
}

static void find_floating(const placer_t *x) {
  const ged_placement_t *p = x->p;
  GED_EACH_NODE (&p->graph->root, node) {
    ged_station_t *station = ged_station(p, node);
    if (node->output_count == 0) continue;
    if (ged_ops[node->op].view && size_of(node->outputs) >= size_of(operand(x, node, 0)) &&
        (!p->spreading || takes_share(p->spreading, node, 0)))
      station->base = operand(x, node, 0);
    station->floats = station->base || is_repeatable(x, node);
    station->owned = node->op == GED_OP_VARIABLE &&
                     ged_map_get(&p->graph->assigns, node->origin.name) &&
                     strcmp(node->origin.name, GED_GLOBAL_STEP) != 0;
  }
}

static void find_trunk(const placer_t *x) {
  const ged_spreading_t *spreading = x->p->spreading;
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    trait_t *trait = trait_of(x, node);
    if (node->output_count == 0 || floats(x, node->outputs)) continue;
    trait->trunk |=
        !x->last_parameter || (spreading ? ged_works_on_shares(spreading, node) : is_heavy(node));
    for (uint32_t i = 0; i < node->input_count && trait->trunk; i++)
      trait_of(x, operand(x, node, i)->producer)->trunk = !floats(x, operand(x, node, i));
  }
}

static void find_forward_layer(placer_t *x, const ged_node_t *node) {
  trait_t *trait = trait_of(x, node);
  if (!x->last_parameter) {
    x->layer_count += ged_is_kernel(node);
    trait->layer = larger(x->layer_count - 1, 0);
    return;
  }
  int64_t next = x->layer_count;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *parameter = parameter_of(x, node, i);
    trait->layer = larger(trait->layer, trait_of(x, operand(x, node, i)->producer)->layer);
    if (!parameter) continue;
    lower(&note_of(x, parameter)->first_read, next);
    trait->layer = larger(trait->layer, note_of(x, parameter)->first_read);
  }
  x->layer_count = larger(x->layer_count, trait->layer + 1);
}

/* Returns the first node that the backward pass follows, or NULL. */
static const ged_node_t *follow_turns(const placer_t *x) {
  const ged_node_t *first = NULL;
  GED_EACH_NODE (&x->p->graph->root, node) {
    trait_t *trait = trait_of(x, node);
    for (uint32_t i = 0; i < node->input_count && trait->trunk && x->last_parameter; i++) {
      const ged_node_t *producer = operand(x, node, i)->producer;
      ged_station(x->p, node)->backward |=
          ged_station(x->p, producer)->backward || trait_of(x, producer)->turns;
      trait->turns |= parameter_of(x, node, i) == x->last_parameter && is_heavy(node);
    }
    if (trait->turns && !first) first = node;
  }
  return first;
}

/* Whatever the graph computes late for the backward pass alone belongs to it too, such as the slope
 * of an activation. */
static void find_backward(const placer_t *x) {
  const ged_node_t *turn = follow_turns(x);
  bool *needed_forward = GED_NEW(x->arena, bool, x->p->graph->node_ids);
  for (const ged_node_t *node = x->p->graph->root.last; turn && node != turn;
       node = node->previous) {
    ged_station_t *station = ged_station(x->p, node);
    if (!trait_of(x, node)->trunk) continue;
    station->backward |= !needed_forward[node->id] && !trait_of(x, node)->turns;
    for (uint32_t i = 0; i < node->input_count && !station->backward; i++)
      needed_forward[operand(x, node, i)->producer->id] = true;
  }
}

static void follow_forward(placer_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    if (!trait_of(x, node)->trunk || ged_station(x->p, node)->backward) continue;
    find_forward_layer(x, node);
    for (uint32_t i = 0; i < node->input_count; i++)
      if (!floats(x, operand(x, node, i)))
        lower(&note_of(x, operand(x, node, i))->first_read, trait_of(x, node)->layer);
  }
}

/* The layer in which the forward pass has an input of a backward node, or NONE. */
static int64_t anchor_of(const placer_t *x, const ged_node_t *node, size_t input) {
  const ged_value_t *value = operand(x, node, input), *parameter = parameter_of(x, node, input);
  if (parameter) return note_of(x, parameter)->first_read;
  if (floats(x, value) || ged_station(x->p, value->producer)->backward) return NONE;
  return larger(note_of(x, value)->first_read, trait_of(x, value->producer)->layer);
}

/* A node lies no lower than its readers, which keeps a tied weight from drawing the loss down to
 * the embedding. One without an anchor runs as soon as it can. */
static void follow_backward(const placer_t *x) {
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    trait_t *trait = trait_of(x, node);
    if (!ged_station(x->p, node)->backward) continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      trait->anchored |= anchor_of(x, node, i) != NONE;
      trait->layer = larger(trait->layer, anchor_of(x, node, i));
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_node_t *producer = operand(x, node, i)->producer;
      if (ged_station(x->p, producer)->backward)
        trait_of(x, producer)->layer = larger(trait_of(x, producer)->layer, trait->layer);
    }
  }
  GED_EACH_NODE (&x->p->graph->root, node) {
    trait_t *trait = trait_of(x, node);
    if (!ged_station(x->p, node)->backward || trait->anchored) continue;
    int64_t lowest = NONE;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_node_t *producer = operand(x, node, i)->producer;
      if (ged_station(x->p, producer)->backward) lower(&lowest, trait_of(x, producer)->layer);
    }
    trait->layer = larger(trait->layer, lowest);
  }
}

/* Elementwise work mostly fuses, and then neither starts a kernel nor reads memory. */
static double model_seconds(const placer_t *x, const ged_node_t *node) {
  const struct ged_engine_costs *costs = &x->p->target->engines[x->p->target->vector_engine];
  if (!ged_is_kernel(node)) return 0;
  ged_call_t call = ged_node_call(x->p->graph, node, x->arena);
  double arithmetic = ged_op_flops(&call, &node->outputs->type) / costs->flops;
  if (ged_op_is(node->op, GED_ELEMENTWISE)) return arithmetic;
  double bytes = (double)ged_type_bytes(&node->outputs->type);
  for (uint32_t i = 0; i < node->input_count; i++) bytes += (double)ged_type_bytes(call.inputs[i]);
  return costs->launch_time + fmax(arithmetic, bytes / costs->bandwidth);
}

static void weigh_layers(placer_t *x) {
  x->layers = GED_NEW(x->arena, ged_layer_t, x->layer_count + 1);
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    if (!trait_of(x, node)->trunk) continue;
    int64_t layer = trait_of(x, node)->layer;
    x->layers[layer].seconds += model_seconds(x, node);
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
      bool made = i >= node->input_count;
      const ged_value_t *value = made ? &node->outputs[i - node->input_count] : operand(x, node, i);
      note_t *note = note_of(x, value);
      lower(&note->lowest, layer);
      note->highest = larger(note->highest, layer);
      if (!made) continue;
      x->layers[note->lowest + 1].bytes += (double)ged_type_bytes(&value->type);
      x->layers[note->highest + 1].bytes -= (double)ged_type_bytes(&value->type);
    }
  }
  for (int64_t i = 1; i < x->layer_count; i++) x->layers[i].bytes += x->layers[i - 1].bytes;
}

static void settle(const placer_t *x, const ged_node_t *node, int64_t stage) {
  if (trait_of(x, node)->anchored) return;
  trait_of(x, node)->anchored = true;
  ged_station(x->p, node)->stage = stage;
}

/* A parameter is at home where it is first read. From here on, `anchored` says that a node has its
 * stage. */
static void station_trunk(const placer_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    if (!trait_of(x, node)->trunk) continue;
    ged_station_t *station = ged_station(x->p, node);
    station->stage = x->layers[trait_of(x, node)->layer].stage;
    station->backward &= station->stage < x->p->stages - 1; /* There the two passes are one. */
    trait_of(x, node)->anchored = true;
    for (uint32_t i = 0; i < node->input_count; i++)
      if (parameter_of(x, node, i)) settle(x, parameter_of(x, node, i)->producer, station->stage);
  }
}

/* Work on a parameter goes to its home, and draws there what leads to it element for element. */
static void station_updates(const placer_t *x) {
  GED_EACH_NODE_REVERSED (&x->p->graph->root, node) {
    if (trait_of(x, node)->trunk || !node->output_count || floats(x, node->outputs)) continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_value_t *parameter = parameter_of(x, node, i);
      if (parameter && trait_of(x, parameter->producer)->anchored)
        settle(x, node, ged_station(x->p, parameter->producer)->stage);
    }
    for (uint32_t i = 0; i < node->input_count && trait_of(x, node)->anchored; i++) {
      const ged_value_t *input = operand(x, node, i);
      if (!floats(x, input) && size_of(input) == size_of(node->outputs))
        settle(x, input->producer, ged_station(x->p, node)->stage);
    }
  }
}

/* Any other node stays with its largest input, and any other variable with its next value. */
static void station_the_rest(const placer_t *x) {
  GED_EACH_NODE (&x->p->graph->root, node) {
    const ged_value_t *largest = NULL;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_value_t *input = operand(x, node, i);
      if (!floats(x, input) && (!largest || size_of(input) > size_of(largest))) largest = input;
    }
    if (largest)
      settle(x, node->op == GED_OP_ASSIGN ? ged_input(node, 0)->producer : node,
             ged_station(x->p, largest->producer)->stage);
  }
}

/* What needs the results of all micro-batches waits for the loop's end, as does all that follows.
 */
static void find_times(const placer_t *x) {
  const ged_placement_t *p = x->p;
  GED_EACH_NODE (&p->graph->root, node) {
    ged_station_t *station = ged_station(p, node);
    if (station->floats) continue;
    station->time = node->output_count == 0                               ? GED_AFTER_LOOP
                    : p->loops && ged_works_on_shares(p->spreading, node) ? GED_IN_LOOP
                                                                          : GED_BEFORE_LOOP;
    for (uint32_t i = 0; i < node->input_count; i++) {
      ged_time_t made = ged_station(p, operand(x, node, i)->producer)->time;
      if (made == GED_AFTER_LOOP || (made == GED_IN_LOOP && !(station->time == GED_IN_LOOP &&
                                                              takes_share(p->spreading, node, i))))
        station->time = GED_AFTER_LOOP;
    }
  }
}

ged_status_t ged_place_stages(ged_placement_t *placement, ged_arena_t *arena) {
  const ged_graph_t *graph = placement->graph;
  placer_t x = {placement, arena, GED_NEW(arena, trait_t, graph->node_ids),
                GED_NEW(arena, note_t, graph->value_ids)};
  placement->stations = GED_NEW(arena, ged_station_t, graph->node_ids);
  find_parameters(&x);
  find_floating(&x);
  find_trunk(&x);
  find_backward(&x);
  follow_forward(&x);
  if (x.layer_count < placement->stages)
    return ged_invalid("pipeline_stages is %" PRId64 ", and the graph has work for only %" PRId64,
                       placement->stages, larger(x.layer_count, 1));
  follow_backward(&x);
  weigh_layers(&x);
  ged_balance(x.layers, x.layer_count, placement->stages, arena);
  station_trunk(&x);
  station_updates(&x);
  station_the_rest(&x);
  find_times(&x);
  return ged_arena_check(arena);
}
