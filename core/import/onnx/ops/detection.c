/* What object detectors end with: suppressing boxes that overlap, and pooling regions. */
#include <math.h>

#include "core/import/lower/indexing.h"
#include "core/import/onnx/iterate.h"
#include "core/import/onnx/sampler.h"

static ged_value_t *both(import_node_t *n, ged_value_t *a, ged_value_t *b) {
  return binary(n, GED_OP_AND, a, b);
}

static ged_value_t *largest(import_node_t *n, ged_value_t *x) {
  return emit_squeeze(n, emit_reduce(n, GED_OP_REDUCE_MAX, x, ~0U), ~0U);
}

/* Suppression works on all images and classes at once, as rows of [images, classes, candidates]. */
enum { LOW = 0, HIGH = 2, AREA = 4, MOST_OVERLAP, BOX };

/* Sets the bounds and areas of the boxes that `fixed[BOX]` names. */
static void describe_boxes(import_node_t *n, ged_value_t *boxes, ged_value_t **fixed) {
  bool by_center = onnx_flag(n, "center_point_box", false);
  ged_value_t *sides[2], *numbers[4];
  ged_type_t shape = *type_of(n->in[1]);
  for (int i = 0; i < 4; i++) {
    numbers[i] = emit_expand(n, emit_unsqueeze(n, emit_pick(n, boxes, 2, i), 1), &shape);
    numbers[i] = emit_gather_elements(n, numbers[i], fixed[BOX], 2);
  }
  for (int axis = 0; axis < 2; axis++) {
    ged_value_t *a = numbers[axis], *b = numbers[2 + axis];
    if (by_center) b = scaled(n, b, 0.5);
    fixed[LOW + axis] = binary(n, by_center ? GED_OP_SUB : GED_OP_MIN, a, b);
    fixed[HIGH + axis] = binary(n, by_center ? GED_OP_ADD : GED_OP_MAX, a, b);
    sides[axis] = sub(n, fixed[HIGH + axis], fixed[LOW + axis]);
  }
  fixed[AREA] = mul(n, sides[0], sides[1]);
}

/* The length that each box shares with its row's best, along an axis. */
static ged_value_t *shared_length(import_node_t *n, ged_value_t *const *fixed, ged_value_t *best,
                                  int axis) {
  ged_value_t *low = fixed[LOW + axis], *high = fixed[HIGH + axis];
  low = binary(n, GED_OP_MAX, low, emit_gather_elements(n, low, best, 2));
  high = binary(n, GED_OP_MIN, high, emit_gather_elements(n, high, best, 2));
  return with(n, GED_OP_MAX, sub(n, high, low), 0);
}

/* Takes each row's first box that is left, or -1, and drops those that overlap it. */
static void suppress(import_node_t *n, onnx_loop_t *loop, ged_value_t *index) {
  (void)index;
  ged_value_t *left = *loop->carried, *const *fixed = loop->fixed;
  ged_value_t *best = emit_ranking(n, left, 2, 1, true);
  ged_value_t *box = emit_gather_elements(n, fixed[BOX], best, 2);
  loop->collected = where(n, emit_gather_elements(n, left, best, 2), box, like(n, box, -1));
  ged_value_t *shared = shared_length(n, fixed, best, 0);
  shared = mul(n, shared, shared_length(n, fixed, best, 1));
  ged_value_t *areas = add(n, fixed[AREA], emit_gather_elements(n, fixed[AREA], best, 2));
  ged_value_t *overlaps = less(n, fixed[MOST_OVERLAP], divide(n, shared, sub(n, areas, shared)));
  ged_value_t *dropped = binary(n, GED_OP_OR, overlaps, equal(n, fixed[BOX], box));
  *loop->carried = both(n, left, unary(n, GED_OP_NOT, dropped));
  loop->goes_on = largest(n, *loop->carried);
}

/* Rows of image, class and box, from the boxes taken[steps, images, classes, 1]. */
static ged_value_t *list_taken(import_node_t *n, ged_value_t *taken) {
  ged_value_t *steps = emit_dim_value(n, extent(taken, 0), GED_I64);
  ged_value_t *classes = emit_dim_value(n, extent(taken, 2), GED_I64);
  taken = emit_along(n, TRANSPOSE(n, taken, 1, 2, 0, 3), 0, 1);
  ged_value_t *places = emit_true_places(n, less(n, like(n, taken, -1), taken));
  ged_value_t *rows = divide(n, places, steps), *columns[3] = {divide(n, rows, classes)};
  columns[1] = binary(n, GED_OP_MOD, rows, classes);
  columns[2] = emit_gather(n, taken, places, 0);
  return emit_stack(n, columns, 3, 1);
}

