/* The order in which a call changes what a session holds: first in the state folder, if there is
 * one, then in memory, and only then does it reply. So whatever was acknowledged survives a
 * crash, and a failure of the disk changes nothing.
 *
 * A handler describes its change as callbacks, and returns what these functions return. Without
 * a state folder, all happens before they return. */
#pragma once
#include "rpc/call.h"

typedef ged_status_t ged_session_handler_t(ged_rpc_t *rpc, ged_session_t *session);

typedef struct {
  /* Validates the change, on the event loop. May be NULL. No other change of the session comes
   * between it and `apply`. */
  ged_session_handler_t *check;
  /* Adds the change to a transaction, on another thread. It may use what `work` may in
   * ged_rpc_offload. */
  ged_status_t (*save)(ged_rpc_t *rpc, ged_store_txn_t *txn);
  /* Makes the change in memory, on the event loop, even if the call has been cancelled since
   * `save`. */
  ged_session_handler_t *apply;
  /* Called in place of `apply` if the change fails, unless the session has closed. May be NULL. */
  void (*undo)(ged_session_t *session);
} ged_change_t;

/* Makes a change, after the session's earlier changes have ended. */
GED_MUST_USE ged_status_t ged_rpc_change(ged_rpc_t *rpc, ged_session_t *session,
                                         const ged_change_t *change);

/* Makes a change of variables at once, for a call that holds their lock exclusively. */
GED_MUST_USE ged_status_t ged_rpc_change_locked(ged_rpc_t *rpc, ged_session_t *session,
                                                const ged_change_t *change);
