#include "taskgen/memory/limit.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/plan/ranks.h"
#include "core/plan/specialize.h"
#include "core/plan/statistics.h"
#include "taskgen/memory/census.h"

enum { SHOWN_MODULES = 3, SHOWN_TENSORS = 5 };

typedef struct {
  const Ged__V1__Plan *whole;
  const ged_options_t *options;
  ged_arena_t *scratch;
  size_t rank;        /* The first that is fullest. */
  Ged__V1__Plan plan; /* Its own. */
  ged_census_t census;
  uint64_t total;
} refusal_t;

#define AMOUNT(r, bytes) (ged_amount_text(bytes, (r)->total).text)
#define APPEND(r, text, format, ...)                                                               \
  ((text) = ged_arena_printf((r)->scratch, "%s" format, text, __VA_ARGS__))

static size_t fullest_rank(const Ged__V1__Deployment *deployment) {
  size_t fullest = 0;
  for (size_t i = 1; i < deployment->n_ranks; i++)
    if (deployment->classes[deployment->ranks[i]->rank_class]->memory_bytes >
        deployment->classes[deployment->ranks[fullest]->rank_class]->memory_bytes)
      fullest = i;
  return fullest;
}

uint64_t ged_fullest_device_bytes(const Ged__V1__Plan *whole, const ged_target_t *target) {
  const Ged__V1__Deployment *deployment = whole->deployment;
  if (!deployment) return ged_plan_device_bytes(whole, target);
  return deployment->classes[deployment->ranks[fullest_rank(deployment)]->rank_class]->memory_bytes;
}

/* The activations of one module, or of all the layers whose names differ only in a number. */
typedef struct {
  const char *name, *fullest_layer;
  double bytes, fullest_bytes;
  size_t layers;
} module_t;

typedef GED_VEC(module_t *) modules_t;

/* The length of the layer's name in a node's: up to its first part that is a number, whose start
 * goes to *number. Without such a part it is the module's, up to the first slash, or else 0. */
static size_t layer_length(const char *node, size_t *number) {
  for (size_t at = 0; node[at]; at++) {
    size_t digits = at == 0 || strchr("./", node[at - 1]) ? strspn(node + at, "0123456789") : 0;
    *number = at;
    if (digits && node[at + digits] && strchr("./", node[at + digits])) return at + digits;
  }
  return *number = strchr(node, '/') ? strcspn(node, "/") : 0;
}

static module_t *find_module(const refusal_t *r, ged_map_t *by_name, modules_t *all,
                             const char *name) {
  void **slot = ged_map_slot(by_name, r->scratch, name, strlen(name));
  if (!*slot)
    GED_PUSH(r->scratch, all,
             *slot = ged_arena_copy(r->scratch, &(module_t){name}, sizeof(module_t)));
  return *slot;
}

static int by_size(const void *a, const void *b) {
  const module_t *x = *(module_t *const *)a, *y = *(module_t *const *)b;
  return x->bytes != y->bytes ? (x->bytes > y->bytes ? -1 : 1) : strcmp(x->name, y->name);
}

static modules_t group_activations(const refusal_t *r) {
  ged_map_t layer_names = {0}, module_names = {0};
  modules_t layers = {0}, modules = {0};
  for (size_t i = 0; i < r->census.tensors.size; i++) {
    const ged_live_tensor_t *tensor = &r->census.tensors.data[i];
    size_t number, length = layer_length(tensor->name, &number);
    if (tensor->role != GED_TENSOR_ACTIVATION || !length) continue;
    const char *name = ged_arena_printf(r->scratch, "%.*s", (int)length, tensor->name);
    module_t *layer = find_module(r, &layer_names, &layers, name);
    if (number < length) name = ged_arena_printf(r->scratch, "%.*s*", (int)number, name);
    module_t *module = find_module(r, &module_names, &modules, name);
    module->layers += layer->bytes == 0;
    module->bytes += tensor->bytes;
    layer->bytes += tensor->bytes;
    if (layer->bytes <= module->fullest_bytes) continue;
    module->fullest_bytes = layer->bytes;
    module->fullest_layer = layer->name;
  }
  if (modules.size) qsort(modules.data, modules.size, sizeof *modules.data, by_size);
  return modules;
}

