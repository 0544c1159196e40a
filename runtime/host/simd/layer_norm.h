/* The vectorised loop of layer norm, which rows.c compiles for each instruction set. It
 * normalizes rows of adjacent f32, and applies the scale and the bias.
 *
 * One pass in f32 gives a row's mean and variance, and a second writes the row. Where those
 * statistics show that f32 has lost digits, overflowed or underflowed, the row is computed in
 * f64 instead. */
#pragma once
#include <float.h>

#include "runtime/host/simd/functions.h"
#include "runtime/host/simd/simd.h"
#include "runtime/host/simd/vector.h"

/* The sums are about the first element, so a row of any size or offset keeps its digits, and a
 * constant one gives the bias exactly. */
static void normalize_in_f64(const ged_layer_norm_t *norm, float *out, const float *x) {
  int64_t n = norm->length;
  const float *scale = norm->scale, *bias = norm->bias;
  double first = x[0], total = 0, squares = 0;
#pragma omp simd reduction(+ : total, squares)
  for (int64_t i = 0; i < n; i++) {
    total += x[i] - first;
    squares += (x[i] - first) * (x[i] - first);
  }
  double shift = total / (double)n, mean = first + shift;
  double factor = 1 / sqrt(squares / (double)n - shift * shift + norm->epsilon);
#pragma omp simd
  for (int64_t i = 0; i < n; i++) out[i] = (float)((x[i] - mean) * factor) * scale[i] + bias[i];
}

GED_INLINE float sum_of_lanes(vector_t x) {
  typedef float quad_t __attribute__((vector_size(4 * sizeof(float))));
  union {
    vector_t whole;
    quad_t quads[LANES / 4];
  } parts = {x};
  quad_t total = parts.quads[0];
  UNROLLED for (int i = 1; i < LANES / 4; i++) total += parts.quads[i];
  return (total[0] + total[2]) + (total[1] + total[3]);
}

/* A row is normalized as (x - mean) * factor. A factor of 0 means that the row needs f64. */
typedef struct {
  float mean, factor;
} row_statistics_t;

GED_INLINE row_statistics_t statistics_in_f32(const ged_layer_norm_t *norm, const float *x) {
  enum { LONGEST = 256 * LANES }; /* Bounds the rounding errors that gather in a lane. */
  int64_t n = norm->length, i = 0;
  if (n > LONGEST) return (row_statistics_t){0};
  vector_t totals[2] = {{0}}, squares[2] = {{0}};
  for (; i + 2 * LANES <= n; i += 2 * LANES) {
    UNROLLED for (int k = 0; k < 2; k++) {
      vector_t next = *(const vector_t *)(x + i + k * LANES);
      totals[k] += next;
      squares[k] += next * next;
    }
  }
  if (i + LANES <= n) {
    vector_t next = *(const vector_t *)(x + i);
    totals[0] += next;
    squares[0] += next * next;
    i += LANES;
  }
  float total = sum_of_lanes(totals[0] + totals[1]), square = sum_of_lanes(squares[0] + squares[1]);
  for (int k = 0; k < LANES - 1 && i + k < n; k++) {
    total += x[i + k];
    square += x[i + k] * x[i + k];
  }
  float mean = total / (float)n, variance = square / (float)n - mean * mean;
  /* The subtraction may cancel two bits. Squares that have underflowed must not count. */
  bool accurate = mean * mean <= 4 * variance && variance >= 0x1p-80F && variance <= FLT_MAX;
  return (row_statistics_t){mean, accurate ? 1 / sqrtf(variance + (float)norm->epsilon) : 0};
}

static void layer_norm(const ged_layer_norm_t *norm, int64_t rows, float *out, const float *x) {
  int64_t n = norm->length;
  const float *scale = norm->scale, *bias = norm->bias;
  row_statistics_t next = statistics_in_f32(norm, x);
  for (int64_t row = 0; row < rows; row++, out += norm->out_pitch, x += norm->x_pitch) {
    row_statistics_t own = next;
    /* The next row's root and divisions proceed while this one is written. */
    if (row + 1 < rows) next = statistics_in_f32(norm, x + norm->x_pitch);
    if (own.factor == 0) {
      normalize_in_f64(norm, out, x);
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < n; i++) out[i] = (x[i] - own.mean) * own.factor * scale[i] + bias[i];
  }
}
