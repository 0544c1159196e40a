/* Resharding among ranks that have equal shares. A partial sum becomes split by a reduce-scatter.
 * One split becomes another by an all-to-all, and so do the rows that experts have computed. Each
 * moves a fraction of the bytes that making the value whole would. */
#include "passes/distribute/spmd/partitioner.h"

static ged_value_t *collective(ged_partitioner_t *s, ged_opcode_t op, ged_value_t *x) {
  return ged_emit_collective(s->b, op, x, &s->propagation->group);
}

static ged_value_t *reshape_as(ged_partitioner_t *s, ged_value_t *x, ged_type_t type) {
  return ged_emit_reshape(s->b, x, type.dims, (size_t)type.rank);
}

/* How many elements lie before and after the shared factor, in row-major order. */
static ged_dim_t before(const ged_partitioner_t *s, const ged_type_t *type,
                        const ged_sharding_t *split) {
  return ged_dim_mul(s->dims, ged_dim_product(s->dims, type->dims, split->axis), split->outer);
}

static ged_dim_t after(const ged_partitioner_t *s, const ged_type_t *type,
                       const ged_sharding_t *split) {
  int next = split->axis + 1;
  return ged_dim_mul(s->dims, split->inner,
                     ged_dim_product(s->dims, type->dims + next, type->rank - next));
}

/* Reads x as [outer, middle, inner], and gives [middle, outer * inner]. */
static ged_value_t *middle_first(ged_partitioner_t *s, ged_value_t *x, ged_dim_t outer,
                                 ged_dim_t middle, ged_dim_t inner) {
  x = ged_emit_reshape(s->b, x, (ged_dim_t[]){outer, middle, inner}, 3);
  x = ged_emit_with(s->b, GED_OP_TRANSPOSE, x, GED_INTS(((int64_t[]){1, 0, 2}), 3));
  return ged_emit_reshape(s->b, x, (ged_dim_t[]){middle, ged_dim_mul(s->dims, outer, inner)}, 2);
}

/* A tensor of the whole shape, with a row for each rank's share. */
static ged_value_t *by_rank(ged_partitioner_t *s, ged_value_t *x, const ged_sharding_t *split) {
  if (!x) return NULL;
  return middle_first(s, x, before(s, &x->type, split), s->ranks, after(s, &x->type, split));
}

/* Whether a value only adds up terms that were computed in bf16. */
static bool adds_bfloat16(const ged_value_t *x, int depth) {
  const ged_node_t *node = x->producer;
  if (node->op == GED_OP_CAST) return ged_input(node, 0)->type.dtype == GED_BF16;
  bool adds = depth > 0 && (node->op == GED_OP_ADD || ged_ops[node->op].view);
  for (uint32_t i = 0; adds && i < node->input_count; i++)
    adds = adds_bfloat16(ged_input(node, i), depth - 1);
  return adds;
}

/* This rank's term of a sum over ranks. What was widened only to be added up, as the gradients of
 * q, k and v are, travels in bf16 as each would have. */
static ged_value_t *term_to_send(ged_partitioner_t *s, ged_value_t *own) {
  enum { MAX_DEPTH = 8 };
  bool narrows = own && s->propagation->even_ranks && adds_bfloat16(own, MAX_DEPTH);
  return narrows ? ged_emit_cast(s->b, own, GED_BF16) : own;
}

enum { MAX_PRODUCTS = 8 };

typedef struct {
  const ged_node_t *nodes[MAX_PRODUCTS];
  int count;
} products_t;

/* Whether a value is a sum of matrix products of one type, which nothing else reads. Lists them. */
static bool list_products(const ged_value_t *x, int depth, products_t *out) {
  const ged_node_t *node = x->producer;
  if (x->use_count > 1 || ged_node_pinned(node) || depth > 4 * MAX_PRODUCTS) return false;
  if (node->op == GED_OP_MATMUL) {
    if (x->type.rank != 2 || out->count == MAX_PRODUCTS) return false;
    out->nodes[out->count++] = node;
    return ged_same_type(&x->type, &(*out->nodes)->outputs->type);
  }
  bool passes = node->op == GED_OP_RESHAPE ||
                (node->op == GED_OP_CAST && ged_input(node, 0)->type.dtype == GED_BF16) ||
                (node->op == GED_OP_ADD &&
                 ged_same_type(&ged_input(node, 0)->type, &ged_input(node, 1)->type));
  for (uint32_t i = 0; passes && i < node->input_count; i++)
    passes = list_products(ged_input(node, i), depth + 1, out);
  return passes;
}

/* This rank's term of a reduce-scatter, with a row for each rank. The term has the whole's size,
 * and a product's first factor only a share of it. So products are made anew from reordered
 * factors, and each adds to the one before as it is written. */
