/* Turns a graph that was written for one device into graphs for several, with collectives between
 * them. This is the compile's "deploy" pass, and GraphEngine's ModelDeploySchedulerPass.
 *
 * Each device runs one *rank*, and each pipeline stage has a mesh of ranks (core/ir/mesh.h). Here a
 * *replica* is a place along its data axis: replicas divide the batch or the image. Ranks that run
 * the same tasks form a *rank class*, which is compiled once. The other axes' ranks always do, so a
 * stage costs two compiles at most however many devices it has. A class has one graph for each
 * *gear*, or set of input sizes.
 *
 *     model_parallel/   divides layers, sequences and experts, before all that follows
 *     data_parallel/    chooses which inputs the replicas split, and along which axis
 *     spmd/             propagates that split through the graph, and writes one rank's graph
 *     pipeline/         assigns layers to stages, and writes their loops over micro-batches
 *     accumulation/     keeps loops that sum gradients flat until then, and makes them Whiles
 *     zero_redundancy/  shards optimiser state, gradients and weights over the replicas
 *     collectives/      issues collectives early, and fuses small ones into buckets */
#pragma once
#include "passes/distribute/model_parallel/model_parallel.h"

/* A *port* is a graph input, or a tensor of a queue that feeds the graph batches. This is a port of
 * which each replica takes some rows. */
typedef struct {
  uint32_t port; /* Numbered through the inputs and then all queues' tensors. */
  int axis;
  int64_t extent, run; /* Before the split, that axis has `extent` runs of `run` rows. */
} ged_split_port_t;

typedef struct {
  /* The class's first rank. The class has the ranks from there up to the next class's first. */
  int64_t stage, replica;
  ged_graph_t **graphs; /* By gear. */
  uint32_t unfused;     /* The number of collectives before fusion, in the gear that has most. */
} ged_rank_class_t;

typedef struct {
  int64_t replicas;
  ged_cut_kind_t cut; /* What the replicas divide: see data_parallel/data_parallel.h. */
  const char *reason; /* Why that cut was chosen, for users to read. */
  GED_VEC(ged_split_port_t) ports;
  GED_VEC(ged_rank_class_t) classes; /* By first rank. */
  GED_VEC(const char *) warnings;
  ged_map_t sharded;     /* From the name of each sharded variable to its block's type. */
  int64_t micro_batches; /* 0 without a pipeline or that option. */
  ged_mesh_t mesh;
  ged_split_model_t model; /* Of the first gear. All gears split their tensors alike. */
} ged_deployment_t;

/* The number, among all stages' ranks, of a class's first. */
static inline int64_t ged_first_rank(const ged_deployment_t *deployment, size_t rank_class) {
  const ged_rank_class_t *first = &deployment->classes.data[rank_class];
  return (first->stage * deployment->replicas + first->replica) *
         ged_mesh_size(&deployment->mesh, (1U << GED_AXIS_DATA) - 1);
}

/* Distributes a model over the devices that the options ask for. `gears` has one graph for each
 * gear, or just one. They are rewritten, and destroying them also destroys the classes' graphs. For
 * one device they form the only class. *out lies in `arena`. */
GED_MUST_USE ged_status_t ged_deploy(ged_graph_t *const *gears, size_t count,
                                     const ged_options_t *options, ged_arena_t *arena,
                                     ged_deployment_t *out);

/* The first step of that, which cleans up a graph for one device. `loops` says that it will loop
 * over micro-batches. */
GED_MUST_USE ged_status_t ged_prepare_deployment(ged_graph_t *graph, const ged_options_t *options,
                                                 bool loops);

/* collectives/arrange.c: once the classes have their graphs, applies the option `shard`, rolls
 * accumulation loops, and fuses collectives. */
GED_MUST_USE ged_status_t ged_arrange_collectives(ged_deployment_t *deployment, size_t gears,
                                                  const ged_options_t *options, ged_arena_t *arena);

/* pipeline/pipeline.c: fills a deployment of several stages or micro-batches, given its replicas.
 */
GED_MUST_USE ged_status_t ged_pipeline_parallel(ged_graph_t *const *graphs, size_t count,
                                                const ged_options_t *options, ged_arena_t *arena,
                                                ged_deployment_t *out);
