/* The checkpoints of variables that the daemon takes by itself: periodically, before it unloads a
 * session, and when it exits.
 *
 * The sessions of one group (the ranks of one training: see session/state/group.h) are checkpointed
 * between the same two steps and in one transaction, so a crash never leaves them at different
 * steps. Only the event loop calls these functions. */
#pragma once
#include "session/state/session.h"

/* Whether a checkpoint may start now. False for the moment in which some ranks of the session's
 * group hold their locks and wait for the others, since waiting for all of them could then
 * deadlock. */
bool ged_autosave_can_start(const ged_session_t *session);

/* Starts a checkpoint. The daemon must have a state folder, where it keeps sessions on disk, and
 * ged_autosave_can_start must be true. `on_done` is called later, while the lock on the session's
 * variables is still held, and owns the status. The session lasts until then, though it may have
 * closed. */
void ged_autosave_start(ged_session_t *session, void (*on_done)(void *context, ged_status_t status),
                        void *context);

/* Starts a checkpoint if steps have left changes unsaved for `interval_seconds`, and for so long
 * that the checkpoint will take under 5% of that time. */
void ged_autosave_if_due(ged_session_t *session, uint32_t interval_seconds);

/* Starts a checkpoint that goes on after the session has ended. A failure is logged, and counted in
 * the service. */
void ged_autosave_at_exit(ged_session_t *session);
