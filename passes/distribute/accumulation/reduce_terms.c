/* Moves all-reduces from the totals of loops to their terms:
 *
 *     AllReduce(LoopSum(i, term, earlier))  ->  LoopSum(i, AllReduce(term), AllReduce(earlier))
 *
 * One moves past a cast too, so a gradient travels in the type that it was computed in, as it does
 * without a loop. Each comes straight after what it sums, which is then freed early. */
#include "passes/distribute/accumulation/accumulation.h"

enum { MAX_CASTS = 4, MAX_DEPTH = 16 };

static bool has_one_reader(const ged_value_t *x, ged_opcode_t op) {
  return x->producer->op == op && x->use_count == 1 && !ged_node_pinned(x->producer);
}

static bool is_float_cast(const ged_value_t *x) {
  return has_one_reader(x, GED_OP_CAST) &&
         ged_dtype_in(ged_input(x->producer, 0)->type.dtype, GED_FLOATS);
}

/* The edge by which the casts that lead to `use` take their input. */
static ged_use_t *before_casts(ged_use_t *use) {
  for (int i = 0; i < MAX_CASTS && is_float_cast(use->value); i++)
    use = use->value->producer->inputs;
  return use;
}

static bool is_total(const ged_value_t *x) {
  return has_one_reader(x, GED_OP_LOOP_SUM) && ged_type_known(&x->type) &&
         ged_type_elements(&x->type) > 1 && ged_dtype_in(x->type.dtype, GED_FLOATS);
}

/* Whether a value adds gradients of which one has been cast, as a tied weight's does. */
static bool adds_cast(const ged_value_t *x) {
  if (!has_one_reader(x, GED_OP_ADD)) return false;
  const ged_value_t *left = ged_input(x->producer, 0), *right = ged_input(x->producer, 1);
  return ged_same_type(&left->type, &right->type) && (is_float_cast(left) || is_float_cast(right));
}

/* Makes an edge carry the sum over a group of ranks. */
static ged_status_t reduce_edge(ged_graph_t *graph, ged_use_t *use, const ged_rank_group_t *group,
                                int depth) {
  for (use = before_casts(use); is_total(use->value);) {
    ged_node_t *sum = use->value->producer;
    GED_TRY(reduce_edge(graph, &sum->inputs[GED_LOOP_TERM], group, depth + 1));
    if (sum->input_count <= GED_LOOP_EARLIER) return GED_OK;
    use = before_casts(&sum->inputs[GED_LOOP_EARLIER]);
  }
  if (depth < MAX_DEPTH && adds_cast(use->value)) {
    GED_TRY(reduce_edge(graph, &use->value->producer->inputs[0], group, depth + 1));
    return reduce_edge(graph, &use->value->producer->inputs[1], group, depth + 1);
  }
  ged_builder_t b = ged_builder_before(graph, use->value->producer);
  b.before = use->value->producer->next;
  ged_value_t *reduced = ged_emit_collective(&b, GED_OP_ALL_REDUCE, use->value, group);
  if (reduced) ged_use_set(use, reduced);
  return ged_builder_finish(&b);
}

ged_status_t ged_reduce_terms(ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      GED_TRY(ged_reduce_terms(node->subgraphs[i]));
    if (node->op != GED_OP_ALL_REDUCE || ged_node_pinned(node) ||
        !is_total(before_casts(node->inputs)->value))
      continue;
    ged_rank_group_t group = ged_rank_group_of(node->op, node->attrs);
    GED_TRY(reduce_edge(graph, node->inputs, &group, 0));
    ged_replace_uses(node->outputs, ged_input(node, 0));
    ged_node_erase(node);
  }
  return GED_OK;
}
