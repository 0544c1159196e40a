/* The ranks' variables. The session has whole ones, and ranks work in that very memory where they
 * can: all of them if none assigns, and otherwise one for each shard, which `writes_back`. The
 * others have copies, which they keep equal by assigning the same values, and which are only made
 * anew after something else has changed the whole. A piece that reaches past the end is a copy too,
 * and so is a block whose bytes do not lie together.
 *
 * Accelerators share no memory. There the whole lies with the rank that writes it back, or on the
 * host if it is sharded or split, and all else is a copy. */
#include "core/base/alloc.h"
#include "core/plan/tensor_info.h"
#include "runtime/exec/multi_rank/multi_rank.h"

#define EACH_VARIABLE_SHARD(multi_rank, member, i)                                                 \
  for (ged_member_t * (member) = (multi_rank)->members;                                            \
       (member) < (multi_rank)->members + (multi_rank)->count; (member)++)                         \
    for (size_t i = 0; (member)->variable_shards && (i) < (member)->plan->n_variables; (i)++)

enum { RELAY_BYTES = 4 << 20 };

typedef struct {
  uint32_t index;
  const Ged__V1__SplitTensor *split; /* Or NULL. */
  /* To hold it. It writes back its shard, and the others come from the same stage. */
  const ged_member_t *first;
} entry_t;

static int64_t position_along(const ged_member_t *member, unsigned axes) {
  ged_rank_group_t group = ged_mesh_group(&member->multi_rank->mesh, axes);
  return ged_rank_group_position(&group, member->replica);
}

static ged_variable_shard_t shard_of(const ged_member_t *member,
                                     const Ged__V1__PlanVariable *variable, const entry_t *entry) {
  const ged_multi_rank_t *multi_rank = member->multi_rank;
  size_t whole_bytes = ged_tensor_info_bytes(multi_rank->plan->variables[entry->index]->info);
  ged_variable_shard_t shard = {
      entry->index, ged_block_of(entry->split, &multi_rank->mesh, whole_bytes, member->replica)};
  unsigned splitting = ged_split_axes(entry->split);
  unsigned sharding = variable->sharded ? GED_REPLICA_AXES & ~splitting : 0;
  int64_t bytes = (int64_t)ged_tensor_info_bytes(variable->info), all = (int64_t)shard.block.bytes;
  shard.offset = (size_t)ged_min(position_along(member, sharding) * bytes, all);
  shard.bytes = (size_t)ged_min(bytes, all - (int64_t)shard.offset);
  shard.contiguous = !shard.bytes || ged_block_locate(&shard.block, shard.offset,
                                                      &shard.whole_offset) >= shard.bytes;
  unsigned copying = GED_ALL_AXES & ~(splitting | sharding);
  shard.writes_back =
      member->number - member->replica == entry->first->number - entry->first->replica &&
      position_along(member, copying) == position_along(entry->first, copying);
  return shard;
}

static ged_status_t hold(ged_multi_rank_t *multi_rank, ged_member_t *member, size_t index,
                         entry_t *entry) {
  const Ged__V1__PlanVariable *variable = member->plan->variables[index];
  size_t bytes = ged_tensor_info_bytes(variable->info);
  ged_device_t *device = member->rank->frame.device;
  ged_memory_t *home = ged_variable_home(device, variable);
  ged_variable_placement_t *placement = &multi_rank->frame.placements[entry->index];
  if (!entry->first) {
    entry->first = member;
    placement->home = variable->sharded || entry->split ? device->staging : home;
  }
  ged_variable_shard_t *variable_shard = &member->variable_shards[index];
  *variable_shard = shard_of(member, variable, entry);
  bool in_place = variable_shard->contiguous && variable_shard->bytes == bytes &&
                  (variable_shard->writes_back || !variable->assigned) && placement->home == home;
  member->variables[index] = in_place ? &variable_shard->view : &variable_shard->own;
  return in_place ? GED_OK : ged_region_alloc_in(home, bytes, "its copy", &variable_shard->own);
}

