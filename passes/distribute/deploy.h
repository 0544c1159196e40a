/* GE's ModelDeploySchedulerPass: from a graph for one device to a graph for each class of ranks.
 *
 * Rank r is replica r % replicas of pipeline stage r / replicas. The replicas of a stage share its
 * batch or its image, and collectives are among them. Ranks that run the same tasks form a class,
 * which is compiled once, so a batch costs two compiles at most however many share it. */
#pragma once
#include "core/ir/gears.h"
#include "core/target/options.h"
#include "passes/distribute/spmd/propagation.h"

/* An input or a queue's tensor of which each replica takes its share. */
typedef struct {
  uint32_t port; /* Numbered through the inputs and then all queues' tensors. */
  int axis;
  int64_t extent; /* The whole one. */
} ged_port_cut_t;

typedef struct {
  int64_t stage, replica; /* Of its first rank. It has the ranks up to the next class's first. */
  ged_graph_t **graphs;   /* By gear. */
  uint32_t unfused;       /* Its collectives before fusion, in the gear that has most. */
} ged_rank_class_t;

typedef struct {
  int64_t replicas;
  ged_cut_kind_t cut;
  const char *reason;
  GED_VEC(ged_port_cut_t) ports;
  GED_VEC(ged_rank_class_t) classes; /* By first rank. */
  GED_VEC(const char *) warnings;
  ged_map_t sharded; /* From the name of each variable that is kept in pieces to its whole type. */
  int64_t micro_batches; /* 0 without a pipeline. */
} ged_deployment_t;

/* `graphs` has one for each gear, or just one; they are rewritten, and the classes' graphs are
 * destroyed with them. For one device that is the only class, and *out lies in `arena`. */
GED_MUST_USE ged_status_t ged_deploy(ged_graph_t *const *graphs, size_t count,
                                     const ged_options_t *options, ged_arena_t *arena,
                                     ged_deployment_t *out);

/* collectives.c: once the classes have their graphs, shards as asked, and fuses collectives. */
GED_MUST_USE ged_status_t ged_arrange_collectives(ged_deployment_t *deployment, size_t gears,
                                                  const ged_options_t *options, ged_arena_t *arena);

/* Lists the ports that a propagation splits. */
void ged_list_port_cuts(const ged_propagation_t *propagation, ged_arena_t *arena,
                        ged_deployment_t *out);

/* pipeline/pipeline.c: fills a deployment of several stages, given its replicas. */
GED_MUST_USE ged_status_t ged_pipeline(ged_graph_t *graph, const ged_options_t *options,
                                       ged_arena_t *arena, ged_deployment_t *out);

/* choice.c */

/* The inputs and queue tensors that carry the batch: at least one. */
GED_MUST_USE ged_status_t ged_find_batch_inputs(const ged_graph_t *graph,
                                                const ged_options_t *options, ged_arena_t *arena,
                                                ged_values_t *out);

/* Spreads a graph under cut N or H, or says why it has nothing to cut that way. */
GED_MUST_USE ged_status_t ged_sharding_by(ged_graph_t *graph, ged_cut_kind_t cut,
                                          const ged_options_t *options, ged_arena_t *arena,
                                          ged_propagation_t *out);

/* Sets the cut and the reason, for `replicas`. */
GED_MUST_USE ged_status_t ged_choose_cut(ged_graph_t *graph, const ged_options_t *options,
                                         ged_arena_t *arena, ged_deployment_t *deployment);

/* Whether a graph can keep both cuts. It cannot if it binds sizes of its own. */
bool ged_may_cut_all(const ged_graph_t *graph);

/* cut_all.c: a graph for any rank, which takes cut N in runs whose batch reaches all replicas at
 * least as evenly as their image would, and cut H in the others. */
GED_MUST_USE ged_status_t ged_cut_all(const ged_propagation_t *by_batch,
                                      const ged_propagation_t *by_height, int64_t replicas,
                                      ged_graph_t *out);
