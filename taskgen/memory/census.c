#include "taskgen/memory/census.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/usage.h"
#include "core/plan/stashes.h"
#include "core/plan/statistics.h"
#include "core/plan/task.h"
#include "core/plan/tensor_info.h"

typedef struct {
  uint32_t birth, death; /* The first task that touches it, and one past the last. */
  const char *writer;
  bool of_weights; /* It is made of the model's variables alone, as a gathered weight is. */
} life_t;

static void add_tensor(ged_census_t *census, const ged_map_t *uses, const char *name,
                       const life_t *life, double bytes, ged_arena_t *arena) {
  const ged_tensor_use_t *use = ged_map_get(uses, name);
  if (!use) use = ged_map_get(uses, life->writer);
  ged_live_tensor_t tensor = {use && *use->node ? use->node : name,
                              use ? use->role : GED_TENSOR_ACTIVATION, bytes};
  if (life->of_weights) tensor.role = GED_TENSOR_WEIGHT;
  census->bytes[tensor.role] += bytes;
  if (bytes > 0) GED_PUSH(arena, &census->tensors, tensor);
}

static life_t *find_lives(ged_census_t *census, ged_arena_t *arena) {
  const Ged__V1__Program *program = census->program;
  life_t *lives = GED_NEW(arena, life_t, program->n_buffers);
  for (uint32_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Operand *operand;
    double touched = 0;
    for (size_t j = 0; (operand = ged_task_operand(program->tasks[i], j)); j++) {
      life_t *life = &lives[operand->buffer];
      if (!life->death) *life = (life_t){i, .writer = program->tasks[i]->node};
      if (life->death != i + 1) touched += (double)program->buffers[operand->buffer]->bytes;
      life->death = i + 1;
    }
    census->largest_task_bytes = fmax(census->largest_task_bytes, touched);
  }
  return lives;
}

static bool is_weight(const Ged__V1__Program *program, uint32_t buffer, const life_t *lives,
                      const ged_map_t *uses) {
  if (program->buffers[buffer]->space != GED__V1__SPACE__SPACE_VARIABLE)
    return lives[buffer].of_weights;
  const ged_tensor_use_t *use = ged_map_get(uses, program->buffers[buffer]->name);
  return use && use->role == GED_TENSOR_WEIGHT;
}

/* Sharding names a gather after the node that reads it, so only its inputs tell what it is. */
static void follow_weights(const Ged__V1__Program *program, const ged_map_t *uses, life_t *lives) {
  for (Ged__V1__Task *const *task = program->tasks; task < program->tasks + program->n_tasks;
       task++) {
    bool of_weights = (*task)->n_reads > 0;
    for (size_t i = 0; i < (*task)->n_reads; i++)
      of_weights &= is_weight(program, (*task)->reads[i], lives, uses);
    for (size_t i = 0; i < (*task)->n_writes; i++)
      lives[(*task)->writes[i]].of_weights = of_weights;
  }
}

static void count_arena(ged_census_t *census, const ged_map_t *uses, ged_arena_t *arena) {
  const Ged__V1__Program *program = census->program;
  life_t *lives = find_lives(census, arena);
  follow_weights(program, uses, lives);
  ged_usage_t usage = ged_usage(program->n_tasks, arena);
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space != GED__V1__SPACE__SPACE_ARENA ||
        buffer->offset >= census->memory.arena_bytes)
      lives[i] = (life_t){0};
    ged_usage_add(&usage, lives[i].birth, lives[i].death, (int64_t)buffer->bytes);
  }
  ged_peak_t peak = ged_usage_peak(&usage);
  census->unused_bytes = (double)census->memory.arena_bytes - peak.bytes;
  for (size_t i = 0; i < program->n_buffers; i++)
    if (lives[i].birth <= peak.time && peak.time < lives[i].death)
      add_tensor(census, uses, program->buffers[i]->name, &lives[i],
                 (double)program->buffers[i]->bytes, arena);
}

