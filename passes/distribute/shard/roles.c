/* Tells weights from optimiser state, by the graph alone.
 *
 * An *update* is connected work that goes element by element, and whose results are only assigned
 * or summed up. Of the variables that it assigns, those that other work reads too are *weights*,
 * and the others *state*. It is an optimiser's if it computes a weight from a gradient, that is,
 * from more than variables and constants. So running statistics and counters are left alone. */
#include "passes/distribute/shard/sharder.h"

typedef struct fact {
  bool alike;        /* It is surely the same on all replicas. */
  bool read_whole;   /* Something outside the updates reads it. */
  bool assigned;     /* For a variable. */
  struct fact *link; /* Towards the one that stands for its update, or NULL in that one... */
  bool has_weight, has_state, has_gradient; /* ...which alone has these. */
} fact_t;

typedef struct {
  const ged_graph_t *graph;
  ged_shard_t level;
  ged_map_t *sharded;
  ged_arena_t *arena;
  fact_t *facts; /* By value id, as are the roles. */
  ged_role_t *roles;
} finder_t;

static fact_t *fact_of(const finder_t *f, const ged_value_t *value) { return &f->facts[value->id]; }

static fact_t *update_of(const finder_t *f, const ged_value_t *value) {
  fact_t *fact = fact_of(f, value);
  for (; fact->link; fact = fact->link)
    if (fact->link->link) fact->link = fact->link->link;
  return fact;
}

static void connect(const finder_t *f, const ged_value_t *a, const ged_value_t *b) {
  fact_t *one = update_of(f, a), *other = update_of(f, b);
  if (one != other) one->link = other;
}

static bool has_pieces(const ged_value_t *value) {
  return ged_type_known(&value->type) && ged_type_elements(&value->type) > 1;
}

static bool may_shard(const ged_value_t *value) {
  return has_pieces(value) && ged_dtype_in(value->type.dtype, GED_FLOATS);
}

static bool is_store(const ged_node_t *node) {
  return node->op == GED_OP_ASSIGN && may_shard(ged_input(node, 0));
}

/* Whether the node gives a piece from pieces and scalars. Padding must not fail the run. */
static bool is_piecewise(const ged_node_t *node) {
  ged_opcode_t op = node->op;
  if (!ged_op_is(op, GED_ELEMENTWISE) && op != GED_OP_RESHAPE && op != GED_OP_IDENTITY)
    return false;
  if (ged_node_pinned(node) || !has_pieces(node->outputs)) return false;
  for (uint32_t i = 0; i < node->input_count; i++) {
    int64_t count = ged_type_elements(&ged_input(node, i)->type);
    if (count != 1 && count != ged_type_elements(&node->outputs->type)) return false;
  }
  bool divides = op == GED_OP_DIV || op == GED_OP_MOD || op == GED_OP_FMOD || op == GED_OP_POW;
  return !divides || may_shard(node->outputs);
}

/* What is assigned is alike, and so is what it comes from; then also what comes from those alone.
 */
static void find_alike(const finder_t *f) {
  GED_EACH_NODE_REVERSED (&f->graph->root, node) {
    if (is_store(node)) fact_of(f, ged_input(node, 0))->assigned = true;
    if (!is_store(node) && !(is_piecewise(node) && fact_of(f, node->outputs)->alike)) continue;
    for (uint32_t i = 0; i < node->input_count; i++) fact_of(f, ged_input(node, i))->alike = true;
  }
  GED_EACH_NODE (&f->graph->root, node) {
    bool alike = is_piecewise(node);
    for (uint32_t i = 0; alike && i < node->input_count; i++) {
      const ged_value_t *input = ged_input(node, i);
      alike = has_pieces(input) ? fact_of(f, input)->alike : input->producer->op == GED_OP_CONST;
    }
    if (alike) fact_of(f, node->outputs)->alike = true;
  }
}

static bool is_total(const finder_t *f, const ged_node_t *node) {
  return node->op == GED_OP_REDUCE_SUM && !ged_node_pinned(node) &&
         ged_type_elements(&node->outputs->type) == 1 && may_shard(ged_input(node, 0)) &&
         fact_of(f, ged_input(node, 0))->alike;
}

