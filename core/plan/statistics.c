#include "core/plan/statistics.h"

#include "core/plan/route.h"
#include "core/plan/specialize.h"
#include "core/plan/stashes.h"
#include "core/plan/task.h"
#include "core/plan/tensor_info.h"
#include "core/plan/timeline.h"
#include "core/target/cost.h"

static uint64_t total_bytes(Ged__V1__TensorInfo *const *infos, size_t count) {
  uint64_t total = 0;
  for (size_t i = 0; i < count && total < INT64_MAX / 16; i++)
    total += ged_tensor_info_bytes(infos[i]);
  return total;
}

const bool *ged_swapped_slots(const Ged__V1__Plan *plan, ged_arena_t *arena) {
  bool *swapped = GED_NEW(arena, bool, plan->n_slots);
  for (size_t i = 0; i < plan->n_programs && plan->n_slots; i++)
    for (size_t j = 0; j < plan->programs[i]->n_buffers; j++) {
      const Ged__V1__Buffer *buffer = plan->programs[i]->buffers[j];
      if (buffer->space == GED__V1__SPACE__SPACE_SLOT && buffer->index < plan->n_slots)
        swapped[buffer->index] |= buffer->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP;
    }
  return swapped;
}

static uint64_t slot_bytes(const Ged__V1__Plan *plan, bool swapped) {
  ged_arena_t arena = {0};
  const bool *on_host = ged_swapped_slots(plan, &arena);
  ged_stash_layout_t stashes = ged_lay_out_stashes(plan, on_host, &arena);
  uint64_t total = stashes.bytes[swapped];
  for (size_t i = 0; i < plan->n_slots && total < INT64_MAX / 16; i++)
    if (on_host[i] == swapped && !stashes.places[i].depth)
      total += ged_tensor_info_bytes(plan->slots[i]);
  ged_arena_clear(&arena);
  return total;
}

uint64_t ged_plan_io_bytes(const Ged__V1__Plan *plan) {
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
  return most + slot_bytes(plan, false);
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
ged_device_memory_t ged_plan_device_memory(const Ged__V1__Plan *plan, const ged_target_t *target,
                                           const Ged__V1__Program **out_program) {
  ged_device_memory_t loading = {plan->weight_bytes}, most = loading;
  ged_device_memory_t running = {plan->weight_bytes, ged_plan_io_bytes(plan),
                                 ged_plan_variable_bytes(plan, false)};
  ged_arena_t arena = {0};
  const bool *stashing = ged_stashing_programs(plan, &arena);
  uint64_t stash_bytes =
      ged_lay_out_stashes(plan, ged_swapped_slots(plan, &arena), &arena).bytes[0];
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    ged_device_memory_t own = running;
    if (!stashing[i]) own.io_bytes -= stash_bytes;
    if (program->role == GED__V1__ROLE__ROLE_LOAD) own = loading;
    own.arena_bytes = ged_device_arena_bytes(program, target);
    if (i > 0 && ged_device_memory_bytes(&own) <= ged_device_memory_bytes(&most)) continue;
    most = own;
    if (out_program) *out_program = program;
  }
  ged_arena_clear(&arena);
  return most;
}

uint64_t ged_plan_device_bytes(const Ged__V1__Plan *plan, const ged_target_t *target) {
  ged_device_memory_t memory = ged_plan_device_memory(plan, target, NULL);
  return ged_device_memory_bytes(&memory);
}

uint64_t ged_plan_swapped_bytes(const Ged__V1__Plan *plan) {
  uint64_t most = 0;
  for (size_t i = 0; i < plan->n_programs; i++)
    if (plan->programs[i]->swap_bytes > most) most = plan->programs[i]->swap_bytes;
  return most + ged_plan_variable_bytes(plan, true) + slot_bytes(plan, true);
}

static void add(uint64_t *sum, uint64_t value, uint64_t times) {
  if (__builtin_mul_overflow(value, times, &value) || __builtin_add_overflow(*sum, value, sum) ||
      *sum > INT64_MAX)
    *sum = INT64_MAX;
}

