/* Which memory each kernel may touch. */
#pragma once
#include "core/target.h"
#include "ged/v1/plan.pb-c.h"

/* Checks that each kernel's buffers are in the memory of its engine, that only transfers join the
 * two memories, and that no bytes are taken to be in both. */
GED_MUST_USE ged_status_t ged_verify_reach(const Ged__V1__Plan *plan, const ged_target_t *target,
                                           ged_arena_t *scratch);
