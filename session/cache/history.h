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

/* What the history calls a source's name, so that each identity has names of its own. */
ged_digest_hex_t ged_history_name(const char *identity, const ged_source_t *source);

/* Whether noting this key would change nothing. It waits for no disk. */
bool ged_history_has(ged_history_t *history, const char *name, const char *key);

/* Notes a build. The one of `related_key`, which may be NULL, is kept the longer for it. */
void ged_history_note(ged_history_t *history, ged_store_t *store, const char *name,
                      const ged_source_t *source, const char *related_key);

/* A build that is still to be noted. */
typedef struct ged_history_item {
  const char *name;
  const ged_source_t *source;
  STAILQ_ENTRY(ged_history_item) link;
} ged_history_item_t;

/* Waits for no disk. The item is borrowed until a later ged_history_catch_up has returned. An
 * explanation catches up first. */
void ged_history_defer(ged_history_t *history, ged_history_item_t *item);
void ged_history_catch_up(ged_history_t *history, ged_store_t *store);

/* Why a source that has not been noted yet had no plan. `damaged` says that it had a bad one. */
Ged__V1__Miss *ged_history_explain(ged_history_t *history, ged_store_t *store, const char *name,
                                   const ged_source_t *source, bool damaged, ged_arena_t *arena);
