#include "core/figures.h"

#include "core/tensor_info.h"

static uint64_t total_bytes(Ged__V1__TensorInfo *const *infos, size_t count) {
  uint64_t total = 0;
  for (size_t i = 0; i < count && total < INT64_MAX / 16; i++)
    total += ged_tensor_info_bytes(infos[i]);
  return total;
}

uint64_t ged_plan_handed_bytes(const Ged__V1__Plan *plan) {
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
  return most + total_bytes(plan->slots, plan->n_slots);
}

/* An accelerator's arena ends where the host's buffers begin. */
uint64_t ged_device_arena_bytes(const Ged__V1__Program *program, const ged_target_t *target) {
  uint64_t bytes = program->arena_bytes - program->swap_bytes;
  for (size_t i = 0; i < program->n_buffers && target->accelerator; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space == GED__V1__SPACE__SPACE_ARENA && buffer->offset < bytes &&
        buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST)
      bytes = buffer->offset;
  }
  return bytes;
}

uint64_t ged_plan_variable_bytes(const Ged__V1__Plan *plan, bool swapped) {
  uint64_t total = 0;
  for (size_t i = 0; i < plan->n_variables && total < INT64_MAX / 8; i++)
    if ((bool)plan->variables[i]->swapped == swapped)
      total += ged_tensor_info_bytes(plan->variables[i]->info);
  return total;
}

/* The load program reads the client's weights where they are, and holds nothing else. */
uint64_t ged_plan_device_bytes(const Ged__V1__Plan *plan, const ged_target_t *target) {
  uint64_t held = ged_plan_handed_bytes(plan) + ged_plan_variable_bytes(plan, false), most = 0;
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    uint64_t own = ged_device_arena_bytes(program, target) +
                   (program->role == GED__V1__ROLE__ROLE_LOAD ? 0 : held);
    if (own > most) most = own;
  }
  return plan->weight_bytes + most;
}
