/* Resize and Upsample, one axis at a time, as gathers by tables, which fold if all is known.
 *
 * Nearest pixels for given sizes are exact. A scale has been rounded to float already, so other
 * coordinates are computed in float, as ONNX Runtime does, and round the same way. */
#include <math.h>

#include "core/import/onnx/sampler.h"

typedef enum { NEAREST, LINEAR, CUBIC } method_t;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BEFORE_OPSET_11 } rounding_t;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  HALF_PIXEL_FOR_NN,
  ALIGN_CORNERS,
  ASYMMETRIC,
  CROP_AND_RESIZE,
} transform_t;

typedef struct {
  int axis;
  ged_dim_t from, to;
  ged_value_t *scale, *crop_start, *crop_end; /* Scalars of f32. */
  ged_value_t *untouched;                     /* A scalar of bool, or NULL if it never is. */
} axis_t;

typedef struct {
  method_t method;
  rounding_t rounding;
  transform_t transform;
  double cubic_a, extrapolation;
  bool exclude_outside, antialias;
  bool exact; /* Each axis's scale is the ratio of its extents, and coordinates are f64. */
  axis_t axes[GED_MAX_RANK];
  size_t axis_count;
} resize_t;

/* NaN if only a run knows it. */
static double number(import_node_t *n, ged_value_t *scalar) {
  return import_try_fold(n, scalar) ? ged_get_real(dtype_of(scalar), scalar->data, 0) : NAN;
}

static ged_value_t *real(import_node_t *n, ged_dim_t dim) {
  return emit_dim_value(n, dim, GED_F32);
}

/* `usual`, or `single` if the axis has one output. */
static ged_value_t *unless_single(import_node_t *n, const axis_t *a, ged_value_t *usual,
                                  ged_value_t *single) {
  return where(n, with(n, GED_OP_EQUAL, real(n, a->to), 1), single, usual);
}

static ged_value_t *cropped(import_node_t *n, const axis_t *a, ged_value_t *x) {
  ged_value_t *last = real(n, dim_sub(n, a->from, 1));
  ged_value_t *middle = mul(n, scaled(n, add(n, a->crop_start, a->crop_end), 0.5), last);
  x = mul(n, mul(n, x, sub(n, a->crop_end, a->crop_start)), last);
  x = divide(n, x, real(n, dim_sub(n, a->to, 1)));
  return unless_single(n, a, add(n, mul(n, a->crop_start, last), x), middle);
}

static ged_value_t *symmetric_shift(import_node_t *n, const axis_t *a) {
  ged_value_t *from = real(n, a->from), *kept = divide(n, real(n, a->to), mul(n, a->scale, from));
  return mul(n, scaled(n, from, 0.5), sub(n, like(n, kept, 1), kept));
}

static ged_value_t *transformed(import_node_t *n, const resize_t *r, const axis_t *a,
                                ged_value_t *x) {
  if (r->transform == CROP_AND_RESIZE) return cropped(n, a, x);
  if (r->transform == ASYMMETRIC) return divide(n, x, a->scale);
  if (r->transform == ALIGN_CORNERS) {
    x = mul(n, x, real(n, dim_sub(n, a->from, 1)));
    return divide(n, x, real(n, dim_max(n, dim_sub(n, a->to, 1), 1)));
  }
  x = divide(n, with(n, GED_OP_ADD, x, 0.5), a->scale);
  if (r->transform == HALF_PIXEL_SYMMETRIC) x = add(n, symmetric_shift(n, a), x);
  if (r->transform != HALF_PIXEL_FOR_NN) x = with(n, GED_OP_SUB, x, 0.5);
  return r->transform == PYTORCH_HALF_PIXEL ? unless_single(n, a, x, like(n, x, 0)) : x;
}

/* The same for an exact resize. It divides two whole numbers, once, so a tie stays a tie. */
static ged_value_t *transformed_exactly(import_node_t *n, const resize_t *r, const axis_t *a,
                                        ged_value_t *x) {
  ged_dim_t corners = r->transform == ALIGN_CORNERS;
  ged_value_t *from = emit_dim_value(n, dim_sub(n, a->from, corners), GED_F64);
  ged_value_t *to = emit_dim_value(n, dim_max(n, dim_sub(n, a->to, corners), 1), GED_F64);
  if (corners || r->transform == ASYMMETRIC) return divide(n, mul(n, x, from), to);
  x = divide(n, mul(n, with(n, GED_OP_ADD, scaled(n, x, 2), 1), from), scaled(n, to, 2));
  if (r->transform != HALF_PIXEL_FOR_NN) x = with(n, GED_OP_SUB, x, 0.5);
  return r->transform == PYTORCH_HALF_PIXEL ? unless_single(n, a, x, like(n, x, 0)) : x;
}

