/* The checkpoints that the daemon takes by itself: periodically, before unloading, and at its exit.
 * Those of a group's sessions are taken between the same two steps and stored in one transaction,
 * so a crash never leaves its ranks at different steps. Only the loop calls these functions. */
#pragma once
#include "session/state/session.h"

/* False for the moment in which some ranks of its group have their turns and wait for the others',
 * since waiting for all of them could then deadlock. */
bool ged_autosave_can_start(const ged_session_t *session);

/* Needs a store, and that it can start. `on_done` comes later, while the turn at the session's
 * variables is still held, and owns the status. The session lasts until then, though it may have
 * closed. */
void ged_autosave_start(ged_session_t *session, void (*on_done)(void *context, ged_status_t status),
                        void *context);

/* Starts one if steps have left changes unsaved for `interval_seconds`, and for so long that the
 * checkpoint will take under 5% of that time. */
void ged_autosave_if_due(ged_session_t *session, uint32_t interval_seconds);

/* One that goes on after the session has ended. A failure is logged, and counted in the service. */
void ged_autosave_at_exit(ged_session_t *session);
