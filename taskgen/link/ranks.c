#include "taskgen/link/ranks.h"

#include "core/base/proto.h"
#include "core/plan/statistics.h"

#define CLONE(arena, message) ged_arena_copy(arena, message, sizeof *(message))
#define CLONE_LIST(arena, list, count) ged_arena_copy(arena, list, (count) * sizeof *(list))

/* A port of the whole plan, in a list of its own that may be changed. */
static Ged__V1__TensorInfo **own_port(Ged__V1__Plan *whole, size_t port, ged_arena_t *arena) {
  if (port < whole->n_inputs) return &whole->inputs[port];
  Ged__V1__PlanQueue **queue = whole->queues;
  for (port -= whole->n_inputs; port >= (*queue)->n_tensors; queue++) port -= (*queue)->n_tensors;
  *queue = CLONE(arena, *queue);
  (*queue)->tensors = CLONE_LIST(arena, (*queue)->tensors, (*queue)->n_tensors);
  return &(*queue)->tensors[port];
}

static void restore_shared_ports(const ged_deployment_t *deployment, Ged__V1__Plan *whole,
                                 ged_arena_t *arena) {
  Ged__V1__Deployment *message = whole->deployment;
  whole->inputs = CLONE_LIST(arena, whole->inputs, whole->n_inputs);
  whole->queues = CLONE_LIST(arena, whole->queues, whole->n_queues);
  message->shared = GED_NEW(arena, Ged__V1__SharedPort *, deployment->ports.size);
  for (size_t i = 0; i < deployment->ports.size; i++) {
    const ged_split_port_t *port = &deployment->ports.data[i];
    Ged__V1__SharedPort shared = GED__V1__SHARED_PORT__INIT;
    shared.port = port->port;
    shared.axis = (uint32_t)port->axis;
    message->shared[message->n_shared++] = CLONE(arena, &shared);
    Ged__V1__TensorInfo **info = own_port(whole, port->port, arena);
    *info = CLONE(arena, *info);
    (*info)->dims = CLONE_LIST(arena, (*info)->dims, (*info)->n_dims);
    (*info)->dims[port->axis] = port->extent * port->run;
  }
}

static bool is_new(ged_map_t *names, ged_arena_t *arena, const char *name) {
  if (ged_map_get(names, name)) return false;
  ged_map_put(names, arena, name, names);
  return true;
}

/* The whole plan has whatever weight or variable any class has. */
static void unite_state(Ged__V1__Plan *whole, Ged__V1__Plan *const *plans, size_t count,
                        ged_arena_t *arena) {
  GED_VEC(Ged__V1__TensorInfo *) weights = {0};
  GED_VEC(Ged__V1__PlanVariable *) variables = {0};
  ged_map_t weight_names = {0}, variable_names = {0};
  for (Ged__V1__Plan *const *plan = plans; plan < plans + count; plan++) {
    for (size_t i = 0; i < (*plan)->n_weights; i++)
      if (is_new(&weight_names, arena, (*plan)->weights[i]->name))
        GED_PUSH(arena, &weights, (*plan)->weights[i]);
    for (size_t i = 0; i < (*plan)->n_variables; i++)
      if (is_new(&variable_names, arena, (*plan)->variables[i]->info->name))
        GED_PUSH(arena, &variables, (*plan)->variables[i]);
    if ((*plan)->weight_bytes > whole->weight_bytes) whole->weight_bytes = (*plan)->weight_bytes;
  }
  whole->weights = weights.data;
  whole->n_weights = weights.size;
  whole->variables = variables.data;
  whole->n_variables = variables.size;
}

static Ged__V1__TensorInfo *with_shape(const Ged__V1__TensorInfo *info, const ged_type_t *type,
                                       ged_arena_t *arena) {
  Ged__V1__TensorInfo *copy = CLONE(arena, info);
  copy->n_dims = (size_t)type->rank;
  copy->dims = CLONE_LIST(arena, type->dims, copy->n_dims);
  return copy;
}

