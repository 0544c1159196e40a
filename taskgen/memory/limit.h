/* Refuses a plan that exceeds the option memory_limit, the most bytes that it may take of one
 * device. core/target/memory_limit.h defines what the limit counts.
 *
 * The refusal is about the fullest device. It groups what is there (census.h), with activations by
 * layer, and names the largest tensors. It then lists the options that could save enough, judged
 * from where the bytes are. If none could alone, it lists those that would save something. After
 * parallel=auto, which has tried them, it lists none. */
#pragma once
#include "core/base/map.h"
#include "core/target/options.h"
#include "ged/v1/plan.pb-c.h"

/* What the fullest device holds. Its programs (lists of tasks) run one at a time and share one
 * arena, so only the largest counts. Tensors of unknown size are left to each run to check. */
uint64_t ged_fullest_device_bytes(const Ged__V1__Plan *whole, const ged_target_t *target);

/* The error for a plan that is over the limit. `uses` is from ged_find_tensor_roles, or empty.
 * `recomputed_bytes` is what the plan would need with recompute=full, or 0 if that is not known. */
GED_MUST_USE ged_status_t ged_refuse_plan(const Ged__V1__Plan *whole, const ged_options_t *options,
                                          const ged_map_t *uses, uint64_t recomputed_bytes,
                                          ged_arena_t *scratch);
