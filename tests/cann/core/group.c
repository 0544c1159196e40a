#include "tests/cann/core/group.h"

#include <inttypes.h>
#include <stdlib.h>

/* A call that `peer` has yet to match. */
typedef struct unmatched {
  TAILQ_ENTRY(unmatched) link;
  int device, peer;
  collective_args_t args;
} unmatched_t;

static TAILQ_HEAD(, unmatched) calls = TAILQ_HEAD_INITIALIZER(calls);

static int compare(const collective_args_t *own, const collective_args_t *other, int peer) {
  static const char *const names[] = {"AllReduce", "AllGather", "ReduceScatter", "AlltoAll",
                                      "Broadcast", "Send",      "Recv"};
  collective_kind_t expected = own->kind == SEND      ? RECEIVE
                               : own->kind == RECEIVE ? SEND
                                                      : own->kind;
  REQUIRE(own->group == other->group, RULE_COLLECTIVE, HCCL_PARAMETER,
          "in this place, device %d used another communicator", peer);
  REQUIRE(other->kind == expected && own->count == other->count && own->type == other->type &&
              own->op == other->op && own->root == other->root,
          RULE_COLLECTIVE, HCCL_PARAMETER,
          "in this place, device %d issued %s of %" PRIu64 " with type %d, op %d and root %u", peer,
          names[other->kind], other->count, other->type, other->op, other->root);
  REQUIRE(own->captured == other->captured, RULE_COLLECTIVE, HCCL_PARAMETER,
          "of this device and device %d, only one captures the call", peer);
  return 0;
}

int cann_match(int device, int peer, const collective_args_t *args) {
  unmatched_t *call;
  TAILQ_FOREACH (call, &calls, link) {
    if (call->device != peer || call->peer != device) continue;
    int error = compare(args, &call->args, peer);
    TAILQ_REMOVE(&calls, call, link);
    free(call);
    return error;
  }
  call = cann_alloc(1, sizeof *call);
  *call = (unmatched_t){.device = device, .peer = peer, .args = *args};
  TAILQ_INSERT_TAIL(&calls, call, link);
  return 0;
}

void cann_forget_calls(const group_t *group) {
  for (unmatched_t *call = TAILQ_FIRST(&calls), *next; call; call = next) {
    next = TAILQ_NEXT(call, link);
    if (call->args.group != group) continue;
    TAILQ_REMOVE(&calls, call, link);
    free(call);
  }
}
