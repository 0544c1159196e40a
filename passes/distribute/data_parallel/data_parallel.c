#include "passes/distribute/data_parallel/data_parallel.h"

#include <inttypes.h>

#include "core/ir/subgraph.h"

typedef struct {
  ged_graph_t *const *graphs;
  size_t count;
  const ged_options_t *options;
  ged_arena_t *arena;
  ged_deployment_t *out;
  ged_propagation_t *propagations; /* By gear. */
  ged_spmd_mode_t mode;
} deployer_t;

/* Classes are compiled in parallel, and so cannot share symbols or subgraphs. */
static bool needs_one_class(const ged_graph_t *graph) {
  return graph->dims->symbol_count || !ged_may_cut_all(graph);
}

static double count_elements(ged_graph_t *graph, ged_arena_t *arena) {
  ged_values_t ports = ged_gear_ports(graph, arena);
  double count = 0;
  for (size_t i = 0; i < ports.size; i++)
    count += (double)ged_type_guess(graph->dims, &ports.data[i]->type);
  return count;
}

size_t ged_largest_gear(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch) {
  size_t largest = 0;
  for (size_t i = 1; i < count; i++)
    if (count_elements(graphs[i], scratch) > count_elements(graphs[largest], scratch)) largest = i;
  return largest;
}

void ged_list_split_ports(const ged_propagation_t *propagation, ged_arena_t *arena,
                          ged_deployment_t *out) {
  ged_values_t ports = ged_gear_ports(propagation->graph, arena);
  for (uint32_t i = 0; i < ports.size; i++) {
    const ged_sharding_t *sharding = &propagation->values[ports.data[i]->id];
    if (sharding->kind == GED_SPLIT)
      GED_PUSH(arena, &out->ports,
               (ged_split_port_t){i, sharding->axis, sharding->extent, sharding->inner});
  }
}

ged_propagation_t ged_propagate_like(const ged_propagation_t *model, ged_graph_t *graph,
                                     ged_arena_t *arena) {
  ged_values_t ports = ged_gear_ports(graph, arena), others = ged_gear_ports(model->graph, arena);
  ged_propagation_t propagation = ged_propagation(graph, arena);
  propagation.mesh = model->mesh;
  propagation.group = model->group;
  propagation.halos = model->halos;
  propagation.local_statistics = model->local_statistics;
  for (size_t i = (size_t)ged_min((int64_t)ports.size, (int64_t)others.size); i-- > 0;) {
    const ged_sharding_t *split = &model->values[others.data[i]->id];
    if (split->kind != GED_SPLIT) continue;
    propagation.values[ports.data[i]->id] =
        ged_split_port(&propagation, ports.data[i], split->axis);
    propagation.batch = ged_split_port(&propagation, ports.data[i], 0).extent;
  }
  ged_propagate_shardings(&propagation, arena);
  return propagation;
}

static ged_status_t propagate_gears(deployer_t *d, size_t largest) {
  ged_propagation_t *model = &d->propagations[largest];
  GED_TRY(ged_propagate_cut(d->graphs[largest], d->out->cut, d->options, d->arena, model));
  ged_list_split_ports(model, d->arena, d->out);
  for (size_t gear = 0; gear < d->count; gear++)
    if (gear != largest)
      d->propagations[gear] = ged_propagate_like(model, d->graphs[gear], d->arena);
  return GED_OK;
}

/* By replica: whether its shares differ from those of the one before it. In a gear, the split
 * tensors may differ in length. */
static bool *find_class_starts(const deployer_t *d) {
  bool *starts = GED_NEW(d->arena, bool, d->out->replicas);
  for (int64_t replica = 0; replica < d->out->replicas; replica++)
    starts[replica] = replica == 0 || d->mode == GED_FOR_ONE_RANK;
  for (size_t gear = 0; gear < d->count && d->mode == GED_FOR_ALIKE_RANKS; gear++) {
    ged_values_t ports = ged_gear_ports(d->graphs[gear], d->arena);
    for (size_t i = 0; i < ports.size; i++) {
      const ged_sharding_t *sharding = &d->propagations[gear].values[ports.data[i]->id];
      if (sharding->kind == GED_SPLIT) starts[sharding->extent % d->out->replicas] = true;
    }
  }
  return starts;
}

