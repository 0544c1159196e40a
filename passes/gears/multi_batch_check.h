/* Checks the switches of a graph that brings its own gears, before multi_batch.c changes anything.
 *
 * A *gear* is one of several sets of input sizes that a graph has a separate branch for. A SwitchN
 * node sends an input to the branch of the run's gear, and lists the sizes of all gears. Those
 * nodes come from a user's file, so their tables may be malformed or disagree; an error names the
 * node. */
#pragma once
#include "core/ir/gears.h"

typedef GED_VEC(ged_node_t *) ged_nodes_t;

/* Checks `switches`, the root graph's SwitchN nodes (core/ir/gears.h describes these ops). Success
 * means one of three things: the graph has no gears; the switches agree on a complete table of
 * gears; or there are no switches, and one StreamSwitchN has such a table. Each Merge and each Case
 * of gears then has an input or a branch for every gear. */
GED_MUST_USE ged_status_t ged_check_switches(const ged_graph_t *graph, const ged_nodes_t *switches);
