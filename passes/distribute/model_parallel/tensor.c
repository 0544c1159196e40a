/* Tensor parallelism, as Megatron's with its sequence parallelism, but found from the graph.
 *
 * Each way to split a product's weight spreads to a region. A feed-forward block's inner width is
 * one, attention's heads are another, and the vocabulary a third: columns of the first products,
 * and rows of the last. The model's width is none, since norms need all of it. Regions that share a
 * node exclude one another, and those that divide most arithmetic for each byte that they exchange
 * come first. What lies between them is split along the sequence, so each region starts with an
 * all-gather and ends in a reduce-scatter. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/target/cost.h"
#include "passes/distribute/model_parallel/seeder.h"

enum { HEADS = 1 };

typedef struct {
  ged_split_region_t region;
  double flops_per_byte;
  size_t number;
} candidate_t;

typedef GED_VEC(candidate_t) candidates_t;

/* A product's arithmetic, or where only a run knows that, a figure that ranks as it would. */
static double likely_flops(const ged_seeder_t *s, const ged_node_t *node) {
  ged_graph_t *graph = s->propagation.graph;
  if (!ged_node_is_open(node)) return ged_node_flops(graph, node, s->arena);
  return (double)ged_type_guess(graph->dims, &node->outputs->type);
}

/* Whether a node reads a share of a model's parameter itself. A region without one may be the
 * batch, reached from a constant that has its length. */
static bool reads_block(const ged_seeder_t *s, const ged_member_node_t *member) {
  for (uint32_t i = 0; i < member->node->input_count; i++) {
    const ged_value_t *input = ged_input(member->node, i);
    if (member->choice.work.input_shardings[i].kind == GED_SPLIT && !input->producer->input_count &&
        ged_is_parameter(s, input) && ged_dtype_in(input->type.dtype, GED_FLOATS))
      return true;
  }
  return false;
}

/* Attention is worth resharding for, as when a norm lies between it and its products. No other
 * region is: its nodes divide their work as well along the sequence. */
static void add_candidate(ged_seeder_t *s, const ged_value_t *value, int axis,
                          candidates_t *candidates) {
  if (s->values[value->id].spread_axes >> axis & 1 || !ged_start_at(s, value, axis, 1)) return;
  ged_split_region_t region = ged_spread(s, true);
  double flops = 0, bytes = 1 + region.open_bytes + region.output_bytes;
  bool has_attention = false, has_block = false;
  for (size_t i = 0; i < region.members.size; i++) {
    const ged_member_node_t *member = region.members.data[i];
    const ged_node_t *node = member->node;
    has_attention |= ged_is_attention(node->op) && member->choice.results->axis == HEADS;
    has_block |= reads_block(s, member);
    if (ged_is_product(node)) flops += likely_flops(s, node);
    if (member->choice.results->kind == GED_PARTIAL_SUM)
      bytes += ged_likely_bytes(s->propagation.graph, node->outputs);
  }
  if (has_attention || (has_block && region.open_bytes == 0))
    GED_PUSH(s->arena, candidates, (candidate_t){region, flops / bytes, candidates->size});
}

/* The rows of the table that a node looks tokens up in, or 0. */
static int64_t table_rows(const ged_seeder_t *s, const ged_node_t *node) {
  if (node->op != GED_OP_GATHER || ged_attr_int(node, 0) != 0) return 0;
  const ged_value_t *table = ged_input(node, 0);
  bool embeds = ged_is_activation(s, node->outputs) && ged_is_parameter(s, table);
  return embeds && table->type.rank == 2 ? table->type.dims[0] : 0;
}

/* By value id: whether it depends on the batch. That tells data from weights that are inputs too.
 */
static const bool *follow_batch(const ged_seeder_t *s) {
  bool *from_batch = GED_NEW(s->arena, bool, s->propagation.graph->value_ids);
  for (size_t i = 0; i < s->batch.size; i++) from_batch[s->batch.data[i]->id] = true;
  GED_EACH_NODE (&s->propagation.graph->root, node) {
    bool reads = false;
    for (uint32_t i = 0; i < node->input_count; i++) reads |= from_batch[ged_input(node, i)->id];
    for (uint32_t i = 0; i < node->output_count; i++) from_batch[node->outputs[i].id] |= reads;
  }
  return from_batch;
}

/* The largest table is the vocabulary's. Smaller ones are not worth a collective. */
static candidates_t list_candidates(ged_seeder_t *s) {
  const ged_block_t *root = &s->propagation.graph->root;
  candidates_t candidates = {0};
  const bool *from_batch = follow_batch(s);
  int64_t vocabulary = 1;
  GED_EACH_NODE (root, node) {
    if (node->op == GED_OP_ATTENTION) add_candidate(s, ged_input(node, 0), HEADS, &candidates);
    vocabulary = ged_max(vocabulary, table_rows(s, node));
  }
  GED_EACH_NODE (root, node) {
    if (table_rows(s, node) == vocabulary) add_candidate(s, ged_input(node, 0), 0, &candidates);
    if (!ged_is_product(node) || ged_is_attention(node->op) || !ged_is_activation(s, node->outputs))
      continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_value_t *weight = ged_input(node, i);
      if (!ged_is_parameter(s, weight) || from_batch[weight->id]) continue;
      for (int axis = weight->type.rank - 2; axis >= 0 && axis < weight->type.rank; axis++)
        add_candidate(s, weight, axis, &candidates);
    }
  }
  return candidates;
}

static int by_worth(const void *a, const void *b) {
  const candidate_t *x = a, *y = b;
  if (x->flops_per_byte != y->flops_per_byte) return x->flops_per_byte > y->flops_per_byte ? -1 : 1;
  return (x->number > y->number) - (x->number < y->number);
}

static bool is_free(const ged_seeder_t *s, const ged_split_region_t *region) {
  for (size_t i = 0; i < region->members.size; i++)
    if (s->propagation.seeds[region->members.data[i]->node->id]) return false;
  return true;
}

/* Light work on values that every rank has anyway, such as the losses of all tokens, stays whole,
 * which saves a collective. The split leaves the outermost factor to the context axis. */
static void seed_sequence(ged_seeder_t *s) {
  ged_split_region_t region =
      ged_find_sequence(s, s->options->deploy.mesh.sizes[GED_AXIS_CONTEXT], &(ged_dim_t){0});
  for (size_t i = 0; i < region.members.size; i++) {
    ged_member_node_t *member = region.members.data[i];
    for (uint32_t j = 0; j < member->node->input_count && !ged_is_product(member->node); j++)
      member->choice.if_input_divided |= ged_is_activation(s, ged_input(member->node, j));
  }
  ged_seed_region(s, &region);
}

ged_status_t ged_seed_tensor_axis(ged_seeder_t *s) {
  GED_TRY(ged_check_heads(s, "tensor_parallel"));
  candidates_t candidates = list_candidates(s);
  if (!candidates.size)
    return ged_invalid("tensor_parallel is %" PRId64 ", and no matrix product has a weight whose "
                       "columns or rows that many devices can share",
                       s->propagation.even_ranks);
  qsort(candidates.data, candidates.size, sizeof *candidates.data, by_worth);
  for (size_t i = 0; i < candidates.size; i++)
    if (is_free(s, &candidates.data[i].region)) ged_seed_region(s, &candidates.data[i].region);
  ged_join_partial_sums(s);
  seed_sequence(s);
  return GED_OK;
}
