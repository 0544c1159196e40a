/* Communicators, and the order in which their ranks issue calls. */
#pragma once
#include "tests/cann/core/stream.h"

typedef struct communicator communicator_t;

typedef struct group {
  uint32_t size, joined, live;
  bool deterministic;
  bool failed; /* To form. */
  bool broken; /* A rank has left, so whatever is queued fails. */
  communicator_t *ranks[MAX_DEVICES];
} group_t;

typedef enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, SEND, RECEIVE } exchange_t;

/* What all ranks must agree on. */
typedef struct {
  const group_t *group;
  exchange_t kind;
  uint64_t count;
  int type, op;
  uint32_t root;
  bool captured;
} terms_t;

struct communicator {
  object_t object;
  group_t *group;
  uint32_t rank;
  uint64_t issued[MAX_DEVICES]; /* Calls that involve each other rank. */
  moment_t last;
  struct collective *waiting; /* At the head of its stream. */
};

/* Matches a call with the next one that `peer` issued to `device`, or keeps it for that. */
int cann_match(int device, int peer, const terms_t *terms);
void cann_forget_calls(const group_t *group);