static ged_graph_t **add_class(deployer_t *d, int64_t replica) {
  ged_graph_t **graphs = GED_NEW(d->arena, ged_graph_t *, d->count);
  for (size_t gear = 0; gear < d->count; gear++) graphs[gear] = ged_sibling_create(d->graphs[gear]);
  GED_PUSH(d->arena, &d->out->classes, (ged_rank_class_t){0, replica, graphs});
  return graphs;
}

static ged_status_t keep_both_cuts(deployer_t *d) {
  ged_graph_t **graphs = add_class(d, 0);
  for (size_t gear = 0; gear < d->count; gear++) {
    ged_propagation_t by_batch, by_height;
    if (!ged_may_cut_all(d->graphs[gear]))
      return ged_error(GED_UNIMPLEMENTED, "a graph with control flow or shapes that depend on data "
                                          "cannot keep both cuts: choose n or h");
    GED_TRY(ged_propagate_cut(d->graphs[gear], GED_CUT_N, d->options, d->arena, &by_batch));
    GED_TRY(ged_propagate_cut(d->graphs[gear], GED_CUT_H, d->options, d->arena, &by_height));
    by_batch.whole_inputs = by_height.whole_inputs = true;
    GED_TRY(ged_cut_all(&by_batch, &by_height, d->out->replicas, graphs[gear]));
  }
  return GED_OK;
}

static ged_status_t check_rows(const deployer_t *d) {
  ged_dim_t rows = d->out->ports.data->extent;
  if (d->mode != GED_FOR_ONE_RANK || rows >= d->out->replicas) return GED_OK;
  return ged_invalid("cut H cannot share %" PRId64 " rows among %" PRId64 " devices", rows,
                     d->out->replicas);
}

static ged_status_t share_among_replicas(deployer_t *d) {
  size_t largest = ged_largest_gear(d->graphs, d->count, d->arena);
  GED_TRY(ged_choose_cut(d->graphs[largest], d->options, d->arena, d->out));
  if (d->out->cut == GED_CUT_ALL) return keep_both_cuts(d);
  d->mode = d->out->cut == GED_CUT_N ? GED_FOR_ALIKE_RANKS : GED_FOR_ONE_RANK;
  for (size_t gear = 0; gear < d->count; gear++)
    if (needs_one_class(d->graphs[gear])) d->mode = GED_FOR_ANY_RANK;
  GED_TRY(propagate_gears(d, largest));
  GED_TRY(check_rows(d));
  const char *warning = ged_describe_repeated_work(&d->propagations[largest], d->arena);
  if (warning) GED_PUSH(d->arena, &d->out->warnings, warning);
  /* Two gears may give a rank the same share, so it must see the whole to tell them apart. */
  bool whole_inputs = d->mode == GED_FOR_ANY_RANK || d->count > 1;
  for (size_t gear = 0; gear < d->count; gear++) d->propagations[gear].whole_inputs = whole_inputs;
  if (whole_inputs) d->out->ports.size = 0;
  const bool *starts_class = find_class_starts(d);
  for (int64_t replica = 0; replica < d->out->replicas; replica++) {
    ged_graph_t **graphs = starts_class[replica] ? add_class(d, replica) : NULL;
    for (size_t gear = 0; graphs && gear < d->count; gear++)
      GED_TRY(ged_partition_spmd(&d->propagations[gear], d->out->replicas, replica, d->mode,
                                 graphs[gear]));
  }
  return GED_OK;
}

ged_status_t ged_data_parallel(ged_graph_t *const *graphs, size_t count,
                               const ged_options_t *options, ged_arena_t *arena,
                               ged_deployment_t *out) {
  return share_among_replicas(
      &(deployer_t){graphs, count, options, arena, out, GED_NEW(arena, ged_propagation_t, count)});
}
