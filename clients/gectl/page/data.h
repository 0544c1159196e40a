/* Describes a plan as the JSON that the page's scripts draw.
 *
 * A plan for a cluster has 100,000 tasks and as many spans on its time line, and its page should
 * stay a small file. So rows are arrays, whose columns the scripts name; a text is its place in one
 * list of words; and the middle of a long time line is a single span. */
#pragma once
#include <jansson.h>

#include "core/api/message.h"

/* `build` gives the time per pass, and may be NULL. */
json_t *ged_page_data(const ged_plan_t *plan, const Ged__V1__BuildGraphResponse *build);
