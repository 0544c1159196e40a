/* The functions from which shard.c builds ZeRO sharding (shard.h).
 *
 * find_optimizer.c finds the optimiser's work in a graph, and so which values may be computed as
 * shards. flat_shards.c emits the conversions between a tensor and a *shard*, one replica's equal
 * run of its flattened elements. gather_on_use.c all-gathers sharded weights for the model's own
 * ops. scatter_loop_sums.c shards the sums of a pipeline's loop. cut_all_branches.c adapts a graph
 * that chooses at run time between splitting batch and height. */
#pragma once
#include "core/ir/builder.h"
#include "passes/distribute/zero_redundancy/shard.h"

/* The ranks that divide some variables. Experts' weights have other replicas than the rest, so each
 * kind is sharded in a round of its own. */
typedef struct {
  ged_deployment_t *deployment;
  unsigned axes; /* Of the mesh. */
  int64_t count;
  ged_rank_group_t group;
  ged_map_t sharded; /* As the deployment's, for this round alone. */
} ged_replicas_t;

/* find_optimizer.c */

typedef struct {
  bool in_shards; /* Each replica computes only its shard of the value. */
  bool summed;    /* The value is the sum of a whole tensor, to be taken over the shards. */
} ged_shard_role_t;

/* Finds the optimiser's work, and lists the variables that `level` shards among these replicas.
 * Returns the roles by value id. All lies in `arena`. */
const ged_shard_role_t *ged_find_shard_roles(const ged_graph_t *graph, ged_shard_t level,
                                             ged_replicas_t *replicas, ged_arena_t *arena);

/* flat_shards.c. The builder `b` keeps the first error, and values may be NULL after it. */

/* The variable that holds the shard, in place of a Variable node of the whole type. */
ged_value_t *ged_emit_shard_variable(ged_builder_t *b, const ged_node_t *whole,
                                     const ged_replicas_t *replicas);

/* This replica's shard of a tensor that it has whole. */
ged_value_t *ged_emit_own_shard(ged_builder_t *b, ged_value_t *whole,
                                const ged_replicas_t *replicas);

/* This replica's shard of the sum of all replicas' `term`. */
ged_value_t *ged_emit_reduce_scatter(ged_builder_t *b, ged_value_t *term,
                                     const ged_replicas_t *replicas);

/* The sum of all `count` elements of a sharded tensor, as a vector of one. */
ged_value_t *ged_emit_sum_of_shards(ged_builder_t *b, ged_value_t *shard, int64_t count,
                                    const ged_replicas_t *replicas);

/* A shard, reshaped for ged_emit_all_gather. */
ged_value_t *ged_emit_gather_operand(ged_builder_t *b, ged_value_t *shard);
/* The tensor of `shape` that all replicas' shards make. */
ged_value_t *ged_emit_all_gather(ged_builder_t *b, ged_value_t *gather_operand,
                                 const ged_type_t *shape, const ged_replicas_t *replicas);

/* gather_on_use.c: wherever a graph or its subgraphs still read all of a sharded variable, gathers
 * it. */
GED_MUST_USE ged_status_t ged_gather_on_use(ged_graph_t *graph, const ged_replicas_t *replicas,
                                            ged_arena_t *scratch);

/* scatter_loop_sums.c: where a pipeline's stage reduce-scatters what its loop has summed, has each
 * pass do that to its term instead. */
GED_MUST_USE ged_status_t ged_scatter_loop_sums(ged_graph_t *graph, ged_arena_t *scratch);

/* cut_all_branches.c. A graph from ged_cut_all has its optimiser in the branches of a Case, and its
 * assignments outside. The optimiser is found by its assignments, so those are moved into the
 * branches during sharding. This function gives that Case. */

ged_node_t *ged_case_of_cuts(const ged_graph_t *graph);

/* Makes a branch of the Case `choice` assign to variables itself, as a root graph does. The branch
 * is not a valid subgraph until that is undone. */
GED_MUST_USE ged_status_t ged_move_assignments_in(const ged_node_t *choice, ged_graph_t *branch);

/* Undoes ged_move_assignments_in for all branches, which may now assign shards. */
GED_MUST_USE ged_status_t ged_move_assignments_out(ged_graph_t *graph,
                                                   const ged_replicas_t *replicas,
                                                   ged_arena_t *scratch);
