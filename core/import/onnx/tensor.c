#include "core/import/onnx/tensor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/wire.h"

ged_status_t onnx_parse_model(const void *data, size_t size, ged_graph_limits_t *limits,
                              ged_arena_t *arena, Onnx__ModelProto **out) {
  void *message;
  ged_status_t status =
      ged_wire_unpack_within(&onnx__model_proto__descriptor, data, size,
                             (ged_wire_options_t){limits, .borrows = size > ONNX_SMALL_MODEL_BYTES,
                                                  .drops_unknown_fields = true},
                             arena, &message);
  *out = message;
  if (!status && !(*out)->graph) status = ged_invalid("it holds no graph");
  if (ged_status_code(status) != GED_INVALID_ARGUMENT || (limits && limits->exceeded))
    return status;
  return ged_status_wrap(status, "not a valid ONNX model");
}

ged_status_t onnx_check_dtype(int64_t number) {
  static const char *const names[] = {
      [8] = "string",          [14] = "complex64",  [15] = "complex128",     [17] = "float8e4m3fn",
      [18] = "float8e4m3fnuz", [19] = "float8e5m2", [20] = "float8e5m2fnuz", [21] = "uint4",
      [22] = "int4",           [23] = "float4e2m1", [24] = "float8e8m0"};
  if (ged_dtype_valid(number)) return GED_OK;
  if (number == 0) return ged_invalid("the element type is missing");
  if ((uint64_t)number < GED_COUNT(names) && names[number])
    return ged_error(GED_UNIMPLEMENTED, "element type %s is not supported", names[number]);
  return ged_error(GED_UNIMPLEMENTED, "element type %" PRId64 " is not supported", number);
}

ged_status_t onnx_tensor_type(const Onnx__TensorProto *tensor, ged_type_t *out) {
  GED_TRY(onnx_check_dtype(tensor->data_type));
  return ged_type_make(tensor->data_type, tensor->dims, tensor->n_dims, out);
}

static ged_status_t check_length(const ged_type_t *type, uint64_t bytes) {
  uint64_t declared = (uint64_t)ged_type_bytes(type);
  if (bytes == declared) return GED_OK;
  return ged_invalid("its data is %s than declared: %" PRIu64 " bytes, where %s needs %" PRIu64,
                     bytes < declared ? "shorter" : "longer", bytes, GED_TYPE_TEXT(type), declared);
}

static ged_status_t parse_size(const Onnx__StringStringEntryProto *entry, uint64_t *out) {
  char *end;
  errno = 0;
  long long size = strtoll(entry->value, &end, 10);
  *out = (uint64_t)size;
  if (size >= 0 && !errno && end != entry->value && !*end) return GED_OK;
  return ged_invalid("its external %s \"%s\" is not a number of bytes", entry->key, entry->value);
}

static ged_status_t read_location(const Onnx__TensorProto *tensor, ged_onnx_weight_t *out) {
  for (size_t i = 0; i < tensor->n_external_data; i++) {
    const Onnx__StringStringEntryProto *entry = tensor->external_data[i];
    if (strcmp(entry->key, "location") == 0 && *entry->value) out->location = entry->value;
    if (strcmp(entry->key, "offset") == 0) GED_TRY(parse_size(entry, &out->offset));
    if (strcmp(entry->key, "length") == 0) {
      uint64_t length;
      GED_TRY(parse_size(entry, &length));
      GED_TRY(check_length(&out->type, length));
    }
  }
  return GED_OK;
}

/* The list that holds elements of a type, each in `width` bytes. */
typedef struct {
  const void *data;
  size_t count, width;
} typed_field_t;

