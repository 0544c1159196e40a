/* One rank's share in a collective, as HCCL calls and copies on its stream. */
#include <stdlib.h>
#include <strings.h>

#include "runtime/ascend/context.h"

typedef struct {
  const ged_cann_t *cann;
  const ged_collective_t *collective;
  char *given, *taken, *scratch;
  const ged_sum_operators_t *sum;
  aclrtStream stream;
  HcclComm comm;
  uint32_t size, index;
} share_t;

/* What is only moved goes as bytes, so any type may be. */
enum { BYTES = HCCL_DATA_TYPE_INT8 };

enum { PADDING = 64 }; /* Covers what an operator may spoil behind a tensor. */

static size_t bytes_of(const ged_type_t *type) { return (size_t)ged_type_bytes(type); }

static ged_status_t copy(const share_t *share, char *to, const char *from, size_t bytes) {
  if (!bytes || to == from) return GED_OK;
  return GED_CANN(share->cann, aclrtMemcpyAsync, to, bytes, from, bytes,
                  ACL_MEMCPY_DEVICE_TO_DEVICE, share->stream);
}

/* HCCL sums no unsigned type, but the sign makes no difference to the bits. */
static const int summed_types[GED_DTYPE_END] = {
    [GED_F32] = HCCL_DATA_TYPE_FP32,  [GED_I8] = HCCL_DATA_TYPE_INT8,
    [GED_U8] = HCCL_DATA_TYPE_INT8,   [GED_I16] = HCCL_DATA_TYPE_INT16,
    [GED_U16] = HCCL_DATA_TYPE_INT16, [GED_I32] = HCCL_DATA_TYPE_INT32,
    [GED_U32] = HCCL_DATA_TYPE_INT32, [GED_I64] = HCCL_DATA_TYPE_INT64,
    [GED_U64] = HCCL_DATA_TYPE_INT64};

/* The variable takes precedence over the call. */
ged_status_t ged_hccl_fix_order(const ged_cann_t *cann) {
  const char *variable = getenv("HCCL_DETERMINISTIC");
  if (variable && strcasecmp(variable, "true") != 0 && strcasecmp(variable, "strict") != 0)
    return ged_error(GED_FAILED_PRECONDITION,
                     "HCCL_DETERMINISTIC is \"%s\", so sums among ranks would differ between runs: "
                     "start ged without that variable",
                     variable);
  return GED_CANN(cann, HcclSetConfig, HCCL_DETERMINISTIC, (HcclConfigValue){1});
}

/* In the scratch, a sum's terms lie behind what its operators need. */
static size_t terms_offset(const ged_sum_operators_t *sum) {
  const ged_aclnn_operator_t *operators[] = {sum->adder, sum->widener, sum->narrower};
  int64_t bytes = 0;
  for (size_t i = 0; i < GED_COUNT(operators); i++)
    if (operators[i]) bytes = ged_max(bytes, (int64_t)ged_aclnn_scratch_bytes(operators[i]));
  return (size_t)ged_round_up(bytes, GED_TENSOR_ALIGNMENT);
}

/* A block of the scratch for a tensor's elements as f32. */
static size_t widened_bytes(const ged_type_t *type) {
  return (size_t)ged_round_up(ged_type_elements(type) * (int64_t)sizeof(float) + PADDING,
                              GED_TENSOR_ALIGNMENT);
}

static ged_status_t gather_and_add(const share_t *share) {
  const ged_collective_t *collective = share->collective;
  size_t stride = bytes_of(&collective->given);
  char *terms = share->scratch + terms_offset(share->sum);
  GED_TRY(GED_CANN(share->cann, HcclAllGather, share->given, terms, stride, BYTES, share->comm,
                   share->stream));
  if (collective->op == GED_OP_REDUCE_SCATTER) terms += share->index * bytes_of(&collective->taken);
  for (uint32_t rank = 1; rank < share->size; rank++) {
    void *operands[] = {rank == 1 ? terms : share->taken, terms + rank * stride, share->taken};
    GED_TRY(ged_aclnn_launch(share->sum->adder, operands, share->scratch, share->stream));
  }
  return GED_OK;
}

static ged_status_t reduce(const share_t *share, void *terms, void *sums, ged_dtype_t dtype) {
  uint64_t count = (uint64_t)ged_type_elements(&share->collective->taken);
  if (share->collective->op == GED_OP_ALL_REDUCE)
    return GED_CANN(share->cann, HcclAllReduce, terms, sums, count, summed_types[dtype],
                    HCCL_REDUCE_SUM, share->comm, share->stream);
  return GED_CANN(share->cann, HcclReduceScatter, terms, sums, count, summed_types[dtype],
                  HCCL_REDUCE_SUM, share->comm, share->stream);
}

/* An all-reduce works in place, and a reduce-scatter's sums lie behind its terms. */
static ged_status_t reduce_in_f32(const share_t *share) {
  char *terms = share->scratch + terms_offset(share->sum), *sums = terms;
  if (share->collective->op == GED_OP_REDUCE_SCATTER)
    sums += widened_bytes(&share->collective->given);
  GED_TRY(ged_aclnn_launch(share->sum->widener, (void *[]){share->given, terms}, share->scratch,
                           share->stream));
  GED_TRY(reduce(share, terms, sums, GED_F32));
  return ged_aclnn_launch(share->sum->narrower, (void *[]){sums, share->taken}, share->scratch,
                          share->stream);
}

static ged_status_t sum(const share_t *share) {
  const ged_type_t *result = &share->collective->taken;
  if (share->size == 1 || !bytes_of(result))
    return copy(share, share->taken, share->given, bytes_of(result));
  if (share->sum->adder) return gather_and_add(share);
  if (share->sum->widener) return reduce_in_f32(share);
  return reduce(share, share->given, share->taken, result->dtype);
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

size_t ged_hccl_scratch_bytes(const ged_collective_t *collective, const ged_sum_operators_t *sum,
                              uint32_t max_ranks) {
  if (sum->adder) return terms_offset(sum) + max_ranks * bytes_of(&collective->given) + PADDING;
  if (sum->widener)
    return terms_offset(sum) + widened_bytes(&collective->given) +
           (collective->op == GED_OP_REDUCE_SCATTER ? widened_bytes(&collective->taken) : 0);
  bool trades = collective->op == GED_OP_ALL_GATHER || collective->op == GED_OP_HALO;
  if (!trades || collective->given.dims[0] == 1) return 0;
  return (size_t)ged_max(ged_type_bytes(&collective->given), ged_type_bytes(&collective->taken)) +
         PADDING;
}

ged_status_t ged_hccl_queue(const ged_cann_t *cann, const ged_exchange_t *exchange,
                            const ged_hccl_call_t *hccl_call) {
  const ged_party_t *party = &exchange->party;
  const ged_collective_t *collective = party->collective;
  share_t share = {cann,
                   collective,
                   (char *)party->given,
                   party->taken,
                   exchange->scratch,
                   exchange->sum,
                   exchange->stream,
                   hccl_call->channel ? hccl_call->channel->handle : NULL,
                   hccl_call->size,
                   hccl_call->index};
  switch (collective->op) {
  case GED_OP_ALL_REDUCE:
  case GED_OP_REDUCE_SCATTER: return sum(&share);
  case GED_OP_SEND_RECEIVE:
    return hccl_call->sends
               ? send_bytes(&share, share.given, bytes_of(&collective->given), 1 - share.index)
               : receive_bytes(&share, share.taken, bytes_of(&collective->taken), 1 - share.index);
  default: return trade_rows(&share);
  }
}
