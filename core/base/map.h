/* A hash map from byte strings to pointers, for tables that are filled and then dropped whole,
 * such as a graph's tensors by name.
 *
 * Its memory comes from an arena, so it needs no destructor, and entries cannot be removed. It
 * does not copy keys: they must outlive the map. Threads may share a map that none of them
 * changes. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "core/base/arena.h"

/* A map. Zero-initialised, it is empty. */
typedef struct {
  struct ged_map_entry *entries;
  size_t size, capacity;
} ged_map_t;

/* A fast hash for tables. It is not cryptographic; digest.h has one that is. */
uint64_t ged_hash(uint64_t seed, const void *data, size_t bytes);

/* Makes room for that many more keys, which saves growing step by step. */
void ged_map_reserve(ged_map_t *map, ged_arena_t *arena, size_t more);

/* Starts to fetch a name's entry, for a look-up that will come soon. */
void ged_map_prefetch(const ged_map_t *map, const char *name);

/* The key's value, or NULL if the key is absent. */
void *ged_map_find(const ged_map_t *map, const void *key, size_t key_bytes);

/* Adds the key if it is new, with the value NULL, and returns where its value is stored. That
 * address is valid until the next call. */
void **ged_map_slot(ged_map_t *map, ged_arena_t *arena, const void *key, size_t key_bytes);

/* Look-up and insertion for keys that are C strings. */
static inline void *ged_map_get(const ged_map_t *map, const char *name) {
  return ged_map_find(map, name, strlen(name));
}

static inline void ged_map_put(ged_map_t *map, ged_arena_t *arena, const char *name, void *value) {
  *ged_map_slot(map, arena, name, strlen(name)) = value;
}
