/* Chooses the seeds of one axis of the mesh (model_parallel.h), from the graph's structure alone.
 *
 * The tool for that is *spreading*: starting from a split of some values, it follows the ops'
 * sharding rules both forward and backward, to every node that shares that dimension. Those nodes
 * are a *region*. The columns of a feed-forward block's first weight, say, spread to its
 * activation, the rows of its second weight, all their gradients and the optimiser's state. Any
 * seeds give the right result, so a poor choice costs only time. */
#pragma once
#include "core/ir/gears.h"
#include "core/target/options.h"
#include "passes/distribute/spmd/node_choice.h"
#include "passes/recompute/step_structure.h"

typedef struct {
  const ged_node_t *node;
  ged_node_choice_t choice;
} ged_member_node_t;

typedef struct {
  GED_VEC(ged_member_node_t *) members;
  /* The bytes that are resharded at its edge, where a node cannot take the split; and those of the
   * graph's outputs, which are always whole. */
  double open_bytes, output_bytes;
} ged_split_region_t;

typedef struct {
  ged_propagation_t propagation; /* With `seeds` to be filled. */
  const ged_options_t *options;
  ged_arena_t *arena;
  ged_step_structure_t step;
  ged_values_t batch;   /* The inputs that carry the batch. */
  ged_map_t kept_whole; /* The names of the variables and weights that subgraphs read. */

  /* The state of spreading. Entries count only if their round is the present one. */
  uint32_t round;
  struct ged_reached_value {
    uint32_t round;
    unsigned spread_axes; /* Those along which any round has split it in one run. */
    ged_sharding_t split;
  } * values;
  struct ged_reached_node {
    uint32_t round;
    ged_member_node_t *member; /* NULL if it could not take the split. */
  } * nodes;
  GED_VEC(const ged_value_t *) queue;
} ged_seeder_t;

static inline bool ged_is_activation(const ged_seeder_t *s, const ged_value_t *value) {
  return s->step.nodes[value->producer->id].activation;
}

/* Whether a value is made from a parameter, and not from an activation. */
static inline bool ged_is_parameter(const ged_seeder_t *s, const ged_value_t *value) {
  return s->step.nodes[value->producer->id].parameter;
}

/* spread.c */

/* Adds a start for the next spreading: `axis` of a value, split within each of `outer` runs. False,
 * and nothing is added, if it does not divide. */
bool ged_start_at(ged_seeder_t *s, const ged_value_t *value, int axis, ged_dim_t outer);

/* Spreads from the starts through activations, and if so asked through parameters too. */
ged_split_region_t ged_spread(ged_seeder_t *s, bool through_parameters);

/* Makes seeds of a region's nodes, but for those that have one. */
void ged_seed_region(ged_seeder_t *s, const ged_split_region_t *region);

/* sequence.c */

/* Finds the activations that have the sequence's axis, and how each node would work if it were
 * split within each of `outer` runs. Attention itself is left out. The region is empty if the graph
 * has no sequence or it does not divide, and *out_length is then its length or 0. */
ged_split_region_t ged_find_sequence(ged_seeder_t *s, ged_dim_t outer, ged_dim_t *out_length);

/* Refuses a graph in which the ranks cannot divide some attention's heads. `option` names them. */
GED_MUST_USE ged_status_t ged_check_heads(ged_seeder_t *s, const char *option);

/* partial_sums.c: seeds the additions of the seeded nodes' partial sums, so that each total needs
 * one collective. It regroups sums that have other terms in between. */
void ged_join_partial_sums(ged_seeder_t *s);

/* tensor.c, sequence.c and experts.c: these fill the seeds of one axis each. */
typedef ged_status_t ged_seed_fn(ged_seeder_t *s);
ged_seed_fn ged_seed_tensor_axis, ged_seed_context_axis, ged_seed_expert_axis;
