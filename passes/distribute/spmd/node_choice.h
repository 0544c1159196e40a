/* Applies an op's sharding rule (core/ir/op.h) to one node: given a split of one operand, finds how
 * the others must be held, and what each rank then does. It is the one step from which the
 * propagation (propagation.h) and the choice of seeds (model_parallel/) are built. */
#pragma once
#include "passes/distribute/spmd/propagation.h"

/* A node's *operands* are its inputs and then its results. */
static inline ged_value_t *ged_operand(const ged_node_t *node, size_t operand) {
  return operand < node->input_count ? ged_input(node, operand)
                                     : &node->outputs[operand - node->input_count];
}

static inline ged_sharding_t *ged_operand_sharding(const ged_node_t *node,
                                                   ged_node_choice_t *choice, size_t operand) {
  return operand < node->input_count ? &choice->work.input_shardings[operand]
                                     : &choice->results[operand - node->input_count];
}

/* The choice by which every rank does all of a node's work. */
static inline ged_node_choice_t ged_whole_choice(const ged_node_t *node, ged_arena_t *arena) {
  return (ged_node_choice_t){.work.input_shardings =
                                 GED_NEW(arena, ged_sharding_t, node->input_count)};
}

/* How a node would work if one of its operands were split so. False if it cannot. */
bool ged_try_split(const ged_propagation_t *propagation, const ged_node_t *node, size_t operand,
                   const ged_sharding_t *split, ged_arena_t *arena, ged_node_choice_t *out);

/* Splits an axis into equal shares within each of `outer` runs. False if it does not divide. */
bool ged_split_evenly(const ged_propagation_t *propagation, const ged_type_t *type, int axis,
                      ged_dim_t outer, ged_sharding_t *out);
