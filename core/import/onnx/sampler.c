#include "core/import/onnx/sampler.h"

#include "core/import/lower/indexing.h"

enum { MAX_TAPS = 4 };

static const int tap_counts[] = {[SAMPLE_LINEAR] = 2, [SAMPLE_NEAREST] = 1, [SAMPLE_CUBIC] = 4};

/* The elements of one axis that each point reads. */
typedef struct {
  ged_value_t *offsets[MAX_TAPS], *weights[MAX_TAPS]; /* A weight may be NULL, for 1. */
  ged_value_t *inside[MAX_TAPS];                      /* Where it is not padding, or NULL. */
} taps_t;

static ged_value_t *polynomial(import_node_t *n, ged_value_t *x, const double coefficients[4]) {
  ged_value_t *y = like(n, x, coefficients[0]);
  for (int i = 1; i < 4; i++) y = with(n, GED_OP_ADD, mul(n, y, x), coefficients[i]);
  return y;
}

static ged_value_t *cubic_piece(import_node_t *n, ged_value_t *distance, double a, bool far) {
  return polynomial(n, distance,
                    far ? (double[]){a, -5 * a, 8 * a, -4 * a} : (double[]){a + 2, -a - 3, 0, 1});
}

ged_value_t *onnx_cubic_weight(import_node_t *n, ged_value_t *distance, double a) {
  ged_value_t *near = cubic_piece(n, distance, a, false);
  ged_value_t *far = cubic_piece(n, with(n, GED_OP_MIN, distance, 2), a, true);
  return where(n, with(n, GED_OP_LESS_EQUAL, distance, 1), near, far);
}

/* Mirrors positions at the image's edges until they are within them. */
static ged_value_t *reflect(import_node_t *n, const sampler_t *s, ged_value_t *at, ged_dim_t size) {
  double low = s->align_corners ? 0 : -0.5;
  ged_dim_t between = dim_max(n, dim_sub(n, size, s->align_corners), 1);
  ged_value_t *span = emit_dim_value(n, between, dtype_of(at));
  at = unary(n, GED_OP_ABS, with(n, GED_OP_SUB, at, low));
  at = unary(n, GED_OP_ABS, sub(n, binary(n, GED_OP_FMOD, at, scaled(n, span, 2)), span));
  return sub(n, with(n, GED_OP_ADD, span, low), at);
}

static ged_value_t *tap_weight(import_node_t *n, const sampler_t *s, int tap, ged_value_t *offset) {
  if (s->method == SAMPLE_NEAREST) return NULL;
  ged_value_t *distance = unary(n, GED_OP_ABS, offset);
  if (s->method == SAMPLE_LINEAR) return sub(n, like(n, distance, 1), distance);
  return cubic_piece(n, distance, -0.75, tap == 0 || tap == 3);
}

static taps_t find_taps(import_node_t *n, const sampler_t *s, int axis, ged_value_t *at) {
  ged_dim_t size = s->extents[axis];
  ged_dim_t stride = ged_dim_product(dim_table(n), s->extents + axis + 1, s->spatial - axis - 1);
  bool cubic = s->method == SAMPLE_CUBIC, reflects = s->outside == OUTSIDE_REFLECTION;
  if (reflects && !cubic) at = reflect(n, s, at, size);
  ged_value_t *base = unary(n, s->method == SAMPLE_NEAREST ? GED_OP_ROUND : GED_OP_FLOOR, at);
  ged_value_t *last = emit_dim_value(n, dim_sub(n, size, 1), dtype_of(at));
  taps_t taps;
  for (int tap = 0; tap < tap_counts[s->method]; tap++) {
    ged_value_t *index = with(n, GED_OP_ADD, base, tap - cubic);
    ged_value_t *weight = tap_weight(n, s, tap, sub(n, at, index));
    if (reflects && cubic) index = reflect(n, s, index, size);
    ged_value_t *within = binary(n, GED_OP_MIN, with(n, GED_OP_MAX, index, 0), last);
    taps.inside[tap] = s->outside == OUTSIDE_ZEROS ? equal(n, within, index) : NULL;
    within = cast(n, within, GED_I64);
    taps.offsets[tap] = mul(n, within, emit_dim_value(n, stride, GED_I64));
    taps.weights[tap] = weight;
  }
  return taps;
}

/* Interpolates along the axes from `axis` on, at `offset` along the earlier ones. */
static ged_value_t *interpolate(import_node_t *n, const sampler_t *s, const taps_t *taps, int axis,
                                ged_value_t *offset) {
  if (axis == s->spatial) {
    ged_type_t shape = *type_of(s->image);
    shape.dims[2] = extent(offset, 2);
    return emit_gather_elements(n, s->image, emit_expand(n, offset, &shape), 2);
  }
  ged_value_t *all = NULL;
  for (int tap = 0; tap < tap_counts[s->method]; tap++) {
    ged_value_t *own = taps[axis].offsets[tap], *weight = taps[axis].weights[tap];
    ged_value_t *term = interpolate(n, s, taps, axis + 1, offset ? add(n, offset, own) : own);
    if (taps[axis].inside[tap]) term = where(n, taps[axis].inside[tap], term, like(n, term, 0));
    if (weight) term = mul(n, term, cast(n, weight, dtype_of(term)));
    all = all ? binary(n, s->takes_largest ? GED_OP_MAX : GED_OP_ADD, all, term) : term;
  }
  return all;
}

ged_value_t *onnx_sample(import_node_t *n, const sampler_t *s, ged_value_t *const *positions) {
  taps_t taps[MAX_SPATIAL];
  for (int axis = 0; axis < s->spatial; axis++) taps[axis] = find_taps(n, s, axis, positions[axis]);
  return interpolate(n, s, taps, 0, s->start);
}
