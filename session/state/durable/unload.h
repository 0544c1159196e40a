/* Unloads a session: checkpoints it, and frees the memory of all that the state folder holds.
 * The session stays, as it would after a clean restart, and its next calls load what they need.
 * This is how the daemon deals with idle sessions and a lack of memory without deleting
 * anything. Only the event loop calls these functions. */
#pragma once
#include "session/state/session.h"

/* Called when an unload has ended. Owns the status. The session may have closed. */
typedef void ged_unloaded_fn(void *context, ged_session_t *session, ged_status_t status);

/* Unloads a session, which needs a store and ged_autosave_can_start. Takes a checkpoint, and frees
 * the variables, blobs, and the graphs that no call is using. If the checkpoint fails, the changed
 * variables stay. `reason` is a constant, for the log. `on_done` may be NULL, and comes later, once
 * the memory is free. No part of this needs a worker. */
void ged_session_unload(ged_session_t *session, const char *reason, ged_unloaded_fn *on_done,
                        void *context);

bool ged_session_has_graph_in_use(const ged_session_t *session);

/* Whether unloading could free something now, and would wait for nothing but the disk. */
bool ged_session_is_unloadable(const ged_session_t *session);

/* The size of the files that the session holds in the store, without plans. */
uint64_t ged_session_stored_bytes(const ged_session_t *session);
