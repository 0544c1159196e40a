#include "taskgen/units.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/alloc.h"
#include "core/ir/gears.h"
#include "core/ir/text/text.h"
#include "taskgen/gears.h"

static int64_t first_rank(const ged_units_t *units, size_t module) {
  return ged_first_rank(&units->deployment, module / units->gear_count);
}

ged_status_t ged_units_blame(const ged_units_t *units, size_t module, ged_status_t status) {
  if (units->gears.count)
    status = ged_blame_gear(status, &units->gears, module % units->gear_count);
  if (units->options->deploy.devices == 1) return status;
  return ged_status_wrap(status, "rank %" PRId64, first_rank(units, module));
}

/* Keeps the earlier of two errors. */
static ged_status_t first_of(ged_status_t earlier, ged_status_t later) {
  if (earlier) ged_status_free(later);
  return earlier ? earlier : later;
}

typedef struct {
  const ged_units_t *units;
  ged_status_t *statuses;
} partitioning_t;

static void partition_module(void *data, size_t index) {
  const partitioning_t *partitioning = data;
  const ged_options_t *options = partitioning->units->options;
  ged_module_t *module = &partitioning->units->modules[index];
  ged_status_t status = ged_partition_graph(&module->partition, !options->on_host);
  if (!status) status = ged_choose_profiling_points(&module->partition, options, &module->points);
  partitioning->statuses[index] = ged_units_blame(partitioning->units, index, status);
}

static void list_units(ged_units_t *units, size_t index, uint64_t trace_id) {
  ged_module_t *module = &units->modules[index];
  module->plans = GED_NEW(&units->arena, Ged__V1__Plan *, module->partition.parts.size);
  ged_unit_t *last_open = NULL;
  for (uint32_t i = 0; i < module->partition.parts.size; i++) {
    const ged_part_t *part = module->partition.parts.data[i];
    if (!part->graph) continue;
    ged_unit_t *unit = GED_NEW(&units->arena, ged_unit_t, 1);
    *unit = (ged_unit_t){{part->graph, &unit->options, trace_id, ged_cost_model(units->options)},
                         ged_options_of_part(units->options, &module->points, i),
                         part,
                         index,
                         {.budget = units->arena.budget},
                         &module->plans[i]};
    GED_PUSH(&units->arena, &units->all, unit);
    bool open = part->graph->dims == module->partition.graph->dims;
    if (open && last_open)
      last_open->next = unit;
    else
      GED_PUSH(&units->arena, &units->leaders, unit);
    if (open) last_open = unit;
  }
}

ged_status_t ged_units_deploy(ged_units_t *units, ged_graph_t *root) {
  ged_graph_t **graphs;
  GED_TRY(ged_take_gears(root, units->hooks, &units->gears, &graphs));
  units->gear_count = units->gears.count ? units->gears.count : 1;
  GED_TRY(ged_deploy(graphs, units->gear_count, units->options, &units->arena, &units->deployment));
  units->module_count = units->deployment.classes.size * units->gear_count;
  units->modules = GED_NEW(&units->arena, ged_module_t, units->module_count);
  for (size_t i = 0; i < units->module_count; i++)
    units->modules[i].partition.graph =
        units->deployment.classes.data[i / units->gear_count].graphs[i % units->gear_count];
  return GED_OK;
}

ged_status_t ged_units_partition(ged_units_t *units, uint64_t trace_id) {
  size_t count = units->module_count;
  partitioning_t partitioning = {units, GED_NEW(&units->arena, ged_status_t, count)};
  ged_side_by_side(units->hooks, count, partition_module, &partitioning);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < count; i++) status = first_of(status, partitioning.statuses[i]);
  for (size_t i = 0; i < count && !status; i++) list_units(units, i, trace_id);
  return status;
}

bool ged_units_plain(const ged_units_t *units) {
  return units->gears.count == 0 && units->options->deploy.devices == 1 &&
         ged_partition_is_whole(&units->modules->partition);
}

typedef struct {
  ged_units_t *units;
  ged_unit_fn *pass;
  const void *data;
} pass_run_t;

static void run_on_thread(void *data, size_t leader) {
  const pass_run_t *run = data;
  for (ged_unit_t *unit = run->units->leaders.data[leader]; unit; unit = unit->next) {
    ged_arena_t scratch = {.budget = unit->arena.budget};
    unit->status = run->pass(unit, run->data, &scratch);
    ged_arena_clear(&scratch);
    if (!unit->status) unit->status = ged_graph_poll(unit->build.graph);
    if (unit->status) return;
  }
}

ged_status_t ged_units_run(ged_units_t *units, ged_unit_fn *pass, const void *data) {
  ged_side_by_side(units->hooks, units->leaders.size, run_on_thread,
                   &(pass_run_t){units, pass, data});
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < units->all.size; i++) {
    ged_unit_t *unit = units->all.data[i];
    if (unit->status) status = first_of(status, ged_units_blame(units, unit->module, unit->status));
    unit->status = GED_OK;
  }
  return status;
}

uint32_t ged_units_nodes(const ged_units_t *units) {
  uint32_t count = 0;
  for (size_t i = 0; i < units->all.size; i++) count += units->all.data[i]->build.graph->root.size;
  return count;
}

ged_status_t ged_units_text(const ged_units_t *units, char **out) {
  for (size_t i = 0; i < units->all.size; i++)
    GED_TRY(ged_graph_check(units->all.data[i]->build.graph));
  size_t size;
  FILE *stream = ged_allocated(open_memstream(out, &size));
  for (size_t i = 0; i < units->all.size; i++) {
    const ged_unit_t *unit = units->all.data[i];
    if (units->options->deploy.devices > 1)
      fprintf(stream, "# rank %" PRId64 "\n", first_rank(units, unit->module));
    if (units->gears.count)
      fprintf(stream, "# Batch_%zu, part %u\n", unit->module % units->gear_count,
              unit->part->number);
    else if (!ged_units_plain(units))
      fprintf(stream, "# part %u\n", unit->part->number);
    char *text = ged_allocated(ged_graph_text(unit->build.graph, GED_TEXT_DETAILED));
    fputs(text, stream);
    free(text);
  }
  fclose(stream);
  return GED_OK;
}

void ged_units_destroy(ged_units_t *units) {
  for (size_t i = 0; i < units->all.size; i++) ged_arena_clear(&units->all.data[i]->arena);
  for (size_t i = 0; i < units->module_count; i++)
    ged_partition_destroy(&units->modules[i].partition);
  ged_arena_clear(&units->arena);
}
