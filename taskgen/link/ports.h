/* Writes the interface of a plan that the linker (link.h) joins from smaller ones: its inputs, its
 * outputs, and the queues that feed it batches. These are called *ports*.
 *
 * Each of the smaller plans is for one part of the graph, such as a loop's body, and lists only
 * what that part reads and writes, so the linker takes the ports from the whole graph instead. With
 * several *gears*, or sets of input sizes, the plan lists each gear's exact shapes, by which a run
 * picks its gear, and the plan's own ports have an extent of -1 where the gears differ. */
#pragma once
#include "taskgen/link/link.h"

/* A port's message, in `arena`. An extent that only a run knows becomes -1. */
Ged__V1__TensorInfo *ged_port_info(const ged_port_t *port, ged_arena_t *arena);

/* Sets a plan's inputs, outputs, queues and gears. `modules` (link.h) has each gear's partitioned
 * graph, or just one if there are no gears. Refuses gears whose ports differ in number, element
 * type or rank. */
GED_MUST_USE ged_status_t ged_link_ports(const ged_module_t *modules, const ged_gear_table_t *gears,
                                         ged_arena_t *arena, Ged__V1__Plan *plan);

/* The slots of a plan. A step runs one gear, so gears share their slots of known types,
 * and their stashes are those of different loops. */
typedef struct {
  GED_VEC(Ged__V1__TensorInfo *) infos;
  GED_VEC(Ged__V1__Stash *) stashes;
  ged_map_t by_type;
} ged_plan_slots_t;

/* Adds the slots that a gear's partition needs, and returns the plan's number for each. */
const uint32_t *ged_link_slots(ged_plan_slots_t *slots, const ged_partition_t *partition,
                               ged_arena_t *arena);
