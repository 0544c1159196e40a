/* Stashes, through which one iteration of a While hands tensors to a later one without a copy, as a
 * pipeline's forward pass does its activations to the backward pass.
 *
 * A *stash* has room for `depth` tensors of one type. They wait in numbered *queues*, first in
 * first out, which share that room. The op Stash adds a tensor to a queue, and Unstash takes one
 * from it. Both stand in a subgraph of known shapes without control flow, which names each stash
 * at most once. No pass drops them. Partitioning makes each stash a slot; see the plan's Stash. */
#pragma once
#include "core/ir/builder.h"

enum { GED_STASH_LOOP, GED_STASH_NUMBER, GED_STASH_DEPTH, GED_STASH_QUEUE };

typedef struct {
  int64_t loop;   /* Numbers a graph's loops from 0. A loop leaves all its stashes empty. */
  int64_t number; /* Among that loop's. */
  int64_t depth;
  ged_type_t type;
} ged_stash_t;

void ged_emit_stash(ged_builder_t *b, const ged_stash_t *stash, int64_t queue, ged_value_t *x);
ged_value_t *ged_emit_unstash(ged_builder_t *b, const ged_stash_t *stash, int64_t queue);

static inline bool ged_uses_stash(const ged_node_t *node) {
  return node->op == GED_OP_STASH || node->op == GED_OP_UNSTASH;
}
