/* Checkpoints of a session's variables: writes the values that training steps have changed to
 * the state folder.
 *
 * Steps change variables only in device memory. Before the first such change, a small note is
 * stored which says that the stored value is out of date, so that after a crash the daemon can
 * tell the client that steps were lost. A checkpoint writes the values and removes the notes.
 * Callers hold the variables' lock, and hold it exclusively to save anything. */
#pragma once
#include "session/state/session.h"

/* Before steps, on their worker: loads the plan's variables that are only in the state folder, and
 * notes there which are about to change, so that the next start can tell what a crash has lost.
 * `regions` are from ged_variables_bind. Without a state folder there is nothing to do. */
GED_MUST_USE ged_status_t ged_variables_prepare(ged_variables_t *variables, const ged_plan_t *plan,
                                                ged_region_t *const *regions);

/* Writes all that steps have changed into a transaction, and adds to *out how much that is.
 * `accept_rollback` also removes the notes of variables whose changes were lost
 * (session/state/versions.h), so that their stored values count as current. */
GED_MUST_USE ged_status_t ged_checkpoint_fill(ged_variables_t *variables, bool accept_rollback,
                                              ged_store_txn_t *txn,
                                              Ged__V1__CheckpointVariablesResponse *out);

/* Marks the variables as saved. Call it on the event loop, once that transaction is committed. */
void ged_checkpoint_mark_saved(ged_variables_t *variables, bool accept_rollback);
