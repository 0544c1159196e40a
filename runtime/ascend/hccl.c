/* One rank's share in a collective, as HCCL calls and copies on its stream. */
#include "runtime/ascend/context.h"

typedef struct {
  const ged_cann_t *cann;
  const ged_collective_t *collective;
  char *given, *taken, *scratch;
  ged_aclnn_operator_t *adder;
  aclrtStream stream;
  HcclComm comm;
  uint32_t size, index;
} share_t;

/* What is only moved goes as bytes, so any type may be. */
enum { BYTES = HCCL_DATA_TYPE_INT8 };

static size_t bytes_of(const ged_type_t *type) { return (size_t)ged_type_bytes(type); }

static ged_status_t copy(const share_t *share, char *to, const char *from, size_t bytes) {
  if (!bytes || to == from) return GED_OK;
  return GED_CANN(share->cann, aclrtMemcpyAsync, to, bytes, from, bytes,
                  ACL_MEMCPY_DEVICE_TO_DEVICE, share->stream);
}

/* HCCL sums no unsigned type, but the sign makes no difference to the bits. */
static const int summed_types[GED_DTYPE_END] = {
    [GED_F32] = HCCL_DATA_TYPE_FP32,   [GED_F16] = HCCL_DATA_TYPE_FP16,
    [GED_BF16] = HCCL_DATA_TYPE_BFP16, [GED_I8] = HCCL_DATA_TYPE_INT8,
    [GED_U8] = HCCL_DATA_TYPE_INT8,    [GED_I16] = HCCL_DATA_TYPE_INT16,
    [GED_U16] = HCCL_DATA_TYPE_INT16,  [GED_I32] = HCCL_DATA_TYPE_INT32,
    [GED_U32] = HCCL_DATA_TYPE_INT32,  [GED_I64] = HCCL_DATA_TYPE_INT64,
    [GED_U64] = HCCL_DATA_TYPE_INT64};

bool ged_hccl_needs_adder(const ged_collective_t *collective) {
  return (collective->op == GED_OP_ALL_REDUCE || collective->op == GED_OP_REDUCE_SCATTER) &&
         collective->taken.dtype == GED_F64;
}

/* In the scratch, the ranks' terms lie behind what the adder needs. */
static size_t terms_offset(const ged_aclnn_operator_t *adder) {
  return (size_t)ged_round_up((int64_t)ged_aclnn_scratch_bytes(adder), GED_TENSOR_ALIGNMENT);
}

static ged_status_t gather_and_add(const share_t *share) {
  const ged_collective_t *collective = share->collective;
  size_t stride = bytes_of(&collective->given);
  char *terms = share->scratch + terms_offset(share->adder);
  GED_TRY(GED_CANN(share->cann, HcclAllGather, share->given, terms, stride, BYTES, share->comm,
                   share->stream));
  if (collective->op == GED_OP_REDUCE_SCATTER) terms += share->index * bytes_of(&collective->taken);
  for (uint32_t rank = 1; rank < share->size; rank++) {
    void *operands[] = {rank == 1 ? terms : share->taken, terms + rank * stride, share->taken};
    GED_TRY(ged_aclnn_launch(share->adder, operands, share->scratch, share->stream));
  }
  return GED_OK;
}

static ged_status_t sum(const share_t *share) {
  const ged_type_t *result = &share->collective->taken;
  uint64_t count = (uint64_t)ged_type_elements(result);
  if (share->size == 1 || !count) return copy(share, share->taken, share->given, bytes_of(result));
  if (share->adder) return gather_and_add(share);
  int type = summed_types[result->dtype];
  if (share->collective->op == GED_OP_ALL_REDUCE)
    return GED_CANN(share->cann, HcclAllReduce, share->given, share->taken, count, type,
                    HCCL_REDUCE_SUM, share->comm, share->stream);
  return GED_CANN(share->cann, HcclReduceScatter, share->given, share->taken, count, type,
                  HCCL_REDUCE_SUM, share->comm, share->stream);
}

static ged_status_t send_bytes(const share_t *share, char *data, size_t bytes, uint32_t to) {
  return bytes ? GED_CANN(share->cann, HcclSend, data, bytes, BYTES, to, share->comm, share->stream)
               : GED_OK;
}

static ged_status_t receive_bytes(const share_t *share, char *data, size_t bytes, uint32_t from) {
  return bytes
             ? GED_CANN(share->cann, HcclRecv, data, bytes, BYTES, from, share->comm, share->stream)
             : GED_OK;
}

