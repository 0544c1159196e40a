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
  /* On the event loop, and may be NULL. No other change of the session comes between it and
   * `apply`. */
  ged_session_handler_t *check;
  /* On another thread, as a worker does in ged_rpc_offload. */
  ged_status_t (*save)(ged_rpc_t *rpc, ged_store_txn_t *txn);
  /* On the event loop, even if the call has been cancelled since `save`. */
  ged_session_handler_t *apply;
  /* May be NULL. It is called in place of `apply`, unless the session has closed. */
  void (*undo)(ged_session_t *session);
} ged_change_t;

/* Waits for the session's earlier changes. */
GED_MUST_USE ged_status_t ged_rpc_change(ged_rpc_t *rpc, ged_session_t *session,
                                         const ged_change_t *change);

/* For a change of variables, by a call that holds their lock exclusively. */
GED_MUST_USE ged_status_t ged_rpc_change_locked(ged_rpc_t *rpc, ged_session_t *session,
                                                const ged_change_t *change);
