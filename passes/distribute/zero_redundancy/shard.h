/* Sharded data parallelism, as in ZeRO and FSDP: the option `shard`.
 *
 * It takes the graphs of data-parallel replicas, each of which runs the whole optimiser, and has
 * each keep and update only a shard of the optimiser's state. At the higher levels a gradient's
 * all-reduce becomes a reduce-scatter, and weights are kept as shards and all-gathered where they
 * are read.
 *
 * Tensors are sharded flat, whatever their shape. Of N elements, replica r has the n = ceil(N /
 * replicas) from r * n on, in row-major order. What lies past the tensor's end is padding, which
 * may hold anything and reaches no result. */
#pragma once
#include "passes/distribute/deploy.h"

/* Rewrites the graphs of a deployment (passes/distribute/deploy.h), and lists in it the variables
 * that are now sharded. Each rank class (ranks that run the same programs) has `gears` graphs, one
 * for each set of input sizes. Refuses if there is nothing to shard at that level. */
GED_MUST_USE ged_status_t ged_shard(ged_deployment_t *deployment, size_t gears, ged_shard_t level,
                                    ged_arena_t *arena);
