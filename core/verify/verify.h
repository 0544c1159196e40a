/* The plan verifier. It takes a plan's message, fresh from the compiler or read from a file, and
 * either accepts it or names the first fault. A plan that passes touches no byte outside its
 * buffers, reads none that was not written, and computes the same however its streams
 * interleave. So the runtime need not check those again.
 *
 * It shares no code with the compiler's planners, and reads only the message, the description of
 * its target device, and the table of ops (core/ir/op.h). A bug in a planner is thus unlikely to be
 * repeated here. */
#pragma once
#include "core/base/budget.h"
#include "ged/v1/plan.pb-c.h"

/* Verifies a whole plan. `budget` is charged for the verifier's scratch memory, and may be NULL. */
GED_MUST_USE ged_status_t ged_plan_verify(const Ged__V1__Plan *plan, ged_budget_t *budget);

/* For a program (a plan's list of tasks) with dynamic shapes, ged_plan_verify checks only what does
 * not depend on sizes. This checks the rest, on the *instance*, the copy with one run's sizes, that
 * ged_program_specialize has made of program `number` of a verified plan. */
GED_MUST_USE ged_status_t ged_plan_verify_instance(const Ged__V1__Plan *plan, size_t number,
                                                   const Ged__V1__Program *instance,
                                                   ged_budget_t *budget);
