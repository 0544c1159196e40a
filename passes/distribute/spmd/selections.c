/* Partitions ops that select from the split axis: an embedding and its gradient under a split
 * vocabulary, a loss under split classes, grouped products under split experts, and attention in
 * which several ranks share one head of keys. Every rank sees all the indices, and serves those
 * that fall in its own share. */
#include <math.h>

#include "core/ir/composites/composites.h"
#include "core/ir/composites/grouped.h"
#include "passes/distribute/spmd/partitioner.h"

static ged_value_t *like(ged_partitioner_t *s, const ged_value_t *x, double number) {
  return x ? ged_emit_scalar(s->b, x->type.dtype, number) : NULL;
}

static ged_value_t *binary(ged_partitioner_t *s, ged_opcode_t op, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(s->b, op, x, y);
}

static ged_value_t *with(ged_partitioner_t *s, ged_opcode_t op, ged_value_t *x, double number) {
  return binary(s, op, x, like(s, x, number));
}

/* Whether first <= x < end. */
static ged_value_t *within(ged_partitioner_t *s, ged_value_t *x, int64_t first, int64_t end) {
  return binary(s, GED_OP_AND, binary(s, GED_OP_LESS_EQUAL, like(s, x, (double)first), x),
                with(s, GED_OP_LESS, x, (double)end));
}

static ged_value_t *or_zero(ged_partitioner_t *s, ged_value_t *condition, ged_value_t *x) {
  return ged_emit_select(s->b, condition, x, like(s, x, 0));
}

ged_located_t ged_locate_indices(ged_partitioner_t *s, ged_value_t *indices, int64_t share) {
  if (!indices) return (ged_located_t){0};
  ged_value_t *start = with(s, GED_OP_MUL, ged_own_rank(s), (double)share);
  ged_value_t *local =
      binary(s, GED_OP_SUB, indices, ged_emit_cast(s->b, start, indices->type.dtype));
  return (ged_located_t){local, within(s, local, 0, share)};
}

/* As ged_locate_indices, for a gather or a scatter. Another rank's index becomes 0, and one that is
 * out of range stays so, and fails the run. */
static ged_located_t locate_rows(ged_partitioner_t *s, ged_value_t *indices, int64_t share) {
  int64_t rows = share * s->ranks;
  ged_value_t *forward = ged_emit_select(s->b, with(s, GED_OP_LESS, indices, 0),
                                         with(s, GED_OP_ADD, indices, (double)rows), indices);
  ged_located_t located = ged_locate_indices(s, forward, share);
  ged_value_t *other =
      ged_emit_select(s->b, within(s, forward, 0, rows), like(s, indices, 0), indices);
  located.local = ged_emit_select(s->b, located.is_own, located.local, other);
  return located;
}

/* x, with axes of extent 1 appended until it has at least that rank. */
static ged_value_t *with_rank(ged_partitioner_t *s, ged_value_t *x, int rank) {
  if (!x) return NULL;
  ged_type_t type = x->type;
  while (type.rank < rank) type.dims[type.rank++] = 1;
  return ged_emit_reshape(s->b, x, type.dims, (size_t)type.rank);
}

static ged_value_t *look_up(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **inputs,
                            const ged_sharding_t *split) {
  ged_located_t rows = locate_rows(s, inputs[1], split->inner);
  inputs[1] = rows.local;
  ged_value_t *found = ged_emit(s->b, node->op, inputs, 2, node->attrs);
  return or_zero(s, with_rank(s, rows.is_own, node->outputs->type.rank - split->axis), found);
}

static ged_value_t *add_to_rows(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **inputs,
                                int64_t share) {
  const ged_type_t *tuples = &ged_input(node, 1)->type;
  ged_located_t rows = locate_rows(s, inputs[1], share);
  ged_value_t *is_own = ged_emit_reshape(s->b, rows.is_own, tuples->dims, (size_t)tuples->rank - 1);
  inputs[1] = rows.local;
  inputs[2] = or_zero(s, with_rank(s, is_own, ged_input(node, 2)->type.rank), inputs[2]);
  return ged_emit(s->b, node->op, inputs, 3, node->attrs);
}

/* The rows of other ranks' experts are in no group here. */
static ged_value_t *multiply_groups(ged_partitioner_t *s, const ged_node_t *node,
                                    ged_value_t **inputs, int64_t share) {
  inputs[GED_GROUPED_GROUP] = ged_locate_indices(s, inputs[GED_GROUPED_GROUP], share).local;
  return ged_emit(s->b, node->op, inputs, 3, &GED_INT(share));
}

enum { LOSS, LOG_SUM };

/* Each row's loss and log-sum-exp over this rank's classes alone, as [2, 1, rows]. The loss counts
 * only where the label is one of them. A label that is no class at all still fails the run. */
static ged_value_t *own_losses(ged_partitioner_t *s, ged_value_t *logits, ged_value_t *labels,
                               ged_value_t *ignored, int64_t share) {
  enum { SKIPPED = INT32_MIN };
  ged_builder_t *b = s->b;
  ged_located_t located = ged_locate_indices(s, labels, share);
  ged_value_t *skipped = like(s, labels, SKIPPED);
  ged_value_t *label = ged_emit_select(b, within(s, labels, 0, share * s->ranks), skipped, labels);
  label = ged_emit_select(b, ignored, skipped,
                          ged_emit_select(b, located.is_own, located.local, label));
  ged_value_t *own =
      ged_emit(b, GED_OP_CROSS_ENTROPY, (ged_value_t *[]){logits, label}, 2, &GED_INT(SKIPPED));
  if (!own) return NULL;
  /* A share that is all -inf, as masked classes are, would give NaN. */
  ged_dim_t shape[] = {1, 1, own->type.dims[0]};
  ged_value_t *most = ged_emit_reduce(b, GED_OP_REDUCE_MAX, logits, 1U << 1), *rows[2];
  ged_value_t *masked = with(s, GED_OP_EQUAL, ged_emit_reshape(b, most, shape, 3), -INFINITY);
  for (int i = LOSS; i <= LOG_SUM; i++)
    rows[i] = ged_emit_select(b, masked, like(s, own, i == LOSS ? INFINITY : -INFINITY),
                              ged_emit_reshape(b, own + i, shape, 3));
  return ged_emit(b, GED_OP_CONCAT, rows, 2, &GED_INT(0));
}