/* Some rows of the collective's tensor, which is [outer, rows, inner]. */
typedef struct {
  char *data;
  ged_rows_t rows;
} piece_t;

static size_t row_bytes(const ged_collective_t *collective) {
  return (size_t)collective->given.dims[2] * ged_dtype_size(collective->given.dtype);
}

static char *row_of(const share_t *share, piece_t piece, int64_t outer, int64_t row) {
  int64_t index = outer * (piece.rows.end - piece.rows.first) + row - piece.rows.first;
  return piece.data + (size_t)index * row_bytes(share->collective);
}

static ged_status_t copy_rows(const share_t *share, piece_t to, piece_t from) {
  ged_rows_t rows = ged_rows_common(to.rows, from.rows);
  size_t bytes = (size_t)(rows.end - rows.first) * row_bytes(share->collective);
  for (int64_t outer = 0; outer < share->collective->given.dims[0] && bytes; outer++)
    GED_TRY(copy(share, row_of(share, to, outer, rows.first),
                 row_of(share, from, outer, rows.first), bytes));
  return GED_OK;
}

/* Rows that do not lie together pass through the scratch. */
static ged_status_t pass_rows(const share_t *share, uint32_t from, uint32_t to) {
  const ged_collective_t *collective = share->collective;
  piece_t given = {share->given, ged_rows_given(collective, from)},
          taken = {share->taken, ged_rows_taken(collective, to)};
  if (from == to) return copy_rows(share, taken, given);
  bool sends = from == share->index, direct = collective->given.dims[0] == 1;
  piece_t parcel = {share->scratch, ged_rows_common(given.rows, taken.rows)};
  size_t bytes = (size_t)(collective->given.dims[0] * (parcel.rows.end - parcel.rows.first)) *
                 row_bytes(collective);
  if (!bytes) return GED_OK;
  if (direct) parcel.data = row_of(share, sends ? given : taken, 0, parcel.rows.first);
  if (sends) {
    if (!direct) GED_TRY(copy_rows(share, parcel, given));
    return send_bytes(share, parcel.data, bytes, to);
  }
  GED_TRY(receive_bytes(share, parcel.data, bytes, from));
  return direct ? GED_OK : copy_rows(share, taken, parcel);
}

/* A send waits for its receive, so all ranks go through the pairs in one order. */
static ged_status_t trade_rows(const share_t *share) {
  const ged_collective_t *collective = share->collective;
  size_t bytes = bytes_of(&collective->given);
  if (collective->op == GED_OP_ALL_GATHER && share->size > 1 && bytes &&
      collective->given.dims[0] == 1 && collective->halo.extent % share->size == 0)
    return GED_CANN(share->cann, HcclAllGather, share->given, share->taken, bytes, BYTES,
                    share->comm, share->stream);
  for (uint32_t from = 0; from < share->size; from++)
    for (uint32_t to = 0; to < share->size; to++)
      if (from == share->index || to == share->index) GED_TRY(pass_rows(share, from, to));
  return GED_OK;
}

size_t ged_hccl_scratch_bytes(const ged_collective_t *collective, const ged_aclnn_operator_t *adder,
                              uint32_t max_ranks) {
  enum { PADDING = 64 };
  if (adder) return terms_offset(adder) + max_ranks * bytes_of(&collective->given) + PADDING;
  bool trades = collective->op == GED_OP_ALL_GATHER || collective->op == GED_OP_HALO;
  if (!trades || collective->given.dims[0] == 1) return 0;
  return (size_t)ged_max(ged_type_bytes(&collective->given), ged_type_bytes(&collective->taken)) +
         PADDING;
}

ged_status_t ged_hccl_queue(const ged_cann_t *cann, const ged_exchange_t *exchange,
                            const ged_errand_t *errand) {
  const ged_party_t *party = &exchange->party;
  const ged_collective_t *collective = party->collective;
  share_t share = {cann,
                   collective,
                   (char *)party->given,
                   party->taken,
                   exchange->scratch,
                   exchange->adder,
                   exchange->stream,
                   errand->channel ? errand->channel->handle : NULL,
                   errand->size,
                   errand->index};
  switch (collective->op) {
  case GED_OP_ALL_REDUCE:
  case GED_OP_REDUCE_SCATTER: return sum(&share);
  case GED_OP_SEND_RECEIVE:
    return errand->sends
               ? send_bytes(&share, share.given, bytes_of(&collective->given), 1 - share.index)
               : receive_bytes(&share, share.taken, bytes_of(&collective->taken), 1 - share.index);
  default: return trade_rows(&share);
  }
}
