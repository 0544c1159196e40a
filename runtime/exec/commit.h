/* Takes a rank through the commit point of its step, from which on the step can no longer be
 * undone. transaction.h describes the scheme, and keeps the copies of variables.
 *
 * The executor asks here which range of the current program to submit next. Before the point, a
 * range can be cancelled. At the point the rank checks that the rest cannot fail and, if it has a
 * communicator, votes and waits for the others' votes. The rest then runs to its end, whatever is
 * cancelled. So either all ranks assign their variables, or none does. */
#pragma once
#include "runtime/exec/rank.h"

/* Moves the range of the run's program on. After GED_WOULD_BLOCK it is called again. */
GED_MUST_USE ged_status_t ged_commit_next_range(ged_progress_t *run);

/* After the range has been submitted: whether the same program needs another. */
bool ged_commit_has_more(const ged_progress_t *run);

/* After a failure that has broken the communicator: undoes the step, or marks the rank as torn. */
void ged_commit_roll_back(ged_progress_t *run);
