/* Writes the report that --html asks for: a web page that shows a plan's strategy, memory and
 * modelled step, and then the tasks and tensors of its programs.
 *
 * The plan is put as JSON (data.h) into page.html, whose scripts draw it. The page
 * loads nothing else, so it can be mailed, or opened without a network. */
#pragma once
#include "core/api/message.h"

/* Writes the page to `path`. `name` is the model's. `build` gives the time per pass, which no plan
 * file holds, and may be NULL. */
GED_MUST_USE ged_status_t ged_page_write(const char *path, const char *name, const ged_plan_t *plan,
                                         const Ged__V1__BuildGraphResponse *build,
                                         ged_arena_t *arena);

/* Writes a page that says why a model got no plan. */
GED_MUST_USE ged_status_t ged_page_write_refusal(const char *path, const char *name,
                                                 const char *refusal, ged_arena_t *arena);
