#include "taskgen/link/limit.h"

#include <inttypes.h>

#include "core/plan/statistics.h"

const char *ged_limit_advice(const ged_options_t *options, uint64_t excess, uint64_t arena,
                             uint64_t variables, ged_arena_t *scratch) {
  const ged_deploy_options_t *deploy = &options->deploy;
  bool swaps = !deploy->swap && options->reuse_memory && arena && arena + variables > excess;
  bool shards = deploy->shard < GED_SHARD_WEIGHT && variables && arena + variables > excess;
  return ged_arena_printf(scratch, "%s%s%sa smaller input_shape",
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
  uint64_t variables = ged_plan_variable_bytes(plan, false);
  uint64_t others = ged_plan_handed_bytes(plan) + variables;
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    uint64_t held = program->role == GED__V1__ROLE__ROLE_LOAD ? 0 : others;
    uint64_t arena = ged_device_arena_bytes(program, options->target);
    uint64_t total = plan->weight_bytes + arena + held;
    if (total > options->memory_limit)
      return ged_error(GED_RESOURCE_EXHAUSTED,
                       "the plan needs %" PRIu64 " bytes, %" PRIu64 " more than %s: %" PRIu64
                       " of weights, %" PRIu64 " of arena for program \"%s\" and %" PRIu64
                       " of inputs, outputs, variables and slots; any of these would help: %s",
                       total, total - options->memory_limit,
                       options->memory_limit < options->target->memory_bytes ? "memory_limit"
                                                                             : "the target has",
                       plan->weight_bytes, arena, program->name, held,
                       ged_limit_advice(options, total - options->memory_limit, held ? arena : 0,
                                        held ? variables : 0, scratch));
  }
  return GED_OK;
}
