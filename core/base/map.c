#include "core/base/map.h"

#include <assert.h>

struct ged_map_entry {
  const void *key; /* NULL in a free entry. */
  uint32_t key_bytes, hash;
  void *value;
};

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

uint64_t ged_hash(uint64_t seed, const void *data, size_t bytes) {
  const unsigned char *at = data;
  uint64_t hash = mix(seed, bytes), word;
  for (; bytes >= sizeof word; at += sizeof word, bytes -= sizeof word) {
    memcpy(&word, at, sizeof word);
    hash = mix(hash, word);
  }
  for (word = 0; bytes; bytes--) word = word << 8 | at[bytes - 1];
  return mix(mix(hash, word), 0);
}

/* The key's entry, or the free one where it belongs. */
static struct ged_map_entry *probe(const ged_map_t *map, const void *key, size_t key_bytes,
                                   uint32_t hash) {
  for (size_t i = hash;; i++) {
    struct ged_map_entry *entry = &map->entries[i & (map->capacity - 1)];
    if (!entry->key) return entry;
    if (entry->hash == hash && entry->key_bytes == key_bytes &&
        memcmp(entry->key, key, key_bytes) == 0)
      return entry;
  }
}

static uint32_t hash_of(const void *key, size_t key_bytes) {
  return (uint32_t)ged_hash(0, key, key_bytes);
}

void ged_map_reserve(ged_map_t *map, ged_arena_t *arena, size_t more) {
  ged_map_t old = *map;
  while (4 * (map->size + more) > 3 * map->capacity)
    map->capacity = map->capacity ? 2 * map->capacity : 8;
  if (map->capacity == old.capacity) return;
  map->entries = GED_NEW(arena, struct ged_map_entry, map->capacity);
  for (size_t i = 0; i < old.capacity; i++) {
    const struct ged_map_entry *entry = &old.entries[i];
    if (entry->key) *probe(map, entry->key, entry->key_bytes, entry->hash) = *entry;
  }
}

void ged_map_prefetch(const ged_map_t *map, const char *name) {
  if (map->capacity)
    __builtin_prefetch(&map->entries[hash_of(name, strlen(name)) & (map->capacity - 1)]);
}

void *ged_map_find(const ged_map_t *map, const void *key, size_t key_bytes) {
  return map->size ? probe(map, key, key_bytes, hash_of(key, key_bytes))->value : NULL;
}

void **ged_map_slot(ged_map_t *map, ged_arena_t *arena, const void *key, size_t key_bytes) {
  assert(key_bytes <= UINT32_MAX);
  ged_map_reserve(map, arena, 1);
  uint32_t hash = hash_of(key, key_bytes);
  struct ged_map_entry *entry = probe(map, key, key_bytes, hash);
  if (!entry->key) {
    *entry = (struct ged_map_entry){key, (uint32_t)key_bytes, hash, NULL};
    map->size++;
  }
  return &entry->value;
}
