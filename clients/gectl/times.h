/* The time per pass. One key gives the same plan bytes, so it is kept beside a plan file, in
 * PLAN.times. That is only a note: nothing fails for want of it. */
#pragma once
#include "core/api/message.h"

/* Does nothing after a cache hit, or if the plan went to no regular file. */
void ged_times_save(const char *plan_path, const Ged__V1__BuildGraphResponse *build,
                    ged_arena_t *arena);

/* NULL unless there are times of a compile with this plan's key. */
const Ged__V1__BuildGraphResponse *ged_times_load(const char *plan_path, const ged_plan_t *plan,
                                                  ged_arena_t *arena);

const char *ged_times_path(const char *plan_path, ged_arena_t *arena);
