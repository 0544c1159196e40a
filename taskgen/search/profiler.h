/* The working state of taking a profile (profile.h), private to its files. */
#pragma once
#include "passes/distribute/model_parallel/model_parallel.h"
#include "passes/recompute/step_structure.h"
#include "taskgen/search/profile.h"

/* What is known of a value that is no view. */
typedef struct {
  uint32_t last_read; /* A position. */
  bool kept;          /* The backward pass reads it. */
  bool stored;        /* Some reader would not be fused with its producer. */
  bool in_chunks;
  int remade_ops; /* How many elementwise ops give it from what is kept, or 0 if none do. */
} ged_lifetime_t;

/* Until the profile is finished, a layer's sums are its own. */
typedef struct {
  ged_profile_t *out;
  ged_graph_t *graph; /* The rank's. */
  ged_arena_t *scratch;
  ged_split_model_t model;
  ged_propagation_t shares;          /* How the replicas divide each value. */
  ged_stage_assignment_t assignment; /* With a stage for each layer. */
  ged_step_structure_t step;
  ged_lifetime_t *lifetimes; /* By value id. */
  uint32_t *layers;          /* By node id. */
  ged_map_t kinds;           /* By their hashes. */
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

static inline ged_lifetime_t *lifetime_of(const profiler_t *p, const ged_value_t *value) {
  return &p->lifetimes[p->step.storages[value->id]->id];
}

/* kernel_kinds.c */

/* Adds a kernel that runs `count` times for each micro-batch. */
void ged_add_kernel(profiler_t *p, const ged_node_t *node, double count);

/* A kernel's time for the whole batch. */
double ged_whole_batch_seconds(profiler_t *p, const ged_node_t *node);

/* The first axis of the mesh along which a collective's ranks lie, or GED_TIME_COMPUTE. */
int ged_time_kind(const ged_mesh_t *mesh, const ged_node_t *node);

/* activations.c */

void ged_find_lifetimes(profiler_t *p);

/* Fills in what the layers keep at each level and at what cost, and their working memory. */
void ged_profile_activations(profiler_t *p);
