/* Chooses which collectives are fused. A *bucket* is a set of small collectives of one op and
 * element type that are sent as one, which saves latency.
 *
 * This module takes each rank's list of collectives, numbered in the order in which they are
 * issued, and gives each number a bucket or none; fusion.c then rewrites the graphs. Buckets fill
 * in that order. One closes when it is full, or when heavy work needs the result of a member, so
 * fusing never holds up the computation. The decision is the same for all ranks, as it must be. */
#pragma once
#include "passes/distribute/collectives/fusion.h"

/* One graph's collectives. A collective's number is its index here. */
typedef GED_VEC(ged_node_t *) ged_collectives_t;

/* Whether a node is a collective among the replicas of one pipeline stage. Only those are numbered:
 * replicas may differ in what they send to other stages. */
static inline bool ged_is_among_replicas(const ged_node_t *node) {
  return ged_op_is(node->op, GED_COLLECTIVE) && node->op != GED_OP_SEND_RECEIVE;
}

typedef struct {
  GED_VEC(uint32_t) members; /* The collectives' numbers, rising. */
  /* The bucket gathers variables, and is issued in place of its first member, not of its last. */
  bool early;
} ged_bucket_t;

typedef struct {
  uint32_t original; /* The number of the collective that this one duplicates, or else its own. */
  ged_bucket_t *bucket; /* NULL if the collective is not fused. */
} ged_bucket_choice_t;

/* Chooses the buckets once for the `count` graphs of ranks that communicate. `lists` has each
 * graph's collectives, and all are equally long. Returns a choice for each number, in `arena`. */
const ged_bucket_choice_t *ged_choose_buckets(ged_graph_t *const *graphs,
                                              const ged_collectives_t *lists, size_t count,
                                              const ged_cost_model_t *costs, ged_arena_t *arena);

/* Moves gathers of variables before the reduce-scatters that they directly follow in all graphs.
 * It is defined in prefetch.c, and runs once buckets are made. */
void ged_prefetch_gathers(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch);
