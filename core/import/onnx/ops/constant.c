/* Operators that make tensors of attributes, shapes and bounds. */
#include <float.h>
#include <math.h>

#include "core/import/onnx/emit.h"

static ged_value_t *emit_int(onnx_node_t *n, int64_t value) {
  return ged_emit_const(n->b, &(ged_type_t){GED_I64}, &value);
}

static ged_value_t *lower_constant(onnx_node_t *n) {
  const Onnx__TensorProto *tensor = onnx_tensor_attribute(n, "value");
  if (tensor) return onnx_emit_tensor(n->importer, tensor);
  if (onnx_has(n, "value_int")) return emit_int(n, onnx_int(n, "value_int", 0));
  if (onnx_has(n, "value_float"))
    return ged_emit_scalar(n->b, GED_F32, onnx_real(n, "value_float", 0));
  onnx_ints_t ints = onnx_ints(n, "value_ints");
  if (ints.given) return ged_emit_ints(n->b, ints.data, ints.count);
  if (!onnx_has(n, "value_floats"))
    return onnx_unsupported(n, "it has no value that is a dense tensor of numbers");
  onnx_reals_t reals = onnx_reals(n, "value_floats");
  void *data;
  ged_value_t *table = onnx_table(n, GED_F32, (int64_t)reals.count, &data);
  for (size_t i = 0; data && i < reals.count; i++) ((float *)data)[i] = (float)reals.data[i];
  return table;
}

static ged_value_t *lower_constant_of_shape(onnx_node_t *n) {
  const Onnx__TensorProto *tensor = onnx_tensor_attribute(n, "value");
  ged_value_t *value = tensor ? onnx_as_scalar(n, onnx_emit_tensor(n->importer, tensor))
                              : ged_emit_scalar(n->b, GED_F32, 0);
  onnx_dims_t dims = onnx_dims(n, n->in[0], ONNX_UNSIGNED);
  ged_type_t type;
  if (!onnx_make_type(n, dtype_of(value), dims.data, dims.count, &type)) return NULL;
  return onnx_expand(n, value, &type);
}

static int64_t shape_bound(onnx_node_t *n, const char *name, int64_t fallback) {
  int64_t bound = onnx_int(n, name, fallback), rank = rank_of(n->in[0]);
  return clamped(bound < 0 ? bound + rank : bound, 0, rank);
}

static ged_value_t *lower_shape(onnx_node_t *n) {
  int64_t start = shape_bound(n, "start", 0), end = shape_bound(n, "end", GED_MAX_RANK);
  return ged_emit_extents(n->b, n->in[0]->type.dims + start, (size_t)larger(end - start, 0));
}

static ged_value_t *lower_size(onnx_node_t *n) {
  return onnx_dim_value(n, dim_count(n, n->in[0]), GED_I64);
}

static ged_value_t *integer_range(onnx_node_t *n) {
  int64_t start = onnx_known_int(n, n->in[0], 0), limit = onnx_known_int(n, n->in[1], 0);
  int64_t delta = onnx_known_int(n, n->in[2], 1);
  if (delta == 0) return onnx_fail(n, "delta is 0");
  /* Unsigned, since the distance may not fit otherwise. */
  uint64_t first = (uint64_t)start, step = (uint64_t)delta, count = 0;
  if (delta > 0 && limit > start) count = ((uint64_t)limit - first - 1) / step + 1;
  if (delta < 0 && limit < start) count = (first - (uint64_t)limit - 1) / -step + 1;
  void *data;
  ged_value_t *table =
      onnx_table(n, dtype_of(n->in[0]), count > INT64_MAX ? INT64_MAX : (int64_t)count, &data);
  for (uint64_t i = 0; data && i < count; i++)
    ged_set_int(table->type.dtype, data, (int64_t)i, (int64_t)(first + i * step));
  return table;
}

static ged_value_t *real_range(onnx_node_t *n) {
  double bounds[3];
  for (int i = 0; i < 3; i++) {
    onnx_reals_t value = onnx_known_reals(n, n->in[i]);
    if (!onnx_check_count(n, "an input", value.count, 1)) return NULL;
    bounds[i] = value.data[0];
  }
  double count = ceil((bounds[1] - bounds[0]) / bounds[2]);
  if (!isfinite(count))
    return onnx_fail(n, "from %g to %g by %g has no end", bounds[0], bounds[1], bounds[2]);
  void *data;
  ged_value_t *table =
      onnx_table(n, dtype_of(n->in[0]), (int64_t)fmin(fmax(count, 0), 0x1p62), &data);
  for (int64_t i = 0, size = elements(table); data && i < size; i++)
    ged_set_real(table->type.dtype, data, i, bounds[0] + (double)i * bounds[2]);
  return table;
}

/* The sizes that a float of at least 32 bits was cast from, or NULL. */
static ged_value_t *before_cast(const ged_value_t *value) {
  if (value->producer->op != GED_OP_CAST || ged_dtype_size(dtype_of(value)) < sizeof(float))
    return NULL;
  return ged_input(value->producer, 0)->sizes ? ged_input(value->producer, 0) : NULL;
}

