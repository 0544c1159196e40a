#include "core/ir/accumulation.h"
#include "passes/distribute/zero_redundancy/sharder.h"

typedef struct {
  ged_graph_t *graph;
  const ged_replicas_t *replicas;
  const ged_shard_role_t
      *roles; /* By the id of a value that was there before, as are the shards. */
  ged_value_t **shards;
  uint32_t value_ids;
} sharder_t;

static bool is_sharded(const sharder_t *s, const ged_value_t *value) {
  return value->producer->op == GED_OP_VARIABLE &&
         ged_map_get(&s->replicas->sharded, value->producer->origin.name);
}

static ged_shard_role_t role_of(const sharder_t *s, const ged_value_t *value) {
  return value->id < s->value_ids ? s->roles[value->id] : (ged_shard_role_t){0};
}

/* What was computed whole is sliced at once, so that the rest of it can be freed. */
static ged_value_t *shard_of(sharder_t *s, ged_builder_t *b, ged_value_t *value) {
  if (ged_type_elements(&value->type) == 1) return ged_emit_reshape(b, value, NULL, 0);
  ged_value_t **shard = &s->shards[value->id];
  if (*shard) return *shard;
  ged_node_t *producer = value->producer, *before = b->before;
  if (is_sharded(s, value) || !ged_op_is(producer->op, GED_BOUNDARY)) b->before = producer->next;
  *shard = is_sharded(s, value) ? ged_emit_shard_variable(b, producer, s->replicas)
                                : ged_emit_own_shard(b, value, s->replicas);
  b->before = before;
  return *shard;
}

static ged_value_t *compute_shard(sharder_t *s, ged_builder_t *b, const ged_node_t *node) {
  if (node->op == GED_OP_ALL_REDUCE)
    return ged_emit_reduce_scatter(b, ged_input(node, 0), s->replicas);
  ged_value_t *inputs[GED_MAX_INPUTS] = {0};
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = shard_of(s, b, ged_input(node, i));
  if (ged_ops[node->op].view) return *inputs;
  if (node->op == GED_OP_LOOP_SUM) return ged_emit_loop_op(b, node->op, inputs, node->input_count);
  return ged_emit(b, node->op, inputs, node->input_count, node->attrs);
}

static void sum_shards(sharder_t *s, ged_builder_t *b, ged_node_t *node) {
  const ged_type_t *type = &node->outputs->type;
  ged_value_t *x = ged_input(node, 0);
  ged_value_t *sum =
      ged_emit_sum_of_shards(b, shard_of(s, b, x), ged_type_elements(&x->type), s->replicas);
  sum = ged_emit_reshape(b, ged_emit_cast(b, sum, type->dtype), type->dims, (size_t)type->rank);
  if (sum) ged_replace_uses(node->outputs, sum);
}

static void assign(sharder_t *s, ged_builder_t *b, ged_node_t *node) {
  ged_value_t *variable = ged_input(node, 0), *value = ged_input(node, 1);
  if (is_sharded(s, variable)) {
    variable = shard_of(s, b, variable);
    value = shard_of(s, b, value);
  } else if (role_of(s, value).in_shards) {
    value = ged_emit_all_gather(b, ged_emit_gather_operand(b, shard_of(s, b, value)), &value->type,
                                s->replicas);
  }
  if (b->status) return;
  ged_use_set(&node->inputs[0], variable);
  ged_use_set(&node->inputs[1], value);
}

static ged_status_t shard_node(sharder_t *s, ged_node_t *node) {
  ged_builder_t b = ged_builder_before(s->graph, node);
  ged_shard_role_t role = node->output_count ? role_of(s, node->outputs) : (ged_shard_role_t){0};
  if (node->op == GED_OP_ASSIGN) assign(s, &b, node);
  if (role.summed) sum_shards(s, &b, node);
  if (role.in_shards) {
    ged_value_t *shard = s->shards[node->outputs->id] = compute_shard(s, &b, node);
    if (shard && !shard->name) shard->name = node->outputs->name;
  }
  return ged_status_wrap(ged_builder_finish(&b), "node \"%s\"", node->origin.name);
}

static ged_status_t shard_graph(sharder_t *s, ged_arena_t *scratch) {
  s->value_ids = s->graph->value_ids;
  s->shards = GED_NEW(scratch, ged_value_t *, s->value_ids);
  GED_EACH_NODE (&s->graph->root, node) GED_TRY(shard_node(s, node));
  GED_EACH_NODE_REVERSED (&s->graph->root, node) {
    ged_shard_role_t role = node->output_count ? role_of(s, node->outputs) : (ged_shard_role_t){0};
    if (role.in_shards || role.summed) ged_node_erase(node);
  }
  if (s->replicas->deployment->micro_batches > 1) GED_TRY(ged_scatter_loop_sums(s->graph, scratch));
  return ged_gather_on_use(s->graph, s->replicas, scratch);
}

