#include "taskgen/memory/limit.h"

#include "core/plan/statistics.h"

const char *ged_limit_advice(const ged_options_t *options, const ged_device_memory_t *memory,
                             Ged__V1__Role role, ged_arena_t *scratch) {
  uint64_t excess = ged_device_memory_bytes(memory) - options->memory_limit;
  /* Neither swap nor more devices shrink the load program. */
  uint64_t arena = role == GED__V1__ROLE__ROLE_LOAD ? 0 : memory->arena_bytes;
  uint64_t variables = memory->variable_bytes;
  const ged_deploy_options_t *deploy = &options->deploy;
  bool swaps = !deploy->swap && options->reuse_memory && arena && arena + variables > excess;
  bool shards = deploy->shard < GED_SHARD_WEIGHT && variables && arena + variables > excess;
  return ged_arena_printf(scratch, "; any of these would help: %s%s%sa smaller input_shape",
                          !swaps ? ""
                          : options->memory_limit < options->target->memory_bytes
                              ? "swap, "
                              : "swap with a memory_limit, ",
                          arena > excess ? "more devices, " : "",
                          !shards               ? ""
                          : deploy->devices > 1 ? "a higher level of shard, "
                                                : "shard over several devices, ");
}

ged_status_t ged_check_plan_limit(const Ged__V1__Plan *plan, const ged_options_t *options,
                                  ged_arena_t *scratch) {
  const Ged__V1__Program *program = *plan->programs;
  ged_device_memory_t memory = ged_plan_device_memory(plan, options->target, &program);
  if (ged_device_memory_bytes(&memory) <= options->memory_limit) return GED_OK;
  return ged_over_memory_limit(
      &memory, options->memory_limit, options->target, "the plan",
      ged_arena_printf(scratch, " for program \"%s\"%s", program->name,
                       ged_limit_advice(options, &memory, program->role, scratch)));
}
