/* The target that a plan records. Of one that a file described (core/target/target_file.h), a plan
 * keeps the base, the name and the memory. It needs no rates, since each task has its time. */
#pragma once
#include "core/base/arena.h"
#include "core/target/target.h"
#include "ged/v1/plan.pb-c.h"

static inline void ged_plan_set_target(Ged__V1__Plan *plan, const ged_target_t *target,
                                       ged_arena_t *arena) {
  plan->target = (char *)ged_target_base(target)->name;
  if (!target->base) return;
  plan->target_name = ged_arena_strdup(arena, target->name);
  plan->target_memory_bytes = target->memory_bytes;
}

/* *out has the base's rates, and points into the plan. */
GED_MUST_USE static inline ged_status_t ged_plan_target(const Ged__V1__Plan *plan,
                                                        ged_target_t *out) {
  const ged_target_t *base;
  GED_TRY(ged_target_find(plan->target, &base));
  if (plan->target_memory_bytes > GED_MAX_TARGET_BYTES)
    return ged_invalid("its target has more memory than any can");
  *out = *base;
  if (*plan->target_name) out->name = plan->target_name;
  if (plan->target_memory_bytes) out->memory_bytes = plan->target_memory_bytes;
  return GED_OK;
}
