#include "session/cache/history.h"

#include <pthread.h>

#include "core/base/alloc.h"
#include "session/cache/key_parts.h"
#include "session/loop/table.h"

enum { BUILDS_PER_NAME = 8, BYTES_PER_NAME = 16 << 10, MEMORY_BYTES = 2 << 20 };

typedef struct {
  ged_entry_t entry;
  ged_digest_hex_t name, latest_key;
  size_t bytes;
  char builds[]; /* A JSON array of key parts, the latest first. */
} record_t;

struct ged_history {
  pthread_mutex_t noting; /* Taken first, and held while the store writes. */
  pthread_mutex_t lock;   /* For all below. */
  ged_table_t records;
  size_t bytes;
  STAILQ_HEAD(, ged_history_item) deferred;
};

ged_history_t *ged_history_create(void) {
  ged_history_t *history = GED_CALLOC(ged_history_t);
  pthread_mutex_init(&history->noting, NULL);
  pthread_mutex_init(&history->lock, NULL);
  ged_table_init(&history->records);
  STAILQ_INIT(&history->deferred);
  return history;
}

static void forget(ged_history_t *history, record_t *record) {
  ged_table_remove(&history->records, &record->entry);
  history->bytes -= record->bytes;
  free(record);
}

void ged_history_destroy(ged_history_t *history) {
  if (!history) return;
  while (history->records.size) forget(history, ged_table_oldest(&history->records));
  free(history);
}

ged_digest_hex_t ged_history_name(const char *identity, const ged_source_t *source) {
  ged_digest_t pair[] = {ged_digest(identity, strlen(identity)), source->name_digest};
  ged_digest_t digest = ged_digest(pair, sizeof pair);
  return ged_digest_hex(&digest);
}

bool ged_history_has(ged_history_t *history, const char *name, const char *key) {
  pthread_mutex_lock(&history->lock);
  record_t *record = ged_table_find(&history->records, name);
  if (record) ged_table_renew(&history->records, &record->entry);
  bool has = record && strcmp(record->latest_key.text, key) == 0;
  pthread_mutex_unlock(&history->lock);
  return has;
}

/* Gives an array, whatever the store holds. */
static json_t *recall(ged_history_t *history, ged_store_t *store, const char *name) {
  pthread_mutex_lock(&history->lock);
  const record_t *record = ged_table_find(&history->records, name);
  char *text = record ? ged_allocated(strdup(record->builds)) : NULL;
  pthread_mutex_unlock(&history->lock);
  if (!text && store) text = ged_store_recall_parts(store, name);
  json_t *builds = text ? json_loads(text, 0, NULL) : NULL;
  free(text);
  if (json_is_array(builds)) return builds;
  json_decref(builds);
  return json_array();
}

static void keep(ged_history_t *history, const char *name, const ged_digest_hex_t *latest_key,
                 const char *builds) {
  size_t length = strlen(builds), bytes = sizeof(record_t) + length + 1;
  record_t *record = ged_allocated(malloc(bytes));
  *record = (record_t){.latest_key = *latest_key, .bytes = bytes};
  snprintf(record->name.text, sizeof record->name.text, "%s", name);
  memcpy(record->builds, builds, length + 1);
  pthread_mutex_lock(&history->lock);
  record_t *before = ged_table_find(&history->records, name);
  if (before) forget(history, before);
  ged_table_add(&history->records, &record->entry, record->name.text);
  history->bytes += bytes;
  while (history->bytes > MEMORY_BYTES) forget(history, ged_table_oldest(&history->records));
  pthread_mutex_unlock(&history->lock);
}

/* Removes a key's build from the array, and gives it or NULL. */
static json_t *take_build(json_t *builds, const char *key) {
  for (size_t i = 0; i < json_array_size(builds); i++) {
    json_t *parts = json_array_get(builds, i);
    if (strcmp(ged_parts_key(parts), key) != 0) continue;
    json_incref(parts);
    json_array_remove(builds, i);
    return parts;
  }
  return NULL;
}

static char *dump_within_bounds(json_t *builds) {
  for (size_t count = json_array_size(builds);; json_array_remove(builds, --count)) {
    char *text = ged_allocated(json_dumps(builds, JSON_COMPACT));
    if (count == 1 || (count <= BUILDS_PER_NAME && strlen(text) <= BYTES_PER_NAME)) return text;
    free(text);
  }
}

