/* Counts what a device holds at the peak of a plan, by what each tensor is for, for its summary
 * (step_figures.h) or its refusal (limit.h). */
#pragma once
#include "core/target/memory_limit.h"
#include "passes/recompute/tensor_roles.h"

typedef struct {
  const char *name; /* Of its node, which for a PyTorch model starts with the module's. */
  ged_tensor_role_t role;
  double bytes;
} ged_live_tensor_t;

typedef struct {
  ged_device_memory_t memory;
  const Ged__V1__Program *program; /* The one that needs most. */
  double bytes[GED_TENSOR_ROLES];
  double variable_bytes[GED_TENSOR_ROLES]; /* The part of those that is in variables. */
  double unused_bytes;                     /* Of the arena, which no tensor has at the peak. */
  double largest_task_bytes;               /* The most that one task touches. */
  GED_VEC(ged_live_tensor_t) tensors;      /* In the arena and in slots, the largest first. */
} ged_census_t;

/* `plan` is one device's, and `uses` is from ged_find_tensor_roles. A tensor that it lacks counts
 * as an activation. The result lies in `arena`. */
ged_census_t ged_take_census(const Ged__V1__Plan *plan, const ged_target_t *target,
                             const ged_map_t *uses, ged_arena_t *arena);
