/* Resharding: converts a value from the sharding in which the ranks hold it to the one that a
 * reader needs. Split becomes whole by an all-gather, a partial sum by an all-reduce, and whole
 * becomes split by a local slice. Rows next to a rank's share come by a halo exchange. Results are
 * kept, so that several readers share one collective. */
#include "passes/distribute/spmd/partitioner.h"

static ged_value_t *reshape_as(ged_partitioner_t *s, ged_value_t *x, const ged_type_t *type) {
  return ged_emit_reshape(s->b, x, type->dims, (size_t)type->rank);
}

static ged_type_t with_rows(const ged_partitioner_t *s, ged_type_t type,
                            const ged_sharding_t *split, ged_dim_t rows) {
  type.dims[split->axis] =
      ged_dim_product(s->dims, (ged_dim_t[]){split->outer, rows, split->inner}, 3);
  return type;
}

ged_type_t ged_local_type(const ged_partitioner_t *s, const ged_type_t *whole,
                          const ged_sharding_t *sharding) {
  if (sharding->kind != GED_SPLIT) return *whole;
  return with_rows(s, *whole, sharding,
                   ged_rows_count(s->dims, ged_own_share(s, sharding->extent)));
}

/* As [all before the rows, the rows, all after them]. */
static ged_value_t *as_rows(ged_partitioner_t *s, ged_value_t *x, const ged_sharding_t *split,
                            ged_dim_t rows) {
  if (!x) return NULL;
  ged_type_t type = x->type;
  type.dims[split->axis] = split->outer;
  ged_dim_t before = ged_dim_product(s->dims, type.dims, split->axis + 1);
  type.dims[split->axis] = split->inner;
  ged_dim_t after = ged_dim_product(s->dims, type.dims + split->axis, type.rank - split->axis);
  return ged_emit_reshape(s->b, x, (ged_dim_t[]){before, rows, after}, 3);
}

/* Moves axis 1 to the end, or back from there. */
static ged_value_t *move_channels(ged_partitioner_t *s, ged_value_t *x, bool last) {
  if (!x) return NULL;
  int rank = x->type.rank;
  int64_t perm[GED_MAX_RANK] = {0};
  for (int axis = 1; axis < rank; axis++)
    perm[axis] = 1 + (last ? axis : axis + rank - 3) % (rank - 1);
  return ged_emit_with(s->b, GED_OP_TRANSPOSE, x, GED_INTS(perm, rank));
}

/* Applies AllGather or Halo. An image travels channels-last, which is how it lies, unless the
 * result is to lie `in_order`. */
static ged_value_t *exchange(ged_partitioner_t *s, ged_opcode_t op, ged_value_t *part,
                             ged_sharding_t split, const ged_attr_t *attrs, bool in_order) {
  bool image = s->propagation->halos && split.axis >= 2 && !in_order;
  if (image) part = move_channels(s, part, true), split.axis--;
  ged_value_t *rows =
      as_rows(s, part, &split, ged_rows_count(s->dims, ged_own_share(s, split.extent)));
  rows = ged_emit(s->b, op, &rows, 1, attrs);
  if (!rows) return NULL;
  ged_type_t type = with_rows(s, part->type, &split, rows->type.dims[1]);
  rows = reshape_as(s, rows, &type);
  return image ? move_channels(s, rows, false) : rows;
}

static ged_value_t *gather(ged_partitioner_t *s, ged_value_t *part, const ged_sharding_t *split,
                           bool in_order) {
  return exchange(s, GED_OP_ALL_GATHER, part, *split,
                  (ged_attr_t[]){GED_INT(s->ranks), GED_INT(split->extent),
                                 ged_rank_group_attr(&s->propagation->group)},
                  in_order);
}

ged_value_t *ged_gather_shares(ged_partitioner_t *s, ged_value_t *part,
                               const ged_sharding_t *split) {
  return gather(s, part, split, false);
}

/* A graph for one device may still be one rank of a group, which shares no batch. */
ged_value_t *ged_own_rank(ged_partitioner_t *s) {
  return s->ranks > 1 ? ged_emit_rank(s->b, &s->propagation->group)
                      : ged_emit_scalar(s->b, GED_I64, 0);
}

