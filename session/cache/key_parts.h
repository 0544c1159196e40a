/* The ingredients of a plan's cache key, kept apart so that two keys can be compared. The key
 * itself is a hash, which cannot say what changed; history.h uses these to explain a cache miss.
 *
 * They are a JSON object, so that later releases can read what earlier ones stored. It has the
 * texts "key", "compiler" and "graph", and under "options" a text for each build option that was
 * given. */
#pragma once
#include <jansson.h>

#include "session/cache/source.h"

json_t *ged_key_parts(const ged_source_t *source);

/* The key of some parts, which may be any JSON. Empty if they have none. */
const char *ged_parts_key(const json_t *parts);

typedef GED_VEC(Ged__V1__KeyChange *) ged_key_changes_t;

/* How a source differs from earlier parts. Options that are only spelt differently do not. */
ged_key_changes_t ged_key_changes(const json_t *earlier, const ged_source_t *source,
                                  ged_arena_t *arena);

/* For people, such as: option devices changed from "2" to "4". */
const char *ged_key_change_text(const Ged__V1__KeyChange *change, ged_arena_t *arena);