/* Where in the input each output element lies, as f64. */
static ged_value_t *coordinates(import_node_t *n, const resize_t *r, const axis_t *a) {
  ged_value_t *own = cast(n, emit_iota(n, a->to, 0, 1), r->exact ? GED_F64 : GED_F32);
  ged_value_t *x = (r->exact ? transformed_exactly : transformed)(n, r, a, own);
  return cast(n, a->untouched ? where(n, a->untouched, own, x) : x, GED_F64);
}

static ged_value_t *within(import_node_t *n, const axis_t *a, ged_value_t *positions) {
  ged_value_t *last = emit_dim_value(n, dim_sub(n, a->from, 1), GED_F64);
  return binary(n, GED_OP_MIN, with(n, GED_OP_MAX, positions, 0), last);
}

static ged_value_t *rounded(import_node_t *n, const resize_t *r, const axis_t *a, ged_value_t *x) {
  double half = r->exact ? 0.5 : 0.5 + 1e-6; /* As in ONNX Runtime, so near a tie is one. */
  switch (r->rounding) {
  case PREFER_FLOOR: return unary(n, GED_OP_CEIL, with(n, GED_OP_SUB, x, half));
  case PREFER_CEIL: return unary(n, GED_OP_FLOOR, with(n, GED_OP_ADD, x, half));
  case FLOOR: return unary(n, GED_OP_FLOOR, x);
  case CEIL: return unary(n, GED_OP_CEIL, x);
  case BEFORE_OPSET_11: break;
  }
  ged_value_t *up = unary(n, GED_OP_CEIL, x), *down = unary(n, GED_OP_FLOOR, x);
  return where(n, with(n, GED_OP_LESS, a->scale, 1), up, down);
}

static ged_value_t *nearest(import_node_t *n, const resize_t *r, const axis_t *a) {
  return cast(n, within(n, a, rounded(n, r, a, coordinates(n, r, a))), GED_I64);
}

/* How often each element repeats, if that is all that happens to an axis, or 0. Where coordinates
 * depend on a whole scale alone, a short axis stands for an open one. */
static int64_t repeats(import_node_t *n, const resize_t *r, axis_t a) {
  enum { SHORT = 3 };
  ged_dim_t times;
  if (!ged_dim_divides(dim_table(n), a.to, a.from, &times) || !ged_dim_known(times)) return 0;
  if (!ged_dim_known(a.from)) {
    if (r->transform == ALIGN_CORNERS || r->transform == CROP_AND_RESIZE ||
        number(n, a.scale) != (double)times)
      return 0;
    a = (axis_t){a.axis, SHORT, dim_mul(n, SHORT, times), a.scale};
  }
  ged_value_t *indices = nearest(n, r, &a);
  if (!import_try_fold(n, indices)) return 0;
  for (int64_t i = 0; i < a.to; i++)
    if (ged_get_int(GED_I64, indices->data, i) != i / times) return 0;
  return times;
}

static ged_value_t *filter(import_node_t *n, const resize_t *r, ged_value_t *distance) {
  distance = unary(n, GED_OP_ABS, distance);
  if (r->method == CUBIC) return onnx_cubic_weight(n, distance, r->cubic_a);
  return with(n, GED_OP_MAX, sub(n, like(n, distance, 1), distance), 0);
}

/* How many input elements lie under each half of the filter, at most. */
static ged_dim_t filter_radius(import_node_t *n, const resize_t *r, const axis_t *a) {
  int radius = r->method == CUBIC ? 2 : 1;
  double scale = r->antialias ? number(n, a->scale) : 1;
  if (!isnan(scale)) return (int64_t)fmin(ceil(radius / fmin(scale, 1)), IMPORT_MAX_UNROLLED);
  ged_dim_t halves =
      dim_max(n, dim_sub(n, dim_mul(n, 2, a->to), 1), 1); /* `to` may be rounded up. */
  return dim_mul(n, radius, dim_max(n, dim_ceil_div(n, dim_mul(n, 2, a->from), halves), 1));
}

/* [taps, to] tables of the input elements that make each output element, and their weights. */
typedef struct {
  ged_value_t *indices, *weights;
} taps_t;

