/* What a client is told of a plan. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/service.pb-c.h"

/* Of a verified plan. It borrows from the plan and from `arena`. */
Ged__V1__PlanSummary ged_summarize(const Ged__V1__Plan *plan, size_t file_bytes,
                                   ged_arena_t *arena);
