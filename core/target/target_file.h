/* Target files: a device and its cluster, described in JSON (docs/cost-model.md has the format).
 *
 * A file starts from a built-in target, its *base*, and overrides the memory, the rates and the
 * links. Ops, padding and limits stay the base's, so the plan runs wherever the base's would. */
#pragma once
#include "core/base/arena.h"
#include "core/target/target.h"

/* Reads a file's text. `base` serves if the file names none, and must otherwise agree with it; it
 * may be NULL. An error names the key. *out lies in `arena`. */
GED_MUST_USE ged_status_t ged_target_parse(const char *text, const ged_target_t *base,
                                           ged_arena_t *arena, const ged_target_t **out);

/* A file that gives every figure of a target. With `exact` they are plain numbers, and two targets
 * give the same text only if they are equal; otherwise they are rounded and have units. */
const char *ged_target_text(const ged_target_t *target, bool exact, ged_arena_t *arena);
