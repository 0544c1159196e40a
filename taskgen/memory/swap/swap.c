#include "taskgen/memory/swap/swap.h"

#include <inttypes.h>

#include "core/plan/stashes.h"
#include "core/plan/statistics.h"
#include "core/plan/tensor_info.h"
#include "taskgen/link/edit.h"
#include "taskgen/link/ports.h"
#include "taskgen/link/weights.h"
#include "taskgen/memory/swap/candidates.h"
#include "taskgen/memory/swap/movable_slots.h"

enum { SMALL_SLOT_BYTES = 64 }; /* As a counter is. To move one would free nothing. */

typedef struct {
  ged_units_t *units;
  ged_unit_t **members;
  size_t count;
  ged_arena_t *scratch;
  GED_VEC(ged_swap_variable_t) variables;
  ged_movable_slots_t movable;
  int64_t movable_variable_bytes;
  /* The first of `variables`, which every program holds. The others are stashes, which only loops
   * hold. Where something must move, they count as if all loops held theirs at once. */
  size_t lasting_count;
  int64_t lasting_bytes, stash_bytes; /* The latter are those of the loop that has most. */
  ged_device_memory_t fixed;          /* What swap cannot move. It has no arena. */
  int64_t available_bytes;            /* What that leaves of the limit. It may be negative. */
} rank_class_t;

static bool is_open(const ged_unit_t *unit) { return unit->build.programs[GED_BRANCH_STEP].pooled; }

static ged_status_t add_variables(rank_class_t *r, const ged_unit_t *unit, ged_map_t *names) {
  for (size_t i = 0; i < unit->build.variables.size; i++) {
    const ged_node_t *node = unit->build.variables.data[i];
    if (ged_map_get(names, node->origin.name)) continue;
    ged_map_put(names, r->scratch, node->origin.name, r);
    ged_swap_variable_t variable = {node->origin.name, ged_type_bytes(&node->outputs->type)};
    if (is_open(unit)) {
      r->fixed.variable_bytes += (uint64_t)variable.bytes;
    } else {
      GED_PUSH(r->scratch, &r->variables, variable);
      r->movable_variable_bytes += variable.bytes;
    }
    if ((int64_t)r->fixed.variable_bytes + r->movable_variable_bytes > INT64_MAX / 16)
      return ged_invalid("the sum of the variables' sizes overflows");
  }
  return GED_OK;
}

/* A program of open sizes gets no transfers, so its variables stay on the device. */
static ged_status_t list_variables(rank_class_t *r) {
  ged_map_t names = {0};
  for (size_t i = 0; i < r->count; i++)
    if (is_open(r->members[i])) GED_TRY(add_variables(r, r->members[i], &names));
  for (size_t i = 0; i < r->count; i++) GED_TRY(add_variables(r, r->members[i], &names));
  return GED_OK;
}

/* Lists a slot among the variables if it can move, and otherwise returns its bytes. */
static int64_t list_slot(rank_class_t *r, uint32_t slot, int64_t all_bytes) {
  int64_t bytes = (int64_t)ged_tensor_info_bytes(r->movable.slots.infos.data[slot]);
  if (r->movable.fixed[slot] || bytes <= SMALL_SLOT_BYTES ||
      r->movable_variable_bytes > INT64_MAX / 16)
    return all_bytes;
  GED_PUSH(r->scratch, &r->variables,
           (ged_swap_variable_t){.bytes = bytes, .slot = slot, .waiting_bytes = all_bytes - bytes});
  r->movable_variable_bytes += all_bytes;
  return 0;
}