ged_value_t *ged_share_start(ged_partitioner_t *s, ged_dim_t extent) {
  ged_builder_t *b = s->b;
  ged_dim_t first = ged_own_share(s, extent).first;
  if (s->mode != GED_FOR_ALIKE_RANKS)
    return ged_emit_reshape(b, ged_emit_extents(b, &first, 1), NULL, 0);
  /* Alike ranks' starts are evenly spaced. */
  int64_t each = ged_rows_count(NULL, ged_shared_rows(NULL, extent, s->ranks, s->rank));
  ged_value_t *rank = ged_own_rank(s);
  ged_value_t *spaced =
      ged_emit_binary(b, GED_OP_MUL, rank, ged_emit_scalar(b, GED_I64, (double)each));
  if (s->offset) spaced = ged_emit_binary(b, GED_OP_ADD, spaced, s->offset);
  return ged_emit_binary(b, GED_OP_ADD, spaced,
                         ged_emit_scalar(b, GED_I64, (double)(first - each * s->rank)));
}

static ged_value_t *take_rows(ged_partitioner_t *s, ged_value_t *x, int axis, ged_dim_t extent) {
  ged_rows_t share = ged_own_share(s, extent);
  ged_dim_t count = ged_rows_count(s->dims, share);
  if (s->mode != GED_FOR_ALIKE_RANKS) return ged_emit_slice(s->b, x, axis, share.first, 1, count);
  ged_value_t *steps = ged_emit_iota(s->b, count);
  ged_value_t *indices = ged_emit_binary(s->b, GED_OP_ADD, steps, ged_share_start(s, extent));
  return ged_emit(s->b, GED_OP_GATHER, (ged_value_t *[]){x, indices}, 2, &GED_INT(axis));
}

ged_value_t *ged_take_share(ged_partitioner_t *s, ged_value_t *whole, const ged_sharding_t *split) {
  if (!whole) return NULL;
  if (split->outer == 1 && split->inner == 1)
    return take_rows(s, whole, split->axis, split->extent);
  ged_type_t type = ged_local_type(s, &whole->type, split);
  return reshape_as(s, take_rows(s, as_rows(s, whole, split, split->extent), 1, split->extent),
                    &type);
}

/* Whether every rank has the rows that it needs, as under most 1x1 windows. */
static bool needs_no_exchange(const ged_halo_t *halo) {
  bool own = ged_dim_known(halo->extent) && ged_dim_known(halo->target);
  for (int64_t rank = 0; own && rank < halo->ranks; rank++) {
    ged_rows_t has = ged_shared_rows(NULL, halo->extent, halo->ranks, rank);
    ged_rows_t needs = ged_halo_rows(NULL, halo, rank);
    own = has.first <= needs.first && needs.end <= has.end;
  }
  return own;
}

ged_band_t ged_fetch_band(ged_partitioner_t *s, ged_value_t *part, const ged_sharding_t *split,
                          ged_dim_t target, ged_reach_t reach) {
  reach.end_shift += reach.divisor * (split->inner - 1); /* In whole groups of rows. */
  reach.divisor *= split->inner;
  ged_halo_t halo = {split->extent, target, reach, s->ranks};
  ged_rows_t rows = ged_own_share(s, split->extent);
  if (!needs_no_exchange(&halo)) {
    rows = ged_halo_rows(s->dims, &halo, s->rank);
    int64_t line[] = {reach.scale, reach.first_shift, reach.end_shift, reach.divisor};
    ged_attr_t attrs[] = {GED_INT(s->ranks),
                          GED_INT(split->extent),
                          GED_INT(target),
                          GED_INTS(line, 4),
                          GED_INT(ged_rows_count(s->dims, rows)),
                          ged_rank_group_attr(&s->propagation->group)};
    part = exchange(s, GED_OP_HALO, part, *split, attrs, false);
  }
  return (ged_band_t){part,
                      split->axis,
                      {ged_dim_mul(s->dims, rows.first, split->inner),
                       ged_dim_mul(s->dims, rows.end, split->inner)}};
}

