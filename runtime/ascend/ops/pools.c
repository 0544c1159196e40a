/* Pools, one spatial axis at a time, as reductions over a view in which each window is a row.
 *
 * aclnn's own max pooling takes neither NaN nor -Inf, which no compiler can rule out, and does not
 * say which of equal maxima gets the gradient. */
#include <math.h>

#include "runtime/ascend/ops/window.h"

/* A pool's window along one axis. */
typedef struct {
  int axis;
  int64_t kernel, stride, dilation, before, count;
} line_t;

static line_t line_of(const ged_operation_t *operation, const ged_type_t *pooled, int axis) {
  const ged_attr_t *attrs = operation->attrs;
  return (line_t){axis,
                  attrs[GED_WINDOW_KERNEL].ints[axis - 2],
                  attrs[GED_WINDOW_STRIDES].ints[axis - 2],
                  attrs[GED_WINDOW_DILATIONS].ints[axis - 2],
                  attrs[GED_WINDOW_BEFORE].ints[axis - 2],
                  pooled->dims[axis]};
}

/* From the first window's first tap to the last one's last. */
static int64_t covered(const line_t *line) {
  return (line->count - 1) * line->stride + (line->kernel - 1) * line->dilation + 1;
}

/* The windows of a padded tensor. Their taps are a new axis, after the line's. */
static npu_view_t windows_in(npu_script_t *s, npu_value_t padded, const line_t *line) {
  npu_view_t view = *npu_insert_axis(s, padded, line->axis + 1);
  view.type.dims[line->axis] = line->count;
  view.type.dims[line->axis + 1] = line->kernel;
  view.strides[line->axis] = padded->strides[line->axis] * line->stride;
  view.strides[line->axis + 1] = padded->strides[line->axis] * line->dilation;
  return view;
}

static npu_value_t unfold(npu_script_t *s, npu_value_t x, const line_t *line, double padding) {
  int64_t before[GED_MAX_RANK] = {0}, after[GED_MAX_RANK] = {0};
  before[line->axis] = line->before;
  after[line->axis] = covered(line) - line->before - x->type.dims[line->axis];
  return npu_keep(s, windows_in(s, npu_frame(s, x, before, after, padding), line));
}

/* The reverse: each place of a line of that extent gets the sum of the taps on it. Where windows
 * overlap, each tap or each window, whichever are fewer, is written to a layer of its own. */
static npu_value_t fold(npu_script_t *s, npu_value_t taps, const line_t *line, int64_t extent) {
  int axis = line->axis;
  bool overlap = (line->kernel - 1) * line->dilation >= line->stride;
  ged_type_t type = npu_insert_axis(s, npu_drop_axis(s, taps, axis + 1), 0)->type;
  type.dims[0] = overlap ? ged_min(line->kernel, line->count) : 1;
  type.dims[axis + 1] = covered(line);
  npu_value_t layers = npu_full(s, type, 0);
  npu_view_t places = windows_in(s, npu_drop_axis(s, layers, 0), line);
  if (overlap) places.strides[axis + (line->kernel < line->count)] += layers->strides[0];
  npu_copy(s, &places, taps);
  npu_value_t sums = npu_drop_axis(s, npu_reduce(s, GED_OP_REDUCE_SUM, layers, GED_INT(0)), 0);
  int64_t before[GED_MAX_RANK] = {0}, after[GED_MAX_RANK] = {0};
  before[axis] = -line->before;
  after[axis] = extent + line->before - covered(line);
  return npu_frame(s, sums, before, after, 0);
}

static npu_value_t pool(npu_script_t *s, const ged_operation_t *operation, ged_opcode_t op,
                        npu_value_t x) {
  for (int axis = 2; axis < x->type.rank; axis++) {
    line_t line = line_of(operation, &operation->type, axis);
    npu_value_t taps = unfold(s, x, &line, op == GED_OP_REDUCE_MAX ? -INFINITY : 0);
    x = npu_drop_axis(s, npu_reduce(s, op, taps, GED_INT(axis + 1)), axis + 1);
  }
  return x;
}

void npu_max_pool(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                  npu_value_t *out) {
  *out = pool(s, operation, GED_OP_REDUCE_MAX, in[0]);
}

