/* Fourier transforms, as products with matrices, and window functions.
 *
 * A signal's last axis holds each sample's real part and, if it has extent 2, its imaginary one. */
#include <math.h>

#include "core/import/lower/axes.h"
#include "core/import/onnx/node.h"

typedef struct {
  ged_dim_t length; /* Of the transform. Samples beyond those given are zeros. */
  bool inverse, onesided;
} transform_t;

static ged_value_t *integer(import_node_t *n, ged_dim_t dim) {
  return emit_dim_value(n, dim, GED_I64);
}
static ged_value_t *real(import_node_t *n, ged_dim_t dim) {
  return emit_dim_value(n, dim, GED_F64);
}

/* `count` angles in f64, of which `per_turn` make a turn. */
static ged_value_t *angles(import_node_t *n, ged_dim_t count, ged_dim_t per_turn) {
  ged_value_t *steps = cast(n, emit_iota(n, count, 0, 1), GED_F64);
  return divide(n, scaled(n, steps, 2 * M_PI), real(n, per_turn));
}

/* In a one-sided inverse, each sample but the first and the middle one also stands for its mirror
 * image, and so counts twice. `samples` numbers them along an axis of x. */
static ged_value_t *with_mirror_images(import_node_t *n, transform_t t, ged_value_t *x,
                                       ged_value_t *samples) {
  if (!t.inverse || !t.onesided) return x;
  ged_value_t *off_axis = binary(n, GED_OP_MOD, scaled(n, samples, 2), integer(n, t.length));
  return where(n, with(n, GED_OP_EQUAL, off_axis, 0), x, scaled(n, x, 2));
}

/* [samples, parts, bins, parts of the result], from a table of cosines in which a quarter turn has
 * `length` steps: an imaginary sample leads by that much, and an imaginary result lags by it. */
static ged_value_t *fourier_matrix(import_node_t *n, transform_t t, const ged_type_t *shape) {
  ged_dim_t turn = dim_mul(n, 4, t.length);
  ged_value_t *cosines = unary(n, GED_OP_COS, angles(n, turn, turn)), *at[4];
  if (t.inverse) cosines = divide(n, cosines, real(n, t.length));
  for (int axis = 0; axis < 4; axis++) at[axis] = emit_iota(n, shape->dims[axis], axis, 4);
  ged_value_t *steps = mul(n, scaled(n, at[0], t.inverse ? 4 : -4), at[2]);
  steps = add(n, steps, mul(n, sub(n, at[1], at[3]), integer(n, t.length)));
  steps = binary(n, GED_OP_MOD, steps, integer(n, turn));
  ged_value_t *matrix = emit_gather(n, cast(n, cosines, shape->dtype), steps, 0);
  return with_mirror_images(n, t, matrix, at[0]);
}

/* The smaller of two factors into which a long transform splits, or 1 if it stays whole. */
static int64_t first_factor(ged_dim_t length) {
  enum { LONGEST_WHOLE = 512 };
  if (!ged_dim_known(length) || length <= LONGEST_WHOLE) return 1;
  int64_t factor = (int64_t)sqrt((double)length);
  while (length % factor) factor--;
  return factor;
}

/* Turns the element of x[a, i, j, 2] by i * j steps, of which the transform's length make a turn.
 */
static ged_value_t *twiddle(import_node_t *n, ged_value_t *x, transform_t t) {
  ged_value_t *steps = mul(n, emit_iota(n, extent(x, 1), 0, 2), emit_iota(n, extent(x, 2), 1, 2));
  ged_value_t *angle =
      scaled(n, cast(n, steps, GED_F64), (t.inverse ? 2 : -2) * M_PI / (double)t.length);
  ged_value_t *cosine = cast(n, unary(n, GED_OP_COS, angle), dtype_of(x));
  ged_value_t *sine = cast(n, unary(n, GED_OP_SIN, angle), dtype_of(x));
  ged_value_t *a = emit_pick(n, x, 3, 0), *b = emit_pick(n, x, 3, 1);
  ged_value_t *parts[] = {sub(n, mul(n, a, cosine), mul(n, b, sine)),
                          add(n, mul(n, a, sine), mul(n, b, cosine))};
  return emit_stack(n, parts, 2, 3);
}

static ged_value_t *transform(import_node_t *n, ged_value_t *x, transform_t t);

/* Cooley and Tukey's step: all bins and both parts, from shorter transforms of the signal as a
 * matrix of `rows`, first along its columns and then along its rows. */
static ged_value_t *factored(import_node_t *n, ged_value_t *x, transform_t t, int64_t rows) {
  int64_t columns = t.length / rows;
  ged_value_t *y = with_mirror_images(n, t, x, emit_iota(n, extent(x, 2), 2, 4));
  y = emit_pad_axis(n, y, 2, 0, dim_sub(n, t.length, extent(x, 2)), 0);
  y = RESHAPE(n, y, dim_span(n, x, 0, 2), rows, columns, extent(x, 3));
  y = twiddle(n, transform(n, TRANSPOSE(n, y, 0, 2, 1, 3), (transform_t){rows, t.inverse}), t);
  y = transform(n, TRANSPOSE(n, y, 0, 2, 1, 3), (transform_t){columns, t.inverse});
  return RESHAPE(n, TRANSPOSE(n, y, 0, 2, 1, 3), extent(x, 0), extent(x, 1), t.length, 2);
}

