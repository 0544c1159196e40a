#include "session/loop/table.h"

#include <search.h>
#include <string.h>

#include "core/base/alloc.h"

static int compare(const void *a, const void *b) {
  return strcmp(((const ged_entry_t *)a)->key, ((const ged_entry_t *)b)->key);
}

void ged_table_init(ged_table_t *table) {
  *table = (ged_table_t){0};
  TAILQ_INIT(&table->order);
}

void ged_table_add(ged_table_t *table, ged_entry_t *entry, const char *key) {
  entry->key = key;
  ged_allocated(tsearch(entry, &table->tree, compare));
  TAILQ_INSERT_TAIL(&table->order, entry, link);
  table->size++;
}

void ged_table_remove(ged_table_t *table, ged_entry_t *entry) {
  tdelete(entry, &table->tree, compare);
  TAILQ_REMOVE(&table->order, entry, link);
  table->size--;
}

void ged_table_renew(ged_table_t *table, ged_entry_t *entry) {
  TAILQ_REMOVE(&table->order, entry, link);
  TAILQ_INSERT_TAIL(&table->order, entry, link);
}

void *ged_table_find(const ged_table_t *table, const char *key) {
  void *const *node = tfind(&(ged_entry_t){.key = key}, &table->tree, compare);
  return node ? *node : NULL;
}
