/* Refuses a plan that exceeds the option memory_limit, the most bytes that it may take of one
 * device.
 *
 * core/target/memory_limit.h defines what the limit counts. The refusal says which options could
 * make this plan fit, judged from where its bytes are: swap (offloading to the host) or more
 * devices for intermediate results, and sharding for variables. It leaves out an option that could
 * not save enough. */
#pragma once
#include "core/target/memory_limit.h"
#include "core/target/options.h"

/* Checks a linked plan. Its programs (lists of tasks) run one at a time and share one arena, the
 * memory for intermediate tensors, so only the largest counts. Tensors of unknown size are left
 * out, and checked by each run. */
GED_MUST_USE ged_status_t ged_check_plan_limit(const Ged__V1__Plan *plan,
                                               const ged_options_t *options, ged_arena_t *scratch);

/* The text that ends a refusal's message. It names the options that could bring a program's memory
 * within the limit. */
const char *ged_limit_advice(const ged_options_t *options, const ged_device_memory_t *memory,
                             Ged__V1__Role role, ged_arena_t *scratch);
