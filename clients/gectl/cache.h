/* Prints the parts of gectl's reports that concern the plan cache, on standard output: for one
 * build, whether it hit, which cache had the plan, or why it missed; for `gectl stats`, the
 * daemon's counts of look-ups. report.c calls these. */
#pragma once
#include <jansson.h>

#include "ged/v1/service.pb-c.h"

/* Give one build's cache outcome, as rows of text or as members added to a JSON object. */
void ged_report_cache(const Ged__V1__BuildGraphResponse *build);
void ged_add_cache_json(json_t *root, const Ged__V1__BuildGraphResponse *build);

/* Prints the daemon's counts of look-ups. */
void ged_report_lookups(const Ged__V1__Stats *stats);
