#include "runtime/host/collective.h"

#include <inttypes.h>

enum { BLOCK = 1024 }; /* Elements that are summed at a time. */

static bool is_row_major(const ged_tensor_t *tensor) {
  ged_layout_t layout = ged_tensor_layout(tensor);
  return ged_type_elements(&tensor->type) == 0 || ged_is_row_major(NULL, &tensor->type, &layout);
}

const ged_collective_t *ged_collective_describe(const ged_kernel_t *kernel, const char *node,
                                                ged_arena_t *arena) {
  ged_opcode_t op = kernel->steps->op;
  if (op != GED_OP_RANK && !ged_op_is(op, GED_COLLECTIVE)) return NULL;
  const ged_attr_t *attrs = kernel->steps->attrs;
  const ged_tensor_t *given = kernel->operands, *taken = given + kernel->input_count;
  ged_collective_t *c = GED_NEW(arena, ged_collective_t, 1);
  *c = (ged_collective_t){node, op, given->type, taken->type,
                          is_row_major(given) && is_row_major(taken)};
  if (op == GED_OP_HALO) c->halo = ged_halo_of(attrs);
  if (op == GED_OP_ALL_GATHER)
    c->halo = (ged_halo_t){attrs[GED_ROWS_EXTENT].ints[0], .ranks = attrs[GED_ROWS_RANKS].ints[0]};
  if (op == GED_OP_SEND_RECEIVE) {
    c->to = attrs[GED_SEND_TO].ints[0];
    c->from = attrs[GED_RECEIVE_FROM].ints[0];
  }
  return c;
}

ged_rows_t ged_rows_given(const ged_collective_t *collective, int64_t replica) {
  return ged_shared_rows(NULL, collective->halo.extent, collective->halo.ranks, replica);
}

ged_rows_t ged_rows_taken(const ged_collective_t *collective, int64_t replica) {
  if (collective->op == GED_OP_HALO) return ged_halo_rows(NULL, &collective->halo, replica);
  return (ged_rows_t){0, collective->halo.extent};
}

static ged_status_t check_replicas(int64_t planned, uint32_t replicas) {
  if (planned == replicas) return GED_OK;
  return ged_invalid("it is for %" PRId64 " ranks, and there are %" PRIu32, planned, replicas);
}

static ged_status_t check_rows(const ged_collective_t *c, uint32_t replicas, uint32_t replica) {
  GED_TRY(check_replicas(c->halo.ranks, replicas));
  ged_rows_t given = ged_rows_given(c, replica), taken = ged_rows_taken(c, replica);
  if (c->given.dims[1] == given.end - given.first && c->taken.dims[1] == taken.end - taken.first &&
      taken.end <= c->halo.extent)
    return GED_OK;
  return ged_invalid("%s and %s are not replica %" PRIu32 "'s share of %" PRId64 " rows",
                     GED_TYPE_TEXT(&c->given), GED_TYPE_TEXT(&c->taken), replica, c->halo.extent);
}

static ged_status_t check_stage(int64_t stage, uint32_t stages) {
  if (stage >= 0 && stage < stages) return GED_OK;
  return ged_invalid("its peer is stage %" PRId64 ", and there are %" PRIu32, stage, stages);
}

ged_status_t ged_collective_check(const ged_collective_t *collective, uint32_t stages,
                                  uint32_t replicas, uint32_t rank) {
  if (!collective->row_major) return ged_invalid("its tensors must be row-major");
  switch (collective->op) {
  case GED_OP_ALL_GATHER:
  case GED_OP_HALO: return check_rows(collective, replicas, rank % replicas);
  case GED_OP_REDUCE_SCATTER: return check_replicas(collective->given.dims[0], replicas);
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

void ged_rows_copy(const ged_collective_t *collective, void *to, ged_rows_t to_rows,
                   const void *from, ged_rows_t from_rows) {
  const ged_type_t *type = &collective->given;
  ged_rows_t rows = ged_rows_common(to_rows, from_rows);
  if (rows.first == rows.end || type->dims[2] == 0) return;
  int64_t row = type->dims[2] * (int64_t)ged_dtype_size(type->dtype);
  for (int64_t outer = 0; outer < type->dims[0]; outer++) {
    int64_t target = outer * (to_rows.end - to_rows.first) + rows.first - to_rows.first;
    int64_t source = outer * (from_rows.end - from_rows.first) + rows.first - from_rows.first;
    memcpy((char *)to + target * row, (const char *)from + source * row,
           (size_t)((rows.end - rows.first) * row));
  }
}

typedef void sum_fn(const ged_party_t *parties, size_t party_count, int64_t first, int64_t count,
                    void *out);

#define AS_IT_IS(x) (x)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define DEFINE_SUM(name, element_t, sum_t, widen, narrow)                                          \
  static void name(const ged_party_t *parties, size_t party_count, int64_t first, int64_t count,   \
                   void *out) {                                                                    \
    sum_t sums[BLOCK];                                                                             \
    const element_t *terms = (const element_t *)parties->given + first;                            \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) sums[i] = widen(terms[i]);             \
    for (size_t party = 1; party < party_count; party++) {                                         \
      terms = (const element_t *)parties[party].given + first;                                     \
      _Pragma("omp simd") for (int64_t i = 0; i < count; i++) sums[i] += widen(terms[i]);          \
    }                                                                                              \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++)((element_t *)out)[i] =                 \
        narrow(sums[i]);                                                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_SUM(sum_f32, float, float, AS_IT_IS, AS_IT_IS)
DEFINE_SUM(sum_f64, double, double, AS_IT_IS, AS_IT_IS)
DEFINE_SUM(sum_f16, uint16_t, float, ged_f16_to_float, ged_float_to_f16)
DEFINE_SUM(sum_bf16, uint16_t, float, ged_bf16_to_float, ged_float_to_bf16)
DEFINE_SUM(sum_8, uint8_t, uint8_t, AS_IT_IS, AS_IT_IS)
DEFINE_SUM(sum_16, uint16_t, uint16_t, AS_IT_IS, AS_IT_IS)
DEFINE_SUM(sum_32, uint32_t, uint32_t, AS_IT_IS, AS_IT_IS)
DEFINE_SUM(sum_64, uint64_t, uint64_t, AS_IT_IS, AS_IT_IS)

void ged_collective_sum(const ged_party_t *parties, size_t party_count, int64_t first,
                        int64_t count, void *out) {
  static sum_fn *const sums[GED_DTYPE_END] = {
      [GED_F32] = sum_f32, [GED_F64] = sum_f64, [GED_F16] = sum_f16, [GED_BF16] = sum_bf16,
      [GED_I8] = sum_8,    [GED_U8] = sum_8,    [GED_I16] = sum_16,  [GED_U16] = sum_16,
      [GED_I32] = sum_32,  [GED_U32] = sum_32,  [GED_I64] = sum_64,  [GED_U64] = sum_64,
  };
  ged_dtype_t dtype = parties->collective->given.dtype;
  for (int64_t done = 0; done < count; done += BLOCK)
    sums[dtype](parties, party_count, first + done, count - done < BLOCK ? count - done : BLOCK,
                (char *)out + (size_t)done * ged_dtype_size(dtype));
}
