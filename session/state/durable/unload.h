/* Unloads a session (one client's graphs, variables and uploaded files): saves its changed
 * variables to disk, and frees the memory of everything that can be read back from there. The
 * session stays open, and its next calls load what they need, as after a restart. This is how the
 * daemon deals with idle sessions and a lack of memory without deleting anything.
 *
 * It needs a *state folder*, where the daemon keeps sessions on disk; the code calls that the store
 * (session/store/store.h). Only the event loop's thread calls these functions. */
#pragma once
#include "session/state/session.h"

/* Called when an unload has ended. Owns the status. The session may have closed. */
typedef void ged_unloaded_fn(void *context, ged_session_t *session, ged_status_t status);

/* Starts to unload a session. The daemon must have a state folder, and ged_autosave_can_start
 * (autosave.h) must be true. It checkpoints the variables, and then frees them, the uploaded files,
 * and the graphs that no call is using. If the checkpoint fails, the changed variables stay in
 * memory. `reason` is a string constant, for the log. `on_done` may be NULL, and is called later,
 * once the memory is free. It uses no worker thread, since all of those may be waiting for
 * memory. */
void ged_session_unload(ged_session_t *session, const char *reason, ged_unloaded_fn *on_done,
                        void *context);

/* Whether a call, a build or a run holds one of the session's graphs. */
bool ged_session_has_graph_in_use(const ged_session_t *session);

/* Whether unloading could free something now, and would wait for nothing but the disk. */
bool ged_session_is_unloadable(const ged_session_t *session);

/* The size of the files that the session has in the state folder, not counting plans. */
uint64_t ged_session_stored_bytes(const ged_session_t *session);
