/* Tells weights from optimiser state, by the graph alone.
 *
 * An *update* is connected work that goes element by element, and whose results are only assigned
 * or summed up. Of the variables that it assigns, those that other work reads too are *weights*,
 * and the others *state*. It is an optimiser's if it computes a weight from a gradient, that is,
 * from more than variables and constants. So running statistics and counters are left alone. */
#include "passes/distribute/zero_redundancy/sharder.h"

typedef struct value_info {
  bool replicated;         /* It is surely the same on all replicas. */
  bool read_whole;         /* Something outside the updates reads it. */
  bool assigned;           /* For a variable. */
  struct value_info *link; /* Union-find over updates: the parent, or NULL in the root... */
  bool has_weight, has_state, has_gradient; /* ...which alone has these... */
  bool has_stranger; /* ...and this: it assigns a variable that has other replicas. */
} value_info_t;

typedef struct {
  const ged_graph_t *graph;
  ged_shard_t level;
  ged_replicas_t *replicas;
  ged_arena_t *arena;
  value_info_t *infos; /* By value id, as are the roles. */
  ged_shard_role_t *roles;
} finder_t;

static value_info_t *info_of(const finder_t *f, const ged_value_t *value) {
  return &f->infos[value->id];
}

static value_info_t *update_of(const finder_t *f, const ged_value_t *value) {
  value_info_t *value_info = info_of(f, value);
  for (; value_info->link; value_info = value_info->link)
    if (value_info->link->link) value_info->link = value_info->link->link;
  return value_info;
}

static void connect(const finder_t *f, const ged_value_t *a, const ged_value_t *b) {
  value_info_t *one = update_of(f, a), *other = update_of(f, b);
  if (one != other) one->link = other;
}

static bool has_shards(const ged_value_t *value) {
  return ged_type_known(&value->type) && ged_type_elements(&value->type) > 1;
}

static bool may_shard(const ged_value_t *value) {
  return has_shards(value) && ged_dtype_in(value->type.dtype, GED_FLOATS);
}

static bool is_store(const ged_node_t *node) {
  return node->op == GED_OP_ASSIGN && may_shard(ged_input(node, 0));
}

/* Whether the node gives a shard from shards and scalars. Padding must not fail the run. */
static bool is_shardwise(const ged_node_t *node) {
  ged_opcode_t op = node->op;
  if (!ged_op_is(op, GED_ELEMENTWISE) && op != GED_OP_RESHAPE && op != GED_OP_IDENTITY &&
      op != GED_OP_LOOP_SUM)
    return false;
  if (ged_node_pinned(node) || !has_shards(node->outputs)) return false;
  for (uint32_t i = 0; i < node->input_count; i++) {
    int64_t count = ged_type_elements(&ged_input(node, i)->type);
    if (count != 1 && count != ged_type_elements(&node->outputs->type)) return false;
  }
  bool divides = op == GED_OP_DIV || op == GED_OP_MOD || op == GED_OP_FMOD || op == GED_OP_POW;
  return !divides || may_shard(node->outputs);
}

/* What is assigned is the same on all replicas, and so is what it comes from; then also what comes
 * from those alone. */
static void find_replicated(const finder_t *f) {
  GED_EACH_NODE_REVERSED (&f->graph->root, node) {
    if (is_store(node)) info_of(f, ged_input(node, 0))->assigned = true;
    if (!is_store(node) && !(is_shardwise(node) && info_of(f, node->outputs)->replicated)) continue;
    for (uint32_t i = 0; i < node->input_count; i++)
      info_of(f, ged_input(node, i))->replicated = true;
  }
  GED_EACH_NODE (&f->graph->root, node) {
    bool replicated = is_shardwise(node);
    for (uint32_t i = 0; replicated && i < node->input_count; i++) {
      const ged_value_t *input = ged_input(node, i);
      replicated =
          has_shards(input) ? info_of(f, input)->replicated : input->producer->op == GED_OP_CONST;
    }
    if (replicated) info_of(f, node->outputs)->replicated = true;
  }
}

static bool is_total(const finder_t *f, const ged_node_t *node) {
  return node->op == GED_OP_REDUCE_SUM && !ged_node_pinned(node) &&
         ged_type_elements(&node->outputs->type) == 1 && may_shard(ged_input(node, 0)) &&
         info_of(f, ged_input(node, 0))->replicated;
}

/* A gradient may be a sum over other ranks too, as a norm's is under tensor parallelism. */
static bool sums_over_replicas(const finder_t *f, const ged_node_t *sum) {
  ged_rank_group_t group = ged_rank_group_of(sum->op, sum->attrs);
  return ged_same_rank_group(&group, &f->replicas->group);
}

