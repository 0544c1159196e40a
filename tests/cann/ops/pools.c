/* Maximum and average pooling, and their gradients. */
#include "tests/cann/ops/family.h"

/* One axis of a window: its part of the image, and its size with the padding that it covers. */
typedef struct {
  int64_t first, end, padded;
} span_t;

/* An array of one entry serves both axes, and no stride means the kernel's size. */
static int64_t setting(const call_t *call, int list, int axis) {
  const ints_t *ints = &call->ints[list == 1 && !call->ints[1].count ? 0 : list];
  return ints->at[ints->count == 2 ? axis : 0];
}

static const char *check_windows(const call_t *call, const view_t *x, const view_t *y) {
  NEED(x->rank == 4 && y->rank == 4, "its tensors have rank 4");
  NEED(is_network_float(x->type) && x->type == y->type, "its tensors must have one float type");
  NEED(call->ints[0].count && call->ints[0].count <= 2 && call->ints[1].count <= 2 &&
           call->ints[2].count && call->ints[2].count <= 2,
       "an array has the wrong length");
  NEED_OUTPUT(x->dims[0] == y->dims[0] && x->dims[1] == y->dims[1]);
  for (int i = 0; i < 2; i++) {
    int64_t kernel = setting(call, 0, i), stride = setting(call, 1, i), pad = setting(call, 2, i);
    NEED(kernel > 0 && stride > 0, "the kernel and the stride must be positive");
    NEED(pad >= 0 && 2 * pad <= kernel, "the pad is at most half the kernel");
    int64_t slack = x->dims[2 + i] + 2 * pad - kernel + (call->n[0] ? stride - 1 : 0);
    int64_t size = slack / stride + 1;
    if ((size - 1) * stride >= x->dims[2 + i] + pad) size--;
    NEED_OUTPUT(slack >= 0 && y->dims[2 + i] == size);
  }
  return NULL;
}

static span_t window(const call_t *call, const view_t *x, int axis, int64_t place) {
  int64_t size = x->dims[2 + axis], pad = setting(call, 2, axis);
  int64_t first = place * setting(call, 1, axis) - pad, end = first + setting(call, 0, axis);
  if (end > size + pad) end = size + pad;
  return (span_t){first < 0 ? 0 : first, end > size ? size : end, end - first};
}

/* The window of element `i` of `y`. Gives where its plane starts in `x`. */
static size_t locate(const call_t *call, const view_t *x, const view_t *y, size_t i, span_t *rows,
                     span_t *columns) {
  *rows = window(call, x, 0, i / y->dims[3] % y->dims[2]);
  *columns = window(call, x, 1, i % y->dims[3]);
  return i / cann_extent(y, 2, 4) * cann_extent(x, 2, 4);
}

static const char *check_max(const call_t *call, const view_t *x, const view_t *y,
                             const view_t *indices) {
  CHECK(check_windows(call, x, y));
  NEED(setting(call, 3, 0) == 1 && setting(call, 3, 1) == 1, "the dilation must be 1");
  NEED(indices->type == I32 || indices->type == I64, "indices are int32 or int64");
  NEED_OUTPUT(cann_same_dims(indices, y));
  return NULL;
}

static const char *check_max_forward(const call_t *call) {
  return check_max(call, &call->in[0], &call->out[0], &call->out[1]);
}

static const char *run_max_forward(const call_t *call) {
  const view_t *in = &call->in[0], *out = &call->out[0];
  size_t count = cann_elements(out);
  float *x = cann_load(in, F32), *y = cann_alloc(count, sizeof *y);
  int64_t *indices = cann_alloc(count, sizeof *indices);
  bool ordinary = true;
  for (size_t i = 0; i < count; i++) {
    span_t rows, columns;
    const float *plane = x + locate(call, in, out, i, &rows, &columns);
    y[i] = -INFINITY;
    for (int64_t h = rows.first; h < rows.end; h++) {
      for (int64_t at = h * in->dims[3] + columns.first; at < h * in->dims[3] + columns.end; at++) {
        ordinary &= plane[at] > -INFINITY;
        if (plane[at] > y[i]) y[i] = plane[indices[i] = at];
      }
    }
  }
  free(x);
  cann_store(out, F32, y);
  cann_store(&call->out[1], I64, indices);
  return ordinary ? NULL : "the input holds NaN or -Inf";
}

const family_t cann_max_pool = {check_max_forward, run_max_forward};

static const char *check_max_backward(const call_t *call) {
  NEED(call->in[0].type == F32 && call->out[0].type == F32 && call->in[2].type == I32,
       "it takes float32, with int32 indices");
  NEED_OUTPUT(cann_same_dims(&call->out[0], &call->in[1]));
  return check_max(call, &call->in[1], &call->in[0], &call->in[2]);
}

static const char *run_max_backward(const call_t *call) {
  const view_t *x = &call->in[1], *y = &call->in[0];
  double *dy = cann_load(y, F64), *dx = cann_alloc(cann_elements(x), sizeof *dx);
  int64_t *indices = cann_load(&call->in[2], I64);
  bool inside = true;
  for (size_t i = 0; inside && i < cann_elements(y); i++) {
    span_t rows, columns;
    size_t plane = locate(call, x, y, i, &rows, &columns);
    int64_t h = indices[i] / x->dims[3], w = indices[i] % x->dims[3];
    inside = h >= rows.first && h < rows.end && w >= columns.first && w < columns.end;
    if (inside) dx[plane + indices[i]] += dy[i];
  }
  free(indices);
  free(dy);
  cann_store(&call->out[0], F64, dx);
  return inside ? NULL : "an index lies outside its window";
}

const family_t cann_max_pool_backward = {check_max_backward, run_max_backward};

static const char *check_average(const call_t *call) {
  CHECK(check_one_float_type(call));
  for (int i = 0; i < call->in_count; i++)
    NEED(call->in[i].format == NCHW && call->out[0].format == NCHW, "its tensors must be NCHW");
  NEED(call->cube != 3 && (call->cube != 1 || call->in[0].type != F32), "it has no HF32");
  if (call->op == OP_AvgPool2d) return check_windows(call, &call->in[0], &call->out[0]);
  NEED_OUTPUT(cann_same_dims(&call->out[0], &call->in[1]));
  return check_windows(call, &call->in[1], &call->in[0]);
}

static const char *run_average(const call_t *call) {
  bool forward = call->op == OP_AvgPool2d;
  const view_t *x = &call->in[!forward], *y = forward ? &call->out[0] : &call->in[0];
  float *from = cann_load_for_cube(call, &call->in[0]);
  double *to = cann_alloc(cann_elements(&call->out[0]), sizeof *to);
  for (size_t i = 0; i < cann_elements(y); i++) {
    span_t rows, columns;
    size_t plane = locate(call, x, y, i, &rows, &columns);
    double divisor = call->n[2]   ? call->n[2]
                     : call->n[1] ? rows.padded * columns.padded
                                  : (rows.end - rows.first) * (columns.end - columns.first);
    for (int64_t h = rows.first; h < rows.end; h++) {
      for (int64_t w = columns.first; w < columns.end; w++) {
        size_t at = plane + h * x->dims[3] + w;
        to[forward ? i : at] += from[forward ? at : i] / divisor;
      }
    }
  }
  free(from);
  cann_store(&call->out[0], F64, to);
  return NULL;
}

const family_t cann_average_pool = {check_average, run_average};
