/* The ingredients of a plan's cache key, kept apart so that two keys can be compared. The key
 * itself is a hash, which cannot say what changed; history.h uses these to explain a cache miss.
 *
 * These *key parts* are a JSON object, so that later releases can read what earlier ones stored. It
 * has the texts "key", "compiler" and "graph", and under "options" a text for each build option
 * that was given. */
#pragma once
#include <jansson.h>

#include "session/cache/source.h"

/* The key parts of a graph and its build options. The caller releases them. */
json_t *ged_key_parts(const ged_source_t *source);

/* The cache key that `parts` holds, or "" if it has none. Any JSON is accepted. */
const char *ged_parts_key(const json_t *parts);

typedef GED_VEC(Ged__V1__KeyChange *) ged_key_changes_t;

/* Lists how `source` differs from the key parts of an earlier build. An option that is only spelt
 * differently is no change. */
ged_key_changes_t ged_key_changes(const json_t *earlier, const ged_source_t *source,
                                  ged_arena_t *arena);

/* Describes a change for people, such as: option devices changed from "2" to "4". */
const char *ged_key_change_text(const Ged__V1__KeyChange *change, ged_arena_t *arena);