static typed_field_t typed_field(const Onnx__TensorProto *tensor, ged_dtype_t dtype) {
  switch (dtype) {
  case GED_F32: return (typed_field_t){tensor->float_data, tensor->n_float_data, 4};
  case GED_F64: return (typed_field_t){tensor->double_data, tensor->n_double_data, 8};
  case GED_I64: return (typed_field_t){tensor->int64_data, tensor->n_int64_data, 8};
  case GED_U32:
  case GED_U64: return (typed_field_t){tensor->uint64_data, tensor->n_uint64_data, 8};
  default: return (typed_field_t){tensor->int32_data, tensor->n_int32_data, 4};
  }
}

static ged_status_t read_elements(const Onnx__TensorProto *tensor, ged_arena_t *arena,
                                  ged_onnx_weight_t *out) {
  if (tensor->raw_data.len) {
    out->data = tensor->raw_data.data;
    return check_length(&out->type, tensor->raw_data.len);
  }
  typed_field_t field = typed_field(tensor, out->type.dtype);
  size_t size = ged_dtype_size(out->type.dtype);
  GED_TRY(check_length(&out->type, field.count * size));
  if (field.count && field.width == size) {
    out->data = field.data;
    return GED_OK;
  }
  char *narrow = ged_arena_alloc(arena, field.count * size);
  for (size_t i = 0; i < field.count; i++) /* The low bytes come first. */
    memcpy(narrow + i * size, (const char *)field.data + i * field.width, size);
  out->data = narrow;
  return GED_OK;
}

ged_status_t onnx_read_tensor(const Onnx__TensorProto *tensor, ged_arena_t *arena,
                              ged_onnx_weight_t *out) {
  *out = (ged_onnx_weight_t){.name = tensor->name};
  GED_TRY(onnx_tensor_type(tensor, &out->type));
  return onnx_is_external(tensor) ? read_location(tensor, out) : read_elements(tensor, arena, out);
}

ged_status_t ged_onnx_read_tensor(const void *data, size_t size, ged_arena_t *arena,
                                  ged_onnx_weight_t *out) {
  void *message;
  GED_TRY(ged_wire_unpack(&onnx__tensor_proto__descriptor, data, size, arena, &message));
  const Onnx__TensorProto *tensor = message;
  ged_status_t status = onnx_is_external(tensor) ? ged_invalid("its data is in another file")
                                                 : onnx_read_tensor(tensor, arena, out);
  return ged_status_wrap(status, "tensor \"%s\"", tensor->name);
}

static ged_status_t read_input_type(const Onnx__TypeProto *type, ged_onnx_input_t *out) {
  if (!type) return ged_invalid("it has no type");
  if (!type->tensor_type)
    return ged_error(GED_UNIMPLEMENTED, "only tensors are supported as inputs");
  GED_TRY(onnx_check_dtype(type->tensor_type->elem_type));
  out->dtype = (ged_dtype_t)type->tensor_type->elem_type;
  const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
  if (!shape) return GED_OK;
  if (shape->n_dim > GED_MAX_RANK)
    return ged_error(GED_UNIMPLEMENTED, "rank %zu is past the limit of %d", shape->n_dim,
                     GED_MAX_RANK);
  out->rank = (int)shape->n_dim;
  for (int axis = 0; axis < out->rank; axis++) {
    const Onnx__TensorShapeProto__Dimension *dim = shape->dim[axis];
    out->dims[axis] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : -1;
  }
  return GED_OK;
}

ged_status_t onnx_read_input(const Onnx__ValueInfoProto *info, ged_onnx_input_t *out) {
  *out = (ged_onnx_input_t){.name = info->name, .rank = -1};
  return ged_status_wrap(read_input_type(info->type, out), "input \"%s\"", info->name);
}

ged_status_t ged_weight_check_file(const ged_onnx_weight_t *weight, size_t size) {
  uint64_t needed = (uint64_t)ged_type_bytes(&weight->type);
  if (weight->offset <= size && needed <= size - weight->offset) return GED_OK;
  return ged_invalid("shorter than declared: %s needs %" PRIu64 " bytes from byte %" PRIu64
                     " of \"%s\", which has %zu",
                     GED_TYPE_TEXT(&weight->type), needed, weight->offset, weight->location, size);
}