static ged_value_t *lower_suppression(import_node_t *n) {
  enum { BOXES, SCORES, MOST_PER_CLASS, OVERLAP, LEAST_SCORE };
  enum { GRAIN = 64 }; /* Candidates are counted in these, so that runs share their shapes. */
  ged_value_t *boxes = n->in[BOXES], *scores = n->in[SCORES];
  ged_type_t expected = {0, 3, {extent(scores, 0), extent(scores, 2), 4}};
  if (!import_check_rank(n, "scores", scores, 3, 3)) return NULL;
  if (!need_shape(n, &boxes->type, &expected))
    return import_fail(n, "the boxes, %s, do not fit the scores, %s", TYPE_TEXT(n, boxes),
                       TYPE_TEXT(n, scores));
  onnx_ignore(n, "center_point_box");
  if (elements(scores) == 0) return emit_full(n, &(ged_type_t){GED_I64, 2, {0, 3}}, 0);
  ged_dim_t most = import_dim(n, n->in[MOST_PER_CLASS], IMPORT_SIGNED, 0),
            count = extent(scores, 2);
  ged_value_t *good = equal(n, scores, scores);
  if (n->in[LEAST_SCORE]) {
    good = less(n, emit_as_scalar(n, n->in[LEAST_SCORE]), scores);
    ged_value_t *per_row = emit_reduce(n, GED_OP_REDUCE_SUM, cast(n, good, GED_I64), 1U << 2);
    ged_value_t *grains = with(n, GED_OP_DIV, with(n, GED_OP_MAX, largest(n, per_row), 0), GRAIN);
    count = dim_min(n, count, dim_mul(n, dim_add(n, import_dim(n, grains, 0, 0), 1), GRAIN));
  }
  onnx_loop_t loop = {0};
  loop.fixed[BOX] =
      emit_ranking(n, where(n, good, scores, like(n, scores, -INFINITY)), 2, count, true);
  loop.fixed[MOST_OVERLAP] = n->in[OVERLAP] ? emit_as_scalar(n, n->in[OVERLAP]) : like(n, boxes, 0);
  describe_boxes(n, reshape_as(n, boxes, &expected), loop.fixed);
  *loop.carried = emit_gather_elements(n, good, loop.fixed[BOX], 2);
  loop.goes_on = largest(n, *loop.carried);
  onnx_iterate(n, most, suppress, &loop);
  return list_taken(n, loop.collected);
}

/* RoiAlign reads one point of every bin in each step. These are [regions, 1, 1], per axis. */
enum { BIN_START = 0, BIN_SIZE = 2, POINTS = 4, IMAGE = 6, IMAGE_START };

typedef struct {
  ged_type_t bins;     /* [regions, height, width]. */
  ged_dim_t points[2]; /* The most that any bin has, along each axis. */
  sampler_t sampler;
} regions_t;

/* Sets the bins of each region along an axis, where 0 is the height. */
static void cut_regions(import_node_t *n, regions_t *r, int axis, ged_value_t **fixed) {
  static const char *const transforms[] = {"half_pixel", "output_half_pixel"};
  bool shifted = n->opset >= 16 && !ONNX_CHOOSE(n, "coordinate_transformation_mode", transforms);
  ged_value_t *corners = scaled(n, n->in[1], onnx_real(n, "spatial_scale", 1));
  if (shifted) corners = with(n, GED_OP_SUB, corners, 0.5);
  ged_value_t *start = fixed[BIN_START + axis] =
      emit_along(n, emit_pick(n, corners, 1, 1 - axis), 0, 3);
  ged_value_t *size = sub(n, emit_along(n, emit_pick(n, corners, 1, 3 - axis), 0, 3), start);
  if (!shifted) size = with(n, GED_OP_MAX, size, 1);
  size = fixed[BIN_SIZE + axis] = with(n, GED_OP_DIV, size, (double)r->bins.dims[1 + axis]);
  int64_t ratio = onnx_int(n, "sampling_ratio", 0);
  if (!import_check_range(n, "sampling_ratio", ratio, INT32_MIN, INT32_MAX)) return;
  r->points[axis] = ratio;
  if (r->points[axis] > 0) {
    fixed[POINTS + axis] = like(n, size, (double)r->points[axis]);
    return;
  }
  fixed[POINTS + axis] = with(n, GED_OP_MAX, unary(n, GED_OP_CEIL, size), 0);
  ged_value_t *most = with(n, GED_OP_MAX, largest(n, cast(n, fixed[POINTS + axis], GED_I64)), 1);
  r->points[axis] = import_dim(n, most, 0, 1);
}

static ged_value_t *per_point(import_node_t *n, const regions_t *r, ged_value_t *x) {
  return emit_along(n, emit_expand(n, x, &r->bins), 2, 3);
}

