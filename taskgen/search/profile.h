/* A *profile*: what each layer of a model costs one rank in time and memory, for one set of tensor,
 * context and expert degrees. forecast.h works out any number of strategies from it, without
 * looking at the graph again.
 *
 * It is taken from the rank's graph for the whole batch (model_parallel.h). The layers are a
 * pipeline's (stage_assignment.h). A *share* is a fraction of the batch. Kernels that differ only
 * in their place are one *kind*, so a layer that repeats is priced once for each share. */
#pragma once
#include "passes/distribute/pipeline/stage_assignment.h"
#include "taskgen/attempt.h"

/* Bytes, of which those in `rows` shrink with the share. */
typedef struct {
  double rows, fixed;
} ged_scaled_bytes_t;

static inline double ged_bytes_at(ged_scaled_bytes_t bytes, double share) {
  return bytes.rows * share + bytes.fixed;
}

/* Variables whose replicas lie along the same axes. */
typedef struct {
  double weight_bytes, state_bytes;
  double read_bytes; /* Of the weights, in the types in which the model reads them. */
  double gradient_bytes, sum_bytes; /* As the replicas exchange them, and as a loop adds them up. */
  double cast_seconds;              /* Of the model's work on the weights alone. */
  double update_seconds;
} ged_parameter_costs_t;

enum { GED_SHARED_BY_EXPERTS, GED_OF_ONE_EXPERT, GED_PARAMETER_CLASSES };

/* Arrays by level (taskgen/attempt.h) start at the lowest. */
enum { GED_LEVELS = GED_TOP_LEVEL - GED_KEEPS_GATHERED + 1 };

static inline int ged_level_index(int level) { return level - GED_KEEPS_GATHERED; }

/* What adds up over layers. All members are doubles. Times are for the whole batch. */
typedef struct {
  struct {
    ged_scaled_bytes_t kept; /* From the forward pass to the backward pass. */
    double seconds;          /* Of computing the rest again. */
  } levels[GED_LEVELS];
  double unlooped_seconds; /* Of work that needs all micro-batches at once. */
  double constant_bytes;
  /* The replicas' collectives for which the model itself waits, as for batch statistics. */
  double blocking_count, blocking_bytes;
  ged_parameter_costs_t parameters[GED_PARAMETER_CLASSES];
} ged_layer_sums_t;

/* Adds `factor` times `terms` to `sums`. */
void ged_add_layer_sums(ged_layer_sums_t *sums, const ged_layer_sums_t *terms, double factor);

typedef struct {
  ged_layer_sums_t sums;      /* Of it and all layers before it. */
  ged_scaled_bytes_t working; /* The most that is live in it and is not kept. */
  double loss_bytes;          /* The same of a loss that is computed in chunks. */
  double largest_read_bytes;  /* Of one weight. */
  double crossing_bytes;      /* What is sent, both ways, if a stage starts with it. */
} ged_layer_profile_t;

/* Where a step's time goes. The axes of the mesh come first, each for its collectives. */
enum {
  GED_TIME_COMPUTE = GED_MESH_AXES,
  GED_TIME_COPIES, /* Into and out of collectives' buckets. */
  GED_TIME_UPDATE,
  GED_TIME_RECOMPUTE,
  GED_TIME_SENDS,
  GED_TIME_BUBBLE,
  GED_TIME_KINDS
};

/* A layer runs a kind of kernel `count` times for each micro-batch. */
typedef struct {
  uint32_t kind, layer;
  double count;
} ged_kernel_use_t;

/* The time of one micro-batch. */
typedef struct {
  int64_t rows;
  const double *layer_seconds;
  double parts[GED_TIME_KINDS]; /* Fractions of the whole. */
} ged_prices_t;

typedef struct {
  ged_options_t options; /* With the degrees. */
  ged_graph_t *graph;    /* The model's, for one device. */
  ged_arena_t *arena;
  int64_t batch; /* 1 if nothing can be divided. */
  bool divides_batch, divides_height;
  bool bands_pay;      /* Nearly all work can be divided along an image's height. */
  bool has_statistics; /* It takes batch statistics, which micro-batches would change. */
  bool trains, has_weights, has_state; /* It has gradients, and those kinds of variables. */
  double repeats;                      /* Of the model, in a step that accumulates gradients. */
  ged_layer_profile_t *layers;
  int64_t layer_count;
  ged_scaled_bytes_t io;
  double loss_share;           /* The share that a chunk of the loss has. */
  ged_scaled_bytes_t replayed; /* The most that recomputing one layer brings back. */
  bool has_marks;

  GED_VEC(struct ged_kernel_kind *) kinds;
  GED_VEC(ged_kernel_use_t) kernels;
  GED_VEC(ged_prices_t) prices;
} ged_profile_t;

/* Profiles a graph from ged_prepare_model under the options' mesh, or gives the refusal of its
 * degrees. One with control flow or unknown shapes gets a profile without layers. *out lies in
 * `arena`, and borrows from `graph`. */
GED_MUST_USE ged_status_t ged_take_profile(ged_graph_t *graph, const ged_options_t *options,
                                           ged_arena_t *arena, ged_profile_t *out);

/* kernel_kinds.c */

/* The prices of a micro-batch of so many rows. */
ged_prices_t ged_profile_prices(ged_profile_t *profile, int64_t rows);