/* 0 if its sizes are open. */
static uint64_t collective_bytes(const Ged__V1__Task *task, int64_t replicas, ged_arena_t *arena) {
  ged_kernel_t kernel;
  ged_status_t status = ged_task_decode(task, arena, &kernel);
  bool known = !status && !task->inputs[0]->n_open_dims && !task->outputs[0]->n_open_dims;
  ged_status_free(status);
  if (!known) return 0;
  const ged_type_t *given = &kernel.operands[0].type;
  ged_call_t call = {kernel.operations->op, &given, 1, kernel.operations->attrs};
  return (uint64_t)ged_collective_bytes(&call, &kernel.operations->type, replicas);
}

static uint64_t swapped_by(const Ged__V1__Program *program, const Ged__V1__Task *task) {
  const Ged__V1__Operand *operand;
  for (size_t i = 0; (operand = ged_task_operand(task, i)); i++)
    if (program->buffers[operand->buffer]->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP)
      return program->buffers[operand->buffer]->bytes;
  return 0;
}

static void add_program(ged_step_statistics_t *sum, const Ged__V1__Program *program, uint64_t times,
                        int64_t replicas, ged_arena_t *arena) {
  ged_step_split_t split = ged_program_split(program, arena);
  add(&sum->step_ns, split.compute_ns + split.exposed_ns, times);
  add(&sum->exposed_ns, split.exposed_ns, times);
  for (size_t i = 0; i < program->n_tasks; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL) continue;
    uint64_t swapped = swapped_by(program, task);
    bool collective = ged_task_collective(task) != GED_OP_COUNT;
    add(&sum->swap_traffic_bytes, swapped, times);
    if (!swapped) add(collective ? &sum->traffic_ns : &sum->compute_ns, task->modelled_ns, times);
    if (task->recomputed && !collective) {
      add(&sum->recomputed_kernels, 1, times);
      add(&sum->recomputed_ns, task->modelled_ns, times);
    }
    if (!collective) continue;
    add(&sum->collectives, 1, times);
    add(&sum->traffic_bytes, collective_bytes(task, replicas, arena), times);
  }
}

/* Whether only a run knows how long a program takes, or which follows it. The choice of a gear does
 * not count, since the longest is taken, and nor does that of whether another step follows. */
static bool depends_on_run(const Ged__V1__Plan *plan, const Ged__V1__Program *program,
                           bool routed) {
  const Ged__V1__Task *control = ged_program_control(program);
  bool chooses_gear = plan->n_gears && !*program->batch_label;
  bool branches = control && control->n_targets > 1 &&
                  control->kind != GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH;
  return ged_program_is_open(program) || (!routed && branches && !chooses_gear);
}

/* By program: how often a step in its gear starts it. False if only a run knows that. */
static bool count_starts(const Ged__V1__Plan *plan, uint64_t *starts) {
  ged_arena_t scratch = {0};
  bool routed = true;
  for (size_t gear = 0; gear < ged_route_count(plan) && routed; gear++) {
    ged_route_t route;
    ged_arena_rewind(&scratch);
    routed = ged_plan_route(plan, gear, &scratch, &route);
    for (size_t i = gear > 0; i < route.size; i++) starts[route.data[i]]++;
  }
  ged_arena_clear(&scratch);
  return routed;
}

ged_step_statistics_t ged_step_statistics(const Ged__V1__Plan *plan, int64_t replicas) {
  ged_arena_t arena = {0};
  uint64_t *starts = GED_NEW(&arena, uint64_t, plan->n_programs);
  bool routed = count_starts(plan, starts);
  ged_step_statistics_t gear = {0}, longest = {0};
  bool is_timed = true;
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    if (program->role == GED__V1__ROLE__ROLE_LOAD) continue;
    if (i && strcmp(program->batch_label, plan->programs[i - 1]->batch_label) != 0)
      gear = (ged_step_statistics_t){0};
    add_program(&gear, program, routed ? starts[i] : 1, replicas, &arena);
    if (gear.step_ns >= longest.step_ns) longest = gear;
    is_timed &= !depends_on_run(plan, program, routed);
  }
  if (!is_timed)
    longest.compute_ns = longest.traffic_ns = longest.step_ns = longest.exposed_ns =
        longest.recomputed_ns = 0;
  ged_arena_clear(&arena);
  return longest;
}