/* Returns the bytes of the slots that cannot move. */
static uint64_t list_slots(rank_class_t *r) {
  r->movable = ged_find_movable_slots(r->units, r->members, r->count, r->scratch);
  const ged_plan_slots_t *slots = &r->movable.slots;
  bool *is_stash = GED_NEW(r->scratch, bool, slots->infos.size);
  for (size_t i = 0; i < slots->stashes.size; i++) is_stash[slots->stashes.data[i]->slot] = true;
  int64_t fixed = 0;
  for (uint32_t i = 0; i < slots->infos.size && fixed < INT64_MAX / 16; i++)
    if (!is_stash[i])
      fixed += list_slot(r, i, (int64_t)ged_tensor_info_bytes(slots->infos.data[i]));
  r->lasting_count = r->variables.size;
  r->lasting_bytes = r->movable_variable_bytes;
  int64_t loop_bytes = 0;
  for (size_t i = 0; i < slots->stashes.size && fixed < INT64_MAX / 16; i++) {
    const Ged__V1__Stash *stash = slots->stashes.data[i];
    int64_t bytes = (int64_t)ged_stash_bytes(slots->infos.data[stash->slot], stash->depth);
    int64_t own = list_slot(r, stash->slot, bytes);
    fixed += own;
    if (i && stash->loop != slots->stashes.data[i - 1]->loop) loop_bytes = 0;
    loop_bytes = ged_min(loop_bytes + bytes - own, INT64_MAX / 16);
    r->stash_bytes = ged_max(r->stash_bytes, loop_bytes);
  }
  return (uint64_t)fixed;
}

/* Parts and gears share their weights, and only linking tells how far. */
static ged_status_t link_weights(rank_class_t *r, Ged__V1__Plan *linked) {
  Ged__V1__Plan **plans = GED_NEW(r->scratch, Ged__V1__Plan *, r->count);
  for (size_t i = 0; i < r->count; i++) {
    ged_plan_builder_t *build = &r->members[i]->build;
    GED_TRY(ged_generate_plan(build, r->scratch, &plans[i]));
    for (ged_schedule_t *p = build->programs; p < build->programs + build->program_count; p++)
      for (uint32_t j = 0; j < p->buffers.size; j++) p->buffers.data[j]->number = j;
  }
  Ged__V1__Program *load;
  return ged_link_weights(plans, r->count, r->units->options->target, r->scratch, linked, &load);
}

static ged_status_t find_available_bytes(rank_class_t *r) {
  const ged_units_t *units = r->units;
  const ged_module_t *modules =
      units->modules + r->members[0]->module / units->gear_count * units->gear_count;
  Ged__V1__Plan plan = GED__V1__PLAN__INIT;
  plan.weight_bytes = (uint64_t)r->members[0]->build.weight_bytes;
  if (units->gears.count || !ged_partition_is_whole(&modules->partition))
    GED_TRY(link_weights(r, &plan));
  GED_TRY(ged_link_ports(modules, &units->gears, r->scratch, &plan));
  r->fixed.weight_bytes = plan.weight_bytes;
  r->fixed.io_bytes = ged_plan_io_bytes(&plan) + list_slots(r);
  r->available_bytes =
      (int64_t)units->options->memory_limit - (int64_t)ged_device_memory_bytes(&r->fixed);
  return GED_OK;
}

/* Names the job at which most is left on the device. */
static const char *describe_peak(const rank_class_t *r, const ged_swap_problem_t *problem,
                                 const ged_swap_schedule_t *schedule) {
  ged_usage_tree_t usage = ged_occupancy(problem, schedule->evicted, r->scratch);
  int64_t top = ged_usage_tree_top(&usage);
  uint32_t time = ged_usage_tree_first_above(&usage, 0, problem->length, top - 1);
  if (top == 0 || time >= problem->program->jobs.size) return "";
  const ged_node_t *node = problem->program->jobs.data[time]->node;
  return ged_arena_printf(r->scratch, ", since node \"%s\" (%s) needs %" PRId64 " at once",
                          node->origin.name, ged_ops[ged_node_leader(node)->op].name, top);
}

/* The refusal, which gives the least memory that the largest program could do with. */
static ged_status_t refuse(const rank_class_t *r, const ged_swap_problem_t *problems) {
  size_t worst = 0;
  ged_swap_schedule_t *schedules = GED_NEW(r->scratch, ged_swap_schedule_t, r->count);
  for (size_t i = 0; i < r->count; i++) {
    GED_TRY(ged_find_swap_schedule(&problems[i], 0, r->scratch, &schedules[i]));
    if (schedules[i].total > schedules[worst].total) worst = i;
  }
  ged_device_memory_t memory = r->fixed;
  memory.arena_bytes = (uint64_t)schedules[worst].total;
  const char *detail = ged_arena_printf(
      r->scratch, "%s%s; a smaller input_shape or more devices would help",
      describe_peak(r, &problems[worst], &schedules[worst]),
      memory.variable_bytes ? "; swap moves no bytes of variables that programs of open sizes use"
                            : "");
  const ged_options_t *options = r->units->options;
  ged_status_t status = ged_over_memory_limit(&memory, options->memory_limit, options->target,
                                              "even with swap the plan", detail);
  return ged_units_blame(r->units, r->members[worst]->module, status);
}

