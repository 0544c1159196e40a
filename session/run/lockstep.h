/* One job that runs a slice of steps for all the members of a group, which are sessions that
 * train as the ranks of one model.
 *
 * A step's collectives need every rank, so all must take the same number of steps, although
 * their runs may ask for different numbers and have different numbers of batches in hand. The
 * first rank to come to a step decides for all whether the slice has room for it. One worker
 * drives all the ranks, through ged_models_loop. */
#pragma once
#include "session/run/barrier.h"

/* Gets the status of each rank's work, to own, and whether any step began. */
typedef void ged_lockstep_done_fn(ged_group_t *group, ged_status_t *statuses, bool stepped);

/* Every member's participant has arrived, and stays until the loop has called `done`. */
void ged_lockstep_submit(ged_group_t *group, ged_lockstep_done_fn *done);
