/* HCCL's communicators in the test double of CANN (tests/cann/README.md), and the check that their
 * ranks issue the same collectives in the same order.
 *
 * HCCL is CANN's counterpart of NCCL. On hardware, ranks that disagree hang or exchange the wrong
 * data. Here each call is compared, as it is issued, with the call at the same position from each
 * peer, so a disagreement is an error that names both calls. libs/hccl.c moves the data. */
#pragma once
#include "tests/cann/core/stream.h"

typedef struct communicator communicator_t;

/* The communicators of all ranks that were created together. */
typedef struct group {
  uint32_t size, joined, live;
  bool deterministic;
  bool failed; /* The group could not be formed. */
  bool broken; /* A rank has left, so whatever is queued fails. */
  communicator_t *ranks[MAX_DEVICES];
} group_t;

typedef enum {
  ALL_REDUCE,
  ALL_GATHER,
  REDUCE_SCATTER,
  ALL_TO_ALL,
  BROADCAST,
  SEND,
  RECEIVE
} collective_kind_t;

/* The arguments of a collective that all ranks must agree on. */
typedef struct {
  const group_t *group;
  collective_kind_t kind;
  uint64_t count;
  int type, op;
  uint32_t root;
  bool captured;
} collective_args_t;

/* One rank's handle on its group. */
struct communicator {
  object_t object;
  group_t *group;
  uint32_t rank;
  uint64_t issued[MAX_DEVICES]; /* Calls that involve each other rank. */
  epoch_t last;
  struct collective *waiting; /* Its call that has started and waits for peers. */
};

/* Compares a call of `device` with the oldest unmatched call that `peer` made to it. If there is
 * none yet, keeps this one for the peer's call to be compared with. Gives HCCL's error code. */
int cann_match(int device, int peer, const collective_args_t *args);
/* Drops a group's unmatched calls. */
void cann_forget_calls(const group_t *group);
