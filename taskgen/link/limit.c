#include "taskgen/link/limit.h"

#include <inttypes.h>

#include "core/tensor_info.h"

static uint64_t total_bytes(Ged__V1__TensorInfo *const *infos, size_t count) {
  uint64_t total = 0;
  for (size_t i = 0; i < count && total < INT64_MAX / 16; i++)
    total += ged_tensor_info_bytes(infos[i]);
  return total;
}

/* The inputs, outputs and one batch, in the gear that has most. */
static uint64_t callers_bytes(const Ged__V1__Plan *plan) {
  uint64_t most =
      total_bytes(plan->inputs, plan->n_inputs) + total_bytes(plan->outputs, plan->n_outputs);
  for (size_t i = 0; i < plan->n_queues && most < INT64_MAX / 8; i++)
    most += total_bytes(plan->queues[i]->tensors, plan->queues[i]->n_tensors);
  for (size_t i = 0; i < plan->n_gears; i++) {
    const Ged__V1__Gear *gear = plan->gears[i];
    uint64_t own =
        total_bytes(gear->inputs, gear->n_inputs) + total_bytes(gear->outputs, gear->n_outputs);
    if (own > most) most = own;
  }
  return most;
}

/* An accelerator's arena ends where the host's buffers begin. */
static uint64_t device_arena_bytes(const Ged__V1__Program *program, const ged_target_t *target) {
  uint64_t bytes = program->arena_bytes;
  for (size_t i = 0; i < program->n_buffers && target->accelerator; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space == GED__V1__SPACE__SPACE_ARENA && buffer->offset < bytes &&
        buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST)
      bytes = buffer->offset;
  }
  return bytes;
}

ged_status_t ged_check_plan_limit(const Ged__V1__Plan *plan, const ged_options_t *options) {
  uint64_t others = callers_bytes(plan) + total_bytes(plan->slots, plan->n_slots);
  for (size_t i = 0; i < plan->n_variables && others < INT64_MAX / 2; i++)
    others += ged_tensor_info_bytes(plan->variables[i]->info);
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    uint64_t held = program->role == GED__V1__ROLE__ROLE_LOAD ? 0 : others;
    uint64_t arena = device_arena_bytes(program, options->target);
    uint64_t total = plan->weight_bytes + arena + held;
    if (total > options->memory_limit)
      return ged_error(GED_RESOURCE_EXHAUSTED,
                       "the plan needs %" PRIu64 " bytes, %" PRIu64 " more than %s: %" PRIu64
                       " of weights, %" PRIu64 " of arena for program \"%s\" and %" PRIu64
                       " of inputs, outputs, variables and slots",
                       total, total - options->memory_limit,
                       options->memory_limit < options->target->memory_bytes ? "memory_limit"
                                                                             : "the target has",
                       plan->weight_bytes, arena, program->name, held);
  }
  return GED_OK;
}
