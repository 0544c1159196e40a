/* Takes a rank through its step's commit point: says which tasks the executor submits next, under
 * which cancellation, and when the rank votes. runtime/exec/transaction.h describes the scheme. */
#pragma once
#include "runtime/exec/rank.h"

/* Moves the run's range on, or sets `awaits_vote`. After GED_WOULD_BLOCK it is called again. */
GED_MUST_USE ged_status_t ged_commit_next_range(ged_progress_t *run);

/* After the range has been submitted: whether the same program needs another. */
bool ged_commit_has_more(const ged_progress_t *run);

/* After a failure that has broken the communicator: undoes the step, or marks the rank as torn. */
void ged_commit_roll_back(ged_progress_t *run);
