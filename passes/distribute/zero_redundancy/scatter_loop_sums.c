/* Moves reduce-scatters from the totals of a pipeline's loop to their terms, so that a stage keeps
 * only its shard of each sum of gradients:
 *
 *     ReduceScatter(f(sum of terms))  ->  sum of ReduceScatter(f(term))
 *
 * Here f is a chain of casts and rearrangements. accumulation/reduce_terms.c does the like for flat
 * loops, but a pipeline's is a While already. So this finds the sum that the While carries, and
 * gives all of its way the shard's type. */
#include "core/ir/accumulation.h"
#include "passes/distribute/accumulation/carried_sums.h"
#include "passes/distribute/zero_redundancy/sharder.h"

enum { MAX_CHAIN = 8 };

typedef struct {
  ged_sum_finder_t finder;
  ged_node_t *chain[MAX_CHAIN]; /* From the reduce-scatter at hand back to the loop's result. */
  size_t length;
} scatterer_t;

static bool rearranges(const ged_node_t *node) {
  return node->op == GED_OP_RESHAPE || node->op == GED_OP_TRANSPOSE ||
         node->op == GED_OP_IDENTITY ||
         (node->op == GED_OP_PAD && ged_is_zeros(ged_input(node, 1)));
}

/* A term travels in the type that it was computed in, straight after it is made. */
static ged_status_t scatter_term(const scatterer_t *s, const ged_addition_t *addition,
                                 ged_dtype_t dtype) {
  ged_use_t *use = &addition->node->inputs[addition->term];
  ged_value_t *x = use->value;
  if (ged_is_float_cast(x->producer)) x = ged_input(x->producer, 0);
  ged_builder_t b = ged_builder_before(addition->graph, x->producer);
  b.before = x->producer->next;
  for (size_t i = s->length; i-- > 0 && x;) {
    const ged_node_t *node = s->chain[i];
    ged_value_t *inputs[] = {x,
                             node->op == GED_OP_PAD ? ged_emit_scalar(&b, x->type.dtype, 0) : NULL};
    if (node->op != GED_OP_CAST) x = ged_emit(&b, node->op, inputs, node->input_count, node->attrs);
  }
  x = ged_emit_cast(&b, x, dtype);
  if (x) ged_use_set(use, x);
  return ged_builder_finish(&b);
}

static ged_status_t move_into_loop(scatterer_t *s, ged_graph_t *graph, ged_node_t *scatter) {
  s->length = 0;
  ged_value_t *total = scatter->outputs;
  do {
    s->chain[s->length++] = total->producer;
    total = ged_input(total->producer, 0);
  } while (s->length < MAX_CHAIN && total->use_count == 1 && !ged_node_pinned(total->producer) &&
           (ged_is_float_cast(total->producer) || rearranges(total->producer)));
  ged_use_t *initial = ged_find_carried_sum(&s->finder, total);
  if (!initial) return GED_OK;

  ged_type_t shard = scatter->outputs->type;
  shard.dtype = total->type.dtype;
  for (size_t i = 0; i < s->finder.additions.size; i++)
    GED_TRY(scatter_term(s, &s->finder.additions.data[i], shard.dtype));
  for (size_t i = 0; i < s->finder.values.size; i++) s->finder.values.data[i]->type = shard;
  ged_builder_t b = ged_builder_before(graph, initial->node);
  ged_value_t *zeros = ged_emit_zeros(&b, &shard);
  b.before = scatter;
  ged_value_t *result = ged_emit_cast(&b, total, scatter->outputs->type.dtype);
  GED_TRY(ged_builder_finish(&b));
  ged_use_set(initial, zeros);
  ged_replace_uses(scatter->outputs, result);
  for (size_t i = 0; i < s->length; i++) ged_node_erase(s->chain[i]);
  return GED_OK;
}

ged_status_t ged_scatter_loop_sums(ged_graph_t *graph, ged_arena_t *scratch) {
  scatterer_t s = {{scratch}};
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_REDUCE_SCATTER && !ged_node_pinned(node))
      GED_TRY(move_into_loop(&s, graph, node));
  return ged_arena_check(scratch);
}
