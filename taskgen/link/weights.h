/* One weight region and one load program for many small plans. */
#pragma once
#include "core/target/target.h"
#include "ged/v1/plan.pb-c.h"

/* Gives equal contents one place, and moves every weight buffer of the plans' programs there. Sets
 * the weights, constants and weight_bytes of `linked`. *out_load is NULL if nothing is computed at
 * load. All that is new lies in `arena`. */
GED_MUST_USE ged_status_t ged_link_weights(Ged__V1__Plan *const *plans, size_t count,
                                           const ged_target_t *target, ged_arena_t *arena,
                                           Ged__V1__Plan *linked, Ged__V1__Program **out_load);
