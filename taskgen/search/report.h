/* The plan's record of a search (search.h): the choice, the runners-up and why each lost.
 *
 * The strategies next in time are mostly the winner's twins, with a micro-batch more or less. So it
 * lists those that answer "why not?": the best with other degrees or stages, the best that only
 * shares the batch, and the fastest of all if that does not fit. */
#pragma once
#include "taskgen/search/candidates.h"

/* The winner has a trial that fits. The result lies in `arena`. */
Ged__V1__Search *ged_report_search(const ged_candidates_t *candidates,
                                   const ged_candidate_t *winner, const ged_options_t *options,
                                   ged_arena_t *arena);
