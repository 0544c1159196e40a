/* The linker: joins separately compiled plans into the one plan for a device.
 *
 * A graph with control flow or unknown shapes is compiled as several *parts*
 * (passes/partition/partition.h), and a model with several *gears*, or sets of input sizes, as one
 * graph for each. Every part gives a small plan. The linker makes their programs jump to each
 * other, puts a switch on the gear in front, merges their weights and variables, and checks the
 * memory limit on the whole. Each gear has its own table of symbolic dimensions, and all have the
 * same inputs, outputs and queues. */
#pragma once
#include "taskgen/link/profiling_points.h"

/* A *module*: one gear's partitioned graph, and the plan of each of its parts, which is NULL for a
 * part that has no graph. */
typedef struct {
  ged_partition_t partition;
  ged_profiling_points_t points;
  Ged__V1__Plan **plans;
} ged_module_t;

/* Links one module for each of `gears`, or just one if there are none. The parts' plans are changed
 * and must not be used again. *out lies in `arena`, and borrows from them and from the graphs.
 * `trace_id` is the id of the profiling trace that marks the start of the forward pass. */
GED_MUST_USE ged_status_t ged_link(const ged_module_t *modules, const ged_gear_table_t *gears,
                                   const ged_options_t *options, uint64_t trace_id,
                                   ged_arena_t *arena, Ged__V1__Plan **out);
