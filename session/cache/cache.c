#include "session/cache/cache.h"

#include <stdio.h>

#include "core/base/alloc.h"
#include "core/base/digest.h"

enum {
  SMALL_PLAN_BYTES =
      256 << 10, /* A plan of this footprint is opened quickly enough for the loop. */
  OPEN_SMALL_BYTES = 8 << 20,
};

/* It has either an open plan or a plan's file. */
typedef struct ged_cached {
  ged_entry_t entry;
  ged_digest_hex_t key;
  ged_plan_t *plan;
  ged_blob_t *file;
  TAILQ_ENTRY(ged_cached) link; /* If it is open and small. */
} cached_t;

void ged_cache_init(ged_cache_t *cache, ged_dispatcher_t *dispatcher, ged_budget_t *budget,
                    size_t limit) {
  *cache = (ged_cache_t){dispatcher, budget, .limit = limit};
  ged_table_init(&cache->plans);
  TAILQ_INIT(&cache->open_small);
}

static size_t bytes_of(const cached_t *cached) {
  return cached->plan ? ged_plan_footprint(cached->plan) : sizeof *cached + cached->file->size;
}

static bool is_open_small(const cached_t *cached) {
  return cached->plan && bytes_of(cached) <= SMALL_PLAN_BYTES;
}

/* Counts what an entry holds, as the most recently used. */
static void count(ged_cache_t *cache, cached_t *cached) {
  cache->bytes += bytes_of(cached);
  if (!is_open_small(cached)) return;
  cache->open_small_bytes += bytes_of(cached);
  TAILQ_INSERT_TAIL(&cache->open_small, cached, link);
}

static void discount(ged_cache_t *cache, cached_t *cached) {
  cache->bytes -= bytes_of(cached);
  if (!is_open_small(cached)) return;
  cache->open_small_bytes -= bytes_of(cached);
  TAILQ_REMOVE(&cache->open_small, cached, link);
}

static void destroy(void *object) {
  cached_t *cached = object;
  ged_plan_release(cached->plan);
  ged_blob_release(cached->file);
  free(cached);
}

static void evict(ged_cache_t *cache, cached_t *cached) {
  ged_table_remove(&cache->plans, &cached->entry);
  discount(cache, cached);
  ged_dispose(cache->dispatcher, destroy, cached);
  cache->evictions++;
}

/* Keeps only the plan's file, or nothing if the budget has no room for that. */
static void close_plan(ged_cache_t *cache, cached_t *cached) {
  size_t size;
  const uint8_t *file = ged_plan_file(cached->plan, &size);
  ged_status_t status = ged_blob_copy(file, size, cache->budget, "a plan", &cached->file);
  if (status) {
    ged_status_free(status);
    evict(cache, cached);
    return;
  }
  discount(cache, cached);
  ged_plan_release(cached->plan);
  cached->plan = NULL;
  count(cache, cached);
}

/* It stays closed if the budget has no room. */
static void open_plan(const ged_cache_t *cache, cached_t *cached) {
  const ged_blob_t *file = cached->file;
  ged_status_free(ged_plan_open(file->data, file->size, cache->budget, &cached->plan));
  if (!cached->plan) return;
  ged_blob_release(cached->file);
  cached->file = NULL;
}

static void enforce_limits(ged_cache_t *cache) {
  while (cache->open_small_bytes > OPEN_SMALL_BYTES)
    close_plan(cache, TAILQ_FIRST(&cache->open_small));
  while (cache->bytes > cache->limit) evict(cache, ged_table_oldest(&cache->plans));
}

void ged_cache_set_limit(ged_cache_t *cache, size_t limit) {
  cache->limit = limit;
  enforce_limits(cache);
}

ged_plan_t *ged_cache_find(ged_cache_t *cache, const char *key) {
  cached_t *cached = ged_table_find(&cache->plans, key);
  if (!cached) return NULL;
  ged_table_renew(&cache->plans, &cached->entry);
  discount(cache, cached);
  if (!cached->plan) open_plan(cache, cached);
  count(cache, cached);
  ged_plan_t *plan = cached->plan ? ged_plan_retain(cached->plan) : NULL;
  enforce_limits(cache);
  return plan;
}

void ged_cache_put(ged_cache_t *cache, ged_plan_t *plan) {
  const char *key = ged_plan_message(plan)->key;
  if (ged_plan_footprint(plan) > cache->limit || ged_table_find(&cache->plans, key)) return;
  cached_t *cached = GED_CALLOC(cached_t);
  snprintf(cached->key.text, sizeof cached->key.text, "%s", key);
  cached->plan = ged_plan_retain(plan);
  ged_table_add(&cache->plans, &cached->entry, cached->key.text);
  count(cache, cached);
  enforce_limits(cache);
}
