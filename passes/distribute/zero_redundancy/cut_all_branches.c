/* Lets a graph of cut all (data_parallel/cut_all.c) be sharded. There the optimiser lies in the
 * branches of a Case, and its assignments outside. Sharding finds the optimiser by its assignments,
 * so they are moved into each branch for that time, and then out again. */
#include "passes/distribute/zero_redundancy/sharder.h"

ged_node_t *ged_case_of_cuts(const ged_graph_t *graph) {
  ged_node_t *node = graph->root.first;
  while (node->op != GED_OP_CASE) node = node->next;
  return node;
}

/* The node outside that takes a branch's output. */
static ged_node_t *consumer_of(const ged_node_t *choice, size_t output) {
  return choice->outputs[output].uses->node;
}

ged_status_t ged_move_assignments_in(const ged_node_t *choice, ged_graph_t *branch) {
  ged_builder_t b = ged_builder(branch);
  GED_EACH_NODE (&branch->root, node) {
    const ged_node_t *consumer =
        node->op == GED_OP_OUTPUT ? consumer_of(choice, (size_t)ged_attr_int(node, 0)) : NULL;
    if (!consumer || consumer->op != GED_OP_ASSIGN) continue;
    const ged_value_t *outer = ged_input(consumer, 0);
    b.before = node;
    b.origin = node->origin.name;
    ged_emit_assign(&b, ged_emit_variable(&b, outer->producer->origin.name, &outer->type),
                    ged_input(node, 0));
    ged_node_erase(node);
  }
  return ged_builder_finish(&b);
}

/* Writes all of a branch's outputs anew, so that they stand in order. */
static ged_status_t restore_outputs(const ged_node_t *choice, ged_graph_t *branch,
                                    ged_arena_t *scratch) {
  ged_node_t **results = GED_NEW(scratch, ged_node_t *, choice->output_count);
  GED_EACH_NODE (&branch->root, node)
    if (node->op == GED_OP_OUTPUT) results[ged_attr_int(node, 0)] = node;
  ged_builder_t b = ged_builder(branch);
  branch->output_count = 0;
  for (uint32_t i = 0; i < choice->output_count; i++) {
    ged_node_t *old = results[i];
    if (!old)
      old = ged_map_get(&branch->assigns,
                        ged_input(consumer_of(choice, i), 0)->producer->origin.name);
    ged_value_t *value = ged_input(old, old->input_count - 1);
    if (old->op == GED_OP_ASSIGN) choice->outputs[i].type = value->type;
    ged_emit_output(&b, old->origin.name, value);
    ged_node_erase(old);
  }
  branch->assigns = (ged_map_t){0};
  return ged_builder_finish(&b);
}

ged_status_t ged_move_assignments_out(ged_graph_t *graph, const ged_replicas_t *replicas,
                                      ged_arena_t *scratch) {
  const ged_node_t *choice = ged_case_of_cuts(graph);
  for (size_t i = 0; choice->subgraphs[i]; i++)
    GED_TRY(restore_outputs(choice, choice->subgraphs[i], scratch));
  GED_EACH_NODE (&graph->root, node) {
    if (node->op != GED_OP_ASSIGN ||
        ged_same_type(&ged_input(node, 0)->type, &ged_input(node, 1)->type))
      continue;
    ged_builder_t b = ged_builder_before(graph, node);
    ged_node_t *whole = ged_input(node, 0)->producer;
    ged_value_t *shard = ged_emit_shard_variable(&b, whole, replicas);
    GED_TRY(ged_builder_finish(&b));
    ged_use_set(node->inputs, shard);
    ged_node_erase(whole);
  }
  return GED_OK;
}
