/* Data parallelism: has several devices, the replicas, each work on a share of the input.
 *
 * The *cut* is GraphEngine's word for the axis that is divided. Cut N divides the batch. Cut H
 * divides an image's height (spatial partitioning), which helps where the batch is too small. Cut
 * all compiles both, and picks one in each run. This module chooses the cut, by the cost model
 * unless an option says which, and marks the inputs as split. spmd/ then derives everything else,
 * such as the all-reduces of gradients, so nothing here needs to know what the graph computes. */
#pragma once
#include "core/ir/gears.h"
#include "passes/distribute/deploy.h"
#include "passes/distribute/spmd/propagation.h"

/* Writes the replicas' graphs into a deployment (passes/distribute/deploy.h) that has no pipeline.
 * The caller has set out->replicas. `graphs` has one for each gear, or set of input sizes. */
GED_MUST_USE ged_status_t ged_data_parallel(ged_graph_t *const *graphs, size_t count,
                                            const ged_options_t *options, ged_arena_t *arena,
                                            ged_deployment_t *out);

/* The gear with the most input elements, which decides the cut for all. */
size_t ged_largest_gear(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch);

/* Lists in out->ports the inputs and queue tensors that a sharding propagation (spmd/propagation.h)
 * splits. A queue feeds each run of the graph one batch. */
void ged_list_split_ports(const ged_propagation_t *propagation, ged_arena_t *arena,
                          ged_deployment_t *out);

/* Splits the ports of another gear that `model` splits, whatever their sizes would suggest, and
 * propagates that. */
ged_propagation_t ged_propagate_like(const ged_propagation_t *model, ged_graph_t *graph,
                                     ged_arena_t *arena);

/* choose_cut.c */

/* The split of an input along the data axis. Its rows go in runs, of which the expert axis has each
 * rank take one row. */
ged_sharding_t ged_split_port(const ged_propagation_t *propagation, const ged_value_t *port,
                              int axis);

/* Finds the inputs and queue tensors that carry the batch. On success there is at least one. */
GED_MUST_USE ged_status_t ged_find_batch_inputs(const ged_graph_t *graph,
                                                const ged_options_t *options, ged_arena_t *arena,
                                                ged_values_t *out);

/* Splits the inputs under cut N or H and propagates that, or says why nothing can be split that
 * way. */
GED_MUST_USE ged_status_t ged_propagate_cut(ged_graph_t *graph, ged_cut_kind_t cut,
                                            const ged_options_t *options, ged_arena_t *arena,
                                            ged_propagation_t *out);

/* Sets the cut of a deployment whose `replicas` is set, and the reason that users are shown. */
GED_MUST_USE ged_status_t ged_choose_cut(ged_graph_t *graph, const ged_options_t *options,
                                         ged_arena_t *arena, ged_deployment_t *deployment);

/* Whether cut all is possible for a graph: one without subgraphs, and without a Measure node, which
 * reads a size out of a tensor at run time. */
bool ged_may_cut_all(const ged_graph_t *graph);

/* cut_all.c: writes one graph that serves every replica and holds both cuts. A run takes cut N if
 * its batch divides among the replicas at least as evenly as its image's rows would, and otherwise
 * cut H. */
GED_MUST_USE ged_status_t ged_cut_all(const ged_propagation_t *by_batch,
                                      const ged_propagation_t *by_height, int64_t replicas,
                                      ged_graph_t *out);
