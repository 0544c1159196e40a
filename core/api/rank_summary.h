/* Builds the part of a plan's summary (summary.h) that describes its *ranks*, the devices that run
 * it together. Neighbouring ranks that run the same programs are listed as one group, so the
 * summary stays small for thousands of devices. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/service.pb-c.h"

/* Summarises the ranks of a verified plan for several devices. The result borrows from the plan. */
Ged__V1__DeploymentSummary *ged_summarize_ranks(const Ged__V1__Plan *whole, ged_arena_t *arena);
