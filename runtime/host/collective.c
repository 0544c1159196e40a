#include "runtime/host/collective.h"

#include "runtime/host/parallel.h"
#include "runtime/host/preempt.h"

enum {
  BLOCK = 1024, /* Elements that are summed at a time. */
  CHUNK = 4096, /* Elements of a sum that are still in the cache when they are handed out. */
  COPY_BYTES = 64 << 20, /* Between two preemption points. */
  TEAM_BYTES = 64 << 10, /* Fewer take less time than a team's barrier. */
};

static void copy_bytes(char *to, const char *from, int64_t bytes) {
  for (int64_t done = 0, n; done < bytes; done += n) {
    n = ged_min(COPY_BYTES, bytes - done);
    if (ged_must_stop(n)) return;
    memcpy(to + done, from + done, (size_t)n);
  }
}

void ged_rows_copy(const ged_collective_t *collective, void *to, ged_rows_t to_rows,
                   const void *from, ged_rows_t from_rows) {
  const ged_type_t *type = &collective->given;
  ged_rows_t rows = ged_rows_common(to_rows, from_rows);
  if (rows.first == rows.end || type->dims[2] == 0) return;
  int64_t row = type->dims[2] * (int64_t)ged_dtype_size(type->dtype);
  for (int64_t outer = 0; outer < type->dims[0] && !ged_must_stop(1); outer++) {
    int64_t target = outer * (to_rows.end - to_rows.first) + rows.first - to_rows.first;
    int64_t source = outer * (from_rows.end - from_rows.first) + rows.first - from_rows.first;
    copy_bytes((char *)to + target * row, (const char *)from + source * row,
               (rows.end - rows.first) * row);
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
  for (int64_t done = 0; done < count && !ged_must_stop(BLOCK * (int64_t)party_count);
       done += BLOCK)
    sums[dtype](parties, party_count, first + done, count - done < BLOCK ? count - done : BLOCK,
                (char *)out + (size_t)done * ged_dtype_size(dtype));
}

/* A collective, whose work is divided into `parts`. */
typedef struct {
  const ged_party_t *parties;
  uint32_t count;
  int parts;
} exchange_t;

static void all_reduce(void *data, int part) {
  const exchange_t *exchange = data;
  const ged_party_t *parties = exchange->parties;
  uint32_t count = exchange->count;
  const ged_type_t *type = &parties->collective->given;
  int64_t elements = ged_type_elements(type), size = (int64_t)ged_dtype_size(type->dtype);
  int64_t chunks = (elements + CHUNK - 1) / CHUNK;
  int64_t end = chunks * (part + 1) / exchange->parts * CHUNK;
  for (int64_t first = chunks * part / exchange->parts * CHUNK; first < end && !ged_must_stop(1);
       first += CHUNK) {
    int64_t length = elements - first < CHUNK ? elements - first : CHUNK;
    char *sums = parties->taken + first * size;
    ged_collective_sum(parties, count, first, length, sums);
    for (uint32_t i = 1; i < count; i++)
      memcpy(parties[i].taken + first * size, sums, (size_t)(length * size));
  }
}

/* What one rank gets from any other collective. */
static void deliver(const ged_party_t *parties, uint32_t count, uint32_t position) {
  const ged_collective_t *collective = parties[position].collective;
  if (collective->op == GED_OP_REDUCE_SCATTER) {
    int64_t length = collective->taken.dims[0];
    ged_collective_sum(parties, count, position * length, length, parties[position].taken);
    return;
  }
  if (collective->op == GED_OP_ALL_TO_ALL) {
    int64_t row = ged_type_bytes(&collective->given) / count;
    for (uint32_t i = 0; i < count && row; i++)
      copy_bytes(parties[position].taken + i * row, parties[i].given + position * row, row);
    return;
  }
  ged_rows_t wanted = ged_rows_taken(collective, position);
  for (uint32_t i = 0; i < count; i++)
    ged_rows_copy(collective, parties[position].taken, wanted, parties[i].given,
                  ged_rows_given(collective, i));
}

static void deliver_part(void *data, int part) {
  const exchange_t *exchange = data;
  for (uint32_t i = (uint32_t)part; i < exchange->count; i += (uint32_t)exchange->parts)
    deliver(exchange->parties, exchange->count, i);
}

ged_status_t ged_collective_run_locally(const ged_party_t *parties, uint32_t count, int threads) {
  const ged_collective_t *collective = parties->collective;
  if (ged_type_bytes(&collective->taken) < TEAM_BYTES / count) threads = 1;
  if (collective->op == GED_OP_SEND_RECEIVE)
    copy_bytes(parties[1].taken, parties->given, ged_type_bytes(&collective->given));
  else
    ged_parallel(threads, collective->op == GED_OP_ALL_REDUCE ? all_reduce : deliver_part,
                 &(exchange_t){parties, count, threads});
  return ged_check_stopped();
}
