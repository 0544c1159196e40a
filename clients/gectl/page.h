/* Writes the report that --html asks for: a web page that shows a plan's tasks, streams and
 * memory.
 *
 * The plan is put as JSON into a template (page.html), whose script draws it. The page loads
 * nothing else, so it can be mailed, or opened without a network. */
#pragma once
#include "core/api/message.h"

/* Writes the page to `path`. `build` gives the time per pass, which no plan file holds. `build` may
 * be NULL. */
GED_MUST_USE ged_status_t ged_page_write(const char *path, const ged_plan_t *plan,
                                         const Ged__V1__BuildGraphResponse *build,
                                         ged_arena_t *arena);
