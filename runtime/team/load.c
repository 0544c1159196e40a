/* Loads a deployed plan. On the host, the ranks of a class share their weights, packed or not. */
#include <inttypes.h>

#include "core/alloc.h"
#include "core/ranks.h"
#include "runtime/team/team.h"

typedef struct {
  Ged__V1__Plan plan;
  const ged_rank_t *first;
} class_t;

static class_t *class_of(const ged_team_t *team, class_t *classes, const ged_member_t *member) {
  return &classes[team->plan->deployment->ranks[member->number]->rank_class];
}

static class_t *add_members(ged_team_t *team) {
  const Ged__V1__Deployment *deployment = team->plan->deployment;
  class_t *classes = GED_NEW(&team->memory, class_t, deployment->n_classes);
  for (size_t i = 0; i < deployment->n_classes; i++)
    classes[i].plan = ged_class_plan(team->plan, i);
  const ged_link_t *link = team->device->link;
  team->count = link ? 1 : deployment->n_ranks;
  team->members = GED_NEW(&team->memory, ged_member_t, team->count);
  team->contexts = GED_NEW(&team->memory, ged_context_t *, team->count);
  for (size_t i = 0; i < team->count; i++) {
    ged_member_t *member = &team->members[i];
    member->team = team;
    member->number = link ? link->rank : (uint32_t)i;
    member->plan = &class_of(team, classes, member)->plan;
  }
  return classes;
}

/* So that ranks which cannot all fit are refused before any takes its memory. */
static ged_status_t check_room(const ged_team_t *team) {
  if (ged_is_accelerator(team->device)) return ged_device_check_ranks(team->device, team->count);
  size_t bytes = 0;
  for (const ged_member_t *member = team->members; member < team->members + team->count; member++) {
    size_t most = 0;
    for (size_t i = 0; i < member->plan->n_programs; i++) {
      const Ged__V1__Program *program = member->plan->programs[i];
      if (program->role != GED__V1__ROLE__ROLE_LOAD && program->arena_bytes > most)
        most = program->arena_bytes;
    }
    if (__builtin_add_overflow(bytes, most, &bytes)) bytes = SIZE_MAX;
  }
  ged_budget_t *budget = team->device->budget;
  GED_TRY(ged_status_wrap(ged_budget_reserve(budget, bytes, "an arena for each"),
                          "%zu ranks in one process", team->count));
  ged_budget_release(budget, bytes);
  return GED_OK;
}

/* Picks a class's weights out of the whole plan's. */
static const void **pick_weights(const Ged__V1__Plan *whole, const Ged__V1__Plan *plan,
                                 const void *const *weights, ged_arena_t *arena) {
  ged_map_t by_name = {0};
  for (size_t i = 0; i < whole->n_weights; i++)
    ged_map_put(&by_name, arena, whole->weights[i]->name, (void *)weights[i]);
  const void **picked = GED_NEW(arena, const void *, plan->n_weights);
  for (size_t i = 0; i < plan->n_weights; i++)
    picked[i] = ged_map_get(&by_name, plan->weights[i]->name);
  return picked;
}

static ged_status_t load_member(ged_team_t *team, size_t index, class_t *rank_class,
                                const void *const *weights, const ged_cancel_t *cancel) {
  const Ged__V1__Deployment *deployment = team->plan->deployment;
  ged_member_t *member = &team->members[index];
  const void **picked =
      rank_class->first ? NULL : pick_weights(team->plan, member->plan, weights, &team->memory);
  ged_device_t *device;
  GED_TRY(ged_device_of_rank(team->device, member->number, &device));
  GED_TRY(ged_context_create(device, &team->contexts[index]));
  ged_company_t company = {team->count > 1 ? deployment->replicas : 1, rank_class->first};
  GED_TRY(
      ged_rank_load(team->contexts[index], member->plan, picked, &company, cancel, &member->rank));
  member->rank->communicator = team->communicator;
  member->rank->number = member->number;
  if (!rank_class->first && !ged_is_accelerator(device)) rank_class->first = member->rank;
  if (deployment->ranks[member->number]->returns_results) team->speaker = member->rank;
  member->rank->deployed = true;
  member->rank->transacts = team->assigns;
  return GED_OK;
}

static ged_status_t load(ged_team_t *team, const void *const *weights, const ged_cancel_t *cancel) {
  const Ged__V1__Deployment *deployment = team->plan->deployment;
  const ged_link_t *link = team->device->link;
  if (link && link->size != deployment->n_ranks)
    return ged_invalid("the plan has %zu ranks, and there are %" PRIu32 " processes",
                       deployment->n_ranks, link->size);
  for (size_t i = 0; i < team->plan->n_variables; i++)
    team->assigns |= team->plan->variables[i]->assigned;
  class_t *classes = add_members(team);
  GED_TRY(check_room(team));
  team->communicator = ged_communicator_create(
      team->device, (uint32_t)deployment->n_ranks / deployment->replicas, deployment->replicas);
  for (size_t i = 0; i < team->count; i++) {
    const ged_member_t *member = &team->members[i];
    GED_TRY(ged_status_wrap(load_member(team, i, class_of(team, classes, member), weights, cancel),
                            "rank %" PRIu32, member->number));
  }
  GED_TRY(ged_ports_open(team));
  GED_TRY(ged_holdings_open(team));
  return ged_arena_check(&team->memory);
}

ged_status_t ged_team_load(ged_context_t *context, const Ged__V1__Plan *plan,
                           const void *const *weights, const ged_cancel_t *cancel,
                           ged_team_t **out) {
  ged_device_t *device = context->device;
  ged_team_t *team = GED_CALLOC(ged_team_t);
  *team = (ged_team_t){plan, device, .memory.budget = device->budget};
  ged_status_t status = load(team, weights, cancel);
  if (status) ged_team_destroy(team);
  *out = status ? NULL : team;
  return status;
}

/* Lenders come before their borrowers, and so go after them. */
void ged_team_destroy(ged_team_t *team) {
  if (!team) return;
  ged_team_abandon(team);
  ged_holdings_close(team);
  ged_ports_close(team);
  for (size_t i = team->count; i-- > 0;) {
    ged_rank_destroy(team->members[i].rank);
    ged_context_destroy(team->contexts[i]);
  }
  ged_communicator_destroy(team->communicator);
  ged_arena_clear(&team->memory);
  free(team);
}
