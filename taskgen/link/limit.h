#pragma once
#include "core/target/options.h"
#include "ged/v1/plan.pb-c.h"

/* Checks memory_limit on a linked plan. Programs run one at a time in the same arena, so the
 * largest counts. What is open is left to each run. */
GED_MUST_USE ged_status_t ged_check_plan_limit(const Ged__V1__Plan *plan,
                                               const ged_options_t *options, ged_arena_t *scratch);

/* The options that could save `excess` bytes of a step with that arena and those variables. */
const char *ged_limit_advice(const ged_options_t *options, uint64_t excess, uint64_t arena,
                             uint64_t variables, ged_arena_t *scratch);
