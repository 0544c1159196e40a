/* Which collectives travel together. They are numbered in the order in which they are issued. */
#pragma once
#include "passes/distribute/fusion/fusion.h"

typedef GED_VEC(ged_node_t *) ged_collectives_t;

/* Only these are numbered: the replicas of a stage may differ in what they send to other stages. */
static inline bool ged_is_among_replicas(const ged_node_t *node) {
  return ged_op_is(node->op, GED_COLLECTIVE) && node->op != GED_OP_SEND_RECEIVE;
}

typedef struct {
  GED_VEC(uint32_t) members; /* Rising. */
  /* It gathers variables, and is issued in place of its first member, not of its last. */
  bool early;
} ged_bucket_t;

typedef struct {
  uint32_t original;    /* The collective whose result it can take, or its own number. */
  ged_bucket_t *bucket; /* NULL if it travels alone. */
} ged_bucket_choice_t;

/* One decision for all graphs, each with its list of the same length. Returns a choice for each
 * number, in `arena`. */
const ged_bucket_choice_t *ged_choose_buckets(ged_graph_t *const *graphs,
                                              const ged_collectives_t *lists, size_t count,
                                              const ged_cost_model_t *costs, ged_arena_t *arena);
