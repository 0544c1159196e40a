/* The parts of gectl's reports that say where plans came from. */
#pragma once
#include <jansson.h>

#include "ged/v1/service.pb-c.h"

/* A build's cache, origin and miss, as rows or as members of an object. */
void ged_report_cache(const Ged__V1__BuildGraphResponse *build);
void ged_add_cache_json(json_t *root, const Ged__V1__BuildGraphResponse *build);

void ged_report_lookups(const Ged__V1__Stats *stats);
