/* The state of the SPMD partitioner, which writes one rank's graph from the graph for one device
 * and the shardings that propagation.h gave its values.
 *
 * It visits the original nodes in order, and maps each value to the local one that this rank holds.
 * partition.c emits the ops, resharding.c the slices and collectives between them, and
 * reductions.c, halos.c and selections.c the ops that reduce, slide over or select from the split
 * axis. The pipeline's stage builder drives it node by node. A rank's *share* is its run of rows
 * along the split axis.
 *
 * As with the graph builder, the first error is kept, and every function accepts NULL values after
 * it. */
#pragma once
#include "core/ir/rows.h"
#include "core/ir/sizes.h"
#include "passes/distribute/spmd/propagation.h"

/* A value of the whole graph, as this rank has it. */
typedef struct {
  ged_value_t *own;              /* In the value's own sharding. */
  ged_value_t *whole;            /* All of it; NULL until that is needed. */
  ged_value_t *other;            /* The latest resharded copy of the value... */
  ged_sharding_t other_sharding; /* ...and that copy's sharding. */
} ged_local_value_t;

typedef struct {
  const ged_propagation_t *propagation;
  ged_builder_t *b;
  ged_dim_table_t *dims;
  ged_arena_t *scratch;
  int64_t ranks;
  ged_dim_t rank;
  ged_spmd_mode_t mode;
  ged_local_value_t *locals; /* By the id of a value of the whole graph. */

  /* `offset` is NULL unless the graph is for a pipeline's micro-batch. That has only `rows` rows of
   * the rank's share, from the scalar i64 `offset` on, and issues no collective. */
  ged_value_t *offset;
  int64_t rows;
} ged_partitioner_t;

/* The rows that this rank has of a split axis of `extent` rows. */
static inline ged_rows_t ged_own_share(const ged_partitioner_t *s, ged_dim_t extent) {
  ged_rows_t share = ged_shared_rows(s->dims, extent, s->ranks, s->rank);
  return s->offset ? (ged_rows_t){share.first, share.first + s->rows} : share;
}

static inline const ged_sharding_t *ged_sharding_of(const ged_partitioner_t *s,
                                                    const ged_value_t *value) {
  return &s->propagation->values[value->id];
}

/* partition.c */

/* Writes a node whose inputs have local values, and records those of its results. */
GED_MUST_USE ged_status_t ged_partition_node(ged_partitioner_t *s, const ged_node_t *node);

/* Takes `own` as this rank's part of a value. */
void ged_set_local_value(ged_partitioner_t *s, const ged_value_t *value, ged_value_t *own);

/* resharding.c */

/* The type of this rank's part of a tensor. */
ged_type_t ged_local_type(const ged_partitioner_t *s, const ged_type_t *whole,
                          const ged_sharding_t *sharding);

/* A value of the whole graph, in the wanted sharding. */
ged_value_t *ged_reshard(ged_partitioner_t *s, const ged_value_t *value,
                         const ged_sharding_t *wanted);

/* A node's input, in the sharding that the node needs. */
ged_value_t *ged_resharded_input(ged_partitioner_t *s, const ged_node_t *node, size_t input);

/* This rank's number among those that share the batch, as a scalar i64. */
ged_value_t *ged_own_rank(ged_partitioner_t *s);

/* Where this rank's share starts, as a scalar i64. */
ged_value_t *ged_share_start(ged_partitioner_t *s, ged_dim_t extent);

/* This rank's share of a tensor that it has whole. */
ged_value_t *ged_take_share(ged_partitioner_t *s, ged_value_t *whole, const ged_sharding_t *split);
/* The whole tensor, all-gathered from each rank's `part`. */
ged_value_t *ged_gather_shares(ged_partitioner_t *s, ged_value_t *part,
                               const ged_sharding_t *split);

/* Some rows of a split value, along its split axis. */
typedef struct {
  ged_value_t *value;
  int axis;
  ged_rows_t rows;
} ged_band_t;

/* Halo exchange. `part` is this rank's share of a value. Gives the rows of that value, at least
 * one, that this rank needs for its share of a result of `target` rows. `reach` maps the result's
 * rows to the value's (core/ir/rows.h). `split` has no outer factor and a known inner one. */
ged_band_t ged_fetch_band(ged_partitioner_t *s, ged_value_t *part, const ged_sharding_t *split,
                          ged_dim_t target, ged_reach_t reach);

/* A band, narrowed to the rows that lie within `rows`. */
ged_band_t ged_narrow_band(ged_partitioner_t *s, ged_band_t band, ged_rows_t rows);

/* even_resharding.c */

/* Reshards a value by one collective that leaves no rank with all of it. NULL if there is none such
 * from its own sharding to the wanted one. */
ged_value_t *ged_reshard_evenly(ged_partitioner_t *s, const ged_value_t *value,
                                const ged_sharding_t *wanted);

/* The whole of a value that is a partial sum, or is routed. */
ged_value_t *ged_sum_over_ranks(ged_partitioner_t *s, const ged_value_t *value);

/* selections.c */

typedef struct {
  ged_value_t *local;  /* Counted from the start of this rank's share. */
  ged_value_t *is_own; /* Whether each lies within that. */
} ged_located_t;

/* Places indices into an axis of which each rank has `share` rows. */
ged_located_t ged_locate_indices(ged_partitioner_t *s, ged_value_t *indices, int64_t share);

/* These write a node of GED_WORK_INDEXES and of GED_WORK_TAKES_HEAD, and put all of its results in
 * `out`. */
void ged_partition_indexing(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out);
void ged_partition_shared_head(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out);

/* reductions.c */

/* Writes a node that reduces over the split axis, and puts all of its results in `out`. */
void ged_partition_reduction(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out);

/* The mean of each rank's statistic, weighted by its share of `extent` rows. */
ged_value_t *ged_average_statistic(ged_partitioner_t *s, ged_value_t *own, ged_dim_t extent);

/* halos.c: this rank's share of a convolution, pool, pad, slice or resize over the split axis. */
ged_value_t *ged_partition_window(ged_partitioner_t *s, const ged_node_t *node);
