/* Linear quantisation to 8 and 16-bit integers, and convolutions and products of its results. */
#include <inttypes.h>

#include "core/import/onnx/window.h"

/* A scale or zero point, shaped to broadcast over x: one in all, per index of an axis, or per block
 * of indices. */
static ged_value_t *parameter(import_node_t *n, const char *what, ged_value_t *value) {
  ged_value_t *x = n->in[0];
  int64_t given_axis = onnx_int(n, "axis", 1), block = onnx_int(n, "block_size", 0);
  if (block == 0 && elements(value) == 1) return emit_as_scalar(n, value);
  int axis = import_axis(n, given_axis, rank_of(x));
  if (block == 0) return emit_per_index(n, what, value, x, axis);
  if (!import_check_range(n, "block_size", block, 1, IMPORT_MAX_EXTENT) ||
      !import_check_rank(n, what, value, rank_of(x), rank_of(x)))
    return NULL;
  if (!need_equal(n, extent(value, axis), dim_ceil_div(n, extent(x, axis), block)))
    return import_fail(n, "%s, %s, does not have one entry per block of %" PRId64, what,
                       TYPE_TEXT(n, value), block);
  int64_t times[GED_MAX_RANK];
  for (int i = 0; i < rank_of(x); i++) times[i] = i == axis ? block : 1;
  value = emit_slice(n, emit_repeat(n, value, times, true), axis, 0, 1, extent(x, axis));
  return emit_fitting(n, what, value, x);
}

/* Rounds x, moves it by `zero` if there is one, and saturates. */
static ged_value_t *quantized(import_node_t *n, ged_value_t *x, ged_value_t *zero,
                              ged_dtype_t dtype) {
  if (!ged_dtype_in(dtype, GED_INTEGERS) || ged_dtype_size(dtype) > 2)
    return import_unsupported(n, "quantising to %s is not supported", ged_dtype_name(dtype));
  x = unary(n, GED_OP_ROUND, x);
  if (zero) x = add(n, x, cast(n, zero, dtype_of(x)));
  double levels = 1 << 8 * ged_dtype_size(dtype);
  double low = ged_dtype_in(dtype, GED_SIGNED) ? -levels / 2 : 0;
  return cast(n, clip(n, x, low, low + levels - 1), dtype);
}

static ged_value_t *lower_quantize(import_node_t *n) {
  onnx_ignore(n, "saturate"); /* It concerns 8-bit floats. */
  ged_dtype_t dtype = onnx_dtype(n, "output_dtype", n->in[2] ? dtype_of(n->in[2]) : GED_U8);
  ged_dtype_t precision = onnx_dtype(n, "precision", dtype_of(n->in[1]));
  ged_value_t *scale = cast(n, parameter(n, "the scale", n->in[1]), precision);
  ged_value_t *x = cast(n, divide(n, cast(n, n->in[0], precision), scale), GED_F32);
  return quantized(n, x, n->in[2] ? parameter(n, "the zero point", n->in[2]) : NULL, dtype);
}

static ged_value_t *lower_dequantize(import_node_t *n) {
  ged_value_t *x = cast(n, n->in[0], GED_F32);
  if (n->in[2]) x = sub(n, x, cast(n, parameter(n, "the zero point", n->in[2]), GED_F32));
  x = mul(n, x, cast(n, parameter(n, "the scale", n->in[1]), GED_F32));
  return cast(n, x, onnx_dtype(n, "output_dtype", dtype_of(n->in[1])));
}

static ged_value_t *extreme(import_node_t *n, ged_opcode_t op) {
  return emit_squeeze(n, emit_reduce(n, op, n->in[0], ~0U), ~0U);
}

static ged_value_t *lower_dynamic_quantize(import_node_t *n) {
  ged_value_t *low = with(n, GED_OP_MIN, extreme(n, GED_OP_REDUCE_MIN), 0);
  ged_value_t *range = sub(n, with(n, GED_OP_MAX, extreme(n, GED_OP_REDUCE_MAX), 0), low);
  ged_value_t *scale =
      where(n, with(n, GED_OP_EQUAL, range, 0), like(n, range, 1), with(n, GED_OP_DIV, range, 255));
  ged_value_t *zero = quantized(n, unary(n, GED_OP_NEG, divide(n, low, scale)), NULL, GED_U8);
  onnx_set(n, 1, scale);
  onnx_set(n, 2, zero);
  return quantized(n, divide(n, n->in[0], scale), zero, GED_U8);
}

