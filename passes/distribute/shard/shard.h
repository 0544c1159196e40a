/* Sharded data parallelism. Of a tensor of N elements, replica r has a *piece*: the n = ceil(N /
 * replicas) from r * n on, in row-major order. What lies past the tensor's end is padding, which
 * may hold anything and reaches no result. */
#pragma once
#include "passes/distribute/deploy.h"

/* Rewrites the graphs of all classes, `gears` for each, and lists the variables of which they now
 * keep pieces. Refuses if there is nothing to shard at that level. */
GED_MUST_USE ged_status_t ged_shard(ged_deployment_t *deployment, size_t gears, ged_shard_t level,
                                    ged_arena_t *arena);