/* One of Range's inputs as a dimension. False for a float that need not be a whole number. */
static bool whole_bound(onnx_node_t *n, ged_value_t *value, ged_dim_t *out) {
  int64_t exact = is_float(value) ? 1 << FLT_MANT_DIG : GED_DIM_LIMIT - 1;
  if (is_float(value) && onnx_try_fold(n, value)) {
    double real = ged_get_real(dtype_of(value), value->data, 0);
    if (real != trunc(real) || fabs(real) > (double)exact) return false;
  } else if (is_float(value)) {
    value = before_cast(value);
    if (!value) return false;
  }
  *out = onnx_dim(n, value, ONNX_SIGNED, 0);
  return onnx_check_dim(n, "a bound", *out, -exact, exact);
}

static ged_dim_t whole_count(onnx_node_t *n, ged_dim_t start, ged_dim_t limit, ged_dim_t delta) {
  if (!need_false(n, dim_equal(n, delta, 0), "delta is 0")) onnx_fail(n, "delta is 0");
  ged_dim_t sign = dim_select(n, dim_less(n, delta, 0), -1, 1);
  ged_dim_t span = dim_max(n, dim_mul(n, sign, dim_sub(n, limit, start)), 0);
  return dim_ceil_div(n, span, dim_max(n, dim_mul(n, sign, delta), 1));
}

/* A count that is not finite fails the run. */
static ged_dim_t real_count(onnx_node_t *n, ged_value_t *const *bounds) {
  ged_value_t *count = unary(n, GED_OP_CEIL, divide(n, sub(n, bounds[1], bounds[0]), bounds[2]));
  ged_value_t *finite = with(n, GED_OP_LESS, unary(n, GED_OP_ABS, count), (double)GED_DIM_LIMIT);
  count = where(n, finite, with(n, GED_OP_MAX, count, 0), like(n, count, -1));
  ged_dim_t read = onnx_dim(n, count, ONNX_SIGNED, 0);
  const char *reason = "delta is 0, or a bound is not finite";
  if (!need_at_most(n, 0, read, reason)) onnx_fail(n, "%s", reason);
  return dim_max(n, read, 0);
}

static ged_value_t *open_range(onnx_node_t *n) {
  ged_dtype_t wide = is_float(n->in[0]) ? GED_F64 : GED_I64;
  ged_value_t *bounds[3];
  ged_dim_t whole[3];
  bool is_whole = true;
  for (int i = 0; i < 3; i++) {
    bounds[i] = cast(n, onnx_as_scalar(n, n->in[i]), wide);
    is_whole = is_whole && onnx_ok(n) && whole_bound(n, n->in[i], &whole[i]);
  }
  ged_dim_t count = is_whole ? whole_count(n, whole[0], whole[1], whole[2]) : real_count(n, bounds);
  ged_value_t *y = cast(n, onnx_iota(n, count, 0, 1), wide);
  if (!is_whole || whole[2] != 1) y = mul(n, y, bounds[2]);
  if (!is_whole || whole[0] != 0) y = add(n, y, bounds[0]);
  return cast(n, y, dtype_of(n->in[0]));
}

static ged_value_t *lower_range(onnx_node_t *n) {
  if (dtype_of(n->in[1]) != dtype_of(n->in[0]) || dtype_of(n->in[2]) != dtype_of(n->in[0]))
    return onnx_fail(n, "start, limit and delta differ in type");
  for (int i = 0; i < 3; i++)
    if (onnx_needs_run(n, n->in[i])) return open_range(n);
  return is_float(n->in[0]) ? real_range(n) : integer_range(n);
}

static ged_value_t *lower_eye_like(onnx_node_t *n) {
  ged_value_t *x = n->in[0];
  if (!onnx_check_rank(n, "the input", x, 2, 2)) return NULL;
  int64_t k = clamped(onnx_int(n, "k", 0), -ONNX_MAX_EXTENT, ONNX_MAX_EXTENT);
  ged_value_t *rows = with(n, GED_OP_ADD, onnx_iota(n, extent(x, 0), 0, 2), (double)k);
  ged_value_t *diagonal = equal(n, rows, onnx_iota(n, extent(x, 1), 1, 2));
  return cast(n, diagonal, onnx_dtype(n, "dtype", dtype_of(x)));
}

const onnx_operator_t onnx_constant_ops[] = {
    {"Constant", lower_constant, 1, 0, 0, ONNX_OPEN_SHAPES},
    {"ConstantOfShape", lower_constant_of_shape, 9, 1, 1, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(0)},
    {"EyeLike", lower_eye_like, 9, 1, 1, ONNX_LAST_IS_TYPE | ONNX_OPEN_SHAPES},
    {"Range", lower_range, 11, 3, 3, ONNX_OPEN_SHAPES,
     .known = ONNX_INPUT(0) | ONNX_INPUT(1) | ONNX_INPUT(2)},
    {"Shape", lower_shape, 1, 1, 1, ONNX_LAST_IS_TYPE | ONNX_OPEN_SHAPES},
    {"Size", lower_size, 1, 1, 1, ONNX_LAST_IS_TYPE | ONNX_OPEN_SHAPES},
    {0},
};
