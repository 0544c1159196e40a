/* Stores, for each graph name, what the cache key of its latest build was made of, so that a
 * cache miss can be explained after a restart too (session/cache/history.h). */
#include "core/base/alloc.h"
#include "session/store/internal.h"

enum { MAX_NAMES = 10000 };

typedef struct {
  ged_index_t *index;
  const char *name, *parts;
} naming_t;

/* Replacing a row gives it the highest id. */
static ged_status_t remember(void *context) {
  const naming_t *naming = context;
  GED_TRY(ged_index_run(naming->index, "INSERT OR REPLACE INTO names VALUES(NULL, ?, ?)",
                        GED_SQL_VALUES({naming->name}, {naming->parts})));
  return ged_index_run(
      naming->index,
      "DELETE FROM names WHERE id <= (SELECT id FROM names ORDER BY id DESC LIMIT 1 OFFSET ?)",
      GED_SQL_VALUES({.number = MAX_NAMES}));
}

void ged_store_remember_parts(ged_store_t *store, const char *name, const char *parts) {
  pthread_mutex_lock(&store->lock);
  ged_status_free(ged_index_write(&store->index, GED_WRITE_HINT, remember,
                                  &(naming_t){&store->index, name, parts}));
  pthread_mutex_unlock(&store->lock);
}

static ged_status_t copy_parts(void *out, sqlite3_stmt *row) {
  *(char **)out = ged_allocated(strdup(ged_row_text(row, 0)));
  return GED_OK;
}

char *ged_store_recall_parts(ged_store_t *store, const char *name) {
  char *parts = NULL;
  pthread_mutex_lock(&store->lock);
  ged_status_free(ged_index_each(&store->index, "SELECT parts FROM names WHERE name = ?",
                                 GED_SQL_VALUES({name}), copy_parts, &parts));
  pthread_mutex_unlock(&store->lock);
  return parts;
}
