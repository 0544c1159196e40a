/* Stage assignment for pipeline parallelism: decides on which stage, and when, each node of a graph
 * for one device runs. It changes nothing; stage_builder.h writes the stages' graphs from the
 * result.
 *
 * The model's forward and backward computation is divided into layers, and those into *chunks*,
 * runs of layers that are balanced by the cost model and dealt out to the stages in turn. Without
 * virtual stages each stage has one. The optimiser's work goes to the stage of the parameter that
 * it updates. A node runs in the loop over micro-batches if it can work on one at a time, and
 * otherwise before or after that loop. All of this is found from the graph's structure, never from
 * names.
 *
 * The starts and ends of accumulation loops (core/ir/accumulation.h) divide a graph into
 * *sections*. Each has its own batch, and so its own loop over micro-batches. */
#pragma once
#include "core/ir/gears.h"
#include "core/target/cost.h"
#include "passes/distribute/spmd/propagation.h"

/* When a node runs, relative to its stage's loop over micro-batches. */
typedef enum { GED_BEFORE_LOOP, GED_IN_LOOP, GED_AFTER_LOOP } ged_loop_phase_t;

typedef struct {
  /* The node has no stage, and each stage that reads it computes a copy: an input, a constant, a
   * view, or cheap work on those alone, such as a mask. */
  bool duplicated;
  bool backward; /* The node belongs to the backward pass. */
  bool owned;    /* A variable that changes. One stage holds it, and sends it to other readers. */
  /* It is a float variable, or duplicated work on those and constants alone, such as a cast. */
  bool of_variables;
  ged_loop_phase_t phase; /* Within its section. */
  uint32_t section;
  int64_t chunk;
  const ged_value_t *base; /* For a duplicated view: the value behind all such views. */
} ged_node_stage_t;

typedef struct ged_stage_assignment {
  /* Set by the caller. */
  ged_graph_t *graph;
  /* How each value is divided among micro-batches. NULL if the batch cannot be split. */
  const ged_propagation_t *propagation;
  ged_values_t batch; /* The inputs that carry the batch. */
  ged_cost_model_t costs;
  int64_t stages; /* 0 asks for one for each layer, and becomes their number. */
  int64_t chunks; /* Stages times virtual stages. */
  int64_t replicas;
  int64_t batch_divisor; /* Replicas times micro-batches. */
  bool loops;            /* There are several micro-batches. */
  /* Passes read the stage's variables themselves, so that sharded ones are gathered within them. */
  bool passes_read_variables;
  /* That of another gear (set of input sizes), whose variables must lie on the same stages. */
  const struct ged_stage_assignment *model;

  ged_node_stage_t *node_stages; /* By node id. */
  GED_VEC(int64_t) section_rows; /* The rows of each section's batch, or 0. */
  const struct ged_layer *layers;
  int64_t layer_count;
} ged_stage_assignment_t;

/* Fills the last four members, in `arena`. Along each edge within the loop, the chunk rises in the
 * forward pass and falls in the backward pass. Any such assignment is correct, so a wrong guess
 * about the graph's purpose costs only time. */
GED_MUST_USE ged_status_t ged_assign_stages(ged_stage_assignment_t *assignment, ged_arena_t *arena);

static inline ged_node_stage_t *ged_node_stage(const ged_stage_assignment_t *p,
                                               const ged_node_t *node) {
  return &p->node_stages[node->id];
}

static inline int64_t ged_stage_of(const ged_stage_assignment_t *p, const ged_node_t *node) {
  return ged_node_stage(p, node)->chunk % p->stages;
}

/* The value that a duplicated view is of; any other value itself. */
static inline const ged_value_t *ged_view_base(const ged_stage_assignment_t *p,
                                               const ged_value_t *value) {
  const ged_value_t *base = ged_node_stage(p, value->producer)->base;
  return base ? base : value;
}

/* Whether a node can be computed for one micro-batch at a time, without the others' rows. */
bool ged_works_on_shares(const ged_propagation_t *propagation, const ged_node_t *node);

/* What follows is defined in balance.c. */

/* The smallest unit of a model that a stage can take. */
typedef struct ged_layer {
  double seconds; /* Modelled. */
  double bytes;   /* What is sent between stages if one starts with this layer. */
  int64_t stage;
} ged_layer_t;

/* Gives each of `stages` a run of at least one layer. The slowest's time is within 2% of the least
 * possible, where each byte at either of its ends adds `seconds_per_byte`. */
void ged_balance_stages(ged_layer_t *layers, int64_t count, int64_t stages, double seconds_per_byte,
                        ged_arena_t *arena);

/* That time, if the layers' `seconds` are for as many rows as their `bytes`. */
double ged_boundary_seconds_per_byte(const ged_cost_model_t *costs, bool trains);
