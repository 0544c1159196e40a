/* The plan verifier. It shares nothing with the planners: it reads only the message, the target
 * and the op records. A plan that passes touches no byte outside its buffers, reads none that was
 * not written, and computes the same whichever way its streams interleave. */
#pragma once
#include "core/base/budget.h"
#include "ged/v1/plan.pb-c.h"

GED_MUST_USE ged_status_t ged_plan_verify(const Ged__V1__Plan *plan, ged_budget_t *budget);

/* Of an unknown-shape program, ged_plan_verify checks all that does not depend on sizes. This
 * checks the rest, on what ged_program_specialize has made of program `number` of a verified plan.
 */
GED_MUST_USE ged_status_t ged_plan_verify_instance(const Ged__V1__Plan *plan, size_t number,
                                                   const Ged__V1__Program *instance,
                                                   ged_budget_t *budget);
