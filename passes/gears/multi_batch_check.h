/* Checks the switches of a graph that brings its own gears, before multi_batch.c changes anything.
 *
 * A *gear* is one of several sets of input sizes that a graph has a separate branch for. A SwitchN
 * node sends an input to the branch of the run's gear, and lists the sizes of all gears. Those
 * nodes come from a user's file, so their tables may be malformed or disagree; an error names the
 * node. */
#pragma once
#include "core/ir/gears.h"

typedef GED_VEC(ged_node_t *) ged_nodes_t;

/* `switches` are the root's SwitchN nodes. If they pass, then either the graph has no gears, or
 * they agree on a whole table of gears, or there is none and one StreamSwitchN has such a table.
 * Each Merge and each Case of gears then has an input or a branch for every gear. */
GED_MUST_USE ged_status_t ged_check_switches(const ged_graph_t *graph, const ged_nodes_t *switches);
