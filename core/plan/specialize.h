/* Specialises a program (a plan's list of tasks, plan.h) with dynamic shapes for the shapes of one
 * run.
 *
 * When dimensions are unknown at compile time, a program states its sizes as expressions over
 * symbols, and its buffers have no offsets. Given the symbols' values, this evaluates the sizes
 * and lays the buffers out. The result is an ordinary program with static shapes, called an
 * instance, which the runtime verifies, caches and runs like any other. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

/* Whether a program is "open": it has dynamic shapes, and must be specialised before it can run. */
bool ged_program_is_open(const Ged__V1__Program *program);

/* Makes the instance of `program`, which is from a verified plan. `symbols` has a value for each of
 * the plan's symbols. Fails, naming the user's node, if the sizes break one of the program's
 * requirements, such as that two extents are equal.
 *
 * Otherwise *out has numbers for all sizes, and its intermediate buffers have offsets in the
 * program's own block of memory. The message *out is allocated in `arena`, borrows from `program`,
 * depends only on the symbols that the program's sizes name, and has yet to be verified. */
GED_MUST_USE ged_status_t ged_program_specialize(const Ged__V1__Plan *plan,
                                                 const Ged__V1__Program *program,
                                                 const int64_t *symbols, ged_arena_t *arena,
                                                 Ged__V1__Program **out);
