/* One rank's share in a collective, as calls of the collective library and copies on its stream. */
#include "runtime/accelerator/context.h"

typedef struct {
  const ged_driver_t *driver;
  const ged_collective_t *collective;
  char *given, *taken, *scratch;
  const ged_collective_operators_t *operators;
  ged_stream_handle_t stream;
  ged_comm_handle_t comm;
  uint32_t size, index;
} share_t;

enum { PADDING = 64 }; /* Covers what an operator may spoil behind a tensor. */

static size_t bytes_of(const ged_type_t *type) { return (size_t)ged_type_bytes(type); }

static ged_status_t copy(const share_t *share, char *to, const char *from, size_t bytes) {
  if (!bytes || to == from) return GED_OK;
  return GED_DRIVER(share->driver, queue_copy, GED_WITHIN_DEVICE, to, from, bytes, share->stream);
}

/* In the scratch, the ranks' terms lie behind what the operators need. */
static size_t terms_offset(const ged_collective_operators_t *operators) {
  const ged_device_operator_t *all[] = {operators->adder, operators->widener, operators->narrower,
                                        operators->interleaver};
  int64_t bytes = 0;
  for (size_t i = 0; i < GED_COUNT(all); i++)
    if (all[i]) bytes = ged_max(bytes, (int64_t)all[i]->scratch_bytes);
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
  char *terms = share->scratch + terms_offset(share->operators);
  GED_TRY(GED_DRIVER(share->driver, all_gather, share->given, terms, stride, share->comm,
                     share->stream));
  if (collective->op == GED_OP_REDUCE_SCATTER) terms += share->index * bytes_of(&collective->taken);
  for (uint32_t rank = 1; rank < share->size; rank++) {
    void *operands[] = {rank == 1 ? terms : share->taken, terms + rank * stride, share->taken};
    GED_TRY(share->driver->launch_operator(share->operators->adder, operands, share->scratch,
                                           share->stream));
  }
  return GED_OK;
}

static ged_status_t reduce(const share_t *share, void *terms, void *sums, ged_dtype_t dtype) {
  ged_comm_sum_t sum = {terms, sums, (uint64_t)ged_type_elements(&share->collective->taken), dtype};
  if (share->collective->op == GED_OP_ALL_REDUCE)
    return GED_DRIVER(share->driver, all_reduce, &sum, share->comm, share->stream);
  return GED_DRIVER(share->driver, reduce_scatter, &sum, share->comm, share->stream);
}

/* An all-reduce works in place, and a reduce-scatter's sums lie behind its terms. */
static ged_status_t reduce_in_f32(const share_t *share) {
  char *terms = share->scratch + terms_offset(share->operators), *sums = terms;
  if (share->collective->op == GED_OP_REDUCE_SCATTER)
    sums += widened_bytes(&share->collective->given);
  GED_TRY(share->driver->launch_operator(share->operators->widener, (void *[]){share->given, terms},
                                         share->scratch, share->stream));
  GED_TRY(reduce(share, terms, sums, GED_F32));
  return share->driver->launch_operator(share->operators->narrower, (void *[]){sums, share->taken},
                                        share->scratch, share->stream);
}

static ged_status_t sum(const share_t *share) {
  const ged_type_t *result = &share->collective->taken;
  if (share->size == 1 || !bytes_of(result))
    return copy(share, share->taken, share->given, bytes_of(result));
  if (share->operators->adder) return gather_and_add(share);
  if (share->operators->widener) return reduce_in_f32(share);
  return reduce(share, share->given, share->taken, result->dtype);
}

static ged_status_t all_to_all(const share_t *share) {
  size_t bytes = bytes_of(&share->collective->given);
  if (share->size == 1 || !bytes) return copy(share, share->taken, share->given, bytes);
  return GED_DRIVER(share->driver, all_to_all, share->given, share->taken, bytes / share->size,
                    share->comm, share->stream);
}

static ged_status_t send_bytes(const share_t *share, char *data, size_t bytes, uint32_t to) {
  return bytes ? GED_DRIVER(share->driver, send, data, bytes, to, share->comm, share->stream)
               : GED_OK;
}

