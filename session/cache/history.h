/* Explains cache misses: tells a user why a graph had to be compiled again.
 *
 * For each graph name, the history remembers what the cache keys of its latest builds were made
 * of (key_parts.h). On a miss it compares the new key with those, and reports what changed: the
 * graph, an option or the compiler. The most recent names are in memory, and the state folder,
 * if there is one, keeps more. All functions are thread-safe, and accept a NULL store. */
#pragma once
#include <sys/queue.h>

#include "session/cache/source.h"
#include "session/store/store.h"

typedef struct ged_history ged_history_t;

ged_history_t *ged_history_create(void);
void ged_history_destroy(ged_history_t *history); /* Accepts NULL. */

/* The `name` that the functions below take: a hash of the graph's name and the caller's identity
 * (session/loop/quota.h), so that no caller learns of another's builds. A source (source.h) is a
 * graph with its build options. */
ged_digest_hex_t ged_history_name(const char *identity, const ged_source_t *source);

/* Whether `key` is already the latest that memory has for `name`, so that noting it would change
 * nothing. It waits for no disk. */
bool ged_history_has(ged_history_t *history, const char *name, const char *key);

/* Remembers that `source` was built under `name`. This may wait for the disk. The earlier build
 * with `related_key`, which may be NULL, is kept the longer for it. */
void ged_history_note(ged_history_t *history, ged_store_t *store, const char *name,
                      const ged_source_t *source, const char *related_key);

/* A build that is still to be noted. */
typedef struct ged_history_item {
  const char *name;
  const ged_source_t *source;
  STAILQ_ENTRY(ged_history_item) link;
} ged_history_item_t;

/* Queues a build to be noted later, for callers that must not wait for the disk. The item is
 * borrowed until a later ged_history_catch_up has returned. */
void ged_history_defer(ged_history_t *history, ged_history_item_t *item);
/* Notes all queued builds. ged_history_explain does so first too. */
void ged_history_catch_up(ged_history_t *history, ged_store_t *store);

/* Says why no cache had a plan for `source`. Call it before noting that source. `damaged` says that
 * a plan was found but could not be used. */
Ged__V1__Miss *ged_history_explain(ged_history_t *history, ged_store_t *store, const char *name,
                                   const ged_source_t *source, bool damaged, ged_arena_t *arena);
