/* A plan's summary: what BuildGraph tells a client of a plan, such as its inputs, outputs, memory
 * and ranks. It is derived from the plan's message, so the plan file holds none of it and does not
 * depend on the service's schema. */
#pragma once
#include "core/plan/plan.h"
#include "ged/v1/service.pb-c.h"

/* The summary of a plan, from which it borrows. The first call for a plan walks all of its tasks,
 * so the daemon makes that one on a worker thread; later calls take constant time. */
Ged__V1__PlanSummary ged_plan_summary(const ged_plan_t *plan);

/* The memory that a plan holds, its summary included, which this derives if need be. So the figure
 * never changes, and a cache can count by it. */
size_t ged_plan_footprint(const ged_plan_t *plan);
