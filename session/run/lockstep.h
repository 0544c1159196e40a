/* One job that runs the same number of steps for every member of a group. */
#pragma once
#include "session/run/barrier.h"

/* Gets the status of each rank's work, to own, and whether any step began. */
typedef void ged_lockstep_done_fn(ged_group_t *group, ged_status_t *statuses, bool stepped);

/* Every member's participant has arrived, and stays until the loop has called `done`. */
void ged_lockstep_submit(ged_group_t *group, ged_lockstep_done_fn *done);