ged_status_t ged_variable_shards_open(ged_multi_rank_t *multi_rank) {
  const Ged__V1__Deployment *deployment = multi_rank->plan->deployment;
  ged_map_t by_name = {0};
  ged_map_t splits = ged_splits_by_name(deployment->split_variables, deployment->n_split_variables,
                                        &multi_rank->memory);
  entry_t *entries = GED_NEW(&multi_rank->memory, entry_t, multi_rank->plan->n_variables);
  for (uint32_t i = 0; i < multi_rank->plan->n_variables; i++) {
    const char *name = multi_rank->plan->variables[i]->info->name;
    entries[i] = (entry_t){i, ged_map_get(&splits, name)};
    ged_map_put(&by_name, &multi_rank->memory, name, &entries[i]);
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

/* A shard whose runs are many and short reaches an accelerator in a few large copies. */
static ged_status_t relay(ged_variable_shard_t *shard, char *whole, bool back) {
  char *room = ged_allocated(malloc(RELAY_BYTES));
  ged_status_t status = GED_OK;
  for (size_t done = 0; done < shard->bytes && !status; done += RELAY_BYTES) {
    size_t bytes = (size_t)ged_min((int64_t)(shard->bytes - done), RELAY_BYTES);
    if (!back) ged_block_pack(&shard->block, shard->offset + done, bytes, whole, room);
    status = back ? ged_region_read(&shard->own, done, room, bytes)
                  : ged_region_write(&shard->own, done, room, bytes);
    if (back && !status) ged_block_unpack(&shard->block, shard->offset + done, bytes, room, whole);
  }
  free(room);
  return status;
}

static ged_status_t copy_out(ged_variable_shard_t *shard, const ged_region_t *whole) {
  if (shard->contiguous) return ged_region_copy(&shard->own, 0, &shard->view, shard->bytes);
  if (shard->own.memory->transfers) return relay(shard, whole->base, false);
  ged_block_pack(&shard->block, shard->offset, shard->bytes, whole->base, shard->own.base);
  return GED_OK;
}

static ged_status_t copy_in(ged_variable_shard_t *shard, const ged_region_t *whole) {
  if (shard->contiguous) return ged_region_copy(&shard->view, 0, &shard->own, shard->bytes);
  if (shard->own.memory->transfers) return relay(shard, whole->base, true);
  ged_block_unpack(&shard->block, shard->offset, shard->bytes, shard->own.base, whole->base);
  return GED_OK;
}

ged_status_t ged_variable_shards_scatter(ged_multi_rank_t *multi_rank,
                                         ged_region_t *const *variables) {
  EACH_VARIABLE_SHARD(multi_rank, member, i)
  if (member->variable_shards[i].own.base && !member->plan->variables[i]->assigned)
    ged_region_identify(variables[member->variable_shards[i].whole]);
  GED_TRY(ged_frame_place_variables(&multi_rank->frame, variables, multi_rank->assigns));
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    ged_variable_shard_t *shard = &member->variable_shards[i];
    const ged_region_t *whole = multi_rank->frame.variables[shard->whole];
    if (shard->contiguous) shard->view = ged_region_part(whole, shard->whole_offset, shard->bytes);
    if (!shard->own.base) continue;
    uint64_t content_id = whole->content_id;
    if (content_id && content_id == shard->content_id) continue;
    shard->content_id = 0;
    GED_TRY(copy_out(shard, whole));
    shard->content_id = content_id;
  }
  return GED_OK;
}

static ged_status_t copy_back(ged_multi_rank_t *multi_rank) {
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    ged_variable_shard_t *shard = &member->variable_shards[i];
    if (member->plan->variables[i]->assigned && shard->writes_back && shard->own.base)
      GED_TRY(copy_in(shard, multi_rank->frame.variables[shard->whole]));
  }
  return GED_OK;
}

ged_status_t ged_variable_shards_gather(ged_multi_rank_t *multi_rank, bool in_lockstep) {
  ged_status_t status = copy_back(multi_rank);
  multi_rank->torn |= status != GED_OK;
  uint64_t content_id = in_lockstep && !status ? ged_new_content_id() : 0;
  EACH_VARIABLE_SHARD(multi_rank, member, i) {
    ged_variable_shard_t *variable_shard = &member->variable_shards[i];
    if (!member->plan->variables[i]->assigned) continue;
    multi_rank->frame.variables[variable_shard->whole]->content_id = content_id;
    variable_shard->content_id = content_id;
  }
  return status;
}
