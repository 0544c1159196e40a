/* The compilation units of one compile, and the running of a pass on all of them in parallel.
 *
 * One model may need many graphs: one for each *rank class* (devices that run the same tasks),
 * times each *gear* (set of input sizes). Each of those is a *module*, and is partitioned into
 * *parts* that have no control flow. A *unit* is one such part on its way to a small plan of its
 * own, and the linker joins those plans. A graph of known shapes for one device is a single unit.
 *
 * Units are independent, so they run on any threads, except that those which share a table of
 * symbolic dimensions run in turn. Errors and plans do not depend on the threads' timing. */
#pragma once
#include "passes/distribute/deploy.h"
#include "taskgen/compile.h"
#include "taskgen/link/link.h"
#include "taskgen/schedule/schedule.h"

/* A unit. A part that computes nothing has no graph, and gets no unit. */
typedef struct ged_unit {
  ged_plan_builder_t build;
  ged_options_t options;
  const ged_part_t *part;
  size_t module;        /* The index of its module in ged_units_t. */
  ged_arena_t arena;    /* Holds its plan. */
  Ged__V1__Plan **plan; /* Where its module keeps the finished plan. */
  ged_status_t status;
  struct ged_unit *next; /* The next unit that shares its symbolic dimensions, and so its thread. */
} ged_unit_t;

/* All units of a compile. Set the first two members and the arena's budget, and zero the rest. */
typedef struct {
  const ged_options_t *options;
  const ged_compile_hooks_t *hooks;
  ged_arena_t arena;
  ged_gear_table_t gears;
  size_t gear_count; /* At least 1. */
  ged_deployment_t deployment;
  ged_module_t *modules; /* For each class of ranks, one for each gear. */
  size_t module_count;
  /* `leaders` has the first unit of each list that `next` links. */
  GED_VEC(ged_unit_t *) all, leaders;
} ged_units_t;

/* Makes the modules: takes the gears out of the imported graph `root`, and distributes each over
 * the devices. */
GED_MUST_USE ged_status_t ged_units_deploy(ged_units_t *units, ged_graph_t *root);

/* Partitions each module, and lists the units. `trace_id` is the id of the profiling trace that
 * marks the start of the forward pass. */
GED_MUST_USE ged_status_t ged_units_partition(ged_units_t *units, uint64_t trace_id);

/* Whether the root is the only unit, so that its plan needs no linking. */
bool ged_units_plain(const ged_units_t *units);

typedef ged_status_t ged_unit_fn(ged_unit_t *unit, const void *data, ged_arena_t *scratch);

/* Runs a pass on every unit. The error is that of the first to fail, however threads took them. */
GED_MUST_USE ged_status_t ged_units_run(ged_units_t *units, ged_unit_fn *pass, const void *data);

/* Returns `status` with a module's gear and rank added to its message. */
GED_MUST_USE ged_status_t ged_units_blame(const ged_units_t *units, size_t module,
                                          ged_status_t status);

/* The number of nodes in all the units' graphs. */
uint32_t ged_units_nodes(const ged_units_t *units);

/* Checks each unit's graph and prints it, under a heading unless it is the whole model. The caller
 * frees *out. */
GED_MUST_USE ged_status_t ged_units_text(const ged_units_t *units, char **out);

void ged_units_destroy(ged_units_t *units);
