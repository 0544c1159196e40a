/* The part of a plan's summary that describes its ranks. Neighbouring ranks that run the same
 * programs are listed as one group, so the summary stays small for thousands of devices. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/service.pb-c.h"

/* Of a verified plan that has a deployment. It borrows from the plan. */
Ged__V1__DeploymentSummary *ged_summarize_ranks(const Ged__V1__Plan *whole, ged_arena_t *arena);
