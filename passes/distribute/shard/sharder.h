/* What the files that shard a graph share. */
#pragma once
#include "passes/distribute/shard/shard.h"

/* roles.c */

typedef struct {
  bool in_pieces; /* Each replica computes only its piece of it. */
  bool summed;    /* It is the sum of all of a tensor, to be taken over the pieces. */
} ged_role_t;

/* Finds the optimiser's work, and adds to `sharded` the variables that `level` shards, by name and
 * with their types. Returns the roles by value id. All lies in `arena`. */
const ged_role_t *ged_find_roles(const ged_graph_t *graph, ged_shard_t level, ged_map_t *sharded,
                                 ged_arena_t *arena);

/* pieces.c. As with the builder, the first error sticks, and values may be NULL after it. */

/* The variable that holds the piece, in place of a Variable node of the whole type. */
ged_value_t *ged_emit_piece_variable(ged_builder_t *b, const ged_node_t *whole, int64_t replicas);

ged_value_t *ged_emit_own_piece(ged_builder_t *b, ged_value_t *whole, int64_t replicas);

/* The own piece of the sum of all replicas' `term`. */
ged_value_t *ged_emit_piece_of_sum(ged_builder_t *b, ged_value_t *term, int64_t replicas);

/* The sum of all elements of a tensor of `count`, as a vector of one. */
ged_value_t *ged_emit_sum_of_pieces(ged_builder_t *b, ged_value_t *piece, int64_t count,
                                    int64_t replicas);

/* A piece in the shape in which it is sent, and the tensor of `shape` that all of those make. */
ged_value_t *ged_emit_parcel(ged_builder_t *b, ged_value_t *piece);
ged_value_t *ged_emit_whole(ged_builder_t *b, ged_value_t *parcel, const ged_type_t *shape,
                            int64_t replicas);

/* gathers.c: wherever a graph or its subgraphs still read all of a sharded variable, gathers it. */
GED_MUST_USE ged_status_t ged_gather_on_use(ged_graph_t *graph, const ged_map_t *sharded,
                                            int64_t replicas, ged_arena_t *scratch);

/* branches.c, for a graph of ged_cut_all. */

ged_node_t *ged_case_of_cuts(const ged_graph_t *graph);

/* Makes a branch assign to variables itself, as a root does, and so no valid subgraph. */
GED_MUST_USE ged_status_t ged_lend_assignments(const ged_node_t *choice, ged_graph_t *branch);

/* Undoes that for all branches, which may now assign pieces. */
GED_MUST_USE ged_status_t ged_take_back_assignments(ged_graph_t *graph, int64_t replicas,
                                                    ged_arena_t *scratch);