ged_band_t ged_narrow_band(ged_partitioner_t *s, ged_band_t band, ged_rows_t rows) {
  ged_dim_table_t *t = s->dims;
  rows.first = ged_dim_min(t, ged_dim_max(t, rows.first, band.rows.first), band.rows.end);
  rows.end = ged_dim_max(t, ged_dim_min(t, rows.end, band.rows.end), rows.first);
  band.value =
      ged_emit_slice(s->b, band.value, band.axis, ged_dim_sub(t, rows.first, band.rows.first), 1,
                     ged_rows_count(t, rows));
  band.rows = rows;
  return band;
}

/* Two splits of an image's height differ where one is of upsampled rows. */
static bool is_regrouping(const ged_partitioner_t *s, const ged_sharding_t *from,
                          const ged_sharding_t *to) {
  return s->propagation->halos && from->kind == GED_SPLIT && from->axis == to->axis &&
         from->outer == 1 && to->outer == 1 && ged_dim_known(from->inner) &&
         ged_dim_known(to->inner);
}

static ged_value_t *regroup(ged_partitioner_t *s, const ged_value_t *value,
                            const ged_sharding_t *wanted) {
  ged_reach_t reach = {wanted->inner, 0, 0, 1};
  ged_band_t band =
      ged_fetch_band(s, s->locals[value->id].own, ged_sharding_of(s, value), wanted->extent, reach);
  band = ged_narrow_band(s, band, ged_reached(s->dims, &reach, ged_own_share(s, wanted->extent)));
  ged_type_t type = ged_local_type(s, &value->type, wanted);
  return reshape_as(s, band.value, &type);
}

/* An output is gathered straight into its place. */
static bool is_output(const ged_value_t *value) {
  GED_EACH_USE (value, use)
    if (use->node->op == GED_OP_OUTPUT) return true;
  return false;
}

static ged_value_t *make_whole(ged_partitioner_t *s, const ged_value_t *value) {
  const ged_sharding_t *sharding = ged_sharding_of(s, value);
  ged_local_value_t *locals = &s->locals[value->id];
  if (locals->whole) return locals->whole;
  switch (sharding->kind) {
  case GED_SPLIT: locals->whole = gather(s, locals->own, sharding, is_output(value)); break;
  case GED_PARTIAL_SUM:
  case GED_ROUTED: locals->whole = ged_sum_over_ranks(s, value); break;
  case GED_LOCAL_STATISTIC:
    locals->whole = ged_average_statistic(s, locals->own, s->propagation->batch);
    break;
  default: locals->whole = locals->own;
  }
  if (locals->whole && locals->own && !locals->whole->name) locals->whole->name = locals->own->name;
  return locals->whole;
}

static ged_value_t *make_share(ged_partitioner_t *s, const ged_value_t *value,
                               const ged_sharding_t *wanted) {
  bool has_whole = s->locals[value->id].whole;
  if (!has_whole && is_regrouping(s, ged_sharding_of(s, value), wanted))
    return regroup(s, value, wanted);
  ged_value_t *share =
      !has_whole && s->propagation->even_ranks ? ged_reshard_evenly(s, value, wanted) : NULL;
  return share ? share : ged_take_share(s, make_whole(s, value), wanted);
}

ged_value_t *ged_reshard(ged_partitioner_t *s, const ged_value_t *value,
                         const ged_sharding_t *wanted) {
  const ged_sharding_t *sharding = ged_sharding_of(s, value);
  ged_local_value_t *locals = &s->locals[value->id];
  if (ged_same_sharding(sharding, wanted)) return locals->own;
  if (wanted->kind == GED_WHOLE || wanted->kind == GED_ROUTED) return make_whole(s, value);
  if (!locals->other || !ged_same_sharding(&locals->other_sharding, wanted))
    locals->other = make_share(s, value, wanted);
  locals->other_sharding = *wanted;
  return locals->other;
}

ged_value_t *ged_resharded_input(ged_partitioner_t *s, const ged_node_t *node, size_t input) {
  return ged_reshard(s, ged_input(node, input),
                     &s->propagation->nodes[node->id].input_shardings[input]);
}
