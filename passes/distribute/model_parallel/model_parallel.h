/* Tensor, context and expert parallelism: the axes of the mesh (core/ir/mesh.h) before the data
 * axis.
 *
 * Each axis is one more use of the sharding propagation and the partitioner in spmd/, from a flat
 * graph to a flat graph. The modules here only choose the *seeds*: how some nodes share their work.
 * To a later axis, an earlier one's collectives are ops like any other. So the result is one rank's
 * graph for the whole batch, and data parallelism, pipelines and sharding then divide it as they
 * would the user's.
 *
 * Along these axes every rank has an equal share, so one graph serves them all. Inputs stay whole,
 * and a rank takes its share itself. Of a variable or a weight that is split, it has a *block*. */
#pragma once
#include "core/ir/graph.h"
#include "core/target/options.h"

/* A variable or a weight of which each rank has a block; see Split in the plan's schema. */
typedef struct {
  const char *name;
  bool is_variable;
  ged_type_t whole;
  int count;
  struct {
    ged_mesh_axis_t axis;
    int64_t outer;
  } splits[GED_MESH_AXES];
} ged_split_tensor_t;

typedef struct {
  /* A new root, for the caller to destroy or adopt, which borrows from the user's graph. NULL if
   * none of these axes is longer than 1. */
  ged_graph_t *graph;
  GED_VEC(ged_split_tensor_t *) tensors;
  ged_map_t variables, weights; /* The same, by name. */
  GED_VEC(const char *) warnings;
} ged_split_model_t;

/* Divides a flat graph along the first three axes of the options' mesh, in linear time. Degrees
 * that the graph's sizes do not allow are refused as invalid. The graph keeps its meaning, though
 * the terms of some sums may change places. *out lies in `arena`, and has no graph after an error.
 */
GED_MUST_USE ged_status_t ged_split_model(ged_graph_t *graph, const ged_options_t *options,
                                          ged_arena_t *arena, ged_split_model_t *out);

/* The axes along which a variable's replicas lie. */
static inline unsigned ged_replica_axes(const ged_split_model_t *model, const char *variable) {
  const ged_split_tensor_t *tensor = ged_map_get(&model->variables, variable);
  unsigned axes = GED_REPLICA_AXES;
  for (int i = 0; tensor && i < tensor->count; i++) axes &= ~(1U << tensor->splits[i].axis);
  return axes;
}
