#include "core/ir/tensor_message.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

Ged__V1__Tensor *ged_tensor_new(ged_arena_t *arena, const char *name, const ged_type_t *type) {
  Ged__V1__Tensor *tensor = ged_message_new(arena, &ged__v1__tensor__descriptor);
  tensor->name = (char *)name;
  tensor->dtype = (Ged__V1__DataType)type->dtype;
  tensor->n_dims = (size_t)type->rank;
  tensor->dims = ged_arena_copy(arena, type->dims, tensor->n_dims * sizeof *tensor->dims);
  return tensor;
}

Ged__V1__TensorInfo *ged_tensor_info_new(ged_arena_t *arena, const char *name,
                                         const ged_type_t *type) {
  Ged__V1__TensorInfo *info = ged_message_new(arena, &ged__v1__tensor_info__descriptor);
  info->name = (char *)name;
  info->dtype = (Ged__V1__DataType)type->dtype;
  info->n_dims = (size_t)type->rank;
  info->dims = ged_arena_copy(arena, type->dims, info->n_dims * sizeof *info->dims);
  return info;
}

static size_t number_count(const Ged__V1__Tensor *tensor) {
  return tensor->n_floats + tensor->n_doubles + tensor->n_ints + tensor->n_uints;
}

size_t ged_tensor_value_bytes(const Ged__V1__Tensor *tensor) {
  return tensor->data.len + tensor->n_floats * sizeof(float) +
         (tensor->n_doubles + tensor->n_ints + tensor->n_uints) * sizeof(uint64_t);
}

size_t ged_tensors_work(Ged__V1__Tensor *const *tensors, size_t count) {
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += sizeof **tensors + ged_tensor_value_bytes(tensors[i]);
  return bytes;
}

ged_status_t ged_tensor_check(const Ged__V1__Tensor *tensor, const ged_type_t *type) {
  int kinds = !!tensor->data.len + !!tensor->n_floats + !!tensor->n_doubles + !!tensor->n_ints +
              !!tensor->n_uints;
  if (kinds > 1)
    return ged_invalid("more than one of data, floats, doubles, ints and uints is set");
  if ((tensor->n_floats || tensor->n_doubles) && !ged_dtype_in(type->dtype, GED_FLOATS))
    return ged_invalid("%s takes ints, not real numbers", GED_TYPE_TEXT(type));
  if (tensor->n_uints && type->dtype != GED_U64)
    return ged_invalid("%s does not take uints, which are for UINT64", GED_TYPE_TEXT(type));
  bool raw = tensor->data.len;
  size_t given = raw ? tensor->data.len : number_count(tensor);
  int64_t needed = raw ? ged_type_bytes(type) : ged_type_elements(type);
  if (given == (size_t)needed) return GED_OK;
  return ged_invalid("%zu %s are given, and %s needs %" PRId64, given, raw ? "bytes" : "values",
                     GED_TYPE_TEXT(type), needed);
}

static ged_status_t store_real(ged_dtype_t dtype, void *out, int64_t index, double value) {
  ged_set_real(dtype, out, index, value);
  if (!isfinite(value) || isfinite(ged_get_real(dtype, out, index))) return GED_OK;
  return ged_invalid("%g does not fit in %s", value, ged_dtype_name(dtype));
}

static ged_status_t store_int(ged_dtype_t dtype, void *out, int64_t index, int64_t value) {
  if (ged_dtype_in(dtype, GED_FLOATS)) return store_real(dtype, out, index, (double)value);
  ged_set_int(dtype, out, index, value);
  if (ged_get_int(dtype, out, index) == value && (value >= 0 || dtype != GED_U64)) return GED_OK;
  return ged_invalid("%" PRId64 " does not fit in %s", value, ged_dtype_name(dtype));
}

ged_status_t ged_tensor_read(const Ged__V1__Tensor *tensor, const ged_type_t *type, void *out) {
  if (tensor->data.len) memcpy(out, tensor->data.data, tensor->data.len);
  if (tensor->n_uints) memcpy(out, tensor->uints, tensor->n_uints * sizeof *tensor->uints);
  for (size_t i = 0; i < tensor->n_floats; i++)
    GED_TRY(store_real(type->dtype, out, (int64_t)i, tensor->floats[i]));
  for (size_t i = 0; i < tensor->n_doubles; i++)
    GED_TRY(store_real(type->dtype, out, (int64_t)i, tensor->doubles[i]));
  for (size_t i = 0; i < tensor->n_ints; i++)
    GED_TRY(store_int(type->dtype, out, (int64_t)i, tensor->ints[i]));
  return GED_OK;
}

void ged_tensor_to_numbers(Ged__V1__Tensor *tensor, ged_arena_t *arena) {
  ged_dtype_t dtype = (ged_dtype_t)tensor->dtype;
  void *data = tensor->data.data;
  size_t count = tensor->data.len / ged_dtype_size(dtype);
  tensor->data = (ProtobufCBinaryData){0};
  if (dtype == GED_F64) {
    tensor->doubles = data;
    tensor->n_doubles = count;
  } else if (dtype == GED_U64) {
    tensor->uints = data;
    tensor->n_uints = count;
  } else if (ged_dtype_in(dtype, GED_FLOATS)) {
    tensor->floats = GED_NEW(arena, float, count);
    tensor->n_floats = count;
    for (size_t i = 0; i < count; i++)
      tensor->floats[i] = (float)ged_get_real(dtype, data, (int64_t)i);
  } else {
    tensor->ints = GED_NEW(arena, int64_t, count);
    tensor->n_ints = count;
    for (size_t i = 0; i < count; i++) tensor->ints[i] = ged_get_int(dtype, data, (int64_t)i);
  }
}
