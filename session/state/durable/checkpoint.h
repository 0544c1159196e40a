/* Keeps the stored variables in step with those on the device. Whoever calls these functions has a
 * turn at the variables' lock, and one of its own if anything is to be saved. */
#pragma once
#include "session/state/session.h"

/* Before steps, on their worker: loads the plan's variables that are only in the store, and notes
 * there which are about to change, so that the next start can tell what a crash has lost. `regions`
 * are from ged_variables_bind. Without a store there is nothing to do. */
GED_MUST_USE ged_status_t ged_variables_prepare(ged_variables_t *variables, const ged_plan_t *plan,
                                                ged_region_t *const *regions);

/* Writes all that steps have changed into a transaction, and adds to *out how much that is. */
GED_MUST_USE ged_status_t ged_checkpoint_fill(ged_variables_t *variables, bool accept_rollback,
                                              ged_store_txn_t *txn,
                                              Ged__V1__CheckpointVariablesResponse *out);

/* On the loop, once that transaction is committed. */
void ged_checkpoint_mark_saved(ged_variables_t *variables, bool accept_rollback);
