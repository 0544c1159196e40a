/* Checks that each rank's tensors are the whole plan's, or its rows, blocks or shards of them. */
#include <inttypes.h>

#include "core/plan/blocks.h"
#include "core/plan/ranks.h"
#include "core/plan/tensor_info.h"
#include "core/verify/verifier.h"

typedef struct {
  const Ged__V1__PlanVariable *whole;
  bool held;
  /* The last class that leads a stage and has a piece of it, counted from 1, and that piece. */
  size_t leader;
  const Ged__V1__PlanVariable *piece;
} variable_t;

typedef struct {
  const Ged__V1__Plan *whole;
  ged_arena_t *scratch;
  Ged__V1__TensorInfo **ports; /* The inputs, and then all queues' tensors. */
  size_t port_count;
  size_t *shared; /* By port: its place in the list of shared ones, from 1, or 0. */
  ged_mesh_t mesh;
  ged_map_t weights, variables;
  ged_map_t split_weights, split_variables;
  size_t leader_pieces; /* How many the latest class has that leads a stage. */
} checker_t;

static Ged__V1__TensorInfo **list_ports(const Ged__V1__Plan *plan, ged_arena_t *scratch) {
  GED_VEC(Ged__V1__TensorInfo *) ports = {0};
  for (size_t i = 0; i < plan->n_inputs; i++) GED_PUSH(scratch, &ports, plan->inputs[i]);
  for (size_t i = 0; i < plan->n_queues; i++)
    for (size_t j = 0; j < plan->queues[i]->n_tensors; j++)
      GED_PUSH(scratch, &ports, plan->queues[i]->tensors[j]);
  return ports.data;
}

static ged_status_t expect_type(const Ged__V1__TensorInfo *own, const char *name,
                                ged_type_t wanted) {
  ged_type_t type = ged_tensor_info_type(own);
  if (strcmp(own->name, name) == 0 && ged_same_type(&type, &wanted)) return GED_OK;
  return ged_invalid("it has \"%s\" %s in place of \"%s\" %s", own->name, GED_TYPE_TEXT(&type),
                     name, GED_TYPE_TEXT(&wanted));
}

static ged_status_t expect_same(Ged__V1__TensorInfo *const *own, Ged__V1__TensorInfo *const *whole,
                                size_t count) {
  for (size_t i = 0; i < count; i++)
    GED_TRY(expect_type(own[i], whole[i]->name, ged_tensor_info_type(whole[i])));
  return GED_OK;
}

static ged_status_t list_shared(checker_t *c) {
  const Ged__V1__Deployment *deployment = c->whole->deployment;
  for (size_t i = 0; i < deployment->n_shared; i++) {
    const Ged__V1__SharedPort *shared = deployment->shared[i];
    if (shared->port >= c->port_count || c->shared[shared->port] || c->whole->n_gears ||
        shared->axis >= c->ports[shared->port]->n_dims ||
        c->ports[shared->port]->dims[shared->axis] < 0 ||
        c->ports[shared->port]->dims[shared->axis] % c->mesh.sizes[GED_AXIS_EXPERT])
      return ged_invalid("axis %u of tensor %u cannot be shared", shared->axis, shared->port);
    c->shared[shared->port] = i + 1;
  }
  return GED_OK;
}

/* `ports` are those of its class. */
static ged_status_t check_rows(const checker_t *c, uint32_t number, Ged__V1__TensorInfo **ports) {
  const Ged__V1__Deployment *deployment = c->whole->deployment;
  const Ged__V1__Rank *rank = deployment->ranks[number];
  if (rank->n_rows != deployment->n_shared) return ged_invalid("it lacks rows, or has too many");
  for (size_t i = 0; i < rank->n_rows; i++) {
    const Ged__V1__SharedPort *shared = deployment->shared[i];
    const Ged__V1__TensorInfo *whole = c->ports[shared->port];
    ged_type_t type = ged_tensor_info_type(whole);
    ged_rows_t rows =
        ged_mesh_fed_rows(&c->mesh, type.dims[shared->axis], number % deployment->replicas);
    type.dims[shared->axis] = rows.end - rows.first;
    if (rank->rows[i]->first != rows.first || rank->rows[i]->count != rows.end - rows.first)
      return ged_invalid("its share of \"%s\" is rows %" PRId64 " up to %" PRId64, whole->name,
                         rows.first, rows.end);
    GED_TRY(expect_type(ports[shared->port], whole->name, type));
  }
  return GED_OK;
}

