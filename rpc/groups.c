/* The gRPC method JoinGroup, which makes a session one rank of a job. The membership lasts as
 * long as the call stays open, so the death of a member's process is noticed at once. */
#include "rpc/change.h"
#include "rpc/methods.h"
#include "session/state/durable/save.h"
#include "session/state/group.h"

typedef struct {
  const Ged__V1__JoinGroupRequest *request;
  ged_group_member_t *member;
} joining_t;

static void group_broke(void *context) {
  ged_rpc_t *rpc = context;
  const joining_t *state = rpc->state;
  ged_rpc_finish(rpc, ged_status_clone(state->member->group->failure));
}

static ged_status_t take_rank(ged_rpc_t *rpc, ged_session_t *session) {
  joining_t *state = rpc->state;
  GED_TRY(ged_group_join(session, state->request, &state->member));
  ged_member_retain(state->member)->on_break = (ged_event_t){group_broke, rpc};
  return GED_OK;
}

static ged_status_t save_rank(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  ged_save_membership(txn, ((joining_t *)rpc->state)->request);
  return GED_OK;
}

static ged_status_t announce(ged_rpc_t *rpc, ged_session_t *session) {
  (void)session;
  Ged__V1__JoinGroupResponse response = GED__V1__JOIN_GROUP_RESPONSE__INIT;
  response.group_id = ((joining_t *)rpc->state)->member->group->id;
  ged_rpc_send(rpc, &response.base);
  return GED_OK;
}

/* If the rank cannot be stored, the call ends, and that breaks the group. */
static ged_status_t join(ged_rpc_t *rpc, void *message) {
  const Ged__V1__JoinGroupRequest *request = message;
  joining_t *state = rpc->state;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  state->request = request;
  static const ged_change_t joining = {take_rank, save_rank, announce};
  return ged_rpc_change(rpc, session, &joining);
}

static ged_status_t drain(ged_rpc_t *rpc) {
  const joining_t *state = rpc->state;
  ged_status_t status = ged_error(GED_UNAVAILABLE, "the daemon is shutting down");
  if (state->member) ged_group_break(state->member->group, ged_status_clone(status));
  return status;
}

static void leave(ged_rpc_t *rpc) {
  ged_group_member_t *member = ((joining_t *)rpc->state)->member;
  if (!member) return;
  member->on_break.handle = NULL;
  ged_member_lose(member, "has left, or its process or its connection has ended");
  ged_member_release(member);
}

const ged_method_t ged_method_join_group = {&ged__v1__join_group_request__descriptor,
                                            join,
                                            sizeof(joining_t),
                                            .on_drain = drain,
                                            .on_close = leave,
                                            .is_light = true};