static bool has_work_in_shards(const ged_graph_t *graph, const ged_shard_role_t *roles) {
  for (uint32_t id = 0; id < graph->value_ids; id++)
    if (roles[id].in_shards) return true;
  return false;
}

static ged_status_t refuse(bool has_variables, ged_shard_t level) {
  if (!has_variables)
    return ged_invalid("there is nothing to shard: the graph has no variables, and every rank is "
                       "given or returns all of its other parameters");
  if (level == GED_SHARD_STATE)
    return ged_invalid("there is nothing to shard: no optimiser keeps state, in a variable that "
                       "only a weight's update reads. For plain SGD, shard gradients or weights");
  return ged_invalid("there is nothing to shard: no weight is updated element by element from a "
                     "gradient");
}

typedef GED_VEC(ged_graph_t *) graphs_t;

/* Lists the graphs that hold the work: each class's, or under cut all their branches. */
static ged_status_t list_graphs(const ged_deployment_t *deployment, size_t gears,
                                ged_arena_t *arena, graphs_t *out) {
  for (size_t i = 0; i < deployment->classes.size * gears; i++) {
    ged_graph_t *graph = deployment->classes.data[i / gears].graphs[i % gears];
    const ged_node_t *choice = deployment->cut == GED_CUT_ALL ? ged_case_of_cuts(graph) : NULL;
    if (!choice) GED_PUSH(arena, out, graph);
    for (size_t j = 0; choice && choice->subgraphs[j]; j++) {
      GED_TRY(ged_move_assignments_in(choice, choice->subgraphs[j]));
      GED_PUSH(arena, out, choice->subgraphs[j]);
    }
  }
  return GED_OK;
}

/* A variable that one graph shards, all do. */
static ged_status_t shard_among(ged_replicas_t *replicas, const graphs_t *graphs, ged_shard_t level,
                                ged_arena_t *arena, bool *has_work) {
  sharder_t *sharders = GED_NEW(arena, sharder_t, graphs->size);
  for (size_t i = 0; i < graphs->size; i++) {
    ged_graph_t *graph = graphs->data[i];
    sharders[i] = (sharder_t){graph, replicas, ged_find_shard_roles(graph, level, replicas, arena)};
    *has_work |= has_work_in_shards(graph, sharders[i].roles);
  }
  for (size_t i = 0; i < graphs->size; i++) {
    ged_arena_t scratch = {.budget = arena->budget};
    ged_status_t status = shard_graph(&sharders[i], &scratch);
    ged_arena_clear(&scratch);
    GED_TRY(status);
    GED_TRY(ged_graph_poll(graphs->data[i]));
  }
  return GED_OK;
}

static ged_replicas_t replicas_along(ged_deployment_t *deployment, unsigned axes) {
  return (ged_replicas_t){deployment, axes, ged_mesh_size(&deployment->mesh, axes),
                          ged_mesh_group(&deployment->mesh, axes)};
}

ged_status_t ged_shard(ged_deployment_t *deployment, size_t gears, ged_shard_t level,
                       ged_arena_t *arena) {
  ged_replicas_t most = replicas_along(deployment, GED_REPLICA_AXES),
                 of_experts = replicas_along(deployment, most.axes & ~(1U << GED_AXIS_EXPERT));
  if (most.count == 1)
    return ged_invalid("shard needs at least 2 devices that share a batch, a sequence or an image");
  graphs_t graphs = {0};
  GED_TRY(list_graphs(deployment, gears, arena, &graphs));
  bool has_work = false, has_variables = false;
  for (size_t i = 0; i < graphs.size; i++) has_variables |= graphs.data[i]->variables.size > 0;
  GED_TRY(shard_among(&most, &graphs, level, arena, &has_work));
  if (of_experts.count > 1 && of_experts.count < most.count)
    GED_TRY(shard_among(&of_experts, &graphs, level, arena, &has_work));
  if (!has_work && deployment->sharded.size == 0) return refuse(has_variables, level);
  for (size_t gear = 0; gear < gears && deployment->cut == GED_CUT_ALL; gear++)
    GED_TRY(ged_move_assignments_out(deployment->classes.data->graphs[gear], &most, arena));
  return GED_OK;
}
