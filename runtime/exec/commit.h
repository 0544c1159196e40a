/* Takes a rank through the commit point of its step, from which on the step can no longer be
 * undone. A *step* is one run of a plan, and a *rank* is a plan loaded on one device (rank.h).
 * transaction.h describes the scheme, and keeps the copies of variables.
 *
 * The executor asks here which range of the current program's tasks to submit next. Before the
 * point, a range can be cancelled. At the point the rank checks that the rest cannot fail and, if
 * it has a communicator, votes and waits for the others' votes. The rest then runs to its end,
 * whatever is cancelled. So either all ranks assign their variables, or none does. */
#pragma once
#include "runtime/exec/rank.h"

/* Sets the next range of tasks to submit in run->program. After GED_WOULD_BLOCK (frame.h), call it
 * again from a thread that may block. */
GED_MUST_USE ged_status_t ged_commit_next_range(ged_progress_t *run);

/* After the range has been submitted: whether the same program needs another range. */
bool ged_commit_has_more(const ged_progress_t *run);

/* After a failure that has broken the communicator: undoes the step, or marks the rank as *torn*,
 * with its variables partly updated. */
void ged_commit_roll_back(ged_progress_t *run);