static bool makes_gradient(const ged_map_t *uses, const char *node) {
  const ged_tensor_use_t *use = ged_map_get(uses, node);
  return use && use->role == GED_TENSOR_GRADIENT;
}

/* By slot: a node that writes a weight's gradient to it, or NULL. A loop's sums have no name of the
 * user's, so only that tells them from activations. */
static const char **find_gradient_writers(const Ged__V1__Plan *plan, const ged_map_t *uses,
                                          ged_arena_t *arena) {
  const char **writers = GED_NEW(arena, const char *, plan->n_slots);
  for (size_t i = 0; i < plan->n_programs && plan->n_slots && uses->size; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    for (size_t j = 0; j < program->n_tasks; j++) {
      const Ged__V1__Task *task = program->tasks[j];
      const char *node = makes_gradient(uses, task->node) ? task->node : NULL;
      for (size_t k = 0; k < task->n_fused_nodes && !node; k++)
        if (makes_gradient(uses, task->fused_nodes[k])) node = task->fused_nodes[k];
      for (size_t k = 0; k < task->n_writes && node; k++) {
        const Ged__V1__Buffer *buffer = program->buffers[task->writes[k]];
        if (buffer->space == GED__V1__SPACE__SPACE_SLOT) writers[buffer->index] = node;
      }
    }
  }
  return writers;
}

static void count_lasting(ged_census_t *census, const Ged__V1__Plan *plan, const ged_map_t *uses,
                          ged_arena_t *arena) {
  const bool *swapped = ged_swapped_slots(plan, arena);
  ged_stash_layout_t stashes = ged_lay_out_stashes(plan, swapped, arena);
  const char **writers = find_gradient_writers(plan, uses, arena);
  const bool *stashing = ged_stashing_programs(plan, arena);
  for (Ged__V1__Program *const *program = plan->programs; *program != census->program; program++)
    stashing++;
  for (size_t i = 0; i < plan->n_slots; i++) {
    const ged_stash_place_t *stash = &stashes.places[i];
    if (swapped[i] || (stash->depth && (!*stashing || stash->loop != stashes.largest_loop)))
      continue;
    uint64_t bytes = stash->depth ? ged_stash_bytes(plan->slots[i], stash->depth)
                                  : ged_tensor_info_bytes(plan->slots[i]);
    life_t life = {.writer = writers[i] ? writers[i] : ""};
    add_tensor(census, uses, plan->slots[i]->name, &life, (double)bytes, arena);
  }
  for (size_t i = 0; i < plan->n_variables; i++) {
    const Ged__V1__PlanVariable *variable = plan->variables[i];
    const ged_tensor_use_t *use = ged_map_get(uses, variable->info->name);
    ged_tensor_role_t role = use && variable->assigned ? use->role : GED_TENSOR_WEIGHT;
    double bytes = variable->swapped ? 0 : (double)ged_tensor_info_bytes(variable->info);
    census->bytes[role] += bytes;
    census->variable_bytes[role] += bytes;
  }
}

static int by_size(const void *a, const void *b) {
  const ged_live_tensor_t *x = a, *y = b;
  return x->bytes != y->bytes ? (x->bytes > y->bytes ? -1 : 1) : strcmp(x->name, y->name);
}

ged_census_t ged_take_census(const Ged__V1__Plan *plan, const ged_target_t *target,
                             const ged_map_t *uses, ged_arena_t *arena) {
  ged_census_t census = {0};
  census.memory = ged_plan_device_memory(plan, target, &census.program);
  census.bytes[GED_TENSOR_WEIGHT] = (double)census.memory.weight_bytes;
  count_arena(&census, uses, arena);
  if (census.program->role != GED__V1__ROLE__ROLE_LOAD) count_lasting(&census, plan, uses, arena);
  if (census.tensors.size)
    qsort(census.tensors.data, census.tensors.size, sizeof *census.tensors.data, by_size);
  return census;
}