/* The ranks exchange two numbers for each row, and never a logit. */
static void cross_entropy(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **inputs,
                          int64_t share, ged_value_t **out) {
  ged_builder_t *b = s->b;
  ged_value_t *labels = ged_emit_cast(b, inputs[1], GED_I64);
  ged_value_t *ignored = binary(s, GED_OP_EQUAL, labels, ged_emit_ints(b, node->attrs->ints, 1));
  ged_value_t *all = ged_emit_gather_rows(b, own_losses(s, inputs[0], labels, ignored, share),
                                          s->ranks, s->ranks, &s->propagation->group);
  all = ged_emit_cast(b, all, ged_widened_dtype(node->outputs->type.dtype));
  ged_value_t *losses = ged_emit_slice(b, all, 0, LOSS, 1, 1),
              *log_sums = ged_emit_slice(b, all, 0, LOG_SUM, 1, 1);
  ged_value_t *most = ged_emit_reduce(b, GED_OP_REDUCE_MAX, log_sums, 1U << 1);
  ged_value_t *below = binary(s, GED_OP_SUB, log_sums, most);
  ged_value_t *rest = ged_emit_unary(
      b, GED_OP_LOG,
      ged_emit_reduce(b, GED_OP_REDUCE_SUM, ged_emit_unary(b, GED_OP_EXP, below), 1U << 1));
  ged_value_t *starts =
      with(s, GED_OP_MUL, with_rank(s, ged_emit_iota(b, s->ranks), 2), (double)share);
  ged_value_t *counts =
      binary(s, GED_OP_AND, within(s, binary(s, GED_OP_SUB, labels, starts), 0, share),
             ged_emit_unary(b, GED_OP_NOT, ignored));
  losses = or_zero(s, counts, binary(s, GED_OP_ADD, losses, binary(s, GED_OP_SUB, rest, below)));
  out[LOSS] = ged_emit_reduce(b, GED_OP_REDUCE_SUM, losses, 1U << 1);
  out[LOG_SUM] = binary(s, GED_OP_ADD, most, rest);
  const ged_type_t *type = &node->outputs->type;
  for (int i = LOSS; i <= LOG_SUM; i++)
    out[i] = ged_emit_cast(b, ged_emit_reshape(b, out[i], type->dims, 1), type->dtype);
}

void ged_partition_indexing(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out) {
  const ged_sharding_t *split = s->propagation->nodes[node->id].input_shardings;
  ged_value_t *inputs[GED_MAX_INPUTS] = {0};
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = ged_resharded_input(s, node, i);
  switch (ged_ops[node->op].sharding->combine) {
  case GED_COMBINE_LOOKUP: *out = look_up(s, node, inputs, split); break;
  case GED_COMBINE_SCATTER: *out = add_to_rows(s, node, inputs, split->inner); break;
  case GED_COMBINE_CLASSES: cross_entropy(s, node, inputs, split->inner, out); break;
  default: *out = multiply_groups(s, node, inputs, split->inner);
  }
}

/* The number of this rank's head, among that many, as a vector of one. */
static ged_value_t *own_head(ged_partitioner_t *s, int64_t heads) {
  int64_t *table = GED_NEW(s->scratch, int64_t, s->ranks);
  for (int64_t rank = 0; rank < s->ranks; rank++) table[rank] = rank * heads / s->ranks;
  ged_value_t *inputs[] = {ged_emit_ints(s->b, table, (size_t)s->ranks),
                           with_rank(s, ged_own_rank(s), 1)};
  return ged_emit(s->b, GED_OP_GATHER, inputs, 2, &GED_INT(0));
}

/* A gradient of keys or values has zeros in the other heads, and is summed over the ranks. */
void ged_partition_shared_head(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out) {
  enum { HEADS = 1 };
  const ged_sharding_t *wanted = s->propagation->nodes[node->id].input_shardings;
  ged_value_t *inputs[GED_MAX_INPUTS] = {0};
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = ged_resharded_input(s, node, i);
  for (int i = GED_ATTENTION_K; i <= GED_ATTENTION_V; i++) {
    if (wanted[i].kind == GED_SPLIT) continue;
    ged_value_t *head = own_head(s, ged_input(node, i)->type.dims[HEADS]);
    inputs[i] =
        ged_emit(s->b, GED_OP_GATHER, (ged_value_t *[]){inputs[i], head}, 2, &GED_INT(HEADS));
  }
  ged_value_t *first = ged_emit(s->b, node->op, inputs, node->input_count, node->attrs);
  for (uint32_t i = 0; first && i < node->output_count; i++) {
    out[i] = first + i;
    if (ged_sharding_of(s, &node->outputs[i])->kind == GED_SPLIT) continue;
    int64_t heads = node->outputs[i].type.dims[HEADS];
    ged_value_t *is_own = binary(s, GED_OP_EQUAL, ged_emit_iota(s->b, heads), own_head(s, heads));
    out[i] = or_zero(s, with_rank(s, is_own, 3), out[i]);
  }
}
