/* Checks that a plan is run in the right process group.
 *
 * A client may partition a model itself and send one graph for each rank, with collectives such
 * as AllReduce in it. Those name a group and its size, which the plan records. In any other
 * group they would hang or sum the wrong ranks, so a run is checked before it starts. */
#pragma once
#include "core/plan/plan.h"

/* Call it for a plan for which ged_plan_needs_group is true. It refuses a group whose name or size
 * is not what the collectives ask for. `name` is NULL for a run that is in no group, which is
 * always refused. */
GED_MUST_USE ged_status_t ged_plan_check_group(const ged_plan_t *plan, const char *name,
                                               uint32_t size);
