/* Random numbers and dropout's bit masks, by CANN's generator.
 *
 * Its seed and offset are the two words of the key, which stay on the device, so each replay of a
 * capture draws anew. The numbers are not the host's, and a draw cannot start at an index. So a
 * rank that needs a share draws the whole, and the numbers are the same under any cut. */
#include "runtime/ascend/ops/emit.h"

enum { STREAM_SHIFT = 39, MASK_ALIGNMENT_BITS = 128 };

#define KEY(key) IN(npu_slice(s, key, 0, 0, 1)), IN(npu_slice(s, key, 0, 1, 1))

/* What is added to the offset, which counts steps. */
static npu_argument_t stream_offset(int64_t stream) { return NUMBER(stream << STREAM_SHIFT); }

static npu_value_t draw(npu_script_t *s, npu_value_t key, int64_t stream, int64_t count) {
  npu_value_t numbers = npu_new(s, (ged_type_t){GED_F32, 1, {count}});
  NPU_CALL(s, InplaceUniformTensor, OUT(numbers), REAL_NUMBER(0), REAL_NUMBER(1), KEY(key),
           stream_offset(stream));
  return numbers;
}

void npu_random(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                npu_value_t *out) {
  const ged_attr_t *attrs = operation->attrs;
  int64_t count = ged_type_elements(&operation->type), stream = *attrs[GED_RANDOM_STREAM].ints;
  int levels = operation->op == GED_OP_RANDOM ? 0 : attrs[GED_RANDOM_RUN].count;
  const int64_t *runs = attrs[GED_RANDOM_RUN].ints, *periods = attrs[GED_RANDOM_PERIOD].ints;
  for (int level = levels; level-- > 0;) count = count / runs[level] * periods[level];
  npu_value_t numbers = draw(s, in[0], stream, count);
  for (int level = 0; level < levels; level++) {
    npu_value_t first = levels > 1 ? npu_slice(s, in[1], 0, level, 1) : in[1];
    npu_value_t own = npu_apply(s, GED_OP_ADD, npu_iota(s, runs[level]), first);
    count /= periods[level];
    numbers = npu_take(s, NPU_RESHAPE(s, numbers, count, periods[level]), 1, own);
    count *= runs[level];
  }
  *out = npu_reshape(s, numbers, operation->type);
}

static npu_value_t new_bits(npu_script_t *s, int64_t count) {
  int64_t blocks = (count + MASK_ALIGNMENT_BITS - 1) / MASK_ALIGNMENT_BITS;
  return npu_new(s, (ged_type_t){GED_U8, 1, {blocks * (MASK_ALIGNMENT_BITS / 8)}});
}

static npu_value_t draw_bits(npu_script_t *s, npu_value_t key, int64_t stream, double ratio,
                             int64_t count) {
  npu_value_t bits = new_bits(s, count);
  NPU_CALL(s, DropoutGenMaskV2Tensor, LIST(&count, 1), REAL_NUMBER(ratio), KEY(key),
           stream_offset(stream), NUMBER(npu_dtype(GED_F32)), OUT(bits));
  return bits;
}

static npu_value_t by_heads(npu_script_t *s, npu_value_t bits, int64_t heads, int64_t size) {
  return NPU_RESHAPE(s, npu_slice(s, bits, 0, 0, heads * size / 8), heads, size / 8);
}

/* No operator takes bits from within bytes. So where a head's bits do not fill whole ones, a rank
 * draws its own, with a seed that its first place sets apart. */
npu_value_t npu_drop_mask(npu_script_t *s, npu_value_t key, int64_t stream, double ratio,
                          npu_value_t places, int64_t count, int64_t size) {
  const int64_t seed_step[] = {0x5DEECE66D, 0};
  int64_t heads = ged_type_elements(&places->type);
  if (heads >= count) return draw_bits(s, key, stream, ratio, heads * size);
  places = NPU_RESHAPE(s, places, heads);
  if (size % 8) {
    npu_value_t shift =
        npu_apply(s, GED_OP_MUL, npu_slice(s, places, 0, 0, 1), npu_table(s, key->type, seed_step));
    return draw_bits(s, npu_apply(s, GED_OP_ADD, key, shift), stream, ratio, heads * size);
  }
  npu_value_t whole = draw_bits(s, key, stream, ratio, count * size),
              own = new_bits(s, heads * size);
  NPU_CALL(s, GatherV2, IN(by_heads(s, whole, count, size)), NUMBER(0), IN(places),
           OUT(by_heads(s, own, heads, size)));
  return own;
}
