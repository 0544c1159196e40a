/* A plan: the compiler's output, and all that the runtime needs to run a graph, apart from the
 * weights' values. It is a protobuf message (proto/ged/v1/plan.proto) that lists *programs*. Each
 * has buffers, and a list of *tasks* without branches, such as kernel launches (task.h). A step
 * program runs in a *step*, one execution of the graph; a load program runs once, to prepare the
 * weights.
 *
 * A ged_plan_t holds that message and its encoding as a plan file. Both ways to make one run the
 * verifier (core/verify/verify.h), so code that is given one can trust it. It is immutable and
 * reference-counted, so caches, sessions and threads share it freely. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

typedef struct ged_plan ged_plan_t;

/* Verifies a message that lies in `arena`, and takes over the arena if it passes. */
GED_MUST_USE ged_status_t ged_plan_create(const Ged__V1__Plan *message, ged_arena_t *arena,
                                          ged_plan_t **out);

/* Checks a plan file's version and checksum, parses it and verifies it. The bytes are copied. */
GED_MUST_USE ged_status_t ged_plan_open(const void *file, size_t size, ged_budget_t *budget,
                                        ged_plan_t **out);

ged_plan_t *ged_plan_retain(ged_plan_t *plan);
void ged_plan_release(ged_plan_t *plan); /* Accepts NULL. */

/* The plan as a message, and as the bytes of a plan file. Both live as long as the plan. */
const Ged__V1__Plan *ged_plan_message(const ged_plan_t *plan);
const uint8_t *ged_plan_file(const ged_plan_t *plan, size_t *out_size);

/* Whether the graph came with its own collectives. The plan is then one rank's, and can run only
 * together with the other ranks of a group; see group.h. */
bool ged_plan_needs_group(const ged_plan_t *plan);

/* A value that a higher layer derives from the plan, and that lives as long as the plan does. The
 * first call makes it, in the arena that it is given; later ones take constant time. A plan has
 * room for one such value, which is its summary (core/api/summary.h). */
const void *ged_plan_memo(const ged_plan_t *plan,
                          const void *(*derive)(const ged_plan_t *plan, ged_arena_t *arena));

/* The memory that the plan holds, which is charged to its budget until the last release. Call it
 * only after ged_plan_memo, which adds to it. */
size_t ged_plan_arena_bytes(const ged_plan_t *plan);
