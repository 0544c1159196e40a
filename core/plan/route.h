/* The way that a step takes through a plan's programs, where only constants decide it, as in a
 * pipeline's loops. It is found by computing the plan's small integers. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

typedef GED_VEC(uint32_t) ged_route_t;

/* The programs that one step of a verified plan for one device or class starts, in order, each as
 * often as it runs. False if a gear or data decides, or if that is millions of them. */
bool ged_plan_route(const Ged__V1__Plan *plan, ged_arena_t *arena, ged_route_t *out);
