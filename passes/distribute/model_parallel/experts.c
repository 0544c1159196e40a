/* Expert parallelism. The axis's ranks divide the batch, as replicas do, and also the experts of
 * each mixture, with their gradients and the optimiser's state.
 *
 * A plan's memory is static and no token may be dropped, so a rank needs room for the worst
 * routing, in which all rows come to it. So rows are gathered, each rank multiplies those of its
 * own experts, and an all-to-all returns the results. Between a mixture's products, rows stay with
 * their experts.
 */
#include <inttypes.h>

#include "core/ir/composites/grouped.h"
#include "passes/distribute/model_parallel/seeder.h"

static ged_status_t split_batch(ged_seeder_t *s) {
  ged_propagation_t *p = &s->propagation;
  for (size_t i = 0; i < s->batch.size; i++) {
    const ged_value_t *input = s->batch.data[i];
    ged_dim_t runs;
    if (!ged_dim_divides(p->graph->dims, input->type.dims[0], p->even_ranks, &runs))
      return ged_invalid("expert_parallel is %" PRId64 ", and must divide the batch of %s",
                         p->even_ranks, ged_dim_text(p->graph->dims, input->type.dims[0]).text);
    p->values[input->id] = (ged_sharding_t){GED_SPLIT, 0, runs, p->even_ranks, 1};
  }
  return GED_OK;
}

static ged_status_t seed_experts(ged_seeder_t *s) {
  int64_t ranks = s->propagation.even_ranks;
  bool found = false;
  GED_EACH_NODE (&s->propagation.graph->root, node) {
    if (node->op != GED_OP_GROUPED_MATMUL || s->propagation.seeds[node->id]) continue;
    const ged_value_t *weights = ged_input(node, GED_GROUPED_W);
    if (!ged_start_at(s, weights, 0, 1))
      return ged_invalid("expert_parallel is %" PRId64 ", and must divide the %" PRId64
                         " experts of node \"%s\"",
                         ranks, weights->type.dims[0], node->origin.name);
    ged_split_region_t region = ged_spread(s, true);
    ged_seed_region(s, &region);
    found = true;
  }
  return found ? GED_OK
               : ged_invalid("expert_parallel is %" PRId64
                             ", and the graph has no grouped product, as a mixture of experts has",
                             ranks);
}

/* The choice by which a node works on the routed rows that it reads. NULL if it has none, or does
 * not treat each row by itself. The other rows hold anything, on which integers could fail. */
static ged_node_choice_t *follow_rows(ged_seeder_t *s, const ged_node_t *node,
                                      ged_node_choice_t *const *choices) {
  bool is_light = ged_op_is(node->op, GED_ELEMENTWISE) || ged_ops[node->op].view ||
                  node->op == GED_OP_CONCAT || node->op == GED_OP_PAD;
  if (!is_light || ged_dtype_in(node->outputs->type.dtype, GED_INTEGERS)) return NULL;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = ged_input(node, i);
    const ged_node_choice_t *made = choices[input->producer->id];
    ged_sharding_t rows = ged_split_along(&input->type, 0);
    ged_node_choice_t choice;
    if (!made || !ged_try_split(&s->propagation, node, i, &rows, s->arena, &choice)) continue;
    for (uint32_t j = 0; j <= node->input_count; j++) {
      ged_sharding_t *sharding = ged_operand_sharding(node, &choice, j);
      if (sharding->kind == GED_WHOLE && j < node->input_count) continue;
      if (!ged_same_sharding(sharding, &rows)) return NULL;
      *sharding = *made->results;
    }
    return ged_arena_copy(s->arena, &choice, sizeof choice);
  }
  return NULL;
}

/* Seeds the nodes that lie between two grouped products of the same routing. */
static void keep_rows_routed(ged_seeder_t *s) {
  const ged_graph_t *graph = s->propagation.graph;
  const ged_node_choice_t **seeds = s->propagation.seeds;
  ged_node_choice_t **choices = GED_NEW(s->arena, ged_node_choice_t *, graph->node_ids);
  GED_EACH_NODE (&graph->root, node) {
    const ged_node_choice_t *seed = seeds[node->id];
    if (!seed)
      choices[node->id] = follow_rows(s, node, choices);
    else if (seed->results->kind == GED_ROUTED)
      choices[node->id] = ged_arena_copy(s->arena, seed, sizeof *seed);
  }
  GED_EACH_NODE_REVERSED (&graph->root, node)
    for (uint32_t i = 0; i < node->input_count && seeds[node->id]; i++) {
      uint32_t producer = ged_input(node, i)->producer->id;
      if (choices[producer] &&
          ged_same_sharding(choices[producer]->results, &seeds[node->id]->work.input_shardings[i]))
        seeds[producer] = choices[producer];
    }
}

/* Whatever else reads routed rows works as it does under the split of the batch alone. */
static void return_rows(ged_seeder_t *s, const ged_propagation_t *by_batch) {
  const ged_node_choice_t **seeds = s->propagation.seeds;
  GED_EACH_NODE (&by_batch->graph->root, node) {
    bool reads_routed = false;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_node_choice_t *made = seeds[ged_input(node, i)->producer->id];
      reads_routed |= made && made->results->kind == GED_ROUTED;
    }
    if (!reads_routed || seeds[node->id] || ged_op_is(node->op, GED_BOUNDARY)) continue;
    ged_node_choice_t choice = {by_batch->nodes[node->id]};
    bool takes_sum = false;
    for (uint32_t i = 0; i < node->input_count; i++)
      takes_sum |= choice.work.input_shardings[i].kind == GED_PARTIAL_SUM;
    for (uint32_t i = 0; i < node->output_count; i++)
      choice.results[i] = by_batch->values[node->outputs[i].id];
    if (!takes_sum) seeds[node->id] = ged_arena_copy(s->arena, &choice, sizeof choice);
  }
}

ged_status_t ged_seed_expert_axis(ged_seeder_t *s) {
  GED_TRY(seed_experts(s));
  GED_TRY(split_batch(s));
  ged_propagation_t by_batch = s->propagation;
  const ged_graph_t *graph = by_batch.graph;
  by_batch.seeds = NULL;
  by_batch.values =
      ged_arena_copy(s->arena, by_batch.values, graph->value_ids * sizeof *by_batch.values);
  by_batch.nodes = GED_NEW(s->arena, ged_node_sharding_t, graph->node_ids);
  ged_propagate_shardings(&by_batch, s->arena);
  keep_rows_routed(s);
  return_rows(s, &by_batch);
  return GED_OK;
}
