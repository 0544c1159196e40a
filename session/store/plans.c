/* The state folder's cache of compiled plans. Each is a plan file named by its cache key, and
 * carries its own checksum. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "session/store/internal.h"

typedef struct {
  ged_store_t *store;
  const char *key;
  size_t size;
} plan_t;

ged_status_t ged_store_touch_plan(ged_store_t *store, const char *key) {
  return ged_index_run(&store->index,
                       "UPDATE plans SET used = (SELECT max(used) + 1 FROM plans) WHERE key = ?",
                       GED_SQL_VALUES({key}));
}

static ged_status_t touch(void *context) {
  const plan_t *plan = context;
  return ged_store_touch_plan(plan->store, plan->key);
}

static ged_status_t insert(void *context) {
  const plan_t *plan = context;
  return ged_index_run(
      &plan->store->index,
      "INSERT OR REPLACE INTO plans VALUES(?, ?, (SELECT coalesce(max(used), 0) + 1 FROM plans))",
      GED_SQL_VALUES({plan->key}, {.number = (int64_t)plan->size}));
}

static ged_status_t erase(void *context) {
  const plan_t *plan = context;
  return ged_index_run(&plan->store->index, "DELETE FROM plans WHERE key = ?",
                       GED_SQL_VALUES({plan->key}));
}

/* The caller has the lock. The size is -1 if there is no such plan. */
static ged_status_t find_size(ged_store_t *store, const char *key, int64_t *out) {
  return ged_index_number(&store->index, "SELECT size FROM plans WHERE key = ?",
                          GED_SQL_VALUES({key}), out);
}

static ged_status_t use(ged_store_t *store, const char *key, int64_t *out_size) {
  pthread_mutex_lock(&store->lock);
  ged_status_t status = find_size(store, key, out_size);
  if (!status && *out_size >= 0)
    ged_status_free(ged_index_write(&store->index, GED_WRITE_HINT, touch, &(plan_t){store, key}));
  pthread_mutex_unlock(&store->lock);
  return status;
}

/* Whatever is wrong with the plan itself is GED_DATA_LOSS. */
static ged_status_t parse(const ged_blob_t *file, const char *key, ged_budget_t *budget,
                          ged_plan_t **out) {
  ged_status_t status = ged_plan_open(file->data, file->size, budget, out);
  if (ged_status_code(status) == GED_RESOURCE_EXHAUSTED) return status;
  if (!status && strcmp(ged_plan_message(*out)->key, key) == 0) return GED_OK;
  ged_plan_release(*out);
  *out = NULL;
  ged_status_t damage = ged_error(GED_DATA_LOSS, "its stored file plans/%s is damaged: %s", key,
                                  status ? ged_status_message(status) : "it has another key");
  ged_status_free(status);
  return damage;
}

bool ged_store_set_plan_aside(ged_store_t *store, const char *key) {
  pthread_mutex_lock(&store->lock);
  int64_t size;
  ged_status_free(find_size(store, key, &size));
  if (size >= 0) {
    store->damages++;
    ged_status_free(ged_index_write(&store->index, GED_WRITE_URGENT, erase, &(plan_t){store, key}));
    unlinkat(store->damaged.fd, key, 0);
    (void)!linkat(store->plans.fd, key, store->damaged.fd, key, 0); /* Only for the curious. */
    ged_store_unlink(store, &store->plans, key);
  }
  pthread_mutex_unlock(&store->lock);
  return size >= 0;
}

ged_status_t ged_store_find_plan(ged_store_t *store, const char *key, ged_budget_t *budget,
                                 ged_plan_t **out) {
  *out = NULL;
  int64_t size;
  GED_TRY(use(store, key, &size));
  if (size < 0) return GED_OK;
  ged_blob_t *file;
  GED_TRY(ged_blob_create((size_t)size, budget, "the stored plan", &file));
  ged_status_t status =
      ged_directory_read(&store->plans, key, file->size, ged_to_memory, file->data, NULL);
  if (!status) status = parse(file, key, budget, out);
  ged_blob_release(file);
  if (ged_status_code(status) != GED_DATA_LOSS || ged_store_set_plan_aside(store, key))
    return status;
  ged_status_free(status); /* It has just been evicted, which is a miss. */
  return GED_OK;
}

/* The caller has the lock. */
static ged_status_t publish(ged_store_t *store, ged_temporary_t *file, const char *key) {
  int64_t size;
  GED_TRY(find_size(store, key, &size));
  if (size >= 0) return GED_OK;
  GED_TRY(ged_store_publish(store, &store->plans, file, key));
  ged_status_t status = ged_directory_sync(&store->plans);
  if (!status)
    status = ged_index_write(&store->index, GED_WRITE_DURABLE, insert,
                             &(plan_t){store, key, file->size});
  if (status) ged_store_unlink(store, &store->plans, key);
  ged_store_evict(store);
  return status;
}

ged_status_t ged_store_put_plan(ged_store_t *store, const ged_plan_t *plan) {
  const char *key = ged_plan_message(plan)->key;
  int64_t stored;
  GED_TRY(use(store, key, &stored));
  if (stored >= 0) return GED_OK;
  size_t size;
  const uint8_t *bytes = ged_plan_file(plan, &size);
  ged_temporary_t file;
  GED_TRY(ged_directory_write(&store->plans, size, ged_from_memory, (void *)bytes, NULL, &file));
  ged_status_t status = ged_directory_flush(&store->plans, &file);
  pthread_mutex_lock(&store->lock);
  if (!status) status = publish(store, &file, key);
  pthread_mutex_unlock(&store->lock);
  ged_directory_discard(&store->plans, &file);
  return status;
}

typedef struct {
  ged_store_t *store;
  ged_arena_t arena;
  GED_VEC(const char *) keys;
} eviction_t;

static ged_status_t note_evicted(void *context, sqlite3_stmt *row) {
  eviction_t *eviction = context;
  GED_PUSH(&eviction->arena, &eviction->keys,
           ged_arena_strdup(&eviction->arena, ged_row_text(row, 0)));
  return GED_OK;
}

/* The oldest that no record holds, for as long as those before each do not make room enough. */
static ged_status_t delete_oldest(void *context) {
  eviction_t *eviction = context;
  ged_store_t *store = eviction->store;
  eviction->keys.size = 0;
  return ged_index_each(
      &store->index,
      "DELETE FROM plans WHERE key IN (SELECT key FROM ("
      "  SELECT key, sum(size) OVER (ORDER BY used) - size AS freed FROM plans"
      "  WHERE NOT EXISTS (SELECT 1 FROM records WHERE plan = key)) WHERE freed < ?) RETURNING key",
      GED_SQL_VALUES({.number = (int64_t)(store->bytes - store->limit)}), note_evicted, eviction);
}

/* After a failure, the next write tries again. */
void ged_store_evict(ged_store_t *store) {
  if (store->bytes <= store->limit) return;
  eviction_t eviction = {store};
  ged_status_t status = ged_index_write(&store->index, GED_WRITE_URGENT, delete_oldest, &eviction);
  for (size_t i = 0; i < eviction.keys.size && !status; i++, store->evictions++)
    ged_store_unlink(store, &store->plans, eviction.keys.data[i]);
  ged_status_free(status);
  ged_arena_clear(&eviction.arena);
}
