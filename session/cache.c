#include "session/cache.h"

#include "core/alloc.h"

typedef struct {
  ged_entry_t entry;
  ged_plan_t *plan;
} cached_t;

void ged_cache_init(ged_cache_t *cache, ged_executor_t *executor, size_t limit) {
  *cache = (ged_cache_t){.executor = executor, .limit = limit};
  ged_table_init(&cache->plans);
}

static void destroy(void *object) {
  cached_t *cached = object;
  ged_plan_release(cached->plan);
  free(cached);
}

static void drop_oldest(ged_cache_t *cache) {
  cached_t *cached = ged_table_oldest(&cache->plans);
  ged_table_remove(&cache->plans, &cached->entry);
  cache->bytes -= ged_plan_footprint(cached->plan);
  ged_dispose(cache->executor, destroy, cached);
}

void ged_cache_clear(ged_cache_t *cache) {
  while (cache->plans.size) drop_oldest(cache);
}

void ged_cache_set_limit(ged_cache_t *cache, size_t limit) {
  for (cache->limit = limit; cache->bytes > limit; cache->evictions++) drop_oldest(cache);
}

ged_plan_t *ged_cache_find(ged_cache_t *cache, const char *key) {
  cached_t *cached = ged_table_find(&cache->plans, key);
  if (!cached) return NULL;
  ged_table_renew(&cache->plans, &cached->entry);
  return ged_plan_retain(cached->plan);
}

void ged_cache_put(ged_cache_t *cache, ged_plan_t *plan) {
  const char *key = ged_plan_message(plan)->key;
  size_t bytes = ged_plan_footprint(plan);
  if (bytes > cache->limit || ged_table_find(&cache->plans, key)) return;
  for (; bytes > cache->limit - cache->bytes; cache->evictions++) drop_oldest(cache);
  cached_t *cached = GED_CALLOC(cached_t);
  cached->plan = ged_plan_retain(plan);
  ged_table_add(&cache->plans, &cached->entry, key);
  cache->bytes += bytes;
}
