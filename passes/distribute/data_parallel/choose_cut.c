/* Chooses which inputs the replicas split, and whether along the batch (cut N) or an image's height
 * (cut H). Where both are possible, it partitions the graph both ways and takes the one that the
 * cost model finds faster. */
#include <inttypes.h>

#include "core/ir/gears.h"
#include "core/ir/rows.h"
#include "core/ir/subgraph.h"
#include "core/target/cost.h"
#include "passes/distribute/accumulation/accumulation.h"
#include "passes/distribute/data_parallel/data_parallel.h"

static const char *name_of(const ged_value_t *port) {
  return port->name ? port->name : port->producer->origin.name;
}

static ged_status_t find_named(const ged_values_t *ports, const char *name, ged_arena_t *arena,
                               ged_values_t *out) {
  for (size_t i = 0; i < ports->size; i++) {
    if (strcmp(name_of(ports->data[i]), name) != 0) continue;
    if (ports->data[i]->type.rank == 0) return ged_invalid("\"%s\" is a scalar", name);
    GED_PUSH(arena, out, ports->data[i]);
    return GED_OK;
  }
  return ged_invalid("\"%s\" is no input and no tensor of a queue", name);
}

ged_status_t ged_find_batch_inputs(const ged_graph_t *graph, const ged_options_t *options,
                                   ged_arena_t *arena, ged_values_t *out) {
  ged_values_t ports = ged_gear_ports(graph, arena);
  for (size_t i = 0; i < options->deploy.batch_input_count; i++)
    GED_TRY(ged_status_wrap(find_named(&ports, options->deploy.batch_inputs[i], arena, out),
                            "batch_inputs"));
  for (size_t i = 0; i < ports.size && options->deploy.batch_input_count == 0; i++) {
    const ged_type_t *type = &ports.data[i]->type;
    if (type->rank && (!out->size || type->dims[0] == out->data[0]->type.dims[0]))
      GED_PUSH(arena, out, ports.data[i]);
  }
  return out->size ? GED_OK : ged_invalid("there is nothing to cut: no input has an axis");
}

ged_sharding_t ged_split_port(const ged_propagation_t *propagation, const ged_value_t *port,
                              int axis) {
  int64_t run = propagation->mesh.sizes[GED_AXIS_EXPERT];
  ged_dim_t runs = ged_dim_div(propagation->graph->dims, port->type.dims[axis], run);
  return (ged_sharding_t){GED_SPLIT, axis, 1, runs, run};
}

/* Each accumulation loop may have batches of its own length. */
static ged_status_t split_batch(ged_propagation_t *propagation, const ged_values_t *inputs) {
  const ged_value_t *first = *inputs->data;
  ged_dim_t rows = first->type.dims[0];
  propagation->batch = ged_split_port(propagation, first, 0).extent;
  if (!ged_may_exceed_one(propagation->batch))
    return ged_invalid("there is nothing to cut along N: \"%s\" has a batch of %" PRId64 "%s",
                       name_of(first), rows, rows > 1 ? ", which expert_parallel uses up" : "");
  bool may_differ = ged_has_flat_loop(propagation->graph);
  for (size_t i = 0; i < inputs->size; i++) {
    const ged_value_t *input = inputs->data[i];
    if (!may_differ && input->type.dims[0] != rows && ged_dim_known(input->type.dims[0]) &&
        ged_dim_known(rows))
      return ged_invalid("batch_inputs: \"%s\" has a batch of %" PRId64
                         ", and \"%s\" one of %" PRId64,
                         name_of(first), rows, name_of(input), input->type.dims[0]);
    propagation->values[input->id] = ged_split_port(propagation, input, 0);
  }
  return GED_OK;
}

/* The axis of an input that the graph's first window takes as the height, or -1. That tells NCHW
 * from NHWC, and an image from a tensor that merely has four axes. The batches of an accumulation
 * loop come as one tensor, with an axis more. */
static int find_height(const ged_graph_t *graph, const ged_value_t *image, ged_arena_t *arena) {
  enum { HEIGHT = 2 };
  int last = HEIGHT + ged_has_flat_loop(graph);
  for (int axis = last; axis > 0 && image->type.rank > HEIGHT + 1; axis--) {
    if (!ged_may_exceed_one(image->type.dims[axis])) continue;
    ged_propagation_t trial = ged_propagation((ged_graph_t *)graph, arena);
    trial.halos = true;
    trial.values[image->id] = ged_split_along(&image->type, axis);
    ged_propagate_shardings(&trial, arena);
    GED_EACH_NODE (&graph->root, node)
      if (ged_op_is(node->op, GED_ACCUMULATES) && trial.nodes[node->id].kind == GED_WORK_SLIDES &&
          trial.nodes[node->id].axis == HEIGHT)
        return axis;
  }
  return -1;
}

