#include "core/base/graph_limits.h"

#include <inttypes.h>

static ged_status_t check(const ged_graph_limits_t *limits, ged_graph_size_t size) {
  if (size.bytes > limits->max_graph_bytes)
    return ged_error(GED_RESOURCE_EXHAUSTED,
                     "the graph's bytes, without its weights, are %" PRIu64
                     " or more, and the daemon's max_graph_bytes is %" PRIu64,
                     size.bytes, limits->max_graph_bytes);
  if (size.nodes > limits->max_graph_nodes)
    return ged_error(GED_RESOURCE_EXHAUSTED,
                     "the graph's nodes are %" PRIu64
                     " or more, and the daemon's max_graph_nodes is %" PRIu32,
                     size.nodes, limits->max_graph_nodes);
  if (size.nesting > limits->max_nesting)
    return ged_invalid("subgraphs are nested past the limit of %" PRIu32
                       ", the daemon's max_nesting: they are %" PRIu32 " deep",
                       limits->max_nesting, size.nesting);
  return GED_OK;
}

ged_status_t ged_graph_limits_check(ged_graph_limits_t *limits, ged_graph_size_t size) {
  ged_status_t status = limits ? check(limits, size) : GED_OK;
  if (status) limits->exceeded = true;
  return status;
}