static const char *describe_layers(const refusal_t *r) {
  modules_t modules = group_activations(r);
  const char *text = "";
  for (size_t i = 0; i < modules.size && i < SHOWN_MODULES; i++) {
    const module_t *module = modules.data[i];
    APPEND(r, text, "%s%s in ", i ? ", " : "; of the activations, ", AMOUNT(r, module->bytes));
    if (module->layers == 1)
      APPEND(r, text, "\"%s\"", module->fullest_layer);
    else
      APPEND(r, text, "the %zu layers \"%s\" (the most is %s, in \"%s\")", module->layers,
             module->name, AMOUNT(r, module->fullest_bytes), module->fullest_layer);
  }
  return text;
}

static const char *describe_groups(const refusal_t *r) {
  static const char *const roles[] = {"weights", "optimiser state", "gradients", "activations"};
  const char *text = "";
  double rest = (double)r->total;
  for (ged_tensor_role_t role = 0; role < GED_TENSOR_ROLES; role++) {
    rest -= r->census.bytes[role];
    if (r->census.bytes[role] > 0)
      APPEND(r, text, "%s of %s, ", AMOUNT(r, r->census.bytes[role]), roles[role]);
  }
  APPEND(r, text, "%s%s of inputs, outputs and gaps in the arena", *text ? "and " : "",
         AMOUNT(r, fmax(rest, 0)));
  if (r->plan.n_gears || r->census.program->role == GED__V1__ROLE__ROLE_LOAD)
    APPEND(r, text, ", in program \"%s\"", r->census.program->name);
  return text;
}

static const char *describe_tensors(const refusal_t *r) {
  const char *text = "";
  for (size_t i = 0; i < r->census.tensors.size && i < SHOWN_TENSORS; i++)
    APPEND(r, text, "%s\"%s\" (%s)", i ? ", " : "; the largest tensors at the peak are ",
           r->census.tensors.data[i].name, AMOUNT(r, r->census.tensors.data[i].bytes));
  return text;
}

/* An option, and the most that it could save. */
typedef struct {
  const char *name;
  double bytes;
} remedy_t;

/* The rows of the batch that the device works on at once. */
static double rows_at_once(const refusal_t *r) {
  const Ged__V1__Plan *plan = &r->plan;
  const Ged__V1__Deployment *deployment = r->whole->deployment;
  const Ged__V1__Rank *rank = deployment ? deployment->ranks[r->rank] : NULL;
  const Ged__V1__TensorInfo *first = plan->n_queues   ? plan->queues[0]->tensors[0]
                                     : plan->n_inputs ? plan->inputs[0]
                                                      : NULL;
  double rows = rank && rank->n_rows     ? (double)rank->rows[0]->count
                : first && first->n_dims ? (double)first->dims[0]
                                         : 1;
  if (rows < 0) return INFINITY;
  return fmax(1, ceil(rows / fmax(1, deployment ? deployment->micro_batches : 1)));
}

/* Swap leaves what one task needs, and the variables of a program of open sizes. */
static double swap_saving(const refusal_t *r) {
  double movable = (double)r->census.memory.variable_bytes;
  for (size_t i = 0; i < r->plan.n_programs; i++)
    if (ged_program_is_open(r->plan.programs[i])) movable = 0;
  return movable + (double)r->census.memory.arena_bytes - r->census.largest_task_bytes;
}

