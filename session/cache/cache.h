/* The in-memory cache of compiled plans, by cache key, shared by all sessions. It stays within a
 * limit of bytes by evicting the least recently used. Only the event loop uses it.
 *
 * A plan that is open (parsed and verified) takes ten to twenty times the size of its file. So
 * of the small plans, which can be very many, only the latest stay open. The others are kept as
 * their files' bytes, and are opened again at their next hit. */
#pragma once
#include "core/api/summary.h"
#include "core/plan/plan.h"
#include "session/loop/dispatcher.h"
#include "session/loop/table.h"

typedef struct {
  ged_dispatcher_t *dispatcher;
  ged_budget_t *budget;
  ged_table_t plans;
  TAILQ_HEAD(, ged_cached) open_small; /* Open small plans, least recently used first. */
  size_t bytes, limit, open_small_bytes;
  uint64_t evictions;
} ged_cache_t;

void ged_cache_init(ged_cache_t *cache, ged_dispatcher_t *dispatcher, ged_budget_t *budget,
                    size_t limit);

/* Changes the limit in bytes, and evicts the plans that no longer fit. A limit of 0 frees all that
 * the cache holds, and keeps it empty. */
void ged_cache_set_limit(ged_cache_t *cache, size_t limit);

/* The plan with this cache key, or NULL on a miss. The caller releases a hit, which outlives
 * eviction. */
ged_plan_t *ged_cache_find(ged_cache_t *cache, const char *key);

/* Adds a plan under its own key and retains it, unless its key is present or it alone exceeds the
 * limit. */
void ged_cache_put(ged_cache_t *cache, ged_plan_t *plan);
