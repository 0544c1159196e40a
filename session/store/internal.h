/* The store's private state and helpers, for the files of session/store/ alone. Others use
 * store.h (the state folder and its plans) and records.h (what sessions keep there). */
#pragma once
#include <pthread.h>

#include "session/loop/table.h"
#include "session/store/index.h"
#include "session/store/records.h"

struct ged_store {
  /* The state folder and its subfolders: sessions' tensors and graphs, named by SHA-256; plan
   * files, by cache key; plan files that were found damaged; and marks of running or crashed
   * compiles. */
  ged_directory_t root, data, plans, damaged, compiles;
  _Atomic uint64_t limit;              /* Plans are evicted while `bytes` is above it. */
  _Atomic uint64_t bytes;              /* Of the files in `data` and `plans`. */
  _Atomic uint64_t evictions, damages; /* Counts of plans evicted, and of damage found. */

  pthread_mutex_t lock; /* Guards `index`, `pins`, and the names in `data` and `plans`. */
  ged_index_t index;
  ged_table_t pins; /* Files that open transactions need, which must not be deleted. */

  pthread_mutex_t compiles_lock; /* Guards `compiling`. Never held together with `lock`. */
  ged_table_t compiling; /* The cache keys that are being compiled, with a count for each. */
};

/* Raise and lower a digest's count in a table such as `pins`. Both give the new count. */
size_t ged_refcount_add(ged_table_t *table, const char *digest);
size_t ged_refcount_remove(ged_table_t *table, const char *digest);

/* For the functions below, the caller has the lock or is opening the store. These two add and
 * delete a file, and keep store->bytes up to date. */
GED_MUST_USE ged_status_t ged_store_publish(ged_store_t *store, const ged_directory_t *directory,
                                            ged_temporary_t *file, const char *name);
void ged_store_unlink(ged_store_t *store, const ged_directory_t *directory, const char *name);

/* Whether a record (records.h) holds a file of `data`, or a transaction is about to. True if that
 * cannot be told. */
bool ged_store_is_held(ged_store_t *store, const char *file);

/* Makes a plan the most recently used, within a transaction. */
GED_MUST_USE ged_status_t ged_store_touch_plan(ged_store_t *store, const char *key);

/* Removes plans until the store is within its limit, or sessions use all that are left. */
void ged_store_evict(ged_store_t *store);

/* When the store opens: counts a crash against each key that the last process left marked as
 * compiling. See ged_store_begin_compile. */
GED_MUST_USE ged_status_t ged_store_count_crash(ged_store_t *store);

/* The checksum stored with a record. It covers the session and the record's id (ged_record_id_t) as
 * well as the body, so that a damaged name is noticed too. */
ged_digest_t ged_record_checksum(const char *session, const char *kind, const char *name,
                                 const char *part, const void *body, size_t size);