static ged_status_t split_height(ged_propagation_t *propagation, const ged_values_t *inputs,
                                 ged_arena_t *arena) {
  enum { MAX_TRIED = 8 };
  for (size_t i = 0; i < inputs->size && i < MAX_TRIED; i++) {
    const ged_value_t *image = inputs->data[i];
    int axis = find_height(propagation->graph, image, arena);
    if (axis >= 0) propagation->values[image->id] = ged_split_along(&image->type, axis);
    propagation->halos |= axis >= 0;
  }
  if (propagation->halos) return GED_OK;
  return ged_invalid("there is nothing to cut along H: no input is an image of several rows that a "
                     "convolution or a pool reads");
}

static bool shares_work(const ged_propagation_t *propagation) {
  GED_EACH_NODE (&propagation->graph->root, node)
    if (ged_is_kernel(node) && (propagation->nodes[node->id].kind != GED_WORK_AS_IS ||
                                propagation->values[node->outputs->id].kind != GED_WHOLE))
      return true;
  return false;
}

ged_status_t ged_propagate_cut(ged_graph_t *graph, ged_cut_kind_t cut, const ged_options_t *options,
                               ged_arena_t *arena, ged_propagation_t *out) {
  ged_values_t inputs = {0};
  *out = ged_propagation(graph, arena);
  out->mesh = options->deploy.mesh;
  out->group = ged_mesh_group(&options->deploy.mesh, 1 << GED_AXIS_DATA);
  out->local_statistics = options->deploy.local_batch_norm;
  GED_TRY(ged_find_batch_inputs(graph, options, arena, &inputs));
  GED_TRY(cut == GED_CUT_N ? split_batch(out, &inputs) : split_height(out, &inputs, arena));
  ged_propagate_shardings(out, arena);
  if (shares_work(out)) return ged_arena_check(arena);
  return ged_invalid("there is nothing to cut along %c: no op can work on a share of \"%s\"",
                     cut == GED_CUT_N ? 'N' : 'H', name_of(*inputs.data));
}

bool ged_may_cut_all(const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_MEASURE || node->subgraphs) return false;
  return true;
}

/* The modelled time of the first replica's step, which is the longest. */
static ged_status_t model_step(const ged_propagation_t *propagation, const ged_options_t *options,
                               ged_arena_t *arena, double *out_seconds) {
  ged_cost_model_t costs = ged_cost_model(options);
  ged_graph_t *graph = ged_subgraph_create(propagation->graph);
  GED_TRY(ged_partition_spmd(propagation, options->deploy.mesh.sizes[GED_AXIS_DATA], 0,
                             GED_FOR_ONE_RANK, graph));
  *out_seconds = ged_estimate_graph_seconds(&costs, graph, arena);
  return GED_OK;
}

static ged_status_t compare_cuts(const ged_propagation_t *by_batch,
                                 const ged_propagation_t *by_height, const ged_options_t *options,
                                 ged_arena_t *arena, ged_deployment_t *d) {
  if (by_batch->graph->dims->symbol_count) {
    bool both = ged_may_cut_all(by_batch->graph) &&
                !(ged_dim_known(by_batch->batch) && by_batch->batch % d->replicas == 0);
    d->cut = both ? GED_CUT_ALL : GED_CUT_N;
    d->reason = both ? "only a run knows whether its batch or its image divides more evenly"
                     : "only a run knows some sizes, and cut N needs no halos";
    return GED_OK;
  }
  double n, h;
  GED_TRY(model_step(by_batch, options, arena, &n));
  GED_TRY(model_step(by_height, options, arena, &h));
  d->cut = n <= h ? GED_CUT_N : GED_CUT_H;
  d->reason =
      ged_arena_printf(arena, "the modelled step takes %.3g ms under cut N and %.3g ms under cut H",
                       1e3 * n, 1e3 * h);
  return GED_OK;
}

ged_status_t ged_choose_cut(ged_graph_t *graph, const ged_options_t *options, ged_arena_t *arena,
                            ged_deployment_t *deployment) {
  deployment->cut = options->deploy.cut;
  deployment->reason = "the option cut asks for it";
  if (deployment->cut != GED_CUT_AUTO) return GED_OK;
  if (deployment->mesh.sizes[GED_AXIS_EXPERT] > 1) {
    deployment->cut = GED_CUT_N;
    deployment->reason = "expert_parallel divides the batch";
    return GED_OK;
  }
  ged_propagation_t by_batch, by_height;
  ged_status_t n = ged_propagate_cut(graph, GED_CUT_N, options, arena, &by_batch);
  ged_status_t h = ged_propagate_cut(graph, GED_CUT_H, options, arena, &by_height);
  if (!n && !h) return compare_cuts(&by_batch, &by_height, options, arena, deployment);
  ged_status_t status = GED_OK;
  deployment->cut = n ? GED_CUT_H : GED_CUT_N;
  deployment->reason = ged_arena_strdup(arena, ged_status_message(n ? n : h));
  if (n && h)
    status = strcmp(deployment->reason, ged_status_message(h)) == 0
                 ? ged_error(ged_status_code(n), "%s", deployment->reason)
                 : ged_error(ged_status_code(n), "%s, and %s", deployment->reason,
                             ged_status_message(h));
  ged_status_free(n);
  ged_status_free(h);
  return status;
}
