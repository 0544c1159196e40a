/* The CPU kernels of MaxPool on channels-last f32, and of its gradient. ged has its own because
 * oneDNN's max pooling loses NaN.
 *
 * The gradient finds each window's maximum again, which costs less than keeping indices. Windows
 * overlap, so there a thread takes whole images, a strip of channels at a time. */
#include <math.h>

#include "runtime/host/kernels/kernel.h"

/* The forward op has its result in the place of DY. */
enum { DY, X, DX, TENSORS, SPATIAL = 3, STRIP = 128 };

/* Images of fewer axes have leading ones of extent 1. */
typedef struct {
  int64_t inputs, outputs, kernel, stride, dilation, before;
  int64_t strides[TENSORS];
} axis_t;

typedef struct {
  const ged_tensor_t *operands;
  axis_t axes[SPATIAL];
  int64_t strip; /* 1 unless the channels are adjacent f32. */
  const ged_simd_t *simd;
} pool_t;

/* Lists the taps of the window at `index` that lie within the image, in row-major order. */
static int32_t list_taps(const pool_t *pool, const int64_t *index, ged_tap_t origin,
                         ged_tap_t *taps) {
  int64_t count = 1;
  taps[0] = origin;
  for (int i = 0; i < SPATIAL; i++) {
    const axis_t *axis = &pool->axes[i];
    int64_t gap = axis->dilation, first = index[i] * axis->stride - axis->before;
    int64_t end = ged_min(first + (axis->kernel - 1) * gap + 1, axis->inputs);
    if (first < 0) first += ged_ceil_div(-first, gap) * gap;
    if (first >= end) return 0;
    int64_t along = gap == 1 ? end - first : ged_ceil_div(end - first, gap);
    for (int64_t outer = count - 1; outer >= 0; outer--)
      for (int64_t k = along - 1; k >= 0; k--)
        taps[outer * along + k] =
            (ged_tap_t){taps[outer].x + (first + k * gap) * axis->strides[X],
                        taps[outer].dx + (first + k * gap) * axis->strides[DX]};
    count *= along;
  }
  return (int32_t)count;
}

static void route_strip(const pool_t *pool, void *const *addresses, int64_t dy,
                        const ged_tap_t *taps, int32_t count, int64_t n) {
  _Alignas(64) float best[STRIP];
  _Alignas(64) int32_t argmax[STRIP];
  const float *x = addresses[X];
  memcpy(best, x + taps[0].x, (size_t)n * sizeof *best);
  memset(argmax, 0, (size_t)n * sizeof *argmax);
  for (int32_t t = 1; t < count && !ged_must_stop(n); t++)
    pool->simd->track_argmax(n, best, argmax, x + taps[t].x, t);
  for (int32_t t = 0; t < count && !ged_must_stop(n); t++)
    pool->simd->add_at_argmax(n, (float *)addresses[DX] + taps[t].dx, argmax,
                              (const float *)addresses[DY] + dy, t);
}

static void route_one(ged_dtype_t dtype, void *const *addresses, int64_t dy, const ged_tap_t *taps,
                      int32_t count) {
  int64_t winner = taps[0].dx;
  double best = -INFINITY;
  for (int32_t t = 0; t < count && !ged_must_stop(1); t++) {
    double x = ged_get_real(dtype, addresses[X], taps[t].x);
    if (x > best || isnan(x)) best = x, winner = taps[t].dx;
  }
  ged_set_real(dtype, addresses[DX], winner,
               ged_get_real(dtype, addresses[DX], winner) + ged_get_real(dtype, addresses[DY], dy));
}

/* Moves to the next place among the inputs or the outputs. False after the last. */
static bool advance(const pool_t *pool, int64_t *index, bool outputs) {
  for (int i = SPATIAL - 1; i >= 0; index[i--] = 0)
    if (++index[i] < (outputs ? pool->axes[i].outputs : pool->axes[i].inputs)) return true;
  return false;
}

static int64_t offset_of(const pool_t *pool, int tensor, const int64_t *index) {
  int64_t offset = 0;
  for (int i = 0; i < SPATIAL; i++) offset += index[i] * pool->axes[i].strides[tensor];
  return offset;
}

static void run_strip(const pool_t *pool, const ged_phase_thread_t *thread, int64_t image,
                      int64_t channel, int64_t n) {
  ged_dtype_t dtype = pool->operands[X].type.dtype;
  int64_t size = (int64_t)ged_dtype_size(dtype), origins[TENSORS], index[SPATIAL] = {0};
  for (int t = 0; t < TENSORS; t++)
    origins[t] = image * pool->operands[t].strides[0] + channel * pool->operands[t].strides[1];
  do {
    memset((char *)thread->addresses[DX] + (origins[DX] + offset_of(pool, DX, index)) * size, 0,
           (size_t)(n * size));
  } while (advance(pool, index, false) && !ged_must_stop(n));
  if (ged_must_stop(0)) return;
  do {
    ged_tap_t *taps = thread->scratch;
    int32_t count = list_taps(pool, index, (ged_tap_t){origins[X], origins[DX]}, taps);
    int64_t dy = origins[DY] + offset_of(pool, DY, index);
    if (count > 0 && n > 1) route_strip(pool, thread->addresses, dy, taps, count, n);
    if (count > 0 && n == 1) route_one(dtype, thread->addresses, dy, taps, count);
  } while (advance(pool, index, true) && !ged_must_stop(1));
}