static taps_t find_taps(import_node_t *n, const resize_t *r, const axis_t *a) {
  ged_dim_t radius = filter_radius(n, r, a);
  ged_value_t *x = coordinates(n, r, a), *steps = emit_iota(n, dim_mul(n, 2, radius), 0, 2);
  steps = cast(n, sub(n, steps, emit_dim_value(n, dim_sub(n, radius, 1), GED_I64)), GED_F64);
  ged_value_t *positions = add(n, steps, unary(n, GED_OP_FLOOR, x));
  ged_value_t *indices = within(n, a, positions), *distance = sub(n, positions, x);
  if (r->antialias) distance = mul(n, distance, cast(n, with(n, GED_OP_MIN, a->scale, 1), GED_F64));
  ged_value_t *weights = filter(n, r, distance), *zero = like(n, x, 0);
  if (r->exclude_outside) weights = where(n, equal(n, positions, indices), weights, zero);
  ged_value_t *total = emit_reduce(n, GED_OP_REDUCE_SUM, weights, 1);
  weights = where(n, equal(n, total, zero), weights, divide(n, weights, total));
  return (taps_t){cast(n, indices, GED_I64), weights};
}

/* An infinity must not spread by a weight of 0: over images or channels that stay as they are, or
 * from beyond an antialiasing filter's reach. */
static ged_value_t *weighted(import_node_t *n, const resize_t *r, const axis_t *a, ged_value_t *x,
                             ged_value_t *weights) {
  ged_value_t *y = mul(n, x, weights);
  if (!r->antialias && (!a->untouched || a->axis > 1)) return y;
  return where(n, with(n, GED_OP_EQUAL, weights, 0), like(n, y, 0), y);
}

/* Taps that can be counted are added one by one, which fuses; others are an axis to sum over. */
static ged_value_t *resize_filtered(import_node_t *n, const resize_t *r, const axis_t *a,
                                    ged_value_t *x) {
  taps_t taps = find_taps(n, r, a);
  ged_value_t *weights = cast(n, taps.weights, dtype_of(x)), *sum = NULL;
  ged_dim_t count = extent(weights, 0);
  if (!ged_dim_known(count)) {
    for (int axis = a->axis + 1; axis < rank_of(x); axis++) weights = emit_unsqueeze(n, weights, 2);
    x = weighted(n, r, a, emit_gather(n, x, taps.indices, a->axis), weights);
    return emit_squeeze(n, emit_reduce(n, GED_OP_REDUCE_SUM, x, 1U << a->axis), 1U << a->axis);
  }
  if (!import_unroll(n, count)) return NULL;
  for (int64_t tap = 0; tap < count; tap++) {
    ged_value_t *term = emit_gather(n, x, emit_pick(n, taps.indices, 0, tap), a->axis);
    term =
        weighted(n, r, a, term, emit_along(n, emit_pick(n, weights, 0, tap), a->axis, rank_of(x)));
    sum = sum ? add(n, sum, term) : term;
  }
  return sum;
}

/* Puts the extrapolation value wherever a crop reaches outside the input. */
static ged_value_t *extrapolate(import_node_t *n, const resize_t *r, const axis_t *a,
                                ged_value_t *y) {
  ged_value_t *x = coordinates(n, r, a), *inside = equal(n, within(n, a, x), x);
  return where(n, emit_along(n, inside, a->axis, rank_of(y)), y, like(n, y, r->extrapolation));
}

static ged_value_t *both(import_node_t *n, ged_value_t *a, ged_value_t *b) {
  return binary(n, GED_OP_AND, a, b);
}

/* As in ONNX Runtime, an axis that keeps its extent is left alone if its scale is 1, if the filter
 * is antialiased, or if all axes keep theirs (`all_kept`). */
static ged_value_t *find_untouched(import_node_t *n, const resize_t *r, const axis_t *a,
                                   ged_dim_t all_kept) {
  ged_dim_t kept = dim_equal(n, a->from, a->to);
  double scale = number(n, a->scale);
  if (kept == 0 || (kept != 1 && (scale < 1 || scale >= 2))) return NULL;
  bool crops = r->transform == CROP_AND_RESIZE;
  ged_value_t *untouched = emit_dim_value(n, kept, GED_BOOL);
  if (!r->antialias && scale != 1) {
    ged_value_t *whole = emit_dim_value(n, crops ? 0 : all_kept, GED_BOOL);
    untouched = both(n, untouched, binary(n, GED_OP_OR, with(n, GED_OP_EQUAL, a->scale, 1), whole));
  }
  if (!crops) return untouched;
  untouched = both(n, untouched, with(n, GED_OP_EQUAL, a->crop_start, 0));
  return both(n, untouched, with(n, GED_OP_EQUAL, a->crop_end, 1));
}

