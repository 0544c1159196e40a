/* A plan as one self-contained web page. */
#pragma once
#include "core/api/message.h"

/* `build` gives the time per pass, which no plan file holds. It may be NULL. */
GED_MUST_USE ged_status_t ged_page_write(const char *path, const ged_plan_t *plan,
                                         const Ged__V1__BuildGraphResponse *build,
                                         ged_arena_t *arena);
