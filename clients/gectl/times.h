/* Saves how long each compiler pass took, so that `gectl inspect --html` can show it later.
 *
 * The times cannot go into the plan file, since the same graph and options must always give the
 * same bytes. They are written beside it, to PLAN.times. That file is optional: failing to write
 * or read it is no error. */
#pragma once
#include "core/api/message.h"

/* Writes the times beside the plan. Does nothing after a cache hit, or if the plan went to no
 * regular file. */
void ged_times_save(const char *plan_path, const Ged__V1__BuildGraphResponse *build,
                    ged_arena_t *arena);

/* Reads the times back. NULL unless they are of a compile with this plan's key. */
const Ged__V1__BuildGraphResponse *ged_times_load(const char *plan_path, const ged_plan_t *plan,
                                                  ged_arena_t *arena);

const char *ged_times_path(const char *plan_path, ged_arena_t *arena);