static ged_value_t *resize(import_node_t *n, resize_t *r) {
  ged_value_t *x = r->method == NEAREST ? n->in[0] : emit_widen(n, n->in[0]);
  if (r->method != NEAREST && !is_float(x))
    return import_unsupported(n, "only mode \"nearest\" is supported for integers");
  ged_type_t type = n->in[0]->type;
  ged_dim_t times[GED_MAX_RANK], all_kept = 1;
  for (int axis = 0; axis < type.rank; axis++) times[axis] = 1;
  for (axis_t *a = r->axes; a < r->axes + r->axis_count; a++) {
    type.dims[a->axis] = a->to;
    all_kept = dim_min(n, all_kept, dim_equal(n, a->from, a->to));
  }
  if (!ged_builder_accept(n->b, ged_type_check(&type))) return NULL;
  if (ged_type_elements(&type) == 0) return emit_full(n, &type, 0);
  if (elements(x) == 0) return import_fail(n, "an empty input cannot grow");

  for (size_t i = r->axis_count; i-- > 0;) { /* Inner axes first, while the tensor is small. */
    axis_t *a = &r->axes[i];
    a->untouched = find_untouched(n, r, a, all_kept);
    if (number(n, a->untouched) == 1) continue;
    int64_t count = r->method == NEAREST ? repeats(n, r, *a) : 0;
    if (count)
      times[a->axis] = count;
    else if (r->method == NEAREST)
      x = emit_gather(n, x, nearest(n, r, a), a->axis);
    else
      x = resize_filtered(n, r, a, x);
  }
  x = emit_repeat(n, x, times, true);
  for (size_t i = 0; i < r->axis_count && r->transform == CROP_AND_RESIZE; i++)
    x = extrapolate(n, r, &r->axes[i], x);
  return cast(n, x, type.dtype);
}

static bool choose_axes(import_node_t *n, resize_t *r, import_ints_t list) {
  int axes[GED_MAX_RANK], rank = rank_of(n->in[0]);
  size_t count = list.given ? list.count : (size_t)rank;
  if (!import_axis_list(n, list, count, rank, axes)) return false;
  for (size_t i = 0; i < count; i++) r->axes[i] = (axis_t){axes[i], extent(n->in[0], axes[i])};
  r->axis_count = count;
  return true;
}

/* A scale of a few binary places gives an expression. Any other is rounded in float. */
static void set_scale(import_node_t *n, axis_t *a, ged_value_t *scale, bool rounds) {
  enum { DENOMINATOR = 16, MOST_SCALE = 1 << 20 };
  a->scale = scale;
  double known = number(n, scale), numerator = known * DENOMINATOR;
  if (known <= 0 || known * (double)ged_dim_least(dim_table(n), a->from) > IMPORT_MAX_EXTENT ||
      (isnan(known) && import_try_fold(n, scale))) {
    import_fail(n, "scale %g is out of range", known);
  } else if (!rounds && known <= MOST_SCALE && known == floor(known)) {
    a->to = dim_mul(n, a->from, (int64_t)known);
  } else if (!rounds && known <= MOST_SCALE && numerator == floor(numerator)) {
    a->to = dim_div(n, dim_mul(n, a->from, (int64_t)numerator), DENOMINATOR);
  } else {
    ged_value_t *size = cast(n, mul(n, scale, real(n, a->from)), GED_F64);
    a->to = import_dim(n, cast(n, rounds ? with(n, GED_OP_ADD, size, 0.5) : size, GED_I64), 0, 0);
  }
}

/* An operand as `count` floats. */
static ged_value_t *floats(import_node_t *n, const char *what, ged_value_t *list, size_t count) {
  ged_dim_t given = list ? dim_count(n, list) : 0;
  if (need_equal(n, given, (ged_dim_t)count) && list)
    return cast(n, RESHAPE(n, list, count), GED_F32);
  return import_fail(n, "%s has %s entries, and needs %zu", what, DIM_TEXT(n, given), count);
}

static void apply_scales(import_node_t *n, resize_t *r, ged_value_t *scales) {
  scales = floats(n, "scales", scales, r->axis_count);
  for (size_t i = 0; i < r->axis_count && import_ok(n); i++)
    set_scale(n, &r->axes[i], emit_pick(n, scales, 0, (int64_t)i), false);
}