static Ged__V1__SplitTensor *describe_splits(const ged_split_tensor_t *tensor, ged_arena_t *arena) {
  Ged__V1__SplitTensor *message = ged_message_new(arena, &ged__v1__split_tensor__descriptor);
  message->name = (char *)tensor->name;
  message->splits = GED_NEW(arena, Ged__V1__Split *, tensor->count);
  for (int i = 0; i < tensor->count; i++) {
    Ged__V1__Split *split = ged_message_new(arena, &ged__v1__split__descriptor);
    split->axis = (Ged__V1__MeshAxis)(tensor->splits[i].axis + 1);
    split->outer = (uint64_t)tensor->splits[i].outer;
    message->splits[message->n_splits++] = split;
  }
  return message;
}

/* The classes have blocks of a split weight, and the whole plan lists its whole type. */
static void restore_weights(const ged_deployment_t *deployment, Ged__V1__Plan *whole,
                            ged_arena_t *arena) {
  Ged__V1__Deployment *message = whole->deployment;
  message->split_weights = GED_NEW(arena, Ged__V1__SplitTensor *, deployment->model.weights.size);
  for (size_t i = 0; i < whole->n_weights; i++) {
    const ged_split_tensor_t *split =
        ged_map_get(&deployment->model.weights, whole->weights[i]->name);
    if (!split) continue;
    whole->weights[i] = with_shape(whole->weights[i], &split->whole, arena);
    message->split_weights[message->n_split_weights++] = describe_splits(split, arena);
  }
}

/* The same for variables, of which the classes may have blocks, shards, or shards of blocks. */
static void restore_variables(const ged_deployment_t *deployment, Ged__V1__Plan *whole,
                              Ged__V1__Plan *const *plans, ged_arena_t *arena) {
  Ged__V1__Deployment *message = whole->deployment;
  message->split_variables =
      GED_NEW(arena, Ged__V1__SplitTensor *, deployment->model.variables.size);
  for (size_t i = 0; i < whole->n_variables; i++) {
    const char *name = whole->variables[i]->info->name;
    const ged_split_tensor_t *split = ged_map_get(&deployment->model.variables, name);
    const ged_type_t *type = split ? &split->whole : ged_map_get(&deployment->sharded, name);
    if (!type) continue;
    whole->variables[i] = CLONE(arena, whole->variables[i]);
    whole->variables[i]->info = with_shape(whole->variables[i]->info, type, arena);
    if (split)
      message->split_variables[message->n_split_variables++] = describe_splits(split, arena);
  }
  for (Ged__V1__Plan *const *plan = plans; plan < plans + deployment->classes.size; plan++)
    for (size_t i = 0; i < (*plan)->n_variables; i++) {
      Ged__V1__PlanVariable *variable = (*plan)->variables[i];
      variable->sharded = ged_map_get(&deployment->sharded, variable->info->name) != NULL;
    }
}

static void add_statistics(Ged__V1__RankClass *rank_class, const ged_target_t *target,
                           int64_t replicas) {
  const Ged__V1__Plan *plan = rank_class->plan;
  ged_step_statistics_t step = ged_step_statistics(plan, replicas);
  rank_class->memory_bytes = ged_plan_device_bytes(plan, target);
  rank_class->variable_bytes = ged_plan_variable_bytes(plan, false);
  rank_class->swapped_bytes = ged_plan_swapped_bytes(plan);
  rank_class->traffic_bytes = step.traffic_bytes;
  rank_class->modelled_compute_ns = step.compute_ns;
  rank_class->modelled_traffic_ns = step.traffic_ns;
  rank_class->modelled_step_ns = step.step_ns;
  rank_class->collectives = (uint32_t)ged_min((int64_t)step.collectives, UINT32_MAX);
}

