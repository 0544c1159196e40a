/* The parts of all gears and all classes of ranks, as they go through the pipeline side by side. */
#pragma once
#include "passes/distribute/deploy.h"
#include "taskgen/compile.h"
#include "taskgen/link/link.h"
#include "taskgen/schedule/schedule.h"

/* One part that has a graph. */
typedef struct ged_unit {
  ged_plan_builder_t build;
  ged_options_t options;
  const ged_part_t *part;
  size_t module;
  ged_arena_t arena; /* Its plan's. */
  Ged__V1__Plan **plan;
  ged_status_t status;
  struct ged_unit *next; /* The next that shares its dimension table, and so its thread. */
} ged_unit_t;

/* Set the first two members and the arena's budget, and zero the rest. */
typedef struct {
  const ged_options_t *options;
  const ged_compile_hooks_t *hooks;
  ged_arena_t arena;
  ged_gear_table_t gears;
  size_t gear_count; /* At least 1. */
  ged_deployment_t deployment;
  ged_module_t *modules; /* For each class of ranks, one for each gear. */
  size_t module_count;
  GED_VEC(ged_unit_t *) all, leaders;
} ged_units_t;

/* Takes the gears out of a root, and deploys them. */
GED_MUST_USE ged_status_t ged_units_deploy(ged_units_t *units, ged_graph_t *root);

/* Cuts each graph that deploying gave. */
GED_MUST_USE ged_status_t ged_units_cut(ged_units_t *units, uint64_t trace_id);

/* Whether the root is the only unit, so that its plan needs no linking. */
bool ged_units_plain(const ged_units_t *units);

typedef ged_status_t ged_unit_fn(ged_unit_t *unit, const void *data, ged_arena_t *scratch);

/* Runs a step on every unit. The error is that of the first to fail, however threads took them. */
GED_MUST_USE ged_status_t ged_units_run(ged_units_t *units, ged_unit_fn *step, const void *data);

/* Names a module's gear and rank in an error. */
GED_MUST_USE ged_status_t ged_units_blame(const ged_units_t *units, size_t module,
                                          ged_status_t status);

uint32_t ged_units_nodes(const ged_units_t *units);

/* Checks each unit's graph and prints it, under a heading unless it is the whole. The caller frees
 * *out. */
GED_MUST_USE ged_status_t ged_units_text(const ged_units_t *units, char **out);

void ged_units_destroy(ged_units_t *units);