static ged_value_t *term_by_rank(ged_partitioner_t *s, ged_value_t *own,
                                 const ged_sharding_t *split) {
  products_t products = {0};
  ged_dim_t run;
  if (!own || !list_products(own, 0, &products) ||
      !ged_dim_divides(s->dims, after(s, &own->type, split),
                       (*products.nodes)->outputs->type.dims[1], &run))
    return by_rank(s, term_to_send(s, own), split);
  ged_dim_t outer = before(s, &own->type, split);
  ged_value_t *sum = NULL;
  for (int i = 0; i < products.count; i++) {
    ged_value_t *x = ged_input(products.nodes[i], 0);
    ged_value_t *rows =
        middle_first(s, x, outer, s->ranks, ged_dim_mul(s->dims, run, x->type.dims[1]));
    ged_value_t *product = ged_emit_binary(s->b, GED_OP_MATMUL, reshape_as(s, rows, x->type),
                                           ged_input(products.nodes[i], 1));
    if (product) product->producer->origin = products.nodes[i]->origin;
    sum = i ? ged_emit_binary(s->b, GED_OP_ADD, product, sum) : product;
  }
  ged_dim_t shape[] = {s->ranks, ged_dim_mul(s->dims, outer, after(s, &own->type, split))};
  return ged_emit_reshape(s->b, sum, shape, 2);
}

/* A routed value, with zeros in the rows of other ranks' experts. A row of no expert is the same on
 * all ranks, and counts on the first or the last. */
static ged_value_t *own_rows(ged_partitioner_t *s, const ged_value_t *value) {
  ged_builder_t *b = s->b;
  const ged_sharding_t *routed = ged_sharding_of(s, value);
  ged_dtype_t dtype = routed->experts->type.dtype;
  ged_value_t *expert = ged_reshard(s, routed->experts, &(ged_sharding_t){GED_WHOLE});
  expert = ged_emit_binary(b, GED_OP_MAX, expert, ged_emit_scalar(b, dtype, 0));
  expert = ged_emit_binary(b, GED_OP_MIN, expert,
                           ged_emit_scalar(b, dtype, (double)(routed->inner * s->ranks - 1)));
  ged_type_t column = value->type;
  for (int axis = 1; axis < column.rank; axis++) column.dims[axis] = 1;
  ged_value_t *is_own = ged_locate_indices(s, reshape_as(s, expert, column), routed->inner).is_own;
  return ged_emit_select(b, is_own, s->locals[value->id].own,
                         ged_emit_scalar(b, value->type.dtype, 0));
}

ged_value_t *ged_sum_over_ranks(ged_partitioner_t *s, const ged_value_t *value) {
  ged_value_t *term = ged_sharding_of(s, value)->kind == GED_ROUTED
                          ? own_rows(s, value)
                          : term_to_send(s, s->locals[value->id].own);
  return ged_emit_cast(s->b, collective(s, GED_OP_ALL_REDUCE, term), value->type.dtype);
}

/* Exchanges one split for another. The two shared factors must lie apart: the whole is then
 * [first, ranks, between, ranks, last]. */
static ged_value_t *trade_splits(ged_partitioner_t *s, const ged_value_t *value,
                                 const ged_sharding_t *to) {
  const ged_sharding_t *from = ged_sharding_of(s, value);
  const ged_type_t *type = &value->type;
  ged_dim_table_t *t = s->dims;
  ged_dim_t before_from = before(s, type, from), before_to = before(s, type, to), between;
  bool to_is_later = ged_dim_divides(t, before_to, ged_dim_mul(t, before_from, s->ranks), &between);
  if (!to_is_later &&
      !ged_dim_divides(t, before_from, ged_dim_mul(t, before_to, s->ranks), &between))
    return NULL;
  ged_dim_t first = to_is_later ? before_from : before_to,
            last = after(s, type, to_is_later ? to : from);
  ged_dim_t outer[] = {first, ged_dim_mul(t, first, between)},
            inner[] = {ged_dim_mul(t, between, last), last};
  ged_value_t *rows =
      middle_first(s, s->locals[value->id].own, outer[to_is_later], s->ranks, inner[to_is_later]);
  rows = collective(s, GED_OP_ALL_TO_ALL, rows);
  return middle_first(s, rows, s->ranks, outer[!to_is_later], inner[!to_is_later]);
}

ged_value_t *ged_reshard_evenly(ged_partitioner_t *s, const ged_value_t *value,
                                const ged_sharding_t *wanted) {
  ged_value_t *share;
  switch (ged_sharding_of(s, value)->kind) {
  case GED_PARTIAL_SUM:
    share = collective(s, GED_OP_REDUCE_SCATTER, term_by_rank(s, s->locals[value->id].own, wanted));
    break;
  case GED_ROUTED:
    share = collective(s, GED_OP_ALL_TO_ALL, by_rank(s, own_rows(s, value), wanted));
    share = ged_emit_reduce(s->b, GED_OP_REDUCE_SUM, share, 1);
    break;
  case GED_SPLIT: share = trade_splits(s, value, wanted); break;
  default: return NULL;
  }
  if (!share) return NULL;
  share = reshape_as(s, share, ged_local_type(s, &value->type, wanted));
  return ged_emit_cast(s->b, share, value->type.dtype);
}