/* The caller holds `noting`. */
static void note(ged_history_t *history, ged_store_t *store, const char *name,
                 const ged_source_t *source, const char *related_key) {
  if (ged_history_has(history, name, source->key.text)) return;
  json_t *builds = recall(history, store, name);
  bool is_stored = strcmp(ged_parts_key(json_array_get(builds, 0)), source->key.text) == 0;
  json_t *related = related_key ? take_build(builds, related_key) : NULL;
  if (related) json_array_insert_new(builds, 0, related);
  json_decref(take_build(builds, source->key.text));
  json_array_insert_new(builds, 0, ged_key_parts(source));
  char *text = dump_within_bounds(builds);
  keep(history, name, &source->key, text);
  if (store && !is_stored) ged_store_remember_parts(store, name, text);
  free(text);
  json_decref(builds);
}

void ged_history_note(ged_history_t *history, ged_store_t *store, const char *name,
                      const ged_source_t *source, const char *related_key) {
  pthread_mutex_lock(&history->noting);
  note(history, store, name, source, related_key);
  pthread_mutex_unlock(&history->noting);
}

void ged_history_defer(ged_history_t *history, ged_history_item_t *item) {
  pthread_mutex_lock(&history->lock);
  STAILQ_INSERT_TAIL(&history->deferred, item, link);
  pthread_mutex_unlock(&history->lock);
}

void ged_history_catch_up(ged_history_t *history, ged_store_t *store) {
  STAILQ_HEAD(, ged_history_item) items = STAILQ_HEAD_INITIALIZER(items);
  pthread_mutex_lock(&history->noting);
  pthread_mutex_lock(&history->lock);
  STAILQ_CONCAT(&items, &history->deferred);
  pthread_mutex_unlock(&history->lock);
  for (const ged_history_item_t *item = STAILQ_FIRST(&items); item; item = STAILQ_NEXT(item, link))
    note(history, store, item->name, item->source, NULL);
  pthread_mutex_unlock(&history->noting);
}

/* The build with the fewest differences is the one whose plan the user most likely expected. */
static void compare(const json_t *builds, const ged_source_t *source, ged_arena_t *arena,
                    Ged__V1__Miss *miss) {
  for (size_t i = 0; i < json_array_size(builds); i++) {
    const json_t *parts = json_array_get(builds, i);
    if (strcmp(ged_parts_key(parts), source->key.text) == 0) {
      *miss = (Ged__V1__Miss)GED__V1__MISS__INIT;
      miss->reason = GED__V1__MISS_REASON__MISS_REASON_EVICTED;
      return;
    }
    ged_key_changes_t changes = ged_key_changes(parts, source, arena);
    if (!changes.size || (miss->n_changes && miss->n_changes <= changes.size)) continue;
    miss->reason = GED__V1__MISS_REASON__MISS_REASON_CHANGED;
    miss->changes = changes.data;
    miss->n_changes = changes.size;
    miss->previous_key = ged_arena_strdup(arena, ged_parts_key(parts));
  }
}

static const char *explanation(const Ged__V1__Miss *miss, ged_arena_t *arena) {
  switch (miss->reason) {
  case GED__V1__MISS_REASON__MISS_REASON_NEW: return "no earlier build of this name is known";
  case GED__V1__MISS_REASON__MISS_REASON_EVICTED:
    return "nothing changed, but the plan was evicted";
  case GED__V1__MISS_REASON__MISS_REASON_DAMAGED:
    return "nothing changed, but the plan was damaged";
  default: break;
  }
  const char *text = "";
  for (size_t i = 0; i < miss->n_changes; i++)
    text = ged_arena_printf(arena, "%s%s%s", text, i ? "; " : "",
                            ged_key_change_text(miss->changes[i], arena));
  return text;
}

Ged__V1__Miss *ged_history_explain(ged_history_t *history, ged_store_t *store, const char *name,
                                   const ged_source_t *source, bool damaged, ged_arena_t *arena) {
  Ged__V1__Miss *miss = ged_message_new(arena, &ged__v1__miss__descriptor);
  miss->reason =
      damaged ? GED__V1__MISS_REASON__MISS_REASON_DAMAGED : GED__V1__MISS_REASON__MISS_REASON_NEW;
  if (!damaged) {
    ged_history_catch_up(history, store);
    json_t *builds = recall(history, store, name);
    compare(builds, source, arena, miss);
    json_decref(builds);
  }
  miss->explanation = (char *)explanation(miss, arena);
  return miss;
}
