/* The ranks' variables. The session has whole ones, and ranks work in that very memory where they
 * can: all of them if none assigns, and otherwise one for each shard, which `writes_back`. The
 * others have copies, which they keep equal by assigning the same values, and which are only made
 * anew after something else has changed the whole. A piece that reaches past the end is a copy too.
 *
 * Accelerators share no memory. There the whole lies with the rank that writes it back, or on the
 * host if it is sharded, and all else is a copy. */
#include "core/plan/tensor_info.h"
#include "runtime/exec/multi_rank/multi_rank.h"

#define EACH_VARIABLE_SHARD(multi_rank, member, i)                                                 \
  for (ged_member_t * (member) = (multi_rank)->members;                                            \
       (member) < (multi_rank)->members + (multi_rank)->count; (member)++)                         \
    for (size_t i = 0; (member)->variable_shards && (i) < (member)->plan->n_variables; (i)++)

typedef struct {
  uint32_t index;
  /* To hold it. It writes it back, or its stage does if it is sharded. */
  const ged_member_t *first;
} entry_t;

static ged_status_t hold(ged_multi_rank_t *multi_rank, ged_member_t *member, size_t index,
                         entry_t *entry) {
  const Ged__V1__PlanVariable *variable = member->plan->variables[index];
  uint32_t replicas = multi_rank->plan->deployment->replicas;
  size_t bytes = ged_tensor_info_bytes(variable->info);
  size_t all = ged_tensor_info_bytes(multi_rank->plan->variables[entry->index]->info);
  size_t offset = variable->sharded ? member->number % replicas * bytes : 0;
  if (offset > all) offset = all;
  ged_device_t *device = member->rank->frame.device;
  ged_memory_t *home = ged_variable_home(device, variable);
  ged_variable_placement_t *placement = &multi_rank->frame.placements[entry->index];
  if (!entry->first) {
    entry->first = member;
    placement->home = variable->sharded ? device->staging : home;
  }
  bool writes_back = variable->sharded
                         ? member->number / replicas == entry->first->number / replicas
                         : member == entry->first;
  ged_variable_shard_t *variable_shard = &member->variable_shards[index];
  *variable_shard = (ged_variable_shard_t){
      entry->index, offset, bytes < all - offset ? bytes : all - offset, writes_back};
  bool in_place = variable_shard->bytes == bytes && (writes_back || !variable->assigned) &&
                  placement->home == home;
  member->variables[index] = in_place ? &variable_shard->view : &variable_shard->own;
  return in_place ? GED_OK : ged_region_alloc_in(home, bytes, "its copy", &variable_shard->own);
}

ged_status_t ged_variable_shards_open(ged_multi_rank_t *multi_rank) {
  ged_map_t by_name = {0};
  entry_t *entries = GED_NEW(&multi_rank->memory, entry_t, multi_rank->plan->n_variables);
  for (uint32_t i = 0; i < multi_rank->plan->n_variables; i++) {
    entries[i].index = i;
    ged_map_put(&by_name, &multi_rank->memory, multi_rank->plan->variables[i]->info->name,
                &entries[i]);
  }
  for (ged_member_t *member = multi_rank->members; member < multi_rank->members + multi_rank->count;
       member++) {
    member->variable_shards =
        GED_NEW(&multi_rank->memory, ged_variable_shard_t, member->plan->n_variables);
    member->variables = GED_NEW(&multi_rank->memory, ged_region_t *, member->plan->n_variables);
  }
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    const char *name = member->plan->variables[i]->info->name;
    GED_TRY(ged_status_wrap(hold(multi_rank, member, i, ged_map_get(&by_name, name)),
                            "rank %u: variable \"%s\"", member->number, name));
  }
  return GED_OK;
}

void ged_variable_shards_close(ged_multi_rank_t *multi_rank) {
  EACH_VARIABLE_SHARD(multi_rank, member, i)
  ged_region_free(multi_rank->device, &member->variable_shards[i].own);
  for (size_t i = 0; multi_rank->frame.placements && i < multi_rank->plan->n_variables; i++)
    ged_region_free(multi_rank->device, &multi_rank->frame.placements[i].copy);
}

ged_status_t ged_variable_shards_scatter(ged_multi_rank_t *multi_rank,
                                         ged_region_t *const *variables) {
  GED_TRY(ged_frame_place_variables(&multi_rank->frame, variables, multi_rank->assigns));
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    ged_variable_shard_t *variable_shard = &member->variable_shards[i];
    const ged_region_t *whole = multi_rank->frame.variables[variable_shard->whole];
    variable_shard->view = ged_region_part(whole, variable_shard->offset, variable_shard->bytes);
    if (variable_shard->own.base &&
        (!whole->content_id || whole->content_id != variable_shard->content_id))
      GED_TRY(
          ged_region_copy(&variable_shard->own, 0, &variable_shard->view, variable_shard->bytes));
    variable_shard->content_id = whole->content_id;
  }
  return GED_OK;
}

static ged_status_t copy_back(ged_multi_rank_t *multi_rank) {
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    ged_variable_shard_t *variable_shard = &member->variable_shards[i];
    if (member->plan->variables[i]->assigned && variable_shard->writes_back &&
        variable_shard->own.base)
      GED_TRY(
          ged_region_copy(&variable_shard->view, 0, &variable_shard->own, variable_shard->bytes));
  }
  return GED_OK;
}

ged_status_t ged_variable_shards_gather(ged_multi_rank_t *multi_rank, bool in_lockstep) {
  static _Atomic uint64_t content_ids;
  ged_status_t status = copy_back(multi_rank);
  multi_rank->torn |= status != GED_OK;
  uint64_t content_id = in_lockstep && !status ? ++content_ids : 0;
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    ged_variable_shard_t *variable_shard = &member->variable_shards[i];
    if (member->plan->variables[i]->assigned)
      variable_shard->content_id = multi_rank->frame.variables[variable_shard->whole]->content_id =
          content_id;
  }
  return status;
}
