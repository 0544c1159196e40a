#include "clients/gectl/cache.h"

#include <inttypes.h>

#include "clients/gectl/report.h"
#include "clients/gectl/rows.h"

/* By the numbers of their enums. */
static const char *const outcomes[] = {NULL, "miss", "hit", "joined"};
static const char *const origins[] = {NULL, "compile", "memory", "store", "shared"};
static const char *const reasons[] = {NULL, "new", "changed", "evicted", "damaged"};
static const char *const parts[] = {NULL, "graph", "option", "target", "compiler"};

/* NULL for a value that is unset, or from a later release. */
#define WORD(words, value) ((size_t)(value) < GED_COUNT(words) ? (words)[value] : NULL)

static const char *outcome_word(const Ged__V1__BuildGraphResponse *build) {
  const char *word = WORD(outcomes, build->cache);
  return word ? word : "miss";
}

void ged_report_cache(const Ged__V1__BuildGraphResponse *build) {
  static const char *const places[] = {NULL, NULL, NULL, "the store", "Redis"};
  const char *place = WORD(places, build->origin);
  ged_row("cache", "%s%s%s", outcome_word(build), place ? ", from " : "", place ? place : "");
  if (build->miss) ged_text_row("because", build->miss->explanation);
}

static void set_word(json_t *object, const char *key, const char *word) {
  json_object_set_new(object, key, word ? json_string(word) : json_null());
}

static json_t *miss_json(const Ged__V1__Miss *miss) {
  json_t *object = ged_message_json(&miss->base);
  set_word(object, "reason", WORD(reasons, miss->reason));
  for (size_t i = 0; i < miss->n_changes; i++)
    set_word(json_array_get(json_object_get(object, "changes"), i), "part",
             WORD(parts, miss->changes[i]->part));
  return object;
}

void ged_add_cache_json(json_t *root, const Ged__V1__BuildGraphResponse *build) {
  set_word(root, "cache", outcome_word(build));
  set_word(root, "origin", WORD(origins, build->origin));
  json_object_set_new(root, "miss", build->miss ? miss_json(build->miss) : json_null());
}

void ged_report_lookups(const Ged__V1__Stats *stats) {
  ged_row("lookups", "%" PRIu64 " hit, %" PRIu64 " joined, %" PRIu64 " missed",
          stats->cache_hits + stats->store_hits + stats->shared_hits, stats->cache_joins,
          stats->compiles);
  if (stats->store_hits || stats->shared_hits)
    ged_row("", "of the hits, %" PRIu64 " from the store and %" PRIu64 " from Redis",
            stats->store_hits, stats->shared_hits);
  if (stats->plans_damaged || stats->compiles_refused)
    ged_row("", "%" PRIu64 " met a damaged plan, and %" PRIu64 " were refused after crashes",
            stats->plans_damaged, stats->compiles_refused);
  if (stats->redis_up || stats->redis_uploads || stats->redis_failures)
    ged_row("redis", "%s; %u waiting, %" PRIu64 " sent, %" PRIu64 " failed",
            stats->redis_up ? "up" : "down", stats->redis_lookups_active, stats->redis_uploads,
            stats->redis_failures);
}
