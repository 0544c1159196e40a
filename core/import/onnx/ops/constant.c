/* Operators that make tensors of attributes, shapes and bounds. */
#include "core/import/lower/range.h"
#include "core/import/onnx/node.h"

static ged_value_t *emit_int(import_node_t *n, int64_t value) {
  return ged_emit_const(n->b, &(ged_type_t){GED_I64}, &value);
}

static ged_value_t *lower_constant(import_node_t *n) {
  const Onnx__TensorProto *tensor = onnx_tensor_attribute(n, "value");
  if (tensor) return onnx_emit_tensor(n->importer, tensor);
  if (onnx_has(n, "value_int")) return emit_int(n, onnx_int(n, "value_int", 0));
  if (onnx_has(n, "value_float"))
    return ged_emit_scalar(n->b, GED_F32, onnx_real(n, "value_float", 0));
  import_ints_t ints = onnx_ints(n, "value_ints");
  if (ints.given) return ged_emit_ints(n->b, ints.data, ints.count);
  if (!onnx_has(n, "value_floats"))
    return import_unsupported(n, "it has no value that is a dense tensor of numbers");
  import_reals_t reals = onnx_reals(n, "value_floats");
  void *data;
  ged_value_t *table = emit_table(n, GED_F32, (int64_t)reals.count, &data);
  for (size_t i = 0; data && i < reals.count; i++) ((float *)data)[i] = (float)reals.data[i];
  return table;
}

static ged_value_t *lower_constant_of_shape(import_node_t *n) {
  const Onnx__TensorProto *tensor = onnx_tensor_attribute(n, "value");
  ged_value_t *value = tensor ? emit_as_scalar(n, onnx_emit_tensor(n->importer, tensor))
                              : ged_emit_scalar(n->b, GED_F32, 0);
  import_dims_t dims = import_dims(n, n->in[0], IMPORT_UNSIGNED);
  ged_type_t type;
  if (!import_make_type(n, dtype_of(value), dims.data, dims.count, &type)) return NULL;
  return emit_expand(n, value, &type);
}

static int64_t shape_bound(import_node_t *n, const char *name, int64_t fallback) {
  int64_t bound = onnx_int(n, name, fallback), rank = rank_of(n->in[0]);
  return clamped(bound < 0 ? bound + rank : bound, 0, rank);
}

static ged_value_t *lower_shape(import_node_t *n) {
  int64_t start = shape_bound(n, "start", 0), end = shape_bound(n, "end", GED_MAX_RANK);
  return ged_emit_extents(n->b, n->in[0]->type.dims + start, (size_t)larger(end - start, 0));
}

static ged_value_t *lower_size(import_node_t *n) {
  return emit_dim_value(n, dim_count(n, n->in[0]), GED_I64);
}

static ged_value_t *lower_range(import_node_t *n) { return emit_range(n, n->in); }

static ged_value_t *lower_eye_like(import_node_t *n) {
  ged_value_t *x = n->in[0];
  if (!import_check_rank(n, "the input", x, 2, 2)) return NULL;
  int64_t k = clamped(onnx_int(n, "k", 0), -IMPORT_MAX_EXTENT, IMPORT_MAX_EXTENT);
  ged_value_t *rows = with(n, GED_OP_ADD, emit_iota(n, extent(x, 0), 0, 2), (double)k);
  ged_value_t *diagonal = equal(n, rows, emit_iota(n, extent(x, 1), 1, 2));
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