/* Gives a node its role, once all its readers have theirs. True if it needs only shards. */
static bool takes_shards(const finder_t *f, const ged_node_t *node) {
  if (is_store(node)) return true;
  if (node->output_count != 1) return false;
  ged_shard_role_t *role = &f->roles[node->outputs->id];
  const value_info_t *value_info = info_of(f, node->outputs);
  bool scatters = node->op == GED_OP_ALL_REDUCE && f->level >= GED_SHARD_GRADIENT &&
                  !ged_node_pinned(node) && has_shards(node->outputs) &&
                  sums_over_replicas(f, node);
  role->in_shards =
      value_info->replicated && !value_info->read_whole && (scatters || is_shardwise(node));
  role->summed = is_total(f, node);
  return role->summed || (role->in_shards && !scatters);
}

static void find_updates(const finder_t *f) {
  GED_EACH_NODE_REVERSED (&f->graph->root, node) {
    uint32_t shard_inputs = takes_shards(f, node) ? node->input_count : 0;
    for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
      const ged_value_t *input = ged_input(node, i);
      if (i >= shard_inputs)
        info_of(f, input)->read_whole = true;
      else if (has_shards(input))
        connect(f, input, is_store(node) ? ged_input(node, 0) : node->outputs);
    }
  }
}

static bool has_these_replicas(const finder_t *f, const ged_node_t *variable) {
  return ged_replica_axes(&f->replicas->deployment->model, variable->origin.name) ==
         f->replicas->axes;
}

static void mark_sharded(const finder_t *f, const ged_node_t *variable) {
  const char *name = variable->origin.name;
  if (!has_these_replicas(f, variable)) return;
  ged_map_put(&f->replicas->sharded, f->arena, name, &variable->outputs->type);
  ged_map_put(&f->replicas->deployment->sharded, f->arena, name, &variable->outputs->type);
}

/* A subgraph only reads variables, and all of each. One that is never assigned is a frozen weight.
 */
static void find_readers(const finder_t *f, const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      find_readers(f, node->subgraphs[i]);
    if (node->op != GED_OP_VARIABLE || !may_shard(node->outputs)) continue;
    const ged_node_t *own = ged_map_get(&f->graph->variables, node->origin.name);
    if (own && own != node) info_of(f, own->outputs)->read_whole = true;
    if (f->level == GED_SHARD_WEIGHT && !(own && info_of(f, own->outputs)->assigned))
      mark_sharded(f, node);
  }
}

static void describe_updates(const finder_t *f) {
  GED_EACH_NODE (&f->graph->root, node) {
    bool within = node->op == GED_OP_VARIABLE || node->op == GED_OP_CONST ||
                  (is_shardwise(node) && f->roles[node->outputs->id].in_shards);
    for (uint32_t i = 0; i < node->output_count && !within; i++)
      update_of(f, &node->outputs[i])->has_gradient |= has_shards(&node->outputs[i]);
    if (!is_store(node)) continue;
    const ged_value_t *variable = ged_input(node, 0);
    update_of(f, variable)->has_stranger |= !has_these_replicas(f, variable->producer);
    if (info_of(f, variable)->read_whole)
      update_of(f, variable)->has_weight |= f->roles[ged_input(node, 1)->id].in_shards;
    else
      update_of(f, variable)->has_state = true;
  }
}

static bool is_sharded_update(const finder_t *f, const ged_value_t *value) {
  const value_info_t *update = update_of(f, value);
  return update->has_weight && update->has_gradient && !update->has_stranger &&
         (update->has_state || f->level >= GED_SHARD_GRADIENT);
}

static void keep_sharded_updates(const finder_t *f) {
  GED_EACH_NODE (&f->graph->root, node) {
    if (node->output_count != 1) continue;
    const value_info_t *value_info = info_of(f, node->outputs);
    if (!is_sharded_update(f, node->outputs))
      f->roles[node->outputs->id] = (ged_shard_role_t){0};
    else if (value_info->assigned && (!value_info->read_whole || f->level == GED_SHARD_WEIGHT))
      mark_sharded(f, node);
  }
}

const ged_shard_role_t *ged_find_shard_roles(const ged_graph_t *graph, ged_shard_t level,
                                             ged_replicas_t *replicas, ged_arena_t *arena) {
  finder_t f = {graph,
                level,
                replicas,
                arena,
                GED_NEW(arena, value_info_t, graph->value_ids),
                GED_NEW(arena, ged_shard_role_t, graph->value_ids)};
  find_replicated(&f);
  find_readers(&f, graph);
  find_updates(&f);
  describe_updates(&f);
  keep_sharded_updates(&f);
  return f.roles;
}
