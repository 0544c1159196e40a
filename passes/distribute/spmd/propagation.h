/* Sharding propagation and SPMD partitioning, as in XLA's GSPMD: from one graph and the way that
 * its inputs are split, to a graph for each rank, which together compute the same.
 *
 * A value's *sharding* says how the ranks hold it: whole (replicated), split along an axis, or as a
 * partial sum. A rank's *share* is its run of rows along the split axis. Propagation gives every
 * value a sharding, by each op's sharding rule (core/ir/op.h), once for all ranks. Partitioning
 * then writes one rank's graph on its shares, and reshards, by a slice or a collective, wherever a
 * node needs an input otherwise than it is held. With x split by rows, for example, matmul(x, w) is
 * split too, and matmul(transpose(x), dy) is a partial sum that an all-reduce completes.
 *
 * All of this is for one axis of the device mesh (core/ir/mesh.h), and is done once for each. */
#pragma once
#include "core/ir/builder.h"

typedef enum {
  GED_WHOLE,           /* Replicated: every rank has the whole value. */
  GED_SPLIT,           /* Each rank has its share. */
  GED_PARTIAL_SUM,     /* The value is the sum of what the ranks have. */
  GED_LOCAL_STATISTIC, /* Each rank has a statistic of its own share, and the whole is their mean.
                        */
  /* Each rank has the whole shape, but only the rows that are routed to its own experts count. */
  GED_ROUTED,
} ged_sharding_kind_t;

/* A split axis has outer * extent * inner elements, and it is the middle factor that is shared. So
 * a batch stays split when a reshape merges it with a sequence. */
typedef struct {
  ged_sharding_kind_t kind;
  int axis;
  ged_dim_t outer, extent, inner;
  /* If it is routed: the vector of each row's expert. A rank then has `inner` experts. */
  const ged_value_t *experts;
} ged_sharding_t;

static inline bool ged_same_sharding(const ged_sharding_t *a, const ged_sharding_t *b) {
  return a->kind == b->kind && a->axis == b->axis && a->outer == b->outer &&
         a->extent == b->extent && a->inner == b->inner && a->experts == b->experts;
}

static inline ged_sharding_t ged_split_along(const ged_type_t *type, int axis) {
  return (ged_sharding_t){GED_SPLIT, axis, 1, type->dims[axis], 1};
}

/* How the ranks share a node's work. */
typedef struct {
  enum {
    GED_WORK_AS_IS,      /* Each rank applies the op to what it has. */
    GED_WORK_REDUCES,    /* The split axis is reduced: see the op's ged_combine_t. */
    GED_WORK_SLIDES,     /* A window crosses the split axis, and needs a halo. */
    GED_WORK_INDEXES,    /* Indices select from the split axis, and each rank serves its own. */
    GED_WORK_TAKES_HEAD, /* Attention with fewer heads of keys than ranks: each takes one. */
    GED_WORK_WIDENS_SUM, /* An all-reduce of a partial sum, which then includes these ranks too. */
  } kind;
  int axis;                        /* The axis that a window crosses. */
  ged_sharding_t *input_shardings; /* The sharding that the node needs of each input. */
} ged_node_sharding_t;

/* One way to share a node's work. */
typedef struct {
  ged_node_sharding_t work;
  ged_sharding_t results[GED_MAX_RESULTS];
  bool if_input_divided; /* As a seed, it does not hold if all the node's inputs are whole. */
} ged_node_choice_t;

typedef struct {
  /* Set by the caller. */
  ged_graph_t *graph;
  ged_mesh_t mesh;
  ged_rank_group_t group; /* The ranks that share the work: one axis of the mesh. */
  /* Their number, if that is the extent of every split, and else 0. Shares are then equal, so a
   * split can pass more ops, and can be resharded by a reduce-scatter or an all-to-all. */
  int64_t even_ranks;
  const ged_node_choice_t **seeds; /* By node id: a choice that is given, or NULL. May be NULL. */
  bool halos;            /* Windows may cross the split axis, as when an image's height is split. */
  bool local_statistics; /* Batch norms go by each rank's own share. */
  bool whole_inputs;     /* A rank is fed whole tensors, and takes its shares itself. */
  ged_dim_t batch;       /* The batch size, before the split. */
  ged_sharding_t *values; /* By value id. The caller splits some inputs and queue tensors. */

  ged_node_sharding_t *nodes; /* By node id. */
} ged_propagation_t;

/* A propagation in which every value is whole. It lies in `arena`. */
ged_propagation_t ged_propagation(ged_graph_t *graph, ged_arena_t *arena);

/* Propagates the splits through the graph, by each op's sharding rule. Where there is none, the
 * inputs are gathered and every rank does the work, so this succeeds for any graph. */
void ged_propagate_shardings(ged_propagation_t *propagation, ged_arena_t *arena);

/* A warning, in `arena`, if the ranks repeat more than a tenth of the arithmetic. Otherwise NULL.
 */
const char *ged_describe_repeated_work(const ged_propagation_t *propagation, ged_arena_t *arena);

/* halos.c: for a Gather by constant indices, a reach (core/ir/rows.h) from the rows of its result,
 * along the indices' first axis, to those that it reads. False unless that is close. */
bool ged_table_reach(const ged_node_t *gather, ged_reach_t *out);

typedef enum {
  /* The graph is for this rank alone. */
  GED_FOR_ONE_RANK,
  /* The graph serves every rank whose shares are as large as this one's. Not with halos. */
  GED_FOR_ALIKE_RANKS,
  /* The graph serves any rank: its sizes are expressions of the rank. It needs whole_inputs. */
  GED_FOR_ANY_RANK,
  /* The graph serves any rank, as a subgraph: queues' tensors are inputs too, and assigned values
   * are outputs. */
  GED_FOR_A_BRANCH,
} ged_spmd_mode_t;

/* Writes a rank's graph into an empty one that shares the dimensions of the whole. Its outputs and
 * variables are whole. Every rank's graph has the same collectives in the same order. */
GED_MUST_USE ged_status_t ged_partition_spmd(const ged_propagation_t *propagation, int64_t ranks,
                                             int64_t rank, ged_spmd_mode_t mode, ged_graph_t *out);

/* Emits a copy of `node`, an Input or a GetNext (which reads a batch from a queue), with results of
 * these types. Returns the first result. */
ged_value_t *ged_emit_source_like(ged_builder_t *b, const ged_node_t *node,
                                  const ged_type_t *types);