/* What the levels of `shard` above the present one divide among the replicas. */
static double unsharded_bytes(const refusal_t *r) {
  const ged_census_t *c = &r->census;
  ged_shard_t level = r->options->deploy.shard;
  bool trains = false;
  for (size_t i = 0; i < r->plan.n_variables; i++) trains |= r->plan.variables[i]->assigned;
  if (!trains || level == GED_SHARD_WEIGHT) return 0;
  return c->variable_bytes[GED_TENSOR_WEIGHT] +
         (level < GED_SHARD_STATE ? c->variable_bytes[GED_TENSOR_OPTIMIZER] : 0) +
         (level < GED_SHARD_GRADIENT ? c->bytes[GED_TENSOR_GRADIENT] : 0);
}

/* Further replicas take rows and shards, and further stages take layers. */
static double saving_of_devices(const refusal_t *r) {
  const ged_census_t *c = &r->census;
  ged_shard_t level = r->options->deploy.shard;
  return c->bytes[GED_TENSOR_ACTIVATION] * (1 - 1 / rows_at_once(r)) +
         (level >= GED_SHARD_STATE ? c->variable_bytes[GED_TENSOR_OPTIMIZER] : 0) +
         (level == GED_SHARD_WEIGHT ? c->variable_bytes[GED_TENSOR_WEIGHT] : 0);
}

static bool computes(const refusal_t *r, ged_opcode_t op) {
  for (size_t i = 0; i < r->plan.n_programs; i++)
    for (size_t j = 0; j < r->plan.programs[i]->n_tasks; j++) {
      const Ged__V1__Task *task = r->plan.programs[i]->tasks[j];
      if (task->n_steps && strcmp(task->steps[0]->op, ged_ops[op].name) == 0) return true;
    }
  return false;
}

/* What of the parameters another axis could divide, since `shard` has not. */
static double whole_parameter_bytes(const refusal_t *r) {
  const ged_census_t *c = &r->census;
  return unsharded_bytes(r) + c->bytes[GED_TENSOR_WEIGHT] - c->variable_bytes[GED_TENSOR_WEIGHT];
}

/* What an axis of the mesh could save, were it to take the data axis's devices. Those that have no
 * row of their own, or only one at a time, then divide the activations too. */
static double saving_of_axis(const refusal_t *r, ged_mesh_axis_t axis) {
  const ged_mesh_t *mesh = &r->options->deploy.mesh;
  double data = (double)mesh->sizes[GED_AXIS_DATA], part = data > 1 ? 1 - 1 / data : 1;
  double activations = rows_at_once(r) == 1 ? r->census.bytes[GED_TENSOR_ACTIVATION] : 0;
  switch (axis) {
  case GED_AXIS_TENSOR:
    return computes(r, GED_OP_MATMUL) || computes(r, GED_OP_MIXED_MATMUL)
               ? part * (whole_parameter_bytes(r) + activations)
               : 0;
  case GED_AXIS_CONTEXT: return computes(r, GED_OP_ATTENTION) ? part * activations : 0;
  default: return computes(r, GED_OP_GROUPED_MATMUL) ? part * whole_parameter_bytes(r) : 0;
  }
}

static remedy_t axis_remedy(const refusal_t *r, ged_mesh_axis_t axis, const char *option) {
  const ged_mesh_t *mesh = &r->options->deploy.mesh;
  return (remedy_t){ged_arena_printf(r->scratch, "%s%s%s", mesh->sizes[axis] > 1 ? "more " : "",
                                     option,
                                     mesh->sizes[GED_AXIS_DATA] > 1 ? "" : " over more devices"),
                    saving_of_axis(r, axis)};
}

static const char *list_remedies(const refusal_t *r, const remedy_t *remedies, size_t count,
                                 double least) {
  const char *text = "";
  for (const remedy_t *remedy = remedies; remedy < remedies + count; remedy++)
    if (remedy->bytes >= least) APPEND(r, text, "%s%s", *text ? ", " : "", remedy->name);
  return text;
}