/* A scale or zero point: one in all, or one for each index of an axis of x. */
static ged_value_t *along(import_node_t *n, const char *what, ged_value_t *value, ged_value_t *x,
                          int axis, ged_dtype_t dtype) {
  value = cast(n, value, dtype);
  if (elements(value) == 1) return emit_as_scalar(n, value);
  if (rank_of(value) != 1) return emit_fitting(n, what, value, x);
  return emit_per_index(n, what, value, x, import_axis(n, axis, rank_of(x)));
}

static ged_value_t *centered(import_node_t *n, ged_value_t *x, ged_value_t *zero, int axis,
                             ged_dtype_t dtype) {
  x = cast(n, x, dtype);
  return zero ? sub(n, x, along(n, "a zero point", zero, x, axis, dtype)) : x;
}

/* Runs of up to this many products of centered bytes have exact sums in f32, whose kernels are the
 * fast ones. */
enum { EXACT = 256 };

static bool is_byte(const ged_value_t *x, const ged_value_t *zero) {
  return (dtype_of(x) == GED_U8 || dtype_of(x) == GED_I8) &&
         (!zero || dtype_of(zero) == dtype_of(x));
}

/* The i32 product of two tensors less their zero points, which may be NULL. */
static ged_value_t *exact_product(import_node_t *n, ged_value_t *a, ged_value_t *a_zero,
                                  ged_value_t *b, ged_value_t *b_zero) {
  int a_axis = (int)larger(rank_of(a) - 1, 0), b_axis = (int)larger(rank_of(b) - 2, 0);
  ged_dim_t depth = extent(b, b_axis);
  bool in_runs =
      depth > 0 && depth == extent(a, a_axis) && is_byte(a, a_zero) && is_byte(b, b_zero);
  a = centered(n, a, a_zero, -2, in_runs ? GED_F32 : GED_I32);
  b = centered(n, b, b_zero, -1, dtype_of(a));
  ged_value_t *sum = NULL;
  if (!in_runs) return emit_product(n, a, b);
  for (int64_t start = 0; start < depth && import_unroll(n, 1); start += EXACT) {
    int64_t count = smaller(depth - start, EXACT);
    ged_value_t *run = emit_slice(n, a, a_axis, start, 1, count);
    run = cast(n, emit_product(n, run, emit_slice(n, b, b_axis, start, 1, count)), GED_I32);
    sum = sum ? add(n, sum, run) : run;
  }
  return sum;
}

static ged_value_t *lower_matmul_integer(import_node_t *n) {
  return exact_product(n, n->in[0], n->in[2], n->in[1], n->in[3]);
}

/* How many of a filter's channels make a run, in whole vectors where it can. 0 if one is too many.
 */
static int64_t channels_in_run(import_node_t *n, ged_value_t *w) {
  enum { VECTOR = 16 };
  if (rank_of(w) < 3 || extent(w, 1) <= 0) return 0;
  ged_dim_t taps = dim_span(n, w, 2, rank_of(w));
  int64_t most = taps > 0 ? EXACT / taps : 0;
  return most >= extent(w, 1) || most < VECTOR ? most : most - most % VECTOR;
}

/* The same range of channels from each of an image's groups, which have `members` each. */
static ged_value_t *slice_groups(import_node_t *n, ged_value_t *x, int64_t members, int64_t start,
                                 int64_t count) {
  int64_t groups = window_groups(n);
  if (groups == 1) return emit_slice(n, x, 1, start, 1, count);
  ged_type_t sliced = x->type;
  sliced.dims[1] = groups * count;
  x = RESHAPE(n, x, extent(x, 0), groups, members, dim_span(n, x, 2, rank_of(x)));
  return reshape_as(n, emit_slice(n, x, 2, start, 1, count), &sliced);
}

