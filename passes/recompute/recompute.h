/* Recomputation, or activation checkpointing: the backward pass computes activations a second time,
 * so that they need not be kept from the forward pass. This is the option `recompute`.
 *
 * The second computation is ordinary nodes with the flag `recomputed`, placed just before their
 * first reader. The flag keeps common subexpression elimination from merging them with the first,
 * and graph partitioning from running them early. A frontend sets it on what its script marks.
 * ged_recompute adds more such nodes, on the graph for one device, so that distributing it treats
 * them like any others.
 *
 * Random numbers are functions of a key, so a second dropout has the mask of the first.
 *
 * elementwise.c is a later pass of its own, for values so cheap that no option governs them. */
#pragma once
#include "core/target/options.h"
#include "passes/recompute/step_structure.h"

/* What a pipeline asks of recomputation, by node id. A value is computed again only if all its
 * readers are of its own stage. */
typedef struct {
  const int64_t *stages; /* -1 for a node that may neither be copied nor read a copy. */
  const bool *backward;  /* It runs after all of its stage's forward pass, or in one with it. */
  bool has_passes;       /* The backward pass is a graph of its own, unless it is in one with it. */
} ged_recompute_stages_t;

typedef struct {
  const ged_node_t *original;
  ged_node_t *copy;
} ged_node_copy_t;

typedef GED_VEC(ged_node_copy_t) ged_node_copies_t;

/* Has the backward pass of a flat graph compute activations again. Of those that lie within a layer
 * (step_structure.h), it drops options->recompute_fraction by bytes, first those that take least
 * time for their size. What passes between layers is always kept.
 *
 * `stages` may be NULL. With it, the graph has been through ged_merge_recomputed, and whatever has
 * the flag is dropped too. *out lists the new nodes, each after its inputs, and lies in `arena`. */
GED_MUST_USE ged_status_t ged_recompute(ged_graph_t *graph, const ged_options_t *options,
                                        const ged_recompute_stages_t *stages, ged_arena_t *arena,
                                        ged_node_copies_t *out);

/* A node of the forward pass whose results ged_recompute may drop. */
typedef struct {
  const ged_node_t *node;
  uint32_t position;
  double bytes, seconds; /* What dropping it saves, and costs. */
} ged_droppable_t;

typedef GED_VEC(ged_droppable_t) ged_droppables_t;

/* Lists them in the order in which they would be dropped, and changes nothing. `step` is the
 * graph's structure. The result lies in `arena`. */
ged_droppables_t ged_list_droppable(ged_graph_t *graph, const ged_step_structure_t *step,
                                    const ged_options_t *options, ged_arena_t *arena);

/* Clears the flag in a graph and its subgraphs, so that the next clean-up merges the copies. */
void ged_forget_recomputed(ged_graph_t *graph);

/* Common subexpression elimination that also merges recomputed nodes with their originals, which
 * then take the flag. A pipeline needs that, since a layer's copy must lie in the layer's stage. */
void ged_merge_recomputed(ged_graph_t *graph, ged_arena_t *scratch);
