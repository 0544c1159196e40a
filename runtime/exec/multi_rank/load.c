/* Loads a deployed plan. On the host, the ranks of a class that have the same blocks of the
 * weights share them, packed or not. */
#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/plan/ranks.h"
#include "core/plan/tensor_info.h"
#include "runtime/exec/multi_rank/multi_rank.h"

typedef struct {
  Ged__V1__Plan plan;
  ged_rank_group_t splitters; /* The ranks along all axes that split any of its weights. */
  const ged_rank_t **owners;  /* By position among those: the first rank to load its blocks. */
} class_t;

/* The whole plan's weights. */
typedef struct {
  const void *const *data;
  ged_map_t places; /* From a name to its entry in the plan's list. */
  ged_map_t splits;
} weights_t;

static class_t *class_of(const ged_multi_rank_t *multi_rank, class_t *classes,
                         const ged_member_t *member) {
  return &classes[multi_rank->plan->deployment->ranks[member->number]->rank_class];
}

static void open_class(ged_multi_rank_t *multi_rank, size_t number, const weights_t *weights,
                       class_t *out) {
  out->plan = ged_class_plan(multi_rank->plan, number);
  unsigned axes = 0;
  for (size_t i = 0; i < out->plan.n_weights; i++)
    axes |= ged_split_axes(ged_map_get(&weights->splits, out->plan.weights[i]->name));
  out->splitters = ged_mesh_group(&multi_rank->mesh, axes);
  out->owners = GED_NEW(&multi_rank->memory, const ged_rank_t *,
                        (size_t)ged_mesh_size(&multi_rank->mesh, axes));
}

static class_t *add_members(ged_multi_rank_t *multi_rank, const weights_t *weights) {
  const Ged__V1__Deployment *deployment = multi_rank->plan->deployment;
  class_t *classes = GED_NEW(&multi_rank->memory, class_t, deployment->n_classes);
  for (size_t i = 0; i < deployment->n_classes; i++)
    open_class(multi_rank, i, weights, &classes[i]);
  const ged_link_t *link = multi_rank->device->link;
  multi_rank->count = link ? 1 : deployment->n_ranks;
  multi_rank->members = GED_NEW(&multi_rank->memory, ged_member_t, multi_rank->count);
  multi_rank->coordinator = (ged_coordinator_t){
      GED_NEW(&multi_rank->memory, ged_progress_t, multi_rank->count),
      GED_NEW(&multi_rank->memory, ged_context_t *, multi_rank->count), multi_rank->count};
  for (size_t i = 0; i < multi_rank->count; i++) {
    ged_member_t *member = &multi_rank->members[i];
    member->multi_rank = multi_rank;
    member->number = link ? link->rank : (uint32_t)i;
    member->replica = member->number % deployment->replicas;
    member->plan = &class_of(multi_rank, classes, member)->plan;
  }
  return classes;
}

/* So that ranks which cannot all fit are refused before any takes its memory. */
static ged_status_t check_room(const ged_multi_rank_t *multi_rank) {
  if (ged_is_accelerator(multi_rank->device))
    return ged_device_check_ranks(multi_rank->device, multi_rank->count);
  size_t bytes = 0;
  for (const ged_member_t *member = multi_rank->members;
       member < multi_rank->members + multi_rank->count; member++) {
    size_t most = 0;
    for (size_t i = 0; i < member->plan->n_programs; i++) {
      const Ged__V1__Program *program = member->plan->programs[i];
      if (program->role != GED__V1__ROLE__ROLE_LOAD && program->arena_bytes > most)
        most = program->arena_bytes;
    }
    if (__builtin_add_overflow(bytes, most, &bytes)) bytes = SIZE_MAX;
  }
  ged_budget_t *budget = multi_rank->device->budget;
  GED_TRY(ged_status_wrap(ged_budget_reserve(budget, bytes, "an arena for each"),
                          "%zu ranks in one process", multi_rank->count));
  ged_budget_release(budget, bytes);
  return GED_OK;
}

static weights_t index_weights(const Ged__V1__Plan *plan, const void *const *data,
                               ged_arena_t *arena) {
  weights_t weights = {data,
                       .splits = ged_splits_by_name(plan->deployment->split_weights,
                                                    plan->deployment->n_split_weights, arena)};
  for (size_t i = 0; i < plan->n_weights; i++)
    ged_map_put(&weights.places, arena, plan->weights[i]->name, &plan->weights[i]);
  return weights;
}

/* Gives a member's block of each of its weights. One that lies together stays where it is, and
 * others are copied into `scratch`. */
static ged_status_t pick_weights(const ged_member_t *member, const weights_t *weights,
                                 ged_arena_t *scratch, const void **picked) {
  const ged_multi_rank_t *multi_rank = member->multi_rank;
  for (size_t i = 0; i < member->plan->n_weights; i++) {
    const char *name = member->plan->weights[i]->name;
    Ged__V1__TensorInfo **info = ged_map_get(&weights->places, name);
    const char *whole = weights->data[info - multi_rank->plan->weights];
    ged_block_t block = ged_block_of(ged_map_get(&weights->splits, name), &multi_rank->mesh,
                                     ged_tensor_info_bytes(*info), member->replica);
    size_t offset;
    if (ged_block_locate(&block, 0, &offset) == block.bytes) {
      picked[i] = offset ? whole + offset : whole;
      continue;
    }
    void *copy;
    GED_TRY(ged_arena_try_alloc(scratch, block.bytes, name, &copy));
    ged_block_pack(&block, 0, block.bytes, whole, copy);
    picked[i] = copy;
  }
  return GED_OK;
}

