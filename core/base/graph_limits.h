/* The daemon's limits on one graph: its bytes, its nodes, and how deeply its subgraphs nest.
 * docs/limits.md describes the settings.
 *
 * The daemon hands a copy of the limits to the worker thread that parses a client's graph. The
 * parser checks its running counts as it goes, so an oversized graph is refused before memory is
 * spent on it. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

typedef struct {
  uint64_t max_graph_bytes;
  uint32_t max_graph_nodes, max_nesting;
  atomic_bool exceeded; /* Set by a refusal, so that the daemon can count it. */
} ged_graph_limits_t;

/* What a parser has found so far. */
typedef struct {
  uint64_t bytes, nodes;
  uint32_t nesting;
} ged_graph_size_t;

/* Refuses a size past the limits, naming the setting. If `limits` is NULL, every size passes. */
GED_MUST_USE ged_status_t ged_graph_limits_check(ged_graph_limits_t *limits, ged_graph_size_t size);
