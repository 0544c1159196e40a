/* The linker: joins the small plans of parts, and of gears, into one.
 *
 * Gears reach it as whole graphs, each with its own dimension table and with the same inputs,
 * outputs and queues. compile.c cuts each, takes all their parts through the passes side by side
 * (hooks->parallel), and links them: a STREAM_SWITCH_N in program 0, Plan.gears, batch labels, and
 * one weight region and load program for all. */
#pragma once
#include "core/options.h"
#include "passes/parts.h"

/* A cut graph, and the plan of each of its parts: NULL for one that has no graph. */
typedef struct {
  const ged_cut_t *cut;
  Ged__V1__Plan **plans;
} ged_module_t;

/* There is one module for each of `gears`, or just one if that has none. Takes the parts' plans to
 * pieces; *out lies in `arena`, and borrows from them and from the graphs. */
GED_MUST_USE ged_status_t ged_link(const ged_module_t *modules, const ged_gear_table_t *gears,
                                   const ged_options_t *options, ged_arena_t *arena,
                                   Ged__V1__Plan **out);