static ged_status_t load_rank(ged_member_t *member, ged_context_t *context, const ged_rank_t *owner,
                              const weights_t *weights, const ged_cancel_t *cancel) {
  const ged_multi_rank_t *multi_rank = member->multi_rank;
  ged_arena_t scratch = {.budget = multi_rank->device->budget};
  const void **picked = owner ? NULL : GED_NEW(&scratch, const void *, member->plan->n_weights);
  ged_rank_sharing_t sharing = {multi_rank->count > 1 ? multi_rank->plan->deployment->replicas : 1,
                                owner};
  ged_status_t status = owner ? GED_OK : pick_weights(member, weights, &scratch, picked);
  if (!status)
    status = ged_rank_load(context, member->plan, picked, &sharing, cancel, &member->rank);
  ged_arena_clear(&scratch);
  return status;
}

static ged_status_t load_member(ged_multi_rank_t *multi_rank, size_t index, class_t *rank_class,
                                const weights_t *weights, const ged_cancel_t *cancel) {
  const Ged__V1__Deployment *deployment = multi_rank->plan->deployment;
  ged_member_t *member = &multi_rank->members[index];
  const ged_rank_t **owner =
      &rank_class->owners[ged_rank_group_position(&rank_class->splitters, member->replica)];
  ged_device_t *device;
  GED_TRY(ged_device_of_rank(multi_rank->device, member->number, &device));
  GED_TRY(ged_context_create(device, &multi_rank->coordinator.contexts[index]));
  GED_TRY(load_rank(member, multi_rank->coordinator.contexts[index], *owner, weights, cancel));
  member->rank->communicator = multi_rank->communicator;
  member->rank->number = member->number;
  if (!*owner && !ged_is_accelerator(device)) *owner = member->rank;
  if (deployment->ranks[member->number]->returns_results) multi_rank->result_rank = member->rank;
  member->rank->deployed = true;
  member->rank->transacts = multi_rank->assigns;
  return GED_OK;
}

static ged_status_t load(ged_multi_rank_t *multi_rank, const void *const *data,
                         const ged_cancel_t *cancel) {
  const Ged__V1__Deployment *deployment = multi_rank->plan->deployment;
  const ged_link_t *link = multi_rank->device->link;
  if (link && link->size != deployment->n_ranks)
    return ged_invalid("the plan has %zu ranks, and there are %" PRIu32 " processes",
                       deployment->n_ranks, link->size);
  for (size_t i = 0; i < multi_rank->plan->n_variables; i++)
    multi_rank->assigns |= multi_rank->plan->variables[i]->assigned;
  weights_t weights = index_weights(multi_rank->plan, data, &multi_rank->memory);
  class_t *classes = add_members(multi_rank, &weights);
  GED_TRY(check_room(multi_rank));
  multi_rank->communicator = ged_communicator_create(
      multi_rank->device, (uint32_t)deployment->n_ranks / deployment->replicas,
      deployment->replicas);
  for (size_t i = 0; i < multi_rank->count; i++) {
    const ged_member_t *member = &multi_rank->members[i];
    GED_TRY(ged_status_wrap(
        load_member(multi_rank, i, class_of(multi_rank, classes, member), &weights, cancel),
        "rank %" PRIu32, member->number));
  }
  GED_TRY(ged_ports_open(multi_rank));
  GED_TRY(ged_variable_shards_open(multi_rank));
  return ged_arena_check(&multi_rank->memory);
}

ged_status_t ged_multi_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                 const void *const *weights, const ged_cancel_t *cancel,
                                 ged_multi_rank_t **out) {
  ged_device_t *device = context->device;
  ged_multi_rank_t *multi_rank = GED_CALLOC(ged_multi_rank_t);
  *multi_rank = (ged_multi_rank_t){plan, device, ged_deployment_mesh(plan->deployment),
                                   .memory.budget = device->budget};
  ged_status_t status = load(multi_rank, weights, cancel);
  if (status) ged_multi_rank_destroy(multi_rank);
  *out = status ? NULL : multi_rank;
  return status;
}

/* The owner of some weights comes before the ranks that share them, and so goes after them. */
void ged_multi_rank_destroy(ged_multi_rank_t *multi_rank) {
  if (!multi_rank) return;
  ged_multi_rank_abandon(multi_rank);
  ged_variable_shards_close(multi_rank);
  ged_ports_close(multi_rank);
  for (size_t i = multi_rank->count; i-- > 0;) {
    ged_rank_destroy(multi_rank->members[i].rank);
    ged_context_destroy(multi_rank->coordinator.contexts[i]);
  }
  ged_communicator_destroy(multi_rank->communicator);
  ged_arena_clear(&multi_rank->memory);
  free(multi_rank);
}