static ged_status_t check_outputs(const Ged__V1__Plan *whole, const Ged__V1__Plan *plan) {
  if (plan->n_outputs != whole->n_outputs) return ged_invalid("it does not return all results");
  for (size_t i = 0; i < whole->n_gears; i++)
    GED_TRY(expect_same(plan->gears[i]->outputs, whole->gears[i]->outputs, whole->n_outputs));
  return expect_same(plan->outputs, whole->outputs, whole->n_outputs);
}

static bool same_counts(const Ged__V1__Plan *whole, const Ged__V1__Plan *plan) {
  bool same = plan->n_inputs == whole->n_inputs && plan->n_queues == whole->n_queues &&
              plan->n_gears == whole->n_gears;
  for (size_t i = 0; same && i < plan->n_queues; i++)
    same = plan->queues[i]->n_tensors == whole->queues[i]->n_tensors &&
           strcmp(plan->queues[i]->name, whole->queues[i]->name) == 0;
  return same;
}

static ged_status_t check_ports(const checker_t *c, const Ged__V1__Plan *plan,
                                ged_rank_span_t span) {
  if (!same_counts(c->whole, plan))
    return ged_invalid("its inputs, queues or gears are not the whole plan's");
  Ged__V1__TensorInfo **ports = list_ports(plan, c->scratch);
  for (size_t i = 0; i < c->port_count; i++)
    if (!c->shared[i]) GED_TRY(expect_same(&ports[i], &c->ports[i], 1));
  for (size_t i = 0; i < plan->n_gears; i++)
    GED_TRY(expect_same(plan->gears[i]->inputs, c->whole->gears[i]->inputs, c->port_count));
  for (uint32_t rank = span.first; rank < span.end; rank++) {
    GED_TRY(ged_status_wrap(check_rows(c, rank, ports), "rank %u", rank));
    if (c->whole->deployment->ranks[rank]->returns_results) GED_TRY(check_outputs(c->whole, plan));
  }
  return GED_OK;
}

/* `whole` is NULL if the plan has no tensor of the split's name. */
static ged_status_t add_split(const checker_t *c, Ged__V1__SplitTensor *split,
                              const Ged__V1__TensorInfo *whole, ged_map_t *splits) {
  if (!whole || ged_map_get(splits, split->name))
    return ged_invalid("it splits \"%s\" twice, or has no such tensor", split->name);
  ged_map_put(splits, c->scratch, split->name, split);
  ged_type_t type = ged_tensor_info_type(whole);
  return ged_status_wrap(ged_split_check(split, &c->mesh, ged_type_elements(&type)),
                         "the blocks of \"%s\"", split->name);
}

static ged_status_t list_splits(checker_t *c) {
  const Ged__V1__Deployment *deployment = c->whole->deployment;
  for (size_t i = 0; i < deployment->n_split_weights; i++) {
    Ged__V1__SplitTensor *split = deployment->split_weights[i];
    GED_TRY(add_split(c, split, ged_map_get(&c->weights, split->name), &c->split_weights));
  }
  for (size_t i = 0; i < deployment->n_split_variables; i++) {
    Ged__V1__SplitTensor *split = deployment->split_variables[i];
    const variable_t *variable = ged_map_get(&c->variables, split->name);
    GED_TRY(add_split(c, split, variable ? variable->whole->info : NULL, &c->split_variables));
  }
  return GED_OK;
}

/* A block is its elements in row-major order, so any shape of that many will do. */
static ged_status_t check_block(const checker_t *c, Ged__V1__TensorInfo *own,
                                Ged__V1__TensorInfo *whole, const Ged__V1__SplitTensor *split) {
  if (!split) return expect_same(&own, &whole, 1);
  if (own->dtype == whole->dtype &&
      ged_tensor_info_bytes(own) ==
          ged_block_of(split, &c->mesh, ged_tensor_info_bytes(whole), 0).bytes)
    return GED_OK;
  return ged_invalid("the blocks of \"%s\" do not make up the whole", whole->name);
}

static ged_status_t check_weights(const checker_t *c, const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_weights; i++) {
    Ged__V1__TensorInfo *whole = ged_map_get(&c->weights, plan->weights[i]->name);
    if (!whole) return ged_invalid("the whole plan has no weight \"%s\"", plan->weights[i]->name);
    GED_TRY(check_block(c, plan->weights[i], whole, ged_map_get(&c->split_weights, whole->name)));
  }
  return GED_OK;
}

