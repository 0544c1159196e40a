/* Partitions ops that reduce the split axis, such as a mean over the batch. Each rank reduces its
 * own rows, and the op's sharding rule says how those results combine. A rank may have no rows, and
 * then adds nothing. */
#include "passes/distribute/spmd/partitioner.h"

static ged_value_t *number(ged_partitioner_t *s, ged_dim_t value, ged_dtype_t dtype) {
  return ged_emit_cast(s->b, ged_emit_reshape(s->b, ged_emit_extents(s->b, &value, 1), NULL, 0),
                       dtype);
}

static ged_value_t *binary(ged_partitioner_t *s, ged_opcode_t op, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(s->b, op, x, y);
}

static ged_value_t *apply(ged_partitioner_t *s, const ged_node_t *node,
                          ged_value_t *const *inputs) {
  return ged_emit(s->b, node->op, inputs, node->input_count, node->attrs);
}

/* The rank's sum over the count of all ranks. */
static ged_value_t *split_mean(ged_partitioner_t *s, const ged_node_t *node, ged_value_t *x) {
  ged_dtype_t dtype = node->outputs->type.dtype, wide = dtype == GED_F64 ? GED_F64 : GED_F32;
  ged_dim_t count = 1;
  for (int i = 0; i < node->attrs[0].count; i++)
    count = ged_dim_mul(s->dims, count, ged_input(node, 0)->type.dims[node->attrs[0].ints[i]]);
  ged_value_t *sum =
      ged_emit_with(s->b, GED_OP_REDUCE_SUM, ged_emit_cast(s->b, x, wide), node->attrs[0]);
  return ged_emit_cast(s->b, binary(s, GED_OP_DIV, sum, number(s, count, wide)), dtype);
}

/* Each rank's result becomes a row, and the rows are reduced. */
static ged_value_t *reduce_again(ged_partitioner_t *s, const ged_node_t *node, ged_value_t *own,
                                 int axis) {
  ged_value_t *rows = ged_gather_shares(s, own, &(ged_sharding_t){GED_SPLIT, axis, 1, s->ranks, 1});
  return ged_emit_with(s->b, node->op, rows, GED_INT(axis));
}

/* An f64 statistic times the rank's fraction of the rows. That of no rows is NaN, and counts as 0.
 */
static ged_value_t *weighted(ged_partitioner_t *s, ged_value_t *own, ged_dim_t extent) {
  ged_dim_t rows = ged_rows_count(s->dims, ged_own_share(s, extent));
  ged_value_t *fraction =
      binary(s, GED_OP_DIV, number(s, rows, GED_F64), number(s, extent, GED_F64));
  ged_value_t *counts =
      number(s, ged_dim_select(s->dims, ged_dim_less(s->dims, 0, extent), rows, 1), GED_BOOL);
  return ged_emit_select(s->b, counts, binary(s, GED_OP_MUL, own, fraction), number(s, 0, GED_F64));
}

ged_value_t *ged_average_statistic(ged_partitioner_t *s, ged_value_t *own, ged_dim_t extent) {
  if (!own) return NULL;
  ged_value_t *part = weighted(s, ged_emit_cast(s->b, own, GED_F64), extent);
  return ged_emit_cast(s->b,
                       ged_emit_collective(s->b, GED_OP_ALL_REDUCE, part, &s->propagation->group),
                       own->type.dtype);
}

enum { MEAN_A, MEAN_B, COVARIANCE, STATISTICS };

/* The means of a, b and a * b add up over ranks, in one collective. In f64, taking the product of
 * the first two from the last loses nothing that narrower statistics held. */