/* A point well outside the image reads 0, and one that its bin does not have is passed over. */
static void read_point(import_node_t *n, onnx_loop_t *loop, ged_value_t *index) {
  const regions_t *r = loop->context;
  ged_value_t *const *fixed = loop->fixed, *positions[2], *exists[2], *inside[2];
  ged_dtype_t dtype = r->bins.dtype;
  ged_value_t *per_row = emit_dim_value(n, r->points[1], GED_I64);
  for (int axis = 0; axis < 2; axis++) {
    ged_value_t *point = cast(n, binary(n, axis ? GED_OP_MOD : GED_OP_DIV, index, per_row), dtype);
    ged_value_t *bin = cast(n, emit_iota(n, r->bins.dims[1 + axis], 1 + axis, 3), dtype);
    ged_value_t *size = fixed[BIN_SIZE + axis],
                *at = add(n, fixed[BIN_START + axis], mul(n, bin, size));
    at = add(n, at, divide(n, mul(n, with(n, GED_OP_ADD, point, 0.5), size), fixed[POINTS + axis]));
    ged_value_t *end = emit_dim_value(n, r->sampler.extents[axis], dtype);
    exists[axis] = less(n, point, fixed[POINTS + axis]);
    inside[axis] = equal(n, at, binary(n, GED_OP_MIN, with(n, GED_OP_MAX, at, -1), end));
    at = binary(n, GED_OP_MIN, with(n, GED_OP_MAX, at, 0), with(n, GED_OP_SUB, end, 1));
    positions[axis] = per_point(n, r, at);
  }
  sampler_t s = r->sampler;
  s.image = fixed[IMAGE];
  s.start = fixed[IMAGE_START];
  ged_value_t *read = onnx_sample(n, &s, positions), *all = *loop->carried;
  read = where(n, per_point(n, r, both(n, inside[0], inside[1])), read, like(n, read, 0));
  read = binary(n, s.takes_largest ? GED_OP_MAX : GED_OP_ADD, all, read);
  *loop->carried = where(n, per_point(n, r, both(n, exists[0], exists[1])), read, all);
}

static ged_value_t *lower_roi_align(import_node_t *n) {
  static const char *const modes[] = {"avg", "max"};
  ged_value_t *x = n->in[0], *rois = n->in[1];
  regions_t r = {
      {dtype_of(x),
       3,
       {extent(rois, 0), onnx_int(n, "output_height", 1), onnx_int(n, "output_width", 1)}}};
  bool takes_largest = ONNX_CHOOSE(n, "mode", modes);
  r.sampler = (sampler_t){SAMPLE_LINEAR, OUTSIDE_BORDER, false, takes_largest, 2, x->type.dims + 2};
  if (!import_check_rank(n, "X", x, 4, 4) || !import_check_rank(n, "rois", rois, 2, 2) ||
      !import_check_dim(n, "the width of rois", extent(rois, 1), 4, 4) ||
      !import_check_range(n, "output_height", r.bins.dims[1], 1, INT32_MAX) ||
      !import_check_range(n, "output_width", r.bins.dims[2], 1, INT32_MAX))
    return NULL;
  onnx_loop_t loop = {.context = &r};
  for (int axis = 0; axis < 2; axis++) cut_regions(n, &r, axis, loop.fixed);
  ged_dim_t channels = extent(x, 1), plane = dim_span(n, x, 2, 4);
  ged_value_t *start = emit_along(n, emit_per_index(n, "batch_indices", n->in[2], rois, 0), 0, 3);
  start = loop.fixed[IMAGE_START] =
      per_point(n, &r, mul(n, start, emit_dim_value(n, plane, GED_I64)));
  loop.fixed[IMAGE] =
      RESHAPE(n, TRANSPOSE(n, x, 1, 0, 2, 3), 1, channels, dim_mul(n, extent(x, 0), plane));
  ged_type_t read = {dtype_of(x), 3, {1, channels, extent(start, 2)}};
  *loop.carried = emit_full(n, &read, takes_largest ? -INFINITY : 0);
  onnx_iterate(n, dim_mul(n, r.points[0], r.points[1]), read_point, &loop);
  ged_value_t *y =
      RESHAPE(n, *loop.carried, channels, r.bins.dims[0], r.bins.dims[1], r.bins.dims[2]);
  ged_value_t *count = mul(n, loop.fixed[POINTS], loop.fixed[POINTS + 1]);
  y = where(n, with(n, GED_OP_EQUAL, count, 0), like(n, y, 0),
            takes_largest ? y : divide(n, y, count));
  return TRANSPOSE(n, y, 1, 0, 2, 3);
}

const onnx_operator_t onnx_detection_ops[] = {
    {"NonMaxSuppression", lower_suppression, 10, 2, 5, ONNX_REAL | ONNX_OPEN_SHAPES, ONNX_INPUT(2)},
    {"RoiAlign", lower_roi_align, 10, 3, 3, ONNX_REAL | ONNX_OPEN_SHAPES},
    {0},
};