/* Its replicas and the axes that split it divide a variable among them. */
static ged_status_t check_shard(const checker_t *c, const Ged__V1__TensorInfo *piece,
                                const Ged__V1__TensorInfo *whole, unsigned splitting) {
  size_t pieces = (size_t)ged_mesh_size(&c->mesh, GED_REPLICA_AXES | splitting);
  if (piece->n_dims == 1 && piece->dtype == whole->dtype &&
      ged_tensor_info_bytes(piece) * pieces >= ged_tensor_info_bytes(whole))
    return GED_OK;
  return ged_invalid("the pieces of \"%s\" do not make up the whole", whole->name);
}

/* What differs along the data axis is whole only if all classes of the stage have their pieces. */
static ged_status_t check_fellows(const Ged__V1__PlanVariable *own, const variable_t *variable,
                                  size_t leader) {
  if (variable->leader == leader + 1 && !variable->piece->sharded == !own->sharded &&
      ged_tensor_info_bytes(variable->piece->info) == ged_tensor_info_bytes(own->info))
    return GED_OK;
  return ged_invalid("its piece of \"%s\" is not like its fellow replicas'", own->info->name);
}

static ged_status_t check_variables(checker_t *c, size_t number, size_t leader) {
  const Ged__V1__Plan *plan = c->whole->deployment->classes[number]->plan;
  size_t pieces = 0;
  for (size_t i = 0; i < plan->n_variables; i++) {
    const Ged__V1__PlanVariable *own = plan->variables[i];
    variable_t *variable = ged_map_get(&c->variables, own->info->name);
    if (!variable) return ged_invalid("the whole plan has no variable \"%s\"", own->info->name);
    if (!own->assigned != !variable->whole->assigned)
      return ged_invalid("it differs from the whole plan in assigning \"%s\"", own->info->name);
    variable->held = true;
    const Ged__V1__SplitTensor *split = ged_map_get(&c->split_variables, own->info->name);
    Ged__V1__TensorInfo *whole = variable->whole->info;
    GED_TRY(own->sharded ? check_shard(c, own->info, whole, ged_split_axes(split))
                         : check_block(c, own->info, whole, split));
    if (!own->sharded && !(ged_split_axes(split) >> GED_AXIS_DATA & 1)) continue;
    pieces++;
    if (number == leader) *variable = (variable_t){variable->whole, true, leader + 1, own};
    GED_TRY(check_fellows(own, variable, leader));
  }
  if (number == leader) c->leader_pieces = pieces;
  return pieces == c->leader_pieces ? GED_OK
                                    : ged_invalid("it lacks pieces that its fellow replicas have");
}

static ged_status_t check_class(checker_t *c, size_t number, ged_rank_span_t span) {
  const Ged__V1__Plan *plan = c->whole->deployment->classes[number]->plan;
  GED_TRY(check_ports(c, plan, span));
  GED_TRY(check_weights(c, plan));
  return check_variables(c, number, span.leader);
}

ged_status_t ged_verify_shards(ged_verifier_t *v, const ged_rank_span_t *spans) {
  const Ged__V1__Plan *whole = v->plan;
  checker_t c = {whole, &v->scratch, list_ports(whole, &v->scratch),
                 whole->n_inputs + v->feeds.size, .mesh = ged_deployment_mesh(whole->deployment)};
  c.shared = GED_NEW(c.scratch, size_t, c.port_count);
  GED_TRY(list_shared(&c));
  for (size_t i = 0; i < whole->n_weights; i++)
    ged_map_put(&c.weights, c.scratch, whole->weights[i]->name, whole->weights[i]);
  variable_t *variables = GED_NEW(c.scratch, variable_t, whole->n_variables);
  for (size_t i = 0; i < whole->n_variables; i++) {
    variables[i].whole = whole->variables[i];
    ged_map_put(&c.variables, c.scratch, whole->variables[i]->info->name, &variables[i]);
  }
  GED_TRY(list_splits(&c));
  for (size_t i = 0; i < whole->deployment->n_classes; i++)
    GED_TRY(ged_status_wrap(check_class(&c, i, spans[i]), "class %zu", i));
  for (size_t i = 0; i < whole->n_variables; i++)
    if (!variables[i].held || variables[i].whole->sharded)
      return ged_invalid("no ranks hold all of \"%s\"", variables[i].whole->info->name);
  return GED_OK;
}
