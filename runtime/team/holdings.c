/* The ranks' variables. The session has whole ones, and ranks work in that very memory where they
 * can: all of them if none assigns, and otherwise one for each piece, its keeper. The others have
 * copies, which they keep equal by assigning the same values, and which are only made anew after
 * something else has changed the whole. A piece that reaches past the end is a copy too.
 *
 * Accelerators share no memory. There the whole lies with its keeper, or on the host if it is
 * sharded, and all else is a copy. */
#include "core/tensor_info.h"
#include "runtime/team/team.h"

#define EACH_HOLDING(team, member, i)                                                              \
  for (ged_member_t * (member) = (team)->members; (member) < (team)->members + (team)->count;      \
       (member)++)                                                                                 \
    for (size_t i = 0; (member)->holdings && (i) < (member)->plan->n_variables; (i)++)

typedef struct {
  uint32_t index;
  const ged_member_t *first; /* To hold it. It keeps it, or its stage does if it has a piece. */
} entry_t;

static ged_status_t hold(ged_team_t *team, ged_member_t *member, size_t index, entry_t *entry) {
  const Ged__V1__PlanVariable *variable = member->plan->variables[index];
  uint32_t replicas = team->plan->deployment->replicas;
  size_t bytes = ged_tensor_info_bytes(variable->info);
  size_t all = ged_tensor_info_bytes(team->plan->variables[entry->index]->info);
  size_t offset = variable->sharded ? member->number % replicas * bytes : 0;
  if (offset > all) offset = all;
  ged_device_t *device = member->rank->frame.device;
  ged_memory_t *home = ged_variable_home(device, variable);
  ged_lodging_t *lodging = &team->frame.lodgings[entry->index];
  if (!entry->first) {
    entry->first = member;
    lodging->home = variable->sharded ? device->staging : home;
  }
  bool keeper = variable->sharded ? member->number / replicas == entry->first->number / replicas
                                  : member == entry->first;
  ged_holding_t *holding = &member->holdings[index];
  *holding =
      (ged_holding_t){entry->index, offset, bytes < all - offset ? bytes : all - offset, keeper};
  bool in_place =
      holding->bytes == bytes && (keeper || !variable->assigned) && lodging->home == home;
  member->variables[index] = in_place ? &holding->view : &holding->own;
  return in_place ? GED_OK : ged_region_alloc_in(home, bytes, "its copy", &holding->own);
}

ged_status_t ged_holdings_open(ged_team_t *team) {
  ged_map_t by_name = {0};
  entry_t *entries = GED_NEW(&team->memory, entry_t, team->plan->n_variables);
  for (uint32_t i = 0; i < team->plan->n_variables; i++) {
    entries[i].index = i;
    ged_map_put(&by_name, &team->memory, team->plan->variables[i]->info->name, &entries[i]);
  }
  for (ged_member_t *member = team->members; member < team->members + team->count; member++) {
    member->holdings = GED_NEW(&team->memory, ged_holding_t, member->plan->n_variables);
    member->variables = GED_NEW(&team->memory, ged_region_t *, member->plan->n_variables);
  }
  EACH_HOLDING (team, member, i) {
    const char *name = member->plan->variables[i]->info->name;
    GED_TRY(ged_status_wrap(hold(team, member, i, ged_map_get(&by_name, name)),
                            "rank %u: variable \"%s\"", member->number, name));
  }
  return GED_OK;
}

void ged_holdings_close(ged_team_t *team) {
  EACH_HOLDING (team, member, i) ged_region_free(team->device, &member->holdings[i].own);
  for (size_t i = 0; team->frame.lodgings && i < team->plan->n_variables; i++)
    ged_region_free(team->device, &team->frame.lodgings[i].mirror);
}

ged_status_t ged_holdings_lend(ged_team_t *team, ged_region_t *const *variables) {
  GED_TRY(ged_frame_lodge(&team->frame, variables, team->assigns));
  EACH_HOLDING (team, member, i) {
    ged_holding_t *holding = &member->holdings[i];
    const ged_region_t *whole = team->frame.variables[holding->whole];
    holding->view = ged_region_part(whole, holding->offset, holding->bytes);
    if (holding->own.base && (!whole->edition || whole->edition != holding->edition))
      GED_TRY(ged_region_copy(&holding->own, 0, &holding->view, holding->bytes));
    holding->edition = whole->edition;
  }
  return GED_OK;
}

static ged_status_t copy_back(ged_team_t *team) {
  EACH_HOLDING (team, member, i) {
    ged_holding_t *holding = &member->holdings[i];
    if (member->plan->variables[i]->assigned && holding->keeper && holding->own.base)
      GED_TRY(ged_region_copy(&holding->view, 0, &holding->own, holding->bytes));
  }
  return GED_OK;
}

ged_status_t ged_holdings_collect(ged_team_t *team, bool in_step) {
  static _Atomic uint64_t editions;
  ged_status_t status = copy_back(team);
  team->torn |= status != GED_OK;
  uint64_t edition = in_step && !status ? ++editions : 0;
  EACH_HOLDING (team, member, i) {
    ged_holding_t *holding = &member->holdings[i];
    if (member->plan->variables[i]->assigned)
      holding->edition = team->frame.variables[holding->whole]->edition = edition;
  }
  return status;
}
