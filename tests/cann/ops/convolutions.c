/* Convolutions and their gradients, as products with the unfolded image. A transposed convolution
 * is the gradient of a plain one, so the two differ only in which tensor is `image`. */
#include "tests/cann/ops/family.h"

typedef struct {
  const view_t *image, *filter, *map; /* The filter takes the image to the map. */
  const int64_t *stride, *dilation;
  int64_t before[2], groups;
  size_t rows, taps, places; /* Of one group's product. */
} convolution_t;

/* `lists` are the stride, the padding, the dilation and the output's padding. */
static const char *describe(const call_t *call, const view_t *x, const view_t *w, const view_t *y,
                            const ints_t *lists, convolution_t *c) {
  bool transposed = call->n[0];
  *c = (convolution_t){transposed ? y : x, w, transposed ? x : y, lists[0].at, lists[2].at};
  c->groups = call->n[1];
  NEED(x->rank == 4 && w->rank == 4 && y->rank == 4, "its tensors have rank 4");
  NEED(x->format == NCHW && w->format == NCHW && y->format == NCHW, "its tensors must be NCHW");
  NEED(lists[0].count == 2 && lists[2].count == 2 && lists[3].count == 2 &&
           (lists[1].count == 2 || lists[1].count == 4),
       "an array has the wrong length");
  NEED(c->groups > 0 && w->dims[0] % c->groups == 0 && w->dims[0] == c->map->dims[1] &&
           w->dims[1] * c->groups == c->image->dims[1],
       "the channels do not fit the filter and the groups");
  NEED_OUTPUT(x->dims[0] == y->dims[0]);
  NEED(c->groups <= 65535, "there are 65535 groups at most");
  for (int i = 0; i < 4; i++)
    NEED(x->dims[i] <= 1000000 && w->dims[i] <= 1000000 && y->dims[i] <= 1000000,
         "an extent is 1000000 at most");
  for (int i = 0; i < 2; i++) {
    bool uneven = lists[1].count == 4;
    int64_t after = lists[1].at[uneven ? 2 * i + 1 : i], extra = lists[3].at[i];
    c->before[i] = lists[1].at[uneven ? 2 * i : i];
    NEED(c->stride[i] > 0 && c->dilation[i] > 0 && c->before[i] >= 0 && after >= 0,
         "a stride, a dilation or a pad is out of range");
    NEED(c->dilation[i] <= 255 && c->before[i] <= 255 && after <= 255,
         "a dilation or a pad is 255 at most");
    NEED(w->dims[2 + i] <= 255 || (!transposed && call->op == OP_Convolution),
         "a kernel's extent is 255 at most, if transposed or backward");
    NEED(!extra || (transposed && extra > 0 && (extra < c->stride[i] || extra < c->dilation[i])),
         "outPad is zeros, or less than the stride if transposed");
    int64_t slack =
        c->image->dims[2 + i] + c->before[i] + after - (w->dims[2 + i] - 1) * c->dilation[i] - 1;
    NEED_OUTPUT(transposed ? slack == (c->map->dims[2 + i] - 1) * c->stride[i] + extra
                           : slack >= 0 && c->map->dims[2 + i] == slack / c->stride[i] + 1);
  }
  c->rows = w->dims[0] / c->groups;
  c->taps = cann_extent(w, 1, 4);
  c->places = cann_extent(c->map, 2, 4);
  return NULL;
}

/* Between one group's planes and a row for each tap. Folding adds to the planes. */
static void unfold(const convolution_t *c, float *planes, float *columns, bool folds) {
  int64_t height = c->image->dims[2], width = c->image->dims[3];
  int64_t tall = c->filter->dims[2], wide = c->filter->dims[3];
  for (int64_t tap = 0; tap < (int64_t)c->taps; tap++) {
    float *plane = planes + tap / (tall * wide) * height * width;
    for (int64_t i = 0; i < c->map->dims[2]; i++) {
      int64_t h = i * c->stride[0] + tap / wide % tall * c->dilation[0] - c->before[0];
      int64_t w = tap % wide * c->dilation[1] - c->before[1];
      for (int64_t j = 0; j < c->map->dims[3]; j++, w += c->stride[1], columns++) {
        bool inside = h >= 0 && h < height && w >= 0 && w < width;
        if (!folds)
          *columns = inside ? plane[h * width + w] : 0;
        else if (inside)
          plane[h * width + w] += *columns;
      }
    }
  }
}

