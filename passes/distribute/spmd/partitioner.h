/* What the files that write a rank's graph share. As with the builder, the first error sticks, and
 * every function accepts NULL values after it. */
#pragma once
#include "core/ir/rows.h"
#include "core/ir/sizes.h"
#include "passes/distribute/spmd/propagation.h"

/* A value of the whole graph, as this rank has it. */
typedef struct {
  ged_value_t *own;              /* As it lies. */
  ged_value_t *whole;            /* NULL until it is needed. */
  ged_value_t *other;            /* The latest other split that was made of it... */
  ged_sharding_t other_sharding; /* ...and which. */
} ged_held_t;

typedef struct {
  const ged_propagation_t *propagation;
  ged_builder_t *b;
  ged_dim_table_t *dims;
  ged_arena_t *scratch;
  int64_t ranks;
  ged_dim_t rank;
  ged_audience_t audience;
  ged_held_t *held; /* By the id of a value of the whole graph. */

  /* For a pipeline's micro-batch, which has only `rows` of the rank's share, from this scalar i64
   * on. It issues no collective. NULL otherwise. */
  ged_value_t *offset;
  int64_t rows;
} ged_partitioner_t;

static inline ged_rows_t ged_own_share(const ged_partitioner_t *s, ged_dim_t extent) {
  ged_rows_t share = ged_shared_rows(s->dims, extent, s->ranks, s->rank);
  return s->offset ? (ged_rows_t){share.first, share.first + s->rows} : share;
}

static inline const ged_sharding_t *ged_sharding_of(const ged_partitioner_t *s,
                                                    const ged_value_t *value) {
  return &s->propagation->values[value->id];
}

/* split.c */

/* Writes a node whose inputs are held, and holds its results. */
GED_MUST_USE ged_status_t ged_split_node(ged_partitioner_t *s, const ged_node_t *node);

/* Takes `own` as this rank's part of a value. */
void ged_split_hold(ged_partitioner_t *s, const ged_value_t *value, ged_value_t *own);

/* moves.c */

/* The type of this rank's part of a tensor. */
ged_type_t ged_part_type(const ged_partitioner_t *s, const ged_type_t *whole,
                         const ged_sharding_t *sharding);

/* A value of the whole graph, lying as wanted. */
ged_value_t *ged_sharding_as(ged_partitioner_t *s, const ged_value_t *value,
                             const ged_sharding_t *wanted);

/* A node's input, as the node wants it. */
ged_value_t *ged_wanted_input(ged_partitioner_t *s, const ged_node_t *node, size_t input);

/* Where this rank's share starts, as a scalar i64. */
ged_value_t *ged_share_start(ged_partitioner_t *s, ged_dim_t extent);

ged_value_t *ged_take_share(ged_partitioner_t *s, ged_value_t *whole, const ged_sharding_t *split);
ged_value_t *ged_gather_shares(ged_partitioner_t *s, ged_value_t *part,
                               const ged_sharding_t *split);

/* Some rows of a split value, along its split axis. */
typedef struct {
  ged_value_t *value;
  int axis;
  ged_rows_t rows;
} ged_band_t;

/* At least the rows within a value that this rank's working share of `target` rows reaches, and at
 * least one. `split` has no outer factor and a known inner one. */
ged_band_t ged_fetch_band(ged_partitioner_t *s, ged_value_t *part, const ged_sharding_t *split,
                          ged_dim_t target, ged_reach_t reach);

/* Those of a band's rows that lie within `rows`. */
ged_band_t ged_narrow_band(ged_partitioner_t *s, ged_band_t band, ged_rows_t rows);

/* reductions.c */

/* Puts all of the node's results in `out`. */
void ged_split_reduction(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out);

/* The mean of each rank's statistic, weighted by its share of `extent` rows. */
ged_value_t *ged_average_statistic(ged_partitioner_t *s, ged_value_t *own, ged_dim_t extent);

/* windows.c */
ged_value_t *ged_split_window(ged_partitioner_t *s, const ged_node_t *node);
