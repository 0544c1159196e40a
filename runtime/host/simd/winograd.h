/* The vectorised arithmetic of Winograd's F(2x2, 3x3) convolution, which rows.c compiles for
 * each instruction set. kernels/winograd.c decides what to compute.
 *
 * A 4x4 patch x of the image and a 3x3 filter w are each transformed to 16 values, called
 * points. The points' products are summed over the channels, as 16 matrix products, and
 * transformed back to a 2x2 tile y of the result. Lavin and Gray give the matrices: y = A'[(G w
 * G') . (B' x B)]A, and so dw = G'[(A dy A') . (B' x B)]G. */
#pragma once
#include "runtime/host/simd/functions.h"
#include "runtime/host/simd/simd.h"
#include "runtime/host/simd/vector.h"

/* A product keeps ROWS by two vectors in registers. */
enum { ROWS = LANES == 16 ? 8 : 4 };

/* out = (matrix . in)', where the matrix is `to` by `from` and may be taken without its signs. Once
 * inlined, only the terms that are not zero remain. */
GED_INLINE void transform_columns(const float *matrix, bool signs, int to, int from, int columns,
                                  vector_t *out, const vector_t *in) {
  UNROLLED for (int i = 0; i < to * columns; i++) {
    vector_t total = -(vector_t){0};
    UNROLLED for (int j = 0; j < from; j++) {
      float factor = matrix[i % to * from + j];
      if (factor != 0) total += (signs ? factor : fabsf(factor)) * in[j * columns + i / to];
    }
    out[i] = total;
  }
}

/* out = matrix . in . matrix'. */
GED_INLINE void transform_square(const float *matrix, bool signs, int to, int from, vector_t *out,
                                 const vector_t *in) {
  vector_t half[GED_WINOGRAD_POINTS];
  transform_columns(matrix, signs, to, from, from, half, in);
  transform_columns(matrix, signs, to, from, to, out, half);
}

GED_INLINE void to_points(const float *matrix, int side, int64_t n, float *points, int64_t pitch,
                          float *const *cells) {
  for (int64_t at = 0; at < n; at += LANES) {
    vector_t in[GED_WINOGRAD_POINTS], out[GED_WINOGRAD_POINTS];
    UNROLLED for (int i = 0; i < side * side; i++) in[i] = *(const vector_t *)(cells[i] + at);
    transform_square(matrix, true, 4, side, out, in);
    UNROLLED for (int i = 0; i < GED_WINOGRAD_POINTS; i++) * (vector_t *)(points + i * pitch + at) =
        out[i];
  }
}

GED_INLINE vector_t magnitude_of(vector_t x) { return (vector_t)((bits_t)x & INT32_MAX); }

/* A cell counts as cancelled if it is this much smaller than its terms. Chance does that to about
 * three in a thousand. */
#define CANCELLATION 1024.0F

GED_INLINE uint32_t from_points(const float *matrix, int side, const float *points, int64_t pitch,
                                float *const *cells, ged_cancellations_t *cancelled) {
  for (int at = 0; at < GED_PANEL; at += LANES) {
    vector_t in[GED_WINOGRAD_POINTS], out[GED_WINOGRAD_POINTS], magnitudes[GED_WINOGRAD_POINTS];
    UNROLLED for (int i = 0; i < GED_WINOGRAD_POINTS; i++) in[i] =
        *(const vector_t *)(points + i * pitch + at);
    transform_square(matrix, true, side, 4, out, in);
    UNROLLED for (int i = 0; i < GED_WINOGRAD_POINTS; i++) in[i] = magnitude_of(in[i]);
    transform_square(matrix, false, side, 4, magnitudes, in);
    bits_t found = {0};
    UNROLLED for (int i = 0; i < side * side; i++) {
      *(vector_t *)(cells[i] + at) = out[i];
      *(vector_t *)(cancelled->magnitudes[i] + at) = magnitudes[i];
      /* As a difference, so that an infinity fails the comparison as NaN does. */
      found |= ~(magnitudes[i] - CANCELLATION * magnitude_of(out[i]) <= 0) & 1 << i;
    }
    *(bits_t *)(cancelled->cells + at) = found;
  }
  uint32_t channels = 0;
#pragma omp simd reduction(| : channels)
  for (uint32_t i = 0; i < GED_PANEL; i++) channels |= (uint32_t)(cancelled->cells[i] != 0) << i;
  return channels;
}

#define TO_POINTS(name, side, ...)                                                                 \
  static void name(int64_t n, float *points, int64_t pitch, float *const *cells) {                 \
    static const float matrix[] = {__VA_ARGS__};                                                   \
    to_points(matrix, side, n, points, pitch, cells);                                              \
  }
#define FROM_POINTS(name, side, ...)                                                               \
  static uint32_t name(const float *points, int64_t pitch, float *const *cells,                    \
                       ged_cancellations_t *out) {                                                 \
    static const float matrix[] = {__VA_ARGS__};                                                   \
    return from_points(matrix, side, points, pitch, cells, out);                                   \
  }

// clang-format off
TO_POINTS(image_to_points, 4,      1, 0, -1, 0,   0, 1, 1, 0,   0, -1, 1, 0,   0, 1, 0, -1)
TO_POINTS(filter_to_points, 3,     1, 0, 0,   0.5F, 0.5F, 0.5F,   0.5F, -0.5F, 0.5F,   0, 0, 1)
TO_POINTS(result_to_points, 2,     1, 0,   1, 1,   1, -1,   0, -1)
FROM_POINTS(points_to_result, 2,    1, 1, 1, 0,   0, 1, -1, -1)
FROM_POINTS(points_to_filter, 3,    1, 0.5F, 0.5F, 0,   0, 0.5F, -0.5F, 0,   0, 0.5F, 0.5F, 1)
// clang-format on

GED_INLINE void multiply_block(const ged_panel_product_t *p, float *out, const float *a,
                               const float *b) {
  vector_t sums[ROWS][2] = {0};
  for (int64_t k = 0; k < p->depth; k++, a += p->a_stride, b += GED_PANEL) {
    vector_t low = *(const vector_t *)b, high = *(const vector_t *)(b + LANES);
    UNROLLED for (int row = 0; row < ROWS; row++) {
      sums[row][0] += a[row * p->a_row] * low;
      sums[row][1] += a[row * p->a_row] * high;
    }
  }
  UNROLLED for (int i = 0; i < 2 * ROWS; i++) {
    vector_t *to = (vector_t *)(out + i / 2 * GED_PANEL) + i % 2;
    if (p->accumulates) sums[i / 2][i % 2] += *to;
    *to = sums[i / 2][i % 2];
  }
}

static void multiply_panel(ged_panel_product_t p, float *out, const float *a, const float *b) {
  for (int64_t row = 0; row < p.rows; row += ROWS)
    for (int column = 0; column < GED_PANEL; column += 2 * LANES)
      multiply_block(&p, out + row * GED_PANEL + column, a + row * p.a_row, b + column);
}
