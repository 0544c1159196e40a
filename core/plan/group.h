/* Checks that a plan is run in the right process group.
 *
 * A client may partition a model itself and send one graph for each rank, with collectives such
 * as AllReduce in it. Those name their groups, and may list their ranks, which the plan records. In
 * any other group they would hang or sum the wrong ranks, so a run is checked before it starts.
 *
 * Where the collectives list ranks, the process group is the whole job, and each list is a rank
 * group within it (core/ir/mesh.h). If all list the same ranks, it may also be just those. */
#pragma once
#include "core/plan/plan.h"

/* Call it for a plan for which ged_plan_needs_group is true. It refuses a group whose name or size
 * is not what the collectives ask for, and a rank that they do not list. `name` is NULL for a run
 * that is in no group, which is always refused. */
GED_MUST_USE ged_status_t ged_plan_check_group(const ged_plan_t *plan, const char *name,
                                               uint32_t size, uint32_t rank);

bool ged_rank_list_is(const Ged__V1__RankList *list, const int64_t *ranks, size_t count);

/* Refuses different plans that list ranks and cannot take steps together in a group of that size.
 * Their collectives are compared as they run. */
GED_MUST_USE ged_status_t ged_plans_check_fellows(const Ged__V1__Plan *a, const Ged__V1__Plan *b,
                                                  uint32_t size);
