/* Cut all: a graph that holds both the split by batch and the split by height, as the branches of a
 * Case, and picks one from each run's sizes. Queues and assignments stay outside the Case, since a
 * subgraph may have neither. */
#include "core/ir/rows.h"
#include "core/ir/sizes.h"
#include "core/ir/subgraph.h"
#include "passes/distribute/data_parallel/data_parallel.h"

typedef GED_VEC(ged_value_t *) values_t;

static void emit_ports(ged_builder_t *b, const ged_graph_t *whole, values_t *out) {
  GED_EACH_NODE (&whole->root, node) {
    if (node->op != GED_OP_INPUT && node->op != GED_OP_GET_NEXT) continue;
    ged_type_t *types = GED_NEW(&b->graph->arena, ged_type_t, node->output_count);
    for (uint32_t i = 0; i < node->output_count; i++) types[i] = node->outputs[i].type;
    ged_value_t *first = ged_emit_source_like(b, node, types);
    for (uint32_t i = 0; first && i < node->output_count; i++)
      GED_PUSH(&b->graph->arena, out, first + i);
  }
}

static ged_dim_t split_extent(const ged_propagation_t *propagation) {
  const ged_sharding_t *sharding = propagation->values;
  while (sharding->kind != GED_SPLIT) sharding++;
  return sharding->extent;
}

/* Whether the largest share of the batch is a larger fraction than that of the height. */
static ged_value_t *prefers_height(ged_builder_t *b, ged_dim_t batch, ged_dim_t height,
                                   int64_t replicas) {
  ged_dim_table_t *t = b->graph->dims;
  ged_dim_t images = ged_shared_rows(t, batch, replicas, 0).end,
            rows = ged_shared_rows(t, height, replicas, 0).end;
  ged_dim_t choice = ged_dim_less(t, ged_dim_mul(t, rows, batch), ged_dim_mul(t, images, height));
  return ged_emit_reshape(b, ged_emit_extents(b, &choice, 1), NULL, 0);
}

static void emit_results(ged_builder_t *b, const ged_graph_t *whole, ged_value_t *result) {
  GED_EACH_NODE (&whole->root, node) {
    if (node->op != GED_OP_OUTPUT && node->op != GED_OP_ASSIGN) continue;
    const ged_value_t *first = ged_input(node, 0);
    if (node->op == GED_OP_OUTPUT)
      ged_emit_output(b, node->origin.name, result++);
    else
      ged_emit_assign(b, ged_emit_variable(b, first->producer->origin.name, &first->type),
                      result++);
  }
}

ged_status_t ged_cut_all(const ged_propagation_t *by_batch, const ged_propagation_t *by_height,
                         int64_t replicas, ged_graph_t *out) {
  ged_builder_t b = ged_builder(out);
  b.origin = ged_intern(out, "cut all");
  values_t ports = {0};
  emit_ports(&b, by_batch->graph, &ports);
  ged_graph_t *branches[2];
  for (int i = 0; i < 2; i++) {
    branches[i] = ged_subgraph_create(out);
    ged_builder_accept(&b, ged_partition_spmd(i ? by_height : by_batch, replicas, 0,
                                              GED_FOR_A_BRANCH, branches[i]));
  }
  ged_value_t *index = prefers_height(&b, by_batch->batch, split_extent(by_height), replicas);
  ged_node_t *choice = ged_emit_case(&b, index, ports.data, ports.size, branches, 2);
  if (choice) emit_results(&b, by_batch->graph, choice->outputs);
  return ged_builder_finish(&b);
}
