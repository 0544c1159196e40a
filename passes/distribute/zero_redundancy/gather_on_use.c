/* All-gathers a sharded variable just before it is read, and again if it was last read long ago, so
 * that a whole weight is not kept from the forward pass to the backward pass.
 *
 * Views and casts of the variable are its *derived values*, which both passes share. They are made
 * anew from each gather, or they would keep the first one alive. Time is counted in reads of
 * sharded variables, since every rank has the same sequence of those. Nothing that was gathered is
 * kept across the start or the end of an accumulation loop. */
#include "passes/distribute/zero_redundancy/sharder.h"
#include "passes/passes.h"

enum {
  MAX_IDLE = 8,  /* Reads of others, across which a gathered variable is kept. */
  MAX_DEPTH = 8, /* Of a chain of derived values. */
};

typedef struct {
  ged_value_t *shard, *gather_operand;
  uint32_t last_read; /* 0 until it is read. */
  uint32_t round;     /* Counts the gathers. */
  bool stays_gathered;
} variable_t;

typedef struct {
  variable_t *variable; /* NULL if the value derives from no sharded variable. */
  int depth;
  ged_value_t *made;
  uint32_t round; /* In which it was made. */
} derived_t;

typedef struct {
  const ged_replicas_t *replicas;
  derived_t *derived_values; /* By value id. */
  uint32_t time;
  uint32_t border; /* The time of the latest start or end of a loop. */
} gatherer_t;

/* A cast comes first, so that fewer bytes travel. */
static ged_value_t *gather(const gatherer_t *g, ged_builder_t *b, variable_t *variable,
                           const ged_type_t *type) {
  if (!variable->gather_operand || variable->gather_operand->type.dtype != type->dtype)
    variable->gather_operand =
        ged_emit_gather_operand(b, ged_emit_cast(b, variable->shard, type->dtype));
  return ged_emit_all_gather(b, variable->gather_operand, type, g->replicas);
}

static bool narrows(const ged_node_t *node) {
  return node->op == GED_OP_CAST &&
         ged_dtype_size(node->outputs->type.dtype) < ged_dtype_size(ged_input(node, 0)->type.dtype);
}

static ged_value_t *make_derived(const gatherer_t *g, ged_builder_t *b, const ged_value_t *value) {
  derived_t *derived = &g->derived_values[value->id];
  if (derived->round == derived->variable->round) return derived->made;
  const ged_node_t *node = value->producer;
  if (derived->depth == 0 || (derived->depth == 1 && narrows(node))) {
    derived->made = gather(g, b, derived->variable, &value->type);
  } else {
    ged_value_t *input = make_derived(g, b, ged_input(node, 0));
    derived->made = ged_emit(b, node->op, &input, 1, node->attrs);
  }
  if (derived->made) derived->made->name = value->name;
  derived->round = derived->variable->round;
  return derived->made;
}

/* What control flow reads stays gathered. A stage's classes may differ in how many loops read
 * it. */
static void note_read(gatherer_t *g, variable_t *variable, const ged_node_t *reader) {
  if (variable->last_read <= g->border)
    *variable = (variable_t){variable->shard, .round = variable->round};
  if (variable->stays_gathered) return;
  variable->stays_gathered = reader->subgraphs != NULL;
  if (!variable->last_read || g->time - variable->last_read > MAX_IDLE) variable->round++;
  if (!variable->last_read || variable->last_read != g->time) variable->last_read = ++g->time;
}

static bool is_derived(const gatherer_t *g, const ged_node_t *node) {
  if ((!ged_ops[node->op].view && node->op != GED_OP_CAST) || ged_node_pinned(node)) return false;
  const derived_t *base = &g->derived_values[ged_input(node, 0)->id];
  if (!base->variable || base->depth == MAX_DEPTH) return false;
  g->derived_values[node->outputs->id] = (derived_t){base->variable, base->depth + 1};
  return true;
}

static void gather_inputs(gatherer_t *g, ged_builder_t *b, ged_node_t *node) {
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    variable_t *variable = g->derived_values[ged_input(node, i)->id].variable;
    if (!variable) continue;
    note_read(g, variable, node);
    ged_value_t *made = make_derived(g, b, ged_input(node, i));
    if (made) ged_use_set(&node->inputs[i], made);
  }
}

static bool is_whole_of_sharded(const ged_node_t *node, const ged_map_t *sharded) {
  const ged_type_t *whole =
      node->op == GED_OP_VARIABLE ? ged_map_get(sharded, node->origin.name) : NULL;
  return whole && ged_same_type(whole, &node->outputs->type);
}

static void add_variable(gatherer_t *g, ged_builder_t *b, ged_node_t *node, ged_arena_t *scratch) {
  variable_t *variable = g->derived_values[node->outputs->id].variable =
      GED_NEW(scratch, variable_t, 1);
  variable->shard = ged_emit_shard_variable(b, node, g->replicas);
}

ged_status_t ged_gather_on_use(ged_graph_t *graph, const ged_replicas_t *replicas,
                               ged_arena_t *scratch) {
  GED_TRY(ged_pass_dead_code(graph, scratch)); /* No later pass could drop a needless gather. */
  gatherer_t g = {replicas, GED_NEW(scratch, derived_t, graph->value_ids)};
  GED_EACH_NODE (&graph->root, node) {
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      GED_TRY(ged_gather_on_use(node->subgraphs[i], replicas, scratch));
    if (node->op == GED_OP_ITERATION || node->op == GED_OP_LOOP_END) g.border = g.time;
    ged_builder_t b = ged_builder_before(graph, node);
    if (is_whole_of_sharded(node, &replicas->sharded))
      add_variable(&g, &b, node, scratch);
    else if (!is_derived(&g, node))
      gather_inputs(&g, &b, node);
    GED_TRY(ged_status_wrap(ged_builder_finish(&b), "node \"%s\"", node->origin.name));
  }
  return ged_pass_dead_code(graph, scratch);
}