/* Gives a node its role, once all its readers have theirs. True if it needs only pieces. */
static bool takes_pieces(const finder_t *f, const ged_node_t *node) {
  if (is_store(node)) return true;
  if (node->output_count != 1) return false;
  ged_role_t *role = &f->roles[node->outputs->id];
  const fact_t *fact = fact_of(f, node->outputs);
  bool scatters = node->op == GED_OP_ALL_REDUCE && f->level >= GED_SHARD_GRADIENT &&
                  !ged_node_pinned(node) && has_pieces(node->outputs);
  role->in_pieces = fact->alike && !fact->read_whole && (scatters || is_piecewise(node));
  role->summed = is_total(f, node);
  return role->summed || (role->in_pieces && !scatters);
}

static void find_updates(const finder_t *f) {
  GED_EACH_NODE_REVERSED (&f->graph->root, node) {
    uint32_t piece_inputs = takes_pieces(f, node) ? node->input_count : 0;
    for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
      const ged_value_t *input = ged_input(node, i);
      if (i >= piece_inputs)
        fact_of(f, input)->read_whole = true;
      else if (has_pieces(input))
        connect(f, input, is_store(node) ? ged_input(node, 0) : node->outputs);
    }
  }
}

static void shard(const finder_t *f, const ged_node_t *variable) {
  ged_map_put(f->sharded, f->arena, variable->origin.name, &variable->outputs->type);
}

/* A subgraph only reads variables, and all of each. One that is never assigned is a frozen weight.
 */
static void find_readers(const finder_t *f, const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      find_readers(f, node->subgraphs[i]);
    if (node->op != GED_OP_VARIABLE || !may_shard(node->outputs)) continue;
    const ged_node_t *own = ged_map_get(&f->graph->variables, node->origin.name);
    if (own && own != node) fact_of(f, own->outputs)->read_whole = true;
    if (f->level == GED_SHARD_WEIGHT && !(own && fact_of(f, own->outputs)->assigned))
      shard(f, node);
  }
}

static void describe_updates(const finder_t *f) {
  GED_EACH_NODE (&f->graph->root, node) {
    bool within = node->op == GED_OP_VARIABLE || node->op == GED_OP_CONST ||
                  (is_piecewise(node) && f->roles[node->outputs->id].in_pieces);
    for (uint32_t i = 0; i < node->output_count && !within; i++)
      update_of(f, &node->outputs[i])->has_gradient |= has_pieces(&node->outputs[i]);
    if (!is_store(node)) continue;
    const ged_value_t *variable = ged_input(node, 0);
    if (fact_of(f, variable)->read_whole)
      update_of(f, variable)->has_weight |= f->roles[ged_input(node, 1)->id].in_pieces;
    else
      update_of(f, variable)->has_state = true;
  }
}

static bool is_sharded_update(const finder_t *f, const ged_value_t *value) {
  const fact_t *update = update_of(f, value);
  return update->has_weight && update->has_gradient &&
         (update->has_state || f->level >= GED_SHARD_GRADIENT);
}

static void keep_sharded_updates(const finder_t *f) {
  GED_EACH_NODE (&f->graph->root, node) {
    if (node->output_count != 1) continue;
    const fact_t *fact = fact_of(f, node->outputs);
    if (!is_sharded_update(f, node->outputs))
      f->roles[node->outputs->id] = (ged_role_t){0};
    else if (fact->assigned && (!fact->read_whole || f->level == GED_SHARD_WEIGHT))
      shard(f, node);
  }
}

const ged_role_t *ged_find_roles(const ged_graph_t *graph, ged_shard_t level, ged_map_t *sharded,
                                 ged_arena_t *arena) {
  finder_t f = {graph,
                level,
                sharded,
                arena,
                GED_NEW(arena, fact_t, graph->value_ids),
                GED_NEW(arena, ged_role_t, graph->value_ids)};
  find_alike(&f);
  find_readers(&f, graph);
  find_updates(&f);
  describe_updates(&f);
  keep_sharded_updates(&f);
  return f.roles;
}
