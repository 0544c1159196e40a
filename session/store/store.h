/* The store: the daemon's state folder, which lets plans and sessions outlast a restart or a
 * crash.
 *
 * It holds checksummed files, named by their content, and an SQLite index of them; docs/store.md
 * has the layout. This header opens it and stores compiled plans by cache key. records.h stores
 * what sessions hold.
 *
 * Every call is thread-safe and may wait for the disk, so the event loop makes only those marked
 * as never waiting. What a call has written is durable when it returns. A full disk is
 * GED_RESOURCE_EXHAUSTED, and changes nothing. */
#pragma once
#include "core/plan/plan.h"
#include "ged/v1/service.pb-c.h"

typedef struct ged_store ged_store_t;

/* Opens a folder that the caller has locked, and sweeps away what a crash has left half done. While
 * its files take more than `limit` bytes, plans that no session holds are evicted. */
GED_MUST_USE ged_status_t ged_store_open(const char *folder, uint64_t limit, ged_store_t **out);
void ged_store_close(ged_store_t *store); /* Accepts NULL. */

/* The first changes the limit in bytes, and never waits. The second evicts what no longer fits, as
 * the next write would. */
void ged_store_set_limit(ged_store_t *store, uint64_t limit);
void ged_store_trim(ged_store_t *store);

/* Fills in the store's own figures. It never waits. */
void ged_store_stats(const ged_store_t *store, Ged__V1__Stats *stats);

/* What this process has written to files of a store so far, to tell a slow disk from a stuck one.
 * It never waits. */
uint64_t ged_store_written_bytes(void);

/* Reads the plan with a cache key, given in hexadecimal. A plan stays in the store for as long as a
 * stored graph has its key.
 *
 * *out is verified, and NULL on a miss. A damaged plan is set aside and reported as GED_DATA_LOSS,
 * once: from then on its key is a miss. */
GED_MUST_USE ged_status_t ged_store_find_plan(ged_store_t *store, const char *key,
                                              ged_budget_t *budget, ged_plan_t **out);

/* Sets a plan aside as damaged. False if the store no longer has it. */
bool ged_store_set_plan_aside(ged_store_t *store, const char *key);

/* Stores a plan under its own key. Changes nothing if that key is present. */
GED_MUST_USE ged_status_t ged_store_put_plan(ged_store_t *store, const ged_plan_t *plan);

/* Keeps a graph that crashes the compiler from crashing the daemon for ever. The first marks a key
 * as compiling, or gives GED_FAILED_PRECONDITION if the daemon has crashed twice while compiling
 * it. Each success is paired with a call of the second, and pairs may overlap. A compile that
 * `finished`, with a plan or an error but not by being cancelled, clears its key's count of
 * crashes. */
GED_MUST_USE ged_status_t ged_store_begin_compile(ged_store_t *store, const char *key);
void ged_store_end_compile(ged_store_t *store, const char *key, bool finished);

/* Store and read what the cache keys of a graph's name were made of, as text that the store does
 * not interpret. session/cache/history.h explains cache misses with it. Both are best efforts, and
 * only the latest 10,000 names are kept. Recalling gives NULL, or text to free. */
void ged_store_remember_parts(ged_store_t *store, const char *name, const char *parts);
char *ged_store_recall_parts(ged_store_t *store, const char *name);