/* Transforms x[a, b, samples, parts] into [a, b, bins, parts of the result]. */
static ged_value_t *transform(import_node_t *n, ged_value_t *x, transform_t t) {
  if (!import_check_dim(n, "the transform's length", t.length, 1, INT32_MAX) ||
      !import_check_dim(n, "the last axis", extent(x, 3), 1, 2))
    return NULL;
  ged_dim_t one_side = t.onesided ? dim_add(n, dim_div(n, t.length, 2), 1) : t.length;
  ged_dim_t samples = dim_min(n, extent(x, 2), t.inverse ? one_side : t.length);
  ged_dim_t bins = t.inverse ? t.length : one_side, parts = t.inverse && t.onesided ? 1 : 2;
  x = emit_slice(n, x, 2, 0, 1, samples);
  int64_t factor = first_factor(t.length);
  if (factor > 1)
    return emit_slice(n, emit_slice(n, factored(n, x, t, factor), 2, 0, 1, bins), 3, 0, 1, parts);
  ged_dim_t rows = dim_mul(n, samples, extent(x, 3));
  ged_value_t *matrix =
      fourier_matrix(n, t, &(ged_type_t){dtype_of(x), 4, {samples, extent(x, 3), bins, parts}});
  matrix = RESHAPE(n, matrix, rows, dim_mul(n, bins, parts));
  ged_value_t *lines = RESHAPE(n, x, dim_span(n, x, 0, 2), rows);
  return RESHAPE(n, emit_matmul(n, lines, matrix), extent(x, 0), extent(x, 1), bins, parts);
}

/* The axis may come from the run, so the signal is seen as [before it, along it, after it, parts].
 */
static ged_value_t *lower_dft(import_node_t *n) {
  if (!import_check_rank(n, "the input", n->in[0], 2, GED_MAX_RANK)) return NULL;
  ged_type_t shape = n->in[0]->type;
  int last = shape.rank - 1;
  ged_dim_t axis = n->opset < 20 ? ged_dim_clamped(onnx_int(n, "axis", 1))
                                 : import_dim(n, n->in[2], IMPORT_SIGNED, -2);
  axis = import_open_axis(n, axis, shape.rank);
  if (!import_check_dim(n, "axis", axis, 0, last - 1)) return NULL;
  ged_value_t *x = emit_around_axis(n, n->in[0], axis);
  ged_dim_t along = extent(x, 1), after = dim_div(n, extent(x, 2), shape.dims[last]);
  transform_t t = {along, onnx_flag(n, "inverse", false), onnx_flag(n, "onesided", false)};
  if (t.inverse && t.onesided) t.length = dim_mul(n, 2, dim_sub(n, along, 1));
  t.length = import_dim(n, n->in[1], 0, t.length);
  x = RESHAPE(n, x, extent(x, 0), along, after, shape.dims[last]);
  ged_value_t *y = TRANSPOSE(n, transform(n, TRANSPOSE(n, x, 0, 2, 1, 3), t), 0, 2, 1, 3);
  for (int i = 0; i < last; i++)
    shape.dims[i] = dim_select(n, dim_equal(n, i, axis), extent(y, 1), shape.dims[i]);
  shape.dims[last] = extent(y, 3);
  return reshape_as(n, y, &shape);
}

static ged_value_t *lower_stft(import_node_t *n) {
  ged_value_t *x = rank_of(n->in[0]) == 2 ? emit_unsqueeze(n, n->in[0], 2) : n->in[0];
  ged_value_t *window = n->in[2];
  ged_dim_t step = import_dim(n, n->in[1], 0, 1);
  ged_dim_t length = import_dim(n, n->in[3], 0, window ? dim_count(n, window) : extent(x, 1));
  if (!import_check_rank(n, "the signal", x, 3, 3) ||
      !import_check_dim(n, "frame_step", step, 1, INT32_MAX) ||
      !import_check_dim(n, "frame_length", length, 1, extent(x, 1)))
    return NULL;
  ged_dim_t count = dim_add(n, dim_div(n, dim_sub(n, extent(x, 1), length), step), 1);
  ged_value_t *starts = mul(n, emit_iota(n, count, 0, 2), integer(n, step));
  ged_value_t *frames = emit_gather(n, x, add(n, starts, emit_iota(n, length, 1, 2)), 1);
  if (window) frames = mul(n, frames, emit_per_index(n, "the window", window, frames, 2));
  return transform(n, frames, (transform_t){length, false, onnx_flag(n, "onesided", true)});
}

static ged_value_t *as_output(import_node_t *n, ged_value_t *x) {
  return cast(n, x, onnx_dtype(n, "output_datatype", GED_F32));
}

