/* Admission control and authorisation of calls.
 *
 * Every call is counted against its caller's limits before a handler sees it. Handlers find
 * sessions only through these functions, which check that the caller owns the session, so no
 * handler can forget to. Only the event loop calls them. */
#pragma once
#include "rpc/call.h"

/* Counts a call in its caller's account (session/loop/quota.h), or refuses it if the caller has too
 * many in flight. */
GED_MUST_USE ged_status_t ged_rpc_admit(ged_rpc_t *rpc, ged_account_t *account);

/* Frees the call's place in its session's queue before the client has the answer, and so before the
 * client can ask again. */
void ged_rpc_leave_queue(ged_rpc_t *rpc);

/* Gives back whatever was counted for a call. */
void ged_rpc_release_admission(ged_rpc_t *rpc);

/* Whether the caller is an *operator*: an administrator who may list and close every session. */
bool ged_rpc_is_operator(const ged_rpc_t *rpc);

/* Whether the caller may use a session, or is an operator. */
bool ged_rpc_sees(const ged_rpc_t *rpc, const ged_session_t *session);

/* Finds a session for which ged_rpc_sees holds. Any other is GED_NOT_FOUND, like one that does not
 * exist. */
GED_MUST_USE ged_status_t ged_rpc_find_visible(const ged_rpc_t *rpc, const char *id,
                                               ged_session_t **out);

/* Finds a session that the caller may use: its own, or one that its ged_privilege_t opens. From now
 * on the call counts against that session's quota, which is rpc->quota. */
GED_MUST_USE ged_status_t ged_rpc_find_session(ged_rpc_t *rpc, const char *id, ged_session_t **out);

/* Gives GED_RESOURCE_EXHAUSTED if `amount` exceeds `limit`, with the message "WHAT AMOUNT, and the
 * daemon's SETTING is LIMIT". */
GED_MUST_USE ged_status_t ged_check_limit(ged_service_t *service, const char *what, uint64_t amount,
                                          const char *setting, uint64_t limit);

/* ged_check_limit for a member of the service's limits, which is named as its setting is. */
#define GED_CHECK_LIMIT(service, what, amount, setting)                                            \
  ged_check_limit(service, what, amount, #setting, (service)->limits.setting)