static ged_value_t *ratio(import_node_t *n, const axis_t *a) {
  ged_dim_t whole;
  if (ged_dim_divides(dim_table(n), a->to, a->from, &whole) && ged_dim_known(whole))
    return real(n, whole);
  return divide(n, real(n, a->to), real(n, dim_max(n, a->from, 1)));
}

static void apply_sizes(import_node_t *n, resize_t *r, import_dims_t sizes) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  static const char *const policies[] = {"stretch", "not_larger", "not_smaller"};
  int policy = ONNX_CHOOSE(n, "keep_aspect_ratio_policy", policies);
  import_check_count(n, "sizes", sizes.count, r->axis_count);
  r->exact = r->method == NEAREST && policy == STRETCH && r->transform != CROP_AND_RESIZE;
  ged_value_t *common = NULL;
  for (size_t i = 0; i < r->axis_count && import_ok(n); i++) {
    axis_t *a = &r->axes[i];
    if (!import_check_dim(n, "a size", a->to = sizes.data[i], 0, IMPORT_MAX_EXTENT)) return;
    a->scale = ratio(n, a);
    common =
        i ? binary(n, policy == NOT_LARGER ? GED_OP_MIN : GED_OP_MAX, common, a->scale) : a->scale;
  }
  for (size_t i = 0; i < r->axis_count && policy != STRETCH && import_ok(n); i++)
    set_scale(n, &r->axes[i], common, true);
}

static void apply_crop(import_node_t *n, resize_t *r, ged_value_t *roi) {
  roi = floats(n, "roi", roi, 2 * r->axis_count);
  for (size_t i = 0; i < r->axis_count; i++) {
    r->axes[i].crop_start = emit_pick(n, roi, 0, (int64_t)i);
    r->axes[i].crop_end = emit_pick(n, roi, 0, (int64_t)(r->axis_count + i));
  }
}

static ged_value_t *scales_attribute(import_node_t *n) {
  import_reals_t list = onnx_reals(n, "scales");
  return ged_emit_const(n->b, &(ged_type_t){GED_F64, 1, {(int64_t)list.count}},
                        list.data ? list.data : (const void *)"");
}

static const char *const methods[] = {"nearest", "linear", "cubic"};

static ged_value_t *lower_upsample(import_node_t *n) {
  resize_t r = {(method_t)onnx_choose(n, "mode", methods, CUBIC), BEFORE_OPSET_11, ASYMMETRIC};
  if (!choose_axes(n, &r, (import_ints_t){0})) return NULL;
  apply_scales(n, &r, n->in[1] ? n->in[1] : scales_attribute(n));
  return import_ok(n) ? resize(n, &r) : NULL;
}

static ged_value_t *lower_resize(import_node_t *n) {
  static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                          "ceil"};
  static const char *const transforms[] = {
      "half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
      "align_corners", "asymmetric",           "tf_crop_and_resize"};
  if (n->opset < 11) return lower_upsample(n);
  resize_t r = {(method_t)ONNX_CHOOSE(n, "mode", methods),
                (rounding_t)ONNX_CHOOSE(n, "nearest_mode", roundings),
                (transform_t)ONNX_CHOOSE(n, "coordinate_transformation_mode", transforms),
                onnx_real(n, "cubic_coeff_a", -0.75F),
                onnx_real(n, "extrapolation_value", 0),
                onnx_flag(n, "exclude_outside", false),
                onnx_flag(n, "antialias", false)};
  onnx_ignore(n, "keep_aspect_ratio_policy"); /* It does not apply to scales. */
  bool by_scales = n->in[2] && elements(n->in[2]), by_sizes = n->in[3] && elements(n->in[3]);
  if (by_scales == by_sizes) return import_fail(n, "it needs either scales or sizes");
  if (!choose_axes(n, &r, onnx_ints(n, "axes"))) return NULL;
  if (r.transform == CROP_AND_RESIZE) apply_crop(n, &r, n->in[1]);
  if (by_scales)
    apply_scales(n, &r, n->in[2]);
  else
    apply_sizes(n, &r, import_dims(n, n->in[3], 0));
  return import_ok(n) ? resize(n, &r) : NULL;
}

const onnx_operator_t onnx_resize_ops[] = {
    {"Resize", lower_resize, 10, 1, 4, ONNX_OPEN_SHAPES, ~ONNX_INPUT(0)},
    {"Upsample", lower_upsample, 7, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {0},
};
