/* What a plan that holds its own collectives needs of the group in which it runs. */
#pragma once
#include "core/plan/plan.h"

/* Refuses a group that is not the one which the collectives name, if ged_plan_meets. `name` is NULL
 * for a run that is in no group, which is always refused. */
GED_MUST_USE ged_status_t ged_plan_check_group(const ged_plan_t *plan, const char *name,
                                               uint32_t size);
