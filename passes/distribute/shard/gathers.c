/* Gathers a sharded variable just before it is read, and again if it was last read long ago.
 *
 * Views and casts of it are its *forms*, which the forward and the backward pass share. They are
 * made anew from each gather, or they would keep the first one alive. Time is counted in reads of
 * sharded variables, since every class of ranks has the same sequence of those. */
#include "passes/distribute/shard/sharder.h"
#include "passes/passes.h"

enum {
  MAX_IDLE = 8,  /* Reads of others, across which a gathered variable is kept. */
  MAX_DEPTH = 8, /* Of a form. */
};

typedef struct {
  ged_value_t *piece, *parcel;
  uint32_t last_read; /* 0 until it is read. */
  uint32_t round;     /* It grows whenever what was gathered is let go. */
  bool stays;
} variable_t;

typedef struct {
  variable_t *variable; /* NULL if the value is no form. */
  int depth;
  ged_value_t *made;
  uint32_t round; /* In which it was made. */
} form_t;

typedef struct {
  int64_t replicas;
  form_t *forms; /* By value id. */
  uint32_t time;
} gatherer_t;

/* A cast comes first, so that fewer bytes travel. */
static ged_value_t *gather(const gatherer_t *g, ged_builder_t *b, variable_t *variable,
                           const ged_type_t *type) {
  if (!variable->parcel || variable->parcel->type.dtype != type->dtype)
    variable->parcel = ged_emit_parcel(b, ged_emit_cast(b, variable->piece, type->dtype));
  return ged_emit_whole(b, variable->parcel, type, g->replicas);
}

static bool narrows(const ged_node_t *node) {
  return node->op == GED_OP_CAST &&
         ged_dtype_size(node->outputs->type.dtype) < ged_dtype_size(ged_input(node, 0)->type.dtype);
}

static ged_value_t *make_form(const gatherer_t *g, ged_builder_t *b, const ged_value_t *value) {
  form_t *form = &g->forms[value->id];
  if (form->round == form->variable->round) return form->made;
  const ged_node_t *node = value->producer;
  if (form->depth == 0 || (form->depth == 1 && narrows(node))) {
    form->made = gather(g, b, form->variable, &value->type);
  } else {
    ged_value_t *input = make_form(g, b, ged_input(node, 0));
    form->made = ged_emit(b, node->op, &input, 1, node->attrs);
  }
  if (form->made) form->made->name = value->name;
  form->round = form->variable->round;
  return form->made;
}

/* What control flow reads stays. A stage's classes may differ in how many loops read it. */
static void note_read(gatherer_t *g, variable_t *variable, const ged_node_t *reader) {
  if (variable->stays) return;
  variable->stays = reader->subgraphs != NULL;
  if (!variable->last_read || g->time - variable->last_read > MAX_IDLE) variable->round++;
  if (!variable->last_read || variable->last_read != g->time) variable->last_read = ++g->time;
}

static bool extends_form(const gatherer_t *g, const ged_node_t *node) {
  if ((!ged_ops[node->op].view && node->op != GED_OP_CAST) || ged_node_pinned(node)) return false;
  const form_t *base = &g->forms[ged_input(node, 0)->id];
  if (!base->variable || base->depth == MAX_DEPTH) return false;
  g->forms[node->outputs->id] = (form_t){base->variable, base->depth + 1};
  return true;
}

static void gather_inputs(gatherer_t *g, ged_builder_t *b, ged_node_t *node) {
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    variable_t *variable = g->forms[ged_input(node, i)->id].variable;
    if (!variable) continue;
    note_read(g, variable, node);
    ged_value_t *made = make_form(g, b, ged_input(node, i));
    if (made) ged_use_set(&node->inputs[i], made);
  }
}

static bool is_whole_of_sharded(const ged_node_t *node, const ged_map_t *sharded) {
  const ged_type_t *whole =
      node->op == GED_OP_VARIABLE ? ged_map_get(sharded, node->origin.name) : NULL;
  return whole && ged_same_type(whole, &node->outputs->type);
}

static void add_variable(gatherer_t *g, ged_builder_t *b, ged_node_t *node, ged_arena_t *scratch) {
  variable_t *variable = g->forms[node->outputs->id].variable = GED_NEW(scratch, variable_t, 1);
  variable->piece = ged_emit_piece_variable(b, node, g->replicas);
}

ged_status_t ged_gather_on_use(ged_graph_t *graph, const ged_map_t *sharded, int64_t replicas,
                               ged_arena_t *scratch) {
  GED_TRY(ged_pass_dead_code(graph, scratch)); /* No later pass could drop a needless gather. */
  gatherer_t g = {replicas, GED_NEW(scratch, form_t, graph->value_ids)};
  GED_EACH_NODE (&graph->root, node) {
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      GED_TRY(ged_gather_on_use(node->subgraphs[i], sharded, replicas, scratch));
    ged_builder_t b = ged_builder_before(graph, node);
    if (is_whole_of_sharded(node, sharded))
      add_variable(&g, &b, node, scratch);
    else if (!extends_form(&g, node))
      gather_inputs(&g, &b, node);
    GED_TRY(ged_status_wrap(ged_builder_finish(&b), "node \"%s\"", node->origin.name));
  }
  return ged_pass_dead_code(graph, scratch);
}
