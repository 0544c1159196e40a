/* Works out, without running a plan, which of its programs (lists of tasks, plan.h) one *step*, an
 * execution of the graph, runs and in what order. That sequence is the step's route.
 *
 * A plan with control flow has several programs, and jumps between them. Often only constants
 * decide the jumps, as in a pipeline's loop over micro-batches, so interpreting the plan's
 * scalar integer kernels reveals them. The route lets the cost model count a loop's body as
 * often as it runs, and lets the verifier pair sends with receives. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

typedef GED_VEC(uint32_t) ged_route_t;

/* Lists the indices of the programs, one for each execution. `plan` is verified, and is for one
 * device or one rank class (ranks that run the same programs). The step is in the gear (shape
 * bucket) of that number. False if a jump depends on the input's shape or data, or if the list
 * would have millions of entries. */
bool ged_plan_route(const Ged__V1__Plan *plan, size_t gear, ged_arena_t *arena, ged_route_t *out);

/* A plan without gears has one route. */
static inline size_t ged_route_count(const Ged__V1__Plan *plan) {
  return plan->n_gears ? plan->n_gears : 1;
}
