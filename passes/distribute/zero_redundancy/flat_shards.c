/* Emits the conversions between a whole tensor and flat shards of it: padding to a multiple of the
 * replicas, taking one's own shard, reduce-scatter, all-gather, and a sum that leaves out the
 * padding. */
#include "core/ir/sizes.h"
#include "passes/distribute/zero_redundancy/sharder.h"

static int64_t shard_size(int64_t count, const ged_replicas_t *replicas) {
  return ged_round_up(count, replicas->count) / replicas->count;
}

ged_value_t *ged_emit_shard_variable(ged_builder_t *b, const ged_node_t *whole,
                                     const ged_replicas_t *replicas) {
  const ged_type_t *type = &whole->outputs->type;
  ged_type_t shard = {type->dtype, 1, {shard_size(ged_type_elements(type), replicas)}};
  ged_map_t *variables = &b->graph->variables;
  if (ged_map_get(variables, whole->origin.name) == whole)
    ged_map_put(variables, &b->graph->arena, whole->origin.name, NULL);
  return ged_emit_variable(b, whole->origin.name, &shard);
}

/* A row for each replica. */
static ged_value_t *as_shards(ged_builder_t *b, ged_value_t *x, const ged_replicas_t *replicas) {
  if (!x) return NULL;
  int64_t count = ged_type_elements(&x->type), size = shard_size(count, replicas);
  if (count % replicas->count) {
    ged_value_t *zero = ged_emit_scalar(b, x->type.dtype, 0);
    ged_value_t *inputs[] = {ged_emit_reshape(b, x, &count, 1), zero};
    x = ged_emit(b, GED_OP_PAD, inputs, 2,
                 (ged_attr_t[]){GED_INT(0), GED_INT(size * replicas->count - count)});
  }
  return ged_emit_reshape(b, x, (ged_dim_t[]){replicas->count, size}, 2);
}

ged_value_t *ged_emit_own_shard(ged_builder_t *b, ged_value_t *whole,
                                const ged_replicas_t *replicas) {
  ged_value_t *shards = as_shards(b, whole, replicas);
  return ged_emit(b, GED_OP_GATHER, (ged_value_t *[]){shards, ged_emit_rank(b, &replicas->group)},
                  2, &GED_INT(0));
}

ged_value_t *ged_emit_reduce_scatter(ged_builder_t *b, ged_value_t *term,
                                     const ged_replicas_t *replicas) {
  return ged_emit_collective(b, GED_OP_REDUCE_SCATTER, as_shards(b, term, replicas),
                             &replicas->group);
}

static ged_value_t *sum(ged_builder_t *b, ged_value_t *vector) {
  return ged_emit_with(b, GED_OP_REDUCE_SUM, vector, GED_INT(0));
}

/* The last `tail` elements of a shard, with zeros for padding. */
static ged_value_t *masked_tail(ged_builder_t *b, ged_value_t *shard, int64_t count, int64_t tail,
                                const ged_replicas_t *replicas) {
  int64_t size = shard->type.dims[0], head = size - tail;
  ged_value_t *rank = ged_emit_rank(b, &replicas->group);
  ged_value_t *start = ged_emit_binary(b, GED_OP_MUL, rank, ged_emit_ints(b, &size, 1));
  ged_value_t *places = ged_emit_binary(b, GED_OP_ADD, start, ged_emit_iota(b, tail));
  ged_value_t *end = ged_emit_ints(b, &(int64_t){count - head}, 1);
  ged_value_t *within = ged_emit_binary(b, GED_OP_LESS, places, end);
  ged_value_t *zero = ged_emit_scalar(b, shard->type.dtype, 0);
  return ged_emit_select(b, within, ged_emit_slice(b, shard, 0, head, 1, tail), zero);
}

/* There is less padding than there are replicas, so the mask is short. */
static ged_value_t *own_sum(ged_builder_t *b, ged_value_t *shard, int64_t count,
                            const ged_replicas_t *replicas) {
  int64_t size = shard->type.dims[0], padding = size * replicas->count - count;
  if (padding == 0) return sum(b, shard);
  if (padding >= size) return sum(b, masked_tail(b, shard, count, size, replicas));
  ged_value_t *head = sum(b, ged_emit_slice(b, shard, 0, 0, 1, size - padding));
  return ged_emit_binary(b, GED_OP_ADD, head,
                         sum(b, masked_tail(b, shard, count, padding, replicas)));
}

ged_value_t *ged_emit_sum_of_shards(ged_builder_t *b, ged_value_t *shard, int64_t count,
                                    const ged_replicas_t *replicas) {
  if (!shard) return NULL;
  if (ged_dtype_size(shard->type.dtype) < sizeof(float)) shard = ged_emit_cast(b, shard, GED_F32);
  return shard ? ged_emit_collective(b, GED_OP_ALL_REDUCE, own_sum(b, shard, count, replicas),
                                     &replicas->group)
               : NULL;
}

ged_value_t *ged_emit_gather_operand(ged_builder_t *b, ged_value_t *shard) {
  return shard ? ged_emit_reshape(b, shard, (ged_dim_t[]){1, 1, shard->type.dims[0]}, 3) : NULL;
}

ged_value_t *ged_emit_all_gather(ged_builder_t *b, ged_value_t *gather_operand,
                                 const ged_type_t *shape, const ged_replicas_t *replicas) {
  ged_value_t *all =
      ged_emit_gather_rows(b, gather_operand, replicas->count, replicas->count, &replicas->group);
  if (!all) return NULL;
  int64_t count = ged_type_elements(shape), padded = ged_type_elements(&all->type);
  if (padded > count) all = ged_emit_slice(b, ged_emit_reshape(b, all, &padded, 1), 0, 0, 1, count);
  return ged_emit_reshape(b, all, shape->dims, (size_t)shape->rank);
}