static ged_status_t receive_bytes(const share_t *share, char *data, size_t bytes, uint32_t from) {
  return bytes ? GED_DRIVER(share->driver, receive, data, bytes, from, share->comm, share->stream)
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
  piece_t message = {share->scratch, ged_rows_common(given.rows, taken.rows)};
  size_t bytes = (size_t)(collective->given.dims[0] * (message.rows.end - message.rows.first)) *
                 row_bytes(collective);
  if (!bytes) return GED_OK;
  if (direct) message.data = row_of(share, sends ? given : taken, 0, message.rows.first);
  if (sends) {
    if (!direct) GED_TRY(copy_rows(share, message, given));
    return send_bytes(share, message.data, bytes, to);
  }
  GED_TRY(receive_bytes(share, message.data, bytes, from));
  return direct ? GED_OK : copy_rows(share, taken, message);
}

bool ged_gathers_evenly(const ged_collective_t *collective) {
  const ged_halo_t *rows = &collective->halo;
  return collective->op == GED_OP_ALL_GATHER && rows->ranks > 1 && bytes_of(&collective->given) &&
         collective->given.dims[1] * rows->ranks == rows->extent;
}

static ged_status_t gather(const share_t *share) {
  const ged_device_operator_t *interleaver = share->operators->interleaver;
  char *all = interleaver ? share->scratch + terms_offset(share->operators) : share->taken;
  GED_TRY(GED_DRIVER(share->driver, all_gather, share->given, all,
                     bytes_of(&share->collective->given), share->comm, share->stream));
  if (!interleaver) return GED_OK;
  return share->driver->launch_operator(interleaver, (void *[]){all, share->taken}, share->scratch,
                                        share->stream);
}

/* A send waits for its receive, so all ranks go through the pairs in one order. */
static ged_status_t exchange_rows(const share_t *share) {
  if (share->operators->interleaver ||
      (ged_gathers_evenly(share->collective) && share->collective->given.dims[0] == 1))
    return gather(share);
  for (uint32_t from = 0; from < share->size; from++)
    for (uint32_t to = 0; to < share->size; to++)
      if (from == share->index || to == share->index) GED_TRY(pass_rows(share, from, to));
  return GED_OK;
}

size_t ged_collective_scratch_bytes(const ged_collective_t *collective,
                                    const ged_collective_operators_t *operators,
                                    uint32_t max_ranks) {
  if (operators->adder)
    return terms_offset(operators) + max_ranks * bytes_of(&collective->given) + PADDING;
  if (operators->widener)
    return terms_offset(operators) + widened_bytes(&collective->given) +
           (collective->op == GED_OP_REDUCE_SCATTER ? widened_bytes(&collective->taken) : 0);
  if (operators->interleaver)
    return terms_offset(operators) + bytes_of(&collective->taken) + PADDING;
  bool trades = collective->op == GED_OP_ALL_GATHER || collective->op == GED_OP_HALO;
  if (!trades || collective->given.dims[0] == 1) return 0;
  return (size_t)ged_max(ged_type_bytes(&collective->given), ged_type_bytes(&collective->taken)) +
         PADDING;
}

ged_status_t ged_collective_queue(const ged_driver_t *driver, const ged_exchange_t *exchange,
                                  const ged_comm_call_t *comm_call) {
  const ged_party_t *party = &exchange->party;
  const ged_collective_t *collective = party->collective;
  share_t share = {driver,
                   collective,
                   (char *)party->given,
                   party->taken,
                   exchange->scratch,
                   exchange->operators,
                   exchange->stream,
                   comm_call->comm ? comm_call->comm->handle : NULL,
                   comm_call->size,
                   comm_call->index};
  switch (collective->op) {
  case GED_OP_ALL_REDUCE:
  case GED_OP_REDUCE_SCATTER: return sum(&share);
  case GED_OP_ALL_TO_ALL: return all_to_all(&share);
  case GED_OP_SEND_RECEIVE:
    return comm_call->sends
               ? send_bytes(&share, share.given, bytes_of(&collective->given), 1 - share.index)
               : receive_bytes(&share, share.taken, bytes_of(&collective->taken), 1 - share.index);
  default: return exchange_rows(&share);
  }
}
