/* An ordered map from text keys to objects, for sessions, graphs, variables and cached plans.
 *
 * It is intrusive: each object starts with a ged_entry_t. It remembers the order of insertion,
 * so it also serves as a least-recently-used list. It is a balanced tree and no hash table,
 * because clients choose the keys and must not be able to make lookups slow. Not thread-safe. */
#pragma once
#include <stddef.h>
#include <sys/queue.h>

/* The first member of an object in a table. */
typedef struct ged_entry {
  const char *key; /* Borrowed from the object. */
  TAILQ_ENTRY(ged_entry) link;
} ged_entry_t;

typedef struct {
  void *tree;
  TAILQ_HEAD(, ged_entry) order;
  size_t size;
} ged_table_t;

void ged_table_init(ged_table_t *table);

/* Adds an entry as the newest. The key must not be in the table yet. */
void ged_table_add(ged_table_t *table, ged_entry_t *entry, const char *key);
void ged_table_remove(ged_table_t *table, ged_entry_t *entry);

/* Makes an entry the newest. */
void ged_table_renew(ged_table_t *table, ged_entry_t *entry);

/* These give the object with a key, the oldest, and the next newer one; or NULL if there is
 * none. */
void *ged_table_find(const ged_table_t *table, const char *key);
static inline void *ged_table_oldest(const ged_table_t *table) {
  return TAILQ_FIRST(&table->order);
}
static inline void *ged_table_next(const ged_entry_t *entry) { return TAILQ_NEXT(entry, link); }
