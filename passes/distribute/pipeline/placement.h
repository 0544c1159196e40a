/* Where and when a pipeline computes each node of the whole graph. */
#pragma once
#include "core/ir/gears.h"
#include "core/target/cost.h"
#include "passes/distribute/spmd/propagation.h"

typedef enum { GED_BEFORE_LOOP, GED_IN_LOOP, GED_AFTER_LOOP } ged_time_t;

typedef struct {
  /* It has no place of its own, and whoever reads it computes it: a source, a view, or cheap work
   * on those alone, such as a mask. */
  bool floats;
  bool backward;
  bool owned; /* A variable that changes. One stage holds it, and sends it to other readers. */
  ged_time_t time;
  int64_t stage;
  const ged_value_t *base; /* For a view that floats: the value behind all such views. */
} ged_node_stage_t;

typedef struct {
  /* The caller's. */
  ged_graph_t *graph;
  const ged_propagation_t *propagation; /* Over micro-batches. NULL if the batch cannot be cut. */
  ged_values_t batch;                   /* The ports that carry it. */
  ged_cost_model_t costs;
  int64_t stages;
  int64_t pieces; /* Of the batch: replicas times micro-batches. */
  bool loops;     /* There are several micro-batches. */

  ged_node_stage_t *node_stages; /* By node id. */
} ged_placement_t;

/* Along each edge within the loop, the stage rises in the forward pass and falls in the backward
 * pass. Any such placement is correct, so what is guessed of the graph's purpose costs only time.
 */
GED_MUST_USE ged_status_t ged_place_stages(ged_placement_t *placement, ged_arena_t *arena);

static inline ged_node_stage_t *ged_node_stage(const ged_placement_t *p, const ged_node_t *node) {
  return &p->node_stages[node->id];
}

static inline const ged_value_t *ged_base(const ged_placement_t *p, const ged_value_t *value) {
  const ged_value_t *base = ged_node_stage(p, value->producer)->base;
  return base ? base : value;
}

/* Whether a micro-batch can do its part of a node's work by itself. */
bool ged_works_on_shares(const ged_propagation_t *propagation, const ged_node_t *node);

/* balance.c */

/* The smallest piece of a model that a stage can take. */
typedef struct {
  double seconds;
  double bytes; /* What travels if a stage starts with it. */
  int64_t stage;
} ged_layer_t;

/* Gives each stage a run of at least one layer. The dearest run is within 2% of the least that it
 * can be, and that slack is spent on less traffic. */
void ged_balance(ged_layer_t *layers, int64_t count, int64_t stages, ged_arena_t *arena);
