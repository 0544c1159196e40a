/* Merges the weights of plans that are linked into one, so that the device holds each only once.
 *
 * A plan's *weight region* is the device memory that holds its constants and prepared weights, and
 * its *load program* runs once to fill it. The plans of a graph's parts
 * (passes/partition/partition.h), and of its different input sizes, mostly prepare the same weights
 * in the same way. This module finds equal contents, and builds one region and one load program
 * without the duplicates. */
#pragma once
#include "core/target/target.h"
#include "ged/v1/plan.pb-c.h"

/* Gives equal contents one place, and moves every weight buffer of the plans' programs there. Sets
 * the weights, constants and weight_bytes of `linked`. *out_load is NULL if nothing is computed at
 * load. All that is new lies in `arena`. */
GED_MUST_USE ged_status_t ged_link_weights(Ged__V1__Plan *const *plans, size_t count,
                                           const ged_target_t *target, ged_arena_t *arena,
                                           Ged__V1__Plan *linked, Ged__V1__Program **out_load);