/* a0 - a1 cos(t) + a2 cos(2t), over one turn. */
static ged_value_t *cosine_window(import_node_t *n, double a0, double a1, double a2) {
  ged_dim_t size = import_dim(n, n->in[0], 0, 0);
  if (!import_check_dim(n, "size", size, 0, IMPORT_MAX_EXTENT)) return NULL;
  ged_value_t *t = angles(n, size, dim_sub(n, size, !onnx_flag(n, "periodic", true)));
  ged_value_t *y = with(n, GED_OP_ADD, scaled(n, unary(n, GED_OP_COS, t), -a1), a0);
  return as_output(n, add(n, y, scaled(n, unary(n, GED_OP_COS, scaled(n, t, 2)), a2)));
}

static ged_value_t *lower_blackman(import_node_t *n) { return cosine_window(n, 0.42, 0.5, 0.08); }
static ged_value_t *lower_hann(import_node_t *n) { return cosine_window(n, 0.5, 0.5, 0); }

static ged_value_t *lower_hamming(import_node_t *n) {
  if (n->opset < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, onnx_real(n, "alpha", 0.54F), onnx_real(n, "beta", 0.46F), 0);
}

static ged_value_t *number(import_node_t *n, size_t input) {
  return cast(n, emit_as_scalar(n, n->in[input]), GED_F64);
}

/* The bins at which the triangles start, peak and end: `count` of them, even on the mel scale. */
static ged_value_t *mel_corners(import_node_t *n, ged_dim_t count, ged_dim_t length) {
  enum { RATE = 2, LOWER, UPPER, KNEE_HERTZ = 700 };
  ged_value_t *lower = with(n, GED_OP_ADD, number(n, LOWER), KNEE_HERTZ);
  ged_value_t *ratio = divide(n, with(n, GED_OP_ADD, number(n, UPPER), KNEE_HERTZ), lower);
  ged_value_t *share = divide(n, cast(n, emit_iota(n, count, 0, 1), GED_F64), real(n, count));
  ged_value_t *hertz = mul(n, lower, binary(n, GED_OP_POW, ratio, share));
  hertz = mul(n, with(n, GED_OP_SUB, hertz, KNEE_HERTZ), real(n, dim_add(n, length, 1)));
  return unary(n, GED_OP_FLOOR, divide(n, hertz, number(n, RATE)));
}

/* 1 at a triangle's peak, falling to 0 at `foot`, or within one bin. */
static ged_value_t *slope(import_node_t *n, ged_value_t *from_peak, ged_value_t *peak,
                          ged_value_t *foot) {
  ged_value_t *width = with(n, GED_OP_MAX, unary(n, GED_OP_ABS, sub(n, peak, foot)), 1);
  return sub(n, like(n, width, 1), divide(n, unary(n, GED_OP_ABS, from_peak), width));
}

static ged_value_t *lower_mel_weights(import_node_t *n) {
  ged_dim_t bands = import_dim(n, n->in[0], 0, 0), length = import_dim(n, n->in[1], 0, 0);
  if (!import_check_dim(n, "num_mel_bins", bands, 0, INT32_MAX) ||
      !import_check_dim(n, "dft_length", length, 0, INT32_MAX))
    return NULL;
  ged_value_t *corners = mel_corners(n, dim_add(n, bands, 2), length), *at[3];
  for (int i = 0; i < 3; i++) at[i] = emit_slice(n, corners, 0, i, 1, bands);
  ged_value_t *bins = cast(n, emit_iota(n, dim_add(n, dim_div(n, length, 2), 1), 0, 2), GED_F64);
  ged_value_t *from_peak = sub(n, bins, at[1]);
  ged_value_t *foot = where(n, with(n, GED_OP_LESS, from_peak, 0), at[0], at[2]);
  return as_output(n, with(n, GED_OP_MAX, slope(n, from_peak, at[1], foot), 0));
}

const onnx_operator_t onnx_signal_ops[] = {
    {"BlackmanWindow", lower_blackman, 17, 1, 1, ONNX_OPEN_SHAPES, ONNX_INPUT(0)},
    {"DFT", lower_dft, 17, 1, 3, ONNX_REAL | ONNX_OPEN_SHAPES, ONNX_INPUT(1) | ONNX_INPUT(2)},
    {"HammingWindow", lower_hamming, 17, 1, 1, ONNX_OPEN_SHAPES, ONNX_INPUT(0)},
    {"HannWindow", lower_hann, 17, 1, 1, ONNX_OPEN_SHAPES, ONNX_INPUT(0)},
    {"MelWeightMatrix", lower_mel_weights, 17, 5, 5, ONNX_OPEN_SHAPES,
     ONNX_INPUT(0) | ONNX_INPUT(1)},
    {"STFT", lower_stft, 17, 2, 4, ONNX_REAL | ONNX_OPEN_SHAPES, ONNX_INPUT(1) | ONNX_INPUT(3)},
    {0},
};