/* One call, if AvgPool2d takes the window. */
static npu_value_t average_at_once(npu_script_t *s, const ged_operation_t *operation,
                                   npu_value_t x) {
  const ged_attr_t *taps = &operation->attrs[GED_WINDOW_KERNEL];
  if (taps->count > NPU_PLANE) return NULL;
  npu_window_t window = npu_window(operation);
  int64_t kernel[] = {taps->count == 1 ? 1 : taps->ints[0], taps->ints[taps->count - 1]};
  for (int i = 0; i < NPU_PLANE; i++)
    if (window.dilations[i] > 1 || window.before[i] != window.after[i] ||
        window.before[i] > kernel[i] / 2)
      return NULL;
  npu_value_t y = npu_new(s, operation->type);
  NPU_CALL(s, AvgPool2d, IMAGE_IN(npu_as_plane(s, x)), LIST(kernel, NPU_PLANE),
           LIST(window.strides, NPU_PLANE), LIST(window.before, NPU_PLANE), NUMBER(false),
           NUMBER(false), NUMBER(0), EXACT_CUBE, IMAGE_OUT(npu_as_plane(s, y)));
  return y;
}

/* A window that lies wholly in the padding has a mean of 0. */
void npu_average_pool(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                      npu_value_t *out) {
  *out = average_at_once(s, operation, in[0]);
  if (*out) return;
  ged_type_t image = npu_retyped(in[0]->type, GED_F32);
  image.dims[0] = image.dims[1] = 1;
  npu_value_t counts = pool(s, operation, GED_OP_REDUCE_SUM, npu_full(s, image, 1));
  counts = npu_apply(s, GED_OP_MAX, counts, npu_constant(s, GED_F32, 1));
  npu_value_t sums = pool(s, operation, GED_OP_REDUCE_SUM, npu_cast(s, in[0], GED_F32));
  *out = npu_cast(s, npu_apply(s, GED_OP_DIV, sums, counts), operation->type.dtype);
}

/* A vector's windows, to broadcast over those of x. */
static npu_value_t unfold_vector(npu_script_t *s, npu_value_t vector, npu_value_t x,
                                 const line_t *line) {
  for (int axis = 0; axis < x->type.rank; axis++)
    if (axis != line->axis) vector = npu_insert_axis(s, vector, axis);
  return unfold(s, vector, line, 0);
}

/* Which tap of each window wins: the last NaN, or else the first maximum. Each scores by its place,
 * and padding scores 0. Gives the windows' maxima too. */
static npu_value_t find_winners(npu_script_t *s, npu_value_t x, const line_t *line,
                                npu_value_t *out_maxima) {
  int64_t extent = x->type.dims[line->axis], across = line->axis + 1;
  npu_value_t places = npu_cast(s, npu_iota(s, extent), extent < 1 << 30 ? GED_I32 : GED_I64);
  npu_value_t early = unfold_vector(s, npu_plus(s, npu_times(s, places, -1), extent), x, line);
  npu_value_t late = unfold_vector(s, npu_plus(s, places, extent + 1), x, line);
  npu_value_t nothing = npu_constant(s, places->type.dtype, 0);

  npu_value_t taps = unfold(s, x, line, -INFINITY);
  npu_value_t maxima = npu_reduce(s, GED_OP_REDUCE_MAX, taps, GED_INT(across));
  *out_maxima = npu_drop_axis(s, maxima, (int)across);
  npu_value_t scores = npu_where(s, npu_apply(s, GED_OP_EQUAL, taps, maxima), early, nothing);
  scores = npu_where(s, npu_differs(s, taps, taps), late, scores);
  return npu_apply(s, GED_OP_EQUAL, scores,
                   npu_reduce(s, GED_OP_REDUCE_MAX, scores, GED_INT(across)));
}

/* The winner of a window is that of the winning row, so the gradient goes back axis by axis. */
void npu_max_pool_gradient(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                           npu_value_t *out) {
  int rank = operation->type.rank;
  npu_value_t winners[GED_MAX_RANK] = {0}, x = in[1];
  for (int axis = rank - 1; axis >= 2; axis--) {
    line_t line = line_of(operation, &in[0]->type, axis);
    winners[axis] = find_winners(s, x, &line, &x);
  }
  npu_value_t gradient = npu_cast(s, in[0], GED_F32), zero = npu_constant(s, GED_F32, 0);
  for (int axis = 2; axis < rank; axis++) {
    line_t line = line_of(operation, &in[0]->type, axis);
    npu_value_t shares = npu_where(s, winners[axis], npu_insert_axis(s, gradient, axis + 1), zero);
    gradient = fold(s, shares, &line, operation->type.dims[axis]);
  }
  *out = npu_cast(s, gradient, operation->type.dtype);
}