/* Computes whichever of the three is NULL from the other two. */
static float *solve(const convolution_t *c, float *image, float *filter, float *map) {
  float **sought = !image ? &image : !filter ? &filter : &map;
  *sought = cann_alloc(cann_elements(!image ? c->image : !filter ? c->filter : c->map), 4);
  float *columns = cann_alloc(c->taps * c->places, sizeof *columns);
  for (int64_t part = 0; part < c->image->dims[0] * c->groups; part++) {
    float *x = image + part * c->filter->dims[1] * cann_extent(c->image, 2, 4);
    float *w = filter + part % c->groups * c->rows * c->taps, *y = map + part * c->rows * c->places;
    if (sought == &image) cann_multiply('T', 'N', c->taps, c->places, c->rows, w, y, 0, columns);
    unfold(c, x, columns, sought == &image);
    if (sought == &map) cann_multiply('N', 'N', c->rows, c->places, c->taps, w, columns, 0, y);
    if (sought == &filter) cann_multiply('N', 'T', c->rows, c->taps, c->places, y, columns, 1, w);
  }
  free(columns);
  return *sought;
}

static const char *check_bias(const view_t *bias, const view_t *y) {
  NEED(!bias->handle || (bias->format == ND && cann_has_dims(bias, 1, &y->dims[1])),
       "the bias is ND, with one element for each channel");
  return NULL;
}

static const char *check_forward(const call_t *call) {
  convolution_t c;
  CHECK(check_one_float_type(call));
  CHECK(describe(call, &call->in[0], &call->in[1], &call->out[0], call->ints, &c));
  return check_bias(&call->in[2], &call->out[0]);
}

static const char *run_forward(const call_t *call) {
  const view_t *out = &call->out[0];
  convolution_t c;
  describe(call, &call->in[0], &call->in[1], out, call->ints, &c);
  float *x = cann_load_for_cube(call, &call->in[0]), *w = cann_load_for_cube(call, &call->in[1]);
  float *y = call->n[0] ? solve(&c, NULL, w, x) : solve(&c, x, w, NULL);
  if (call->in[2].handle) {
    float *bias = cann_load(&call->in[2], F32);
    size_t plane = cann_extent(out, 2, 4);
    for (size_t p = cann_extent(out, 0, 2); p--;)
      for (size_t i = 0; i < plane; i++) y[p * plane + i] += bias[p % out->dims[1]];
    free(bias);
  }
  free(x);
  free(w);
  cann_store(out, F32, y);
  return NULL;
}

const family_t cann_convolution = {check_forward, run_forward};

static const char *check_backward(const call_t *call) {
  convolution_t c;
  CHECK(check_mask(call, 2));
  CHECK(check_one_float_type(call));
  CHECK(describe(call, &call->in[1], &call->in[2], &call->in[0], call->ints + 1, &c));
  for (int i = 0; i < 2; i++) {
    if (!call->out[i].handle) continue;
    NEED(call->out[i].format == NCHW, "its tensors must be NCHW");
    NEED_OUTPUT(cann_same_dims(&call->out[i], &call->in[1 + i]));
  }
  NEED(!call->out[2].handle || cann_has_dims(&call->out[2], call->ints[0].count, call->ints[0].at),
       "biasSizes differs from the bias's gradient");
  return check_bias(&call->out[2], &call->in[0]);
}

static const char *run_backward(const call_t *call) {
  const view_t *gradient = &call->in[0];
  convolution_t c;
  describe(call, &call->in[1], &call->in[2], gradient, call->ints + 1, &c);
  float *dy = cann_load_for_cube(call, gradient);
  if (call->out[0].handle) {
    float *w = cann_load_for_cube(call, &call->in[2]);
    cann_store(&call->out[0], F32, call->n[0] ? solve(&c, dy, w, NULL) : solve(&c, NULL, w, dy));
    free(w);
  }
  if (call->out[1].handle) {
    float *x = cann_load_for_cube(call, &call->in[1]);
    cann_store(&call->out[1], F32, call->n[0] ? solve(&c, dy, NULL, x) : solve(&c, x, NULL, dy));
    free(x);
  }
  double *db = cann_alloc(gradient->dims[1], sizeof *db);
  size_t plane = cann_extent(gradient, 2, 4);
  for (size_t p = cann_extent(gradient, 0, 2); p--;)
    for (size_t i = 0; i < plane; i++) db[p % gradient->dims[1]] += dy[p * plane + i];
  cann_store(&call->out[2], F64, db);
  free(dy);
  return NULL;
}

const family_t cann_convolution_backward = {check_backward, run_backward};
