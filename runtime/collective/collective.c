#include "runtime/collective/collective.h"

#include <inttypes.h>

static bool is_row_major(const ged_tensor_t *tensor) {
  ged_layout_t layout = ged_tensor_layout(tensor);
  return ged_type_elements(&tensor->type) == 0 || ged_is_row_major(NULL, &tensor->type, &layout);
}

const ged_collective_t *ged_collective_describe(const ged_kernel_t *kernel, const char *node,
                                                ged_arena_t *arena) {
  ged_opcode_t op = kernel->operations->op;
  if (op != GED_OP_RANK && !ged_op_is(op, GED_COLLECTIVE)) return NULL;
  const ged_attr_t *attrs = kernel->operations->attrs;
  const ged_tensor_t *given = kernel->operands, *taken = given + kernel->input_count;
  ged_collective_t *c = GED_NEW(arena, ged_collective_t, 1);
  *c = (ged_collective_t){node,
                          op,
                          given->type,
                          taken->type,
                          is_row_major(given) && is_row_major(taken),
                          ged_rank_group_of(op, attrs)};
  if (op == GED_OP_HALO) c->halo = ged_halo_of(attrs);
  if (op == GED_OP_ALL_GATHER)
    c->halo = (ged_halo_t){attrs[GED_ROWS_EXTENT].ints[0], .ranks = attrs[GED_ROWS_RANKS].ints[0]};
  if (op == GED_OP_SEND_RECEIVE) {
    c->to = attrs[GED_SEND_TO].ints[0];
    c->from = attrs[GED_RECEIVE_FROM].ints[0];
  }
  return c;
}

ged_rank_group_t ged_group_among(const ged_rank_group_t *group, uint32_t replicas) {
  return ged_rank_group_size(group, replicas) == replicas ? (ged_rank_group_t){0} : *group;
}

ged_rows_t ged_rows_given(const ged_collective_t *collective, int64_t position) {
  return ged_shared_rows(NULL, collective->halo.extent, collective->halo.ranks, position);
}

ged_rows_t ged_rows_taken(const ged_collective_t *collective, int64_t position) {
  if (collective->op == GED_OP_HALO) return ged_halo_rows(NULL, &collective->halo, position);
  return (ged_rows_t){0, collective->halo.extent};
}

static ged_status_t check_size(int64_t planned, int64_t size) {
  if (planned == size) return GED_OK;
  return ged_invalid("it is for %" PRId64 " ranks, and there are %" PRId64, planned, size);
}

static ged_status_t check_rows(const ged_collective_t *c, int64_t size, int64_t position) {
  GED_TRY(check_size(c->halo.ranks, size));
  ged_rows_t given = ged_rows_given(c, position), taken = ged_rows_taken(c, position);
  if (c->given.dims[1] == given.end - given.first && c->taken.dims[1] == taken.end - taken.first &&
      taken.end <= c->halo.extent)
    return GED_OK;
  return ged_invalid("%s and %s are not replica %" PRId64 "'s share of %" PRId64 " rows",
                     GED_TYPE_TEXT(&c->given), GED_TYPE_TEXT(&c->taken), position, c->halo.extent);
}

static ged_status_t check_stage(int64_t stage, uint32_t stages) {
  if (stage >= 0 && stage < stages) return GED_OK;
  return ged_invalid("its peer is stage %" PRId64 ", and there are %" PRIu32, stage, stages);
}

ged_status_t ged_collective_check(const ged_collective_t *collective, uint32_t stages,
                                  uint32_t replicas, uint32_t rank) {
  if (!collective->row_major) return ged_invalid("its tensors must be row-major");
  ged_rank_group_t group = ged_collective_group(collective, replicas);
  if (!ged_rank_group_fits(&group, replicas))
    return ged_invalid("%" PRIu32 " ranks do not form whole groups of its kind", replicas);
  int64_t size = ged_rank_group_size(&group, replicas);
  switch (collective->op) {
  case GED_OP_ALL_GATHER:
  case GED_OP_HALO:
    return check_rows(collective, size, ged_rank_group_position(&group, rank % replicas));
  case GED_OP_ALL_TO_ALL:
  case GED_OP_REDUCE_SCATTER: return check_size(collective->given.dims[0], size);
  case GED_OP_SEND_RECEIVE:
    GED_TRY(check_stage(rank / replicas + collective->to, stages));
    return check_stage(rank / replicas + collective->from, stages);
  default: return GED_OK;
  }
}

bool ged_collectives_agree(const ged_collective_t *a, const ged_collective_t *b) {
  if (a->op != b->op) return false;
  if (a->op != GED_OP_ALL_GATHER && a->op != GED_OP_HALO)
    return ged_same_type(&a->given, &b->given);
  return a->given.dtype == b->given.dtype && a->given.dims[0] == b->given.dims[0] &&
         a->given.dims[2] == b->given.dims[2] && memcmp(&a->halo, &b->halo, sizeof a->halo) == 0;
}

ged_rows_t ged_rows_common(ged_rows_t a, ged_rows_t b) {
  int64_t first = a.first > b.first ? a.first : b.first, end = a.end < b.end ? a.end : b.end;
  return (ged_rows_t){first, end > first ? end : first};
}

void ged_digests_add(ged_digests_t *digests, ged_group_digest_t digest, ged_arena_t *arena) {
  for (size_t i = 0; i < digests->size; i++) {
    if (!ged_same_rank_group(&digests->data[i].group, &digest.group)) continue;
    digests->data[i].sum += digest.sum;
    return;
  }
  GED_PUSH(arena, digests, digest);
}
