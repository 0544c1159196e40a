/* What a linked plan takes and gives. */
#pragma once
#include "taskgen/link/link.h"

/* An open extent becomes -1. */
Ged__V1__TensorInfo *ged_port_info(const ged_port_t *port, ged_arena_t *arena);

/* Sets a plan's inputs, outputs, queues and gears. An extent on which gears differ is open. */
GED_MUST_USE ged_status_t ged_link_ports(const ged_module_t *modules, const ged_gear_table_t *gears,
                                         ged_arena_t *arena, Ged__V1__Plan *plan);
