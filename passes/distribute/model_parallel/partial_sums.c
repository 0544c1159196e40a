/* Adds up partial sums on each rank before they travel. The gradient of attention's input has a
 * term from each of q, k and v, which would otherwise cost a collective each. */
#include "passes/distribute/model_parallel/seeder.h"

typedef struct {
  ged_seeder_t *s;
  bool *partial; /* By node id: its result may be left as a partial sum. */
} joiner_t;

static bool is_term(const joiner_t *j, const ged_value_t *value) {
  return j->partial[value->producer->id] && value->use_count == 1 &&
         value == value->producer->outputs;
}

static bool is_free(const joiner_t *j, const ged_node_t *node) {
  return !j->s->propagation.seeds[node->id] && !ged_node_pinned(node) && node->output_count == 1 &&
         ged_dtype_in(node->outputs->type.dtype, GED_FLOATS);
}

/* How many inputs of an addition without broadcasting are terms, or 0 for any other node. */
static int count_terms(const joiner_t *j, const ged_node_t *node) {
  if (node->op != GED_OP_ADD || !is_free(j, node) ||
      !ged_same_type(&ged_input(node, 0)->type, &ged_input(node, 1)->type))
    return 0;
  return is_term(j, ged_input(node, 0)) + is_term(j, ged_input(node, 1));
}

/* Makes (other + a) + b into (a + b) + other, where a and b are terms. */
static void regroup(const joiner_t *j, ged_node_t *outer) {
  bool b_is_second = is_term(j, ged_input(outer, 1));
  ged_node_t *inner = ged_input(outer, !b_is_second)->producer;
  if (count_terms(j, inner) != 1 || inner->outputs->use_count != 1) return;
  ged_use_t *b = &outer->inputs[b_is_second],
            *other = &inner->inputs[is_term(j, ged_input(inner, 0))];
  ged_value_t *moved = other->value;
  ged_use_set(other, b->value);
  ged_use_set(b, moved);
  ged_node_move(inner, outer->block, outer);
  inner->outputs->name = NULL;
  j->partial[inner->id] = true;
}

static bool passes_term(const joiner_t *j, const ged_node_t *node) {
  bool passes = node->op == GED_OP_CAST || node->op == GED_OP_RESHAPE ||
                node->op == GED_OP_TRANSPOSE || node->op == GED_OP_IDENTITY;
  return passes && is_free(j, node) && is_term(j, ged_input(node, 0)) &&
         ged_dtype_in(ged_input(node, 0)->type.dtype, GED_FLOATS);
}

void ged_join_partial_sums(ged_seeder_t *s) {
  const ged_graph_t *graph = s->propagation.graph;
  const ged_node_choice_t **seeds = s->propagation.seeds;
  joiner_t j = {s, GED_NEW(s->arena, bool, graph->node_ids)};
  GED_EACH_NODE (&graph->root, node) {
    if (count_terms(&j, node) == 1) regroup(&j, node);
    j.partial[node->id] = seeds[node->id] ? seeds[node->id]->results->kind == GED_PARTIAL_SUM
                                          : count_terms(&j, node) == 2 || passes_term(&j, node);
  }
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    if (!j.partial[node->id] || seeds[node->id]) continue;
    j.partial[node->id] =
        node->op == GED_OP_ADD ||
        (node->outputs->use_count == 1 && j.partial[node->outputs->uses->node->id] &&
         seeds[node->outputs->uses->node->id]->work.kind == GED_WORK_AS_IS);
    if (!j.partial[node->id]) continue;
    ged_node_choice_t choice = ged_whole_choice(node, s->arena);
    for (uint32_t i = 0; i <= node->input_count; i++)
      ged_operand_sharding(node, &choice, i)->kind = GED_PARTIAL_SUM;
    seeds[node->id] = ged_arena_copy(s->arena, &choice, sizeof choice);
  }
}