static const char *advise(const refusal_t *r, uint64_t recomputed_bytes) {
  const ged_options_t *options = r->options;
  const ged_deploy_options_t *deploy = &options->deploy;
  const ged_census_t *c = &r->census;
  if (c->program->role == GED__V1__ROLE__ROLE_LOAD) return "";
  double replicas = (double)ged_mesh_size(&deploy->mesh, GED_REPLICA_AXES);
  double activations = c->bytes[GED_TENSOR_ACTIVATION];
  bool trains = c->variable_bytes[GED_TENSOR_WEIGHT] > 0 &&
                c->bytes[GED_TENSOR_GRADIENT] + c->variable_bytes[GED_TENSOR_OPTIMIZER] > 0;
  remedy_t remedies[] = {
      {"recompute=auto", recomputed_bytes ? (double)r->total - (double)recomputed_bytes : 0},
      {options->memory_limit < options->target->memory_bytes ? "swap" : "swap with a memory_limit",
       !deploy->swap && options->reuse_memory ? swap_saving(r) : 0},
      {"more devices", saving_of_devices(r)},
      {replicas > 1 ? "a higher level of shard" : "shard over several devices",
       unsharded_bytes(r) * (replicas > 1 ? 1 - 1 / replicas : 1)},
      {"more micro_batches",
       trains || deploy->stages > 1 ? activations * (1 - 1 / rows_at_once(r)) : 0},
      {"more pipeline_stages", deploy->stages > 1 ? (double)r->total - activations : 0},
      axis_remedy(r, GED_AXIS_TENSOR, "tensor_parallel"),
      axis_remedy(r, GED_AXIS_CONTEXT, "context_parallel"),
      axis_remedy(r, GED_AXIS_EXPERT, "expert_parallel"),
      {"a smaller batch or input_shape", (double)r->total - c->bytes[GED_TENSOR_WEIGHT] -
                                             c->bytes[GED_TENSOR_OPTIMIZER] -
                                             c->bytes[GED_TENSOR_GRADIENT]},
      {"enable_single_stream", c->program->stream_count > 1 ? c->unused_bytes : 0},
      {"dropping disable_reuse_memory", options->reuse_memory ? 0 : c->unused_bytes},
  };
  double excess = (double)(r->total - options->memory_limit);
  const char *enough = list_remedies(r, remedies, GED_COUNT(remedies), excess);
  if (*enough) return ged_arena_printf(r->scratch, "; any of these would help: %s", enough);
  const char *some = list_remedies(r, remedies, GED_COUNT(remedies), excess / 10);
  if (!*some) return "";
  return ged_arena_printf(r->scratch, "; these would help, though none is enough alone: %s", some);
}

ged_status_t ged_refuse_plan(const Ged__V1__Plan *whole, const ged_options_t *options,
                             const ged_map_t *uses, uint64_t recomputed_bytes,
                             ged_arena_t *scratch) {
  const Ged__V1__Deployment *deployment = whole->deployment;
  refusal_t r = {whole, options, scratch, deployment ? fullest_rank(deployment) : 0};
  r.plan = deployment ? ged_class_plan(whole, deployment->ranks[r.rank]->rank_class) : *whole;
  r.census = ged_take_census(&r.plan, options->target, uses, scratch);
  r.total = ged_device_memory_bytes(&r.census.memory);
  const char *detail = ged_arena_printf(scratch, "%s%s%s", describe_groups(&r), describe_layers(&r),
                                        describe_tensors(&r));
  if (!options->deploy.searches)
    APPEND(&r, detail, "%s%s", advise(&r, recomputed_bytes),
           options->deploy.devices > 1
               ? ". parallel=auto seeks a strategy that fits, or says how many devices would"
               : "");
  bool recomputes =
      options->recompute_fraction > 0 && ged_step_statistics(&r.plan, 1).recomputed_kernels > 0;
  ged_status_t status =
      ged_refuse_memory(r.total, options->memory_limit, options->target,
                        recomputes ? "even with recompute=full the plan" : "the plan", detail);
  return deployment ? ged_status_wrap(status, "rank %zu", r.rank) : status;
}
