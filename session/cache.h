/* Plans by their key, within a budget of bytes; the least recently used goes first. Only the loop
 * uses it. */
#pragma once
#include "core/plan.h"
#include "session/executor.h"
#include "session/table.h"

typedef struct {
  ged_executor_t *executor;
  ged_table_t plans;
  size_t bytes, limit;
  uint64_t evictions;
} ged_cache_t;

void ged_cache_init(ged_cache_t *cache, ged_executor_t *executor, size_t limit);
void ged_cache_clear(ged_cache_t *cache);

/* Evicts what no longer fits. */
void ged_cache_set_limit(ged_cache_t *cache, size_t limit);

/* NULL on a miss. The caller releases a hit, which outlives eviction. */
ged_plan_t *ged_cache_find(ged_cache_t *cache, const char *key);

/* Retains the plan, unless its key is present or it alone exceeds the limit. */
void ged_cache_put(ged_cache_t *cache, ged_plan_t *plan);
