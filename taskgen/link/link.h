/* The linker: joins the small plans of parts, and of gears, into one. Gears reach it as whole
 * graphs, each with its own dimension table and with the same inputs, outputs and queues. */
#pragma once
#include "taskgen/link/points.h"

/* A cut graph, and the plan of each of its parts: NULL for one that has no graph. */
typedef struct {
  ged_partition_t cut;
  ged_points_t points;
  Ged__V1__Plan **plans;
} ged_module_t;

/* There is one module for each of `gears`, or just one if that has none. Takes the parts' plans to
 * pieces; *out lies in `arena`, and borrows from them and from the graphs. */
GED_MUST_USE ged_status_t ged_link(const ged_module_t *modules, const ged_gear_table_t *gears,
                                   const ged_options_t *options, uint64_t trace_id,
                                   ged_arena_t *arena, Ged__V1__Plan **out);
