/* Opens the store, and keeps count of its files. */
#include <fcntl.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "core/os/file.h"
#include "session/store/internal.h"

typedef struct {
  ged_entry_t entry;
  ged_digest_hex_t digest;
  size_t count;
} refcount_t;

size_t ged_refcount_add(ged_table_t *table, const char *digest) {
  refcount_t *refcount = ged_table_find(table, digest);
  if (!refcount) {
    refcount = GED_CALLOC(refcount_t);
    snprintf(refcount->digest.text, sizeof refcount->digest.text, "%s", digest);
    ged_table_add(table, &refcount->entry, refcount->digest.text);
  }
  return ++refcount->count;
}

size_t ged_refcount_remove(ged_table_t *table, const char *digest) {
  refcount_t *refcount = ged_table_find(table, digest);
  if (--refcount->count) return refcount->count;
  ged_table_remove(table, &refcount->entry);
  free(refcount);
  return 0;
}

/* The file may have grown behind the store's back. */
static void uncount(ged_store_t *store, int64_t size) {
  if (size > 0) store->bytes -= (uint64_t)size < store->bytes ? (uint64_t)size : store->bytes;
}

ged_status_t ged_store_publish(ged_store_t *store, const ged_directory_t *directory,
                               ged_temporary_t *file, const char *name) {
  int64_t replaced = ged_directory_size(directory, name);
  GED_TRY(ged_directory_publish(directory, file, name));
  uncount(store, replaced);
  store->bytes += file->size;
  return GED_OK;
}

void ged_store_unlink(ged_store_t *store, const ged_directory_t *directory, const char *name) {
  int64_t size = ged_directory_size(directory, name);
  if (!unlinkat(directory->fd, name, 0)) uncount(store, size);
}

bool ged_store_is_held(ged_store_t *store, const char *file) {
  if (ged_table_find(&store->pins, file)) return true;
  int64_t found;
  ged_status_t status = ged_index_number(
      &store->index, "SELECT 1 FROM holds WHERE file = ? LIMIT 1", GED_SQL_VALUES({file}), &found);
  bool held = status || found > 0;
  ged_status_free(status);
  return held;
}

static void keep_if(ged_store_t *store, const ged_directory_t *directory, const char *name,
                    bool keep) {
  int64_t size = keep ? ged_directory_size(directory, name) : 0;
  if (size > 0) store->bytes += (uint64_t)size;
  if (!keep) unlinkat(directory->fd, name, 0);
}

static ged_status_t sweep_data(void *context, const char *name) {
  ged_store_t *store = context;
  keep_if(store, &store->data, name, ged_store_is_held(store, name));
  return GED_OK;
}

static ged_status_t sweep_plan(void *context, const char *name) {
  ged_store_t *store = context;
  int64_t found;
  GED_TRY(ged_index_number(&store->index, "SELECT 1 FROM plans WHERE key = ?",
                           GED_SQL_VALUES({name}), &found));
  keep_if(store, &store->plans, name, found > 0);
  return GED_OK;
}

static ged_status_t check_finding(void *context, sqlite3_stmt *row) {
  (void)context;
  if (strcmp(ged_row_text(row, 0), "ok") == 0) return GED_OK;
  return ged_error(GED_DATA_LOSS, "index.db is damaged: %s", ged_row_text(row, 0));
}

/* Only an index that is sound may call a user's file an orphan. */
static ged_status_t sweep(ged_store_t *store) {
  GED_TRY(ged_index_each(&store->index, "PRAGMA integrity_check(1)", NULL, check_finding, NULL));
  GED_TRY(ged_directory_each(&store->data, sweep_data, store));
  GED_TRY(ged_directory_each(&store->plans, sweep_plan, store));
  ged_store_evict(store);
  return ged_store_count_crash(store);
}

/* The state folder itself may be new. The one above it need not be readable. */
static void sync_parent(const ged_directory_t *root) {
  int fd = openat(root->fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return;
  fsync(fd);
  close(fd);
}

static ged_status_t open_parts(ged_store_t *store, const char *folder) {
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return ged_file_error(folder);
  store->root = (ged_directory_t){fd, "the folder"};
  GED_TRY(ged_index_open(&store->index, folder, &store->root));
  GED_TRY(ged_directory_open(&store->root, "data", &store->data));
  GED_TRY(ged_directory_open(&store->root, "plans", &store->plans));
  GED_TRY(ged_directory_open(&store->root, "damaged", &store->damaged));
  GED_TRY(ged_directory_open(&store->root, "compiles", &store->compiles));
  GED_TRY(ged_directory_sync(&store->root));
  if (store->index.is_new) sync_parent(&store->root);
  return sweep(store);
}

ged_status_t ged_store_open(const char *folder, uint64_t limit, ged_store_t **out) {
  ged_store_t *store = GED_CALLOC(ged_store_t);
  store->limit = limit;
  pthread_mutex_init(&store->lock, NULL);
  pthread_mutex_init(&store->compiles_lock, NULL);
  ged_table_init(&store->pins);
  ged_table_init(&store->compiling);
  ged_status_t status = open_parts(store, folder);
  if (status) ged_store_close(store);
  *out = status ? NULL : store;
  return status;
}

void ged_store_close(ged_store_t *store) {
  if (!store) return;
  for (refcount_t *left; (left = ged_table_oldest(&store->compiling));)
    ged_refcount_remove(&store->compiling, left->digest.text);
  ged_index_close(&store->index);
  ged_directory_t *directories[] = {&store->data, &store->plans, &store->damaged, &store->compiles,
                                    &store->root};
  for (size_t i = 0; i < GED_COUNT(directories); i++) ged_directory_close(directories[i]);
  pthread_mutex_destroy(&store->lock);
  pthread_mutex_destroy(&store->compiles_lock);
  free(store);
}

void ged_store_set_limit(ged_store_t *store, uint64_t limit) { store->limit = limit; }

void ged_store_trim(ged_store_t *store) {
  pthread_mutex_lock(&store->lock);
  ged_store_evict(store);
  pthread_mutex_unlock(&store->lock);
}

void ged_store_stats(const ged_store_t *store, Ged__V1__Stats *stats) {
  stats->store_bytes = store->bytes;
  stats->store_limit_bytes = store->limit;
  stats->store_evictions = store->evictions;
  stats->store_damages = store->damages;
}