/* Whether the swap schedule sends variables to the host that were not there. */
static bool swap_variables(const ged_swap_problem_t *problem, const ged_swap_schedule_t *schedule) {
  bool moved = false;
  for (size_t i = 0; i < problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &problem->candidates.data[i];
    if (!candidate->variable || candidate->variable->swapped ||
        !schedule->evicted[ged_gap_between_steps(candidate)])
      continue;
    moved = candidate->variable->swapped = true;
  }
  return moved;
}

static void find_loop_uses(const rank_class_t *r, const ged_swap_problem_t *problems) {
  for (size_t i = 0; i < r->variables.size; i++) r->variables.data[i].use = GED_OUTSIDE_LOOP;
  for (size_t i = 0; i < r->count; i++)
    for (size_t j = 0; j < problems[i].candidates.size && r->members[i]->part->conditional; j++) {
      const ged_swap_candidate_t *candidate = &problems[i].candidates.data[j];
      if (candidate->variable && candidate->accesses.size)
        candidate->variable->use = GED_WITHIN_LOOP;
    }
}

/* A variable that one program sends to the host is there for all, so the others plan again. */
static ged_status_t swap_members(rank_class_t *r) {
  ged_swap_problem_t *problems = GED_NEW(r->scratch, ged_swap_problem_t, r->count);
  ged_swap_schedule_t *schedules = GED_NEW(r->scratch, ged_swap_schedule_t, r->count);
  for (size_t i = 0; i < r->count; i++)
    problems[i] = ged_find_swap_candidates(
        &r->members[i]->build,
        (ged_swap_variables_t){r->variables.data,
                               r->members[i]->part->conditional ? r->variables.size
                                                                : r->lasting_count,
                               ged_slot_buffers(&r->movable, r->units, r->members[i], r->scratch)},
        r->scratch);
  if (r->stash_bytes) find_loop_uses(r, problems);
  for (size_t i = 0, agreed = 0; agreed < r->count; i = (i + 1) % r->count) {
    GED_TRY(ged_find_swap_schedule(&problems[i], r->available_bytes, r->scratch, &schedules[i]));
    if (schedules[i].total > r->available_bytes) return refuse(r, problems);
    agreed = swap_variables(&problems[i], &schedules[i]) ? 1 : agreed + 1;
  }
  for (size_t i = 0; i < r->count; i++) {
    ged_follow_swap_schedule(&problems[i], &schedules[i], r->scratch);
    GED_TRY(ged_build_lifetimes(problems[i].build, problems[i].program, r->scratch));
  }
  return GED_OK;
}

static ged_status_t swap_rank_class(rank_class_t *r) {
  GED_TRY(list_variables(r));
  GED_TRY(find_available_bytes(r));
  ged_unit_t **known = GED_NEW(r->scratch, ged_unit_t *, r->count);
  size_t count = 0;
  int64_t arena = 0;
  for (size_t i = 0; i < r->count; i++) {
    if (is_open(r->members[i])) continue;
    known[count++] = r->members[i];
    arena = ged_max(arena, r->members[i]->build.programs[GED_BRANCH_STEP].device_bytes +
                               (r->members[i]->part->conditional ? r->stash_bytes : 0));
  }
  if (count == 0)
    return ged_invalid("swap needs shapes that are known when compiling, and placement=device; "
                       "give input_shape, or gears");
  r->members = known;
  r->count = count;
  return arena + r->lasting_bytes <= r->available_bytes ? GED_OK : swap_members(r);
}

ged_status_t ged_units_swap(ged_units_t *units) {
  if (!units->options->deploy.swap) return GED_OK;
  ged_status_t status = GED_OK;
  for (size_t first = 0, end = 0; first < units->all.size && !status; first = end) {
    ged_unit_t **all = units->all.data;
    while (end < units->all.size &&
           all[end]->module / units->gear_count == all[first]->module / units->gear_count)
      end++;
    ged_arena_t scratch = {.budget = units->arena.budget};
    status = swap_rank_class(&(rank_class_t){units, all + first, end - first, &scratch});
    ged_arena_clear(&scratch);
  }
  return status;
}