/* As exact_product, for a convolution. */
static ged_value_t *exact_convolution(import_node_t *n, ged_value_t *x, ged_value_t *x_zero,
                                      ged_value_t *w, ged_value_t *w_zero) {
  int64_t run = channels_in_run(n, w), members = run ? extent(w, 1) : 0;
  bool in_runs = run && rank_of(x) == rank_of(w) && is_byte(x, x_zero) && is_byte(w, w_zero) &&
                 extent(x, 1) == dim_mul(n, members, window_groups(n));
  x = centered(n, x, x_zero, 1, in_runs ? GED_F32 : GED_I32);
  w = centered(n, w, w_zero, 0, dtype_of(x));
  if (!in_runs) return onnx_convolve(n, x, w, NULL);
  ged_value_t *sum = NULL;
  for (int64_t start = 0; start < members && import_ok(n) && import_unroll(n, 1); start += run) {
    int64_t count = smaller(members - start, run);
    ged_value_t *part = slice_groups(n, x, members, start, count);
    part = cast(n, onnx_convolve(n, part, emit_slice(n, w, 1, start, 1, count), NULL), GED_I32);
    sum = sum ? add(n, sum, part) : part;
  }
  return sum;
}

static ged_value_t *lower_conv_integer(import_node_t *n) {
  return exact_convolution(n, n->in[0], n->in[2], n->in[1], n->in[3]);
}

enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

/* The axes are those of `sums` along which the operands' scales may vary. */
static ged_value_t *requantized(import_node_t *n, ged_value_t *sums, int a_axis, int b_axis) {
  ged_value_t *scale = along(n, "a scale", n->in[A_SCALE], sums, a_axis, GED_F32);
  scale = mul(n, scale, along(n, "a scale", n->in[B_SCALE], sums, b_axis, GED_F32));
  scale = divide(n, scale, along(n, "a scale", n->in[Y_SCALE], sums, a_axis, GED_F32));
  ged_value_t *zero = along(n, "a zero point", n->in[Y_ZERO], sums, a_axis, GED_F32);
  return quantized(n, mul(n, sums, scale), zero, dtype_of(n->in[Y_ZERO]));
}

static ged_value_t *lower_linear_conv(import_node_t *n) {
  ged_value_t *x_zero = emit_as_scalar(n, n->in[A_ZERO]), *bias = onnx_optional_tensor(n, BIAS);
  emit_as_scalar(n, n->in[A_SCALE]);
  ged_value_t *sums = exact_convolution(n, n->in[A], x_zero, n->in[B], n->in[B_ZERO]);
  if (bias) sums = add(n, sums, emit_per_index(n, "the bias", cast(n, bias, GED_I32), sums, 1));
  return requantized(n, cast(n, sums, GED_F32), 1, 1);
}

static ged_value_t *lower_linear_matmul(import_node_t *n) {
  ged_value_t *sums = exact_product(n, n->in[A], n->in[A_ZERO], n->in[B], n->in[B_ZERO]);
  return requantized(n, cast(n, sums, GED_F32), rank_of(n->in[B]) == 1 ? -1 : -2, -1);
}

const onnx_operator_t onnx_quantize_ops[] = {
    {"ConvInteger", lower_conv_integer, 10, 2, 4, ONNX_OPEN_SHAPES},
    {"DequantizeLinear", lower_dequantize, 10, 2, 3, ONNX_OPEN_SHAPES},
    {"DynamicQuantizeLinear", lower_dynamic_quantize, 11, 1, 1,
     ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"MatMulInteger", lower_matmul_integer, 10, 2, 4, ONNX_OPEN_SHAPES},
    {"QLinearConv", lower_linear_conv, 10, 8, 9, ONNX_OPEN_SHAPES},
    {"QLinearMatMul", lower_linear_matmul, 10, 8, 8, ONNX_OPEN_SHAPES},
    {"QuantizeLinear", lower_quantize, 10, 2, 3, ONNX_OPEN_SHAPES},
    {0},
};