static void merge_by_moments(ged_partitioner_t *s, ged_value_t **x, const ged_sharding_t *split) {
  for (int i = 0; i < STATISTICS; i++) x[i] = ged_emit_cast(s->b, x[i], GED_F64);
  x[COVARIANCE] = binary(s, GED_OP_ADD, x[COVARIANCE], binary(s, GED_OP_MUL, x[MEAN_A], x[MEAN_B]));
  ged_value_t *joined = ged_emit(s->b, GED_OP_CONCAT, x, STATISTICS, &GED_INT(split->axis));
  joined = ged_average_statistic(s, joined, split->extent);
  for (int i = 0; i < STATISTICS; i++) x[i] = ged_emit_slice(s->b, joined, split->axis, i, 1, 1);
  x[COVARIANCE] = binary(s, GED_OP_SUB, x[COVARIANCE], binary(s, GED_OP_MUL, x[MEAN_A], x[MEAN_B]));
}

/* In f64 there are no digits to spare, so the means come first, and then the deviations from
 * them. */
static void merge_by_deviations(ged_partitioner_t *s, ged_value_t **x,
                                const ged_sharding_t *split) {
  ged_value_t *deviations[2];
  for (int i = MEAN_A; i <= MEAN_B; i++) {
    ged_value_t *own = x[i];
    x[i] = ged_average_statistic(s, own, split->extent);
    deviations[i] = binary(s, GED_OP_SUB, own, x[i]);
  }
  ged_value_t *between = binary(s, GED_OP_MUL, deviations[MEAN_A], deviations[MEAN_B]);
  x[COVARIANCE] =
      ged_average_statistic(s, binary(s, GED_OP_ADD, x[COVARIANCE], between), split->extent);
}

static void split_covariance(ged_partitioner_t *s, const ged_node_t *node, ged_value_t *own,
                             const ged_sharding_t *split, ged_value_t **out) {
  ged_dtype_t dtype = node->outputs->type.dtype;
  for (int i = 0; i < STATISTICS; i++) out[i] = own ? own + i : NULL;
  (dtype == GED_F64 ? merge_by_deviations : merge_by_moments)(s, out, split);
  if (ged_input(node, 0) == ged_input(node, 1)) /* Rounding must not take a variance below 0. */
    out[COVARIANCE] = ged_emit_unary(s->b, GED_OP_RELU, out[COVARIANCE]);
  for (int i = 0; i < STATISTICS; i++) out[i] = ged_emit_cast(s->b, out[i], dtype);
}

static bool is_zero(const ged_value_t *value) {
  while (ged_ops[value->producer->op].view) value = ged_input(value->producer, 0);
  for (int64_t i = 0; value->data && i < ged_type_elements(&value->type); i++)
    if (ged_get_real(value->type.dtype, value->data, i) != 0) return false;
  return value->data;
}

/* What is added to must count once, so all ranks and micro-batches but the first add to zeros. */
static ged_value_t *on_first_rank(ged_partitioner_t *s, const ged_value_t *value,
                                  ged_value_t *whole) {
  if (is_zero(value)) return whole;
  ged_value_t *later = ged_own_rank(s);
  if (s->offset) later = binary(s, GED_OP_ADD, later, s->offset);
  return ged_emit_select(s->b, ged_emit_cast(s->b, later, GED_BOOL),
                         number(s, 0, value->type.dtype), whole);
}

void ged_partition_reduction(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **out) {
  const ged_sharding_t *split = s->propagation->nodes[node->id].input_shardings;
  ged_value_t *inputs[GED_MAX_INPUTS] = {0};
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = ged_resharded_input(s, node, i);
  switch (ged_ops[node->op].sharding->combine) {
  case GED_COMBINE_MEAN: *out = split_mean(s, node, *inputs); return;
  case GED_COMBINE_AGAIN: *out = reduce_again(s, node, apply(s, node, inputs), split->axis); return;
  case GED_COMBINE_COVARIANCE:
    split_covariance(s, node, apply(s, node, inputs), split, out);
    return;
  case GED_COMBINE_SCATTER: *inputs = on_first_rank(s, ged_input(node, 0), *inputs); break;
  default: break;
  }
  *out = apply(s, node, inputs);
}