static ged_status_t run_gradient(const void *state, const ged_phase_thread_t *thread) {
  const pool_t *pool = state;
  int64_t channels = pool->operands[X].type.dims[1];
  ged_range_t range = ged_thread_range(thread, pool->operands[X].type.dims[0] * channels);
  for (int64_t i = range.first, n; i < range.end && !ged_must_stop(1); i += n) {
    n = ged_min(pool->strip, ged_min(range.end - i, channels - i % channels));
    run_strip(pool, thread, i / channels, i % channels, n);
  }
  return GED_OK;
}

static bool is_whole(const axis_t *axis, int64_t index) {
  int64_t first = index * axis->stride - axis->before;
  return first >= 0 && first + (axis->kernel - 1) * axis->dilation < axis->inputs;
}

/* Windows that lie whole along the line have the taps of the one before, moved. */
static void pool_line(const pool_t *pool, const ged_phase_thread_t *thread, int64_t image,
                      int64_t *index) {
  const axis_t *axis = &pool->axes[SPATIAL - 1];
  const float *x = (const float *)thread->addresses[0] + image * pool->operands[X].strides[0];
  float *y = (float *)thread->addresses[1] + image * pool->operands[DY].strides[0];
  y += offset_of(pool, DY, index);
  int64_t channels = pool->operands[X].type.dims[1];
  int32_t count = 0;
  for (int64_t at = 0, moved = 0; at < axis->outputs; at++, y += axis->strides[DY]) {
    index[SPATIAL - 1] = at;
    bool follows = at > 0 && is_whole(axis, at - 1) && is_whole(axis, at);
    moved = follows ? moved + axis->stride * axis->strides[X] : 0;
    if (!follows) count = list_taps(pool, index, (ged_tap_t){0}, thread->scratch);
    if (ged_must_stop((count + 1) * channels)) return;
    pool->simd->largest_tap(channels, y, x + moved, thread->scratch, count);
  }
}

static ged_status_t run_forward(const void *state, const ged_phase_thread_t *thread) {
  const pool_t *pool = state;
  int64_t rows = pool->axes[1].outputs, lines = pool->axes[0].outputs * rows;
  ged_range_t range = ged_thread_range(thread, pool->operands[X].type.dims[0] * lines);
  for (int64_t i = range.first; i < range.end && !ged_must_stop(1); i++)
    pool_line(pool, thread, i / lines, (int64_t[SPATIAL]){i % lines / rows, i % rows});
  return GED_OK;
}

static bool has_strips(const ged_tensor_t *operands) {
  for (int t = 0; t < TENSORS; t++)
    if (operands[t].type.dtype != GED_F32 ||
        (operands[t].strides[1] != 1 && operands[t].type.dims[1] > 1))
      return false;
  return true;
}

static void add_pool(ged_kernel_builder_t *builder, const ged_tensor_t *operands,
                     ged_phase_fn run) {
  const ged_attr_t *attrs = builder->kernel->operations->attrs;
  pool_t *pool = GED_NEW(builder->arena, pool_t, 1);
  *pool = (pool_t){operands, .strip = has_strips(operands) ? STRIP : 1, .simd = builder->simd};
  int missing = SPATIAL + 2 - operands[X].type.rank;
  int64_t most_taps = 1;
  for (int i = 0; i < missing; i++) pool->axes[i] = (axis_t){1, 1, 1, 1, 1};
  for (int i = 0; i < SPATIAL - missing; i++) {
    axis_t *axis = &pool->axes[missing + i];
    *axis = (axis_t){operands[X].type.dims[2 + i],        operands[DY].type.dims[2 + i],
                     attrs[GED_WINDOW_KERNEL].ints[i],    attrs[GED_WINDOW_STRIDES].ints[i],
                     attrs[GED_WINDOW_DILATIONS].ints[i], attrs[GED_WINDOW_BEFORE].ints[i]};
    for (int t = 0; t < TENSORS; t++) axis->strides[t] = operands[t].strides[2 + i];
    most_taps *= ged_min(axis->kernel, axis->inputs + 1);
  }
  ged_add_phase(builder, run, pool, ged_type_elements(&operands[X].type),
                (size_t)most_taps * sizeof(ged_tap_t));
}

ged_status_t ged_prepare_max_pool(ged_kernel_builder_t *builder) {
  const ged_tensor_t *own = builder->kernel->operands;
  ged_tensor_t *operands = GED_NEW(builder->arena, ged_tensor_t, TENSORS);
  operands[DY] = own[1];
  operands[X] = operands[DX] = own[0];
  const ged_attr_t *window = &builder->kernel->operations->attrs[GED_WINDOW_KERNEL];
  int64_t window_elements = own[0].type.dims[1];
  for (int i = 0; i < window->count; i++)
    window_elements *= ged_min(window->ints[i], own[0].type.dims[2 + i]);
  if (has_strips(operands) && window_elements <= GED_LONGEST_ROW)
    add_pool(builder, operands, run_forward);
  return GED_OK;
}

ged_status_t ged_prepare_pool_gradient(ged_kernel_builder_t *builder) {
  add_pool(builder, builder->kernel->operands, run_gradient);
  return GED_OK;
}
