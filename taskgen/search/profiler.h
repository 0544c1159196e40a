/* The working state of taking a profile (profile.h), private to its files. */
#pragma once
#include "passes/distribute/model_parallel/model_parallel.h"
#include "passes/recompute/step_structure.h"
#include "taskgen/search/profile.h"

typedef struct {
  ged_profile_t *out;
  ged_graph_t *graph; /* The rank's. */
  ged_arena_t *scratch;
  ged_split_model_t model;
  ged_propagation_t shares;          /* How the replicas divide each value. */
  ged_stage_assignment_t assignment; /* With a stage for each layer. */
  ged_step_structure_t step;
  uint32_t *layers; /* By node id. */
  ged_map_t kinds;  /* By their hashes. */
} profiler_t;

static inline ged_layer_profile_t *layer_of(const profiler_t *p, const ged_node_t *node) {
  return &p->out->layers[p->layers[node->id]];
}

static inline ged_sharding_kind_t sharing_of(const profiler_t *p, const ged_value_t *value) {
  return p->shares.values[value->id].kind;
}

static inline double bytes_of(const ged_value_t *value) {
  return (double)ged_type_bytes(&value->type);
}

/* kernel_kinds.c */

/* Adds a kernel that runs `count` times for each micro-batch. */
void ged_add_kernel(profiler_t *p, const ged_node_t *node, double count);

/* A kernel's time for the whole batch. */
double ged_whole_batch_seconds(profiler_t *p, const ged_node_t *node);

/* The first axis of the mesh along which a collective's ranks lie, or GED_TIME_COMPUTE. */
int ged_time_kind(const ged_mesh_t *mesh, const ged_node_t *node);

/* activations.c: fills in what the layers keep, what recomputation would drop of it and at what
 * cost, and their working memory. */
void ged_profile_activations(profiler_t *p);