static void add_classes(Ged__V1__Plan *whole, Ged__V1__Plan *const *plans, size_t count,
                        const ged_target_t *target, ged_arena_t *arena) {
  Ged__V1__Deployment *message = whole->deployment;
  GED_VEC(Ged__V1__Program *) programs = {0};
  message->classes = GED_NEW(arena, Ged__V1__RankClass *, count);
  for (; message->n_classes < count; message->n_classes++) {
    Ged__V1__RankClass rank_class = GED__V1__RANK_CLASS__INIT;
    Ged__V1__Plan *plan = rank_class.plan = plans[message->n_classes];
    rank_class.first_program = (uint32_t)programs.size;
    rank_class.program_count = (uint32_t)plan->n_programs;
    for (size_t i = 0; i < plan->n_programs; i++) GED_PUSH(arena, &programs, plan->programs[i]);
    add_statistics(&rank_class, target, message->replicas);
    plan->n_programs = 0;
    message->classes[message->n_classes] = CLONE(arena, &rank_class);
  }
  whole->programs = programs.data;
  whole->n_programs = programs.size;
}

static Ged__V1__Rank *describe_rank(const ged_deployment_t *deployment, int64_t number,
                                    size_t rank_class, ged_arena_t *arena) {
  Ged__V1__Rank rank = GED__V1__RANK__INIT;
  rank.device = (uint32_t)number;
  rank.rank_class = (uint32_t)rank_class;
  rank.returns_results = number == 0;
  rank.rows = GED_NEW(arena, Ged__V1__Rows *, deployment->ports.size);
  for (; rank.n_rows < deployment->ports.size; rank.n_rows++) {
    const ged_split_port_t *port = &deployment->ports.data[rank.n_rows];
    ged_rows_t share = ged_mesh_fed_rows(&deployment->mesh, port->extent * port->run,
                                         number % ged_mesh_size(&deployment->mesh, GED_ALL_AXES));
    Ged__V1__Rows rows = GED__V1__ROWS__INIT;
    rows.first = share.first;
    rows.count = ged_rows_count(NULL, share);
    rank.rows[rank.n_rows] = CLONE(arena, &rows);
  }
  return CLONE(arena, &rank);
}

static void add_ranks(const ged_deployment_t *deployment, int64_t devices,
                      Ged__V1__Deployment *message, ged_arena_t *arena) {
  message->ranks = GED_NEW(arena, Ged__V1__Rank *, devices);
  for (size_t next = 0; (int64_t)message->n_ranks < devices; message->n_ranks++) {
    int64_t number = (int64_t)message->n_ranks;
    next += next < deployment->classes.size && ged_first_rank(deployment, next) == number;
    message->ranks[number] = describe_rank(deployment, number, next - 1, arena);
  }
}

Ged__V1__Plan *ged_join_ranks(const ged_deployment_t *deployment, Ged__V1__Plan *const *plans,
                              const ged_options_t *options, ged_arena_t *arena) {
  static const Ged__V1__Deployment blank = GED__V1__DEPLOYMENT__INIT;
  Ged__V1__Plan *whole = CLONE(arena, *plans);
  whole->constants.len = whole->n_slots = whole->n_stashes = whole->n_symbols = 0;
  whole->deployment = CLONE(arena, &blank);
  whole->deployment->cut = (Ged__V1__Cut)deployment->cut;
  whole->deployment->reason = (char *)deployment->reason;
  whole->deployment->replicas = (uint32_t)ged_mesh_size(&options->deploy.mesh, GED_ALL_AXES);
  whole->deployment->tensor_parallel = (uint32_t)options->deploy.mesh.sizes[GED_AXIS_TENSOR];
  whole->deployment->context_parallel = (uint32_t)options->deploy.mesh.sizes[GED_AXIS_CONTEXT];
  whole->deployment->expert_parallel = (uint32_t)options->deploy.mesh.sizes[GED_AXIS_EXPERT];
  whole->deployment->virtual_stages = (uint32_t)options->deploy.virtual_stages;
  whole->deployment->micro_batches = (uint32_t)deployment->micro_batches;
  whole->deployment->shard = (char *)ged_shard_words[options->deploy.shard];
  restore_shared_ports(deployment, whole, arena);
  unite_state(whole, plans, deployment->classes.size, arena);
  restore_weights(deployment, whole, arena);
  restore_variables(deployment, whole, plans, arena);
  add_classes(whole, plans, deployment->classes.size, options->target, arena);
  add_ranks(deployment, options->deploy.devices, whole->deployment, arena);
  return whole;
}
