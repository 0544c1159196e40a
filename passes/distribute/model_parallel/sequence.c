/* Splits the sequence. Context parallelism does so everywhere but in attention, which is split by
 * heads instead, as in DeepSpeed's Ulysses. The partitioner then puts an all-to-all on either side
 * of it. Every rank has whole sequences of its heads, so the work is even under any mask, and the
 * kernel is the one of a single device. */
#include <inttypes.h>

#include "core/ir/composites/composites.h"
#include "passes/distribute/model_parallel/seeder.h"

enum { HEADS = 1, TOKENS = 2 };

/* Returns the length of the queries of the first attention, or 0 if there is none. */
static ged_dim_t start_at_attention(ged_seeder_t *s, ged_dim_t outer) {
  ged_dim_t length = 0;
  GED_EACH_NODE (&s->propagation.graph->root, node) {
    if (!ged_is_attention(node->op)) continue;
    if (!length) length = ged_input(node, GED_ATTENTION_Q)->type.dims[TOKENS];
    for (size_t i = 0; i < node->input_count + node->output_count; i++) {
      const ged_value_t *value = ged_operand(node, i);
      bool has_tokens = (i <= GED_ATTENTION_V || i >= GED_ATTENTION_DY) && value->type.rank == 4;
      if (has_tokens && ged_is_activation(s, value)) ged_start_at(s, value, TOKENS, outer);
    }
  }
  return length;
}

/* Without attention, the sequence is the middle axis of the first activation that is [batch,
 * sequence, width]. */
static ged_dim_t start_at_first_tokens(ged_seeder_t *s, ged_dim_t outer) {
  GED_EACH_NODE (&s->propagation.graph->root, node) {
    const ged_value_t *value = node->outputs;
    if (!node->output_count || !ged_is_activation(s, value) || value->type.rank != 3 ||
        !ged_may_exceed_one(value->type.dims[1]))
      continue;
    ged_start_at(s, value, 1, outer);
    return value->type.dims[1];
  }
  return 0;
}

ged_split_region_t ged_find_sequence(ged_seeder_t *s, ged_dim_t outer, ged_dim_t *out_length) {
  *out_length = start_at_attention(s, outer);
  if (!*out_length) *out_length = start_at_first_tokens(s, outer);
  return ged_spread(s, false);
}

static bool split_heads(ged_seeder_t *s, const ged_node_t *node, ged_node_choice_t *out) {
  ged_sharding_t split;
  return ged_split_evenly(&s->propagation, &ged_input(node, GED_ATTENTION_Q)->type, HEADS, 1,
                          &split) &&
         ged_try_split(&s->propagation, node, GED_ATTENTION_Q, &split, s->arena, out);
}

ged_status_t ged_check_heads(ged_seeder_t *s, const char *option) {
  const ged_graph_t *graph = s->propagation.graph;
  bool after_tensor =
      s->options->deploy.mesh.sizes[GED_AXIS_TENSOR] > 1 && strcmp(option, "tensor_parallel") != 0;
  GED_EACH_NODE (&graph->root, node) {
    ged_node_choice_t choice;
    if (node->op != GED_OP_ATTENTION || split_heads(s, node, &choice)) continue;
    return ged_invalid(
        "%s is %" PRId64 ", and attention \"%s\" has %s heads of queries and %s of keys%s: it must "
        "divide the first number, and divide the second or be a multiple of it",
        option, s->propagation.even_ranks, node->origin.name,
        ged_dim_text(graph->dims, ged_input(node, GED_ATTENTION_Q)->type.dims[HEADS]).text,
        ged_dim_text(graph->dims, ged_input(node, GED_ATTENTION_K)->type.dims[HEADS]).text,
        after_tensor ? " on each device of tensor_parallel" : "");
  }
  return GED_OK;
}

ged_status_t ged_seed_context_axis(ged_seeder_t *s) {
  GED_TRY(ged_check_heads(s, "context_parallel"));
  ged_dim_t length;
  ged_split_region_t region = ged_find_sequence(s, 1, &length);
  int64_t ranks = s->propagation.even_ranks;
  if (!length)
    return ged_invalid("context_parallel is %" PRId64
                       ", and the graph has no sequence: no attention, "
                       "and no activation of [batch, sequence, width]",
                       ranks);
  if (!region.members.size)
    return ged_invalid("context_parallel is %" PRId64 ", and must divide the sequence's length, %s",
                       ranks, ged_dim_text(s->propagation.graph->dims, length).text);
  ged_seed_region(s, &region);
  GED_EACH_NODE (&s->propagation.graph->root, node) {
    ged_node_choice_t choice;
    if (ged_is_attention(node->op) && split_heads(s, node, &choice))
      s->propagation.seeds[node->id] = ged_arena_copy(s->arena, &choice, sizeof choice);
  }
  return GED_OK;
}
