#include "core/ir/dtype.h"

#include <math.h>

static const struct {
  const char *name;
  uint8_t size, family;
} dtypes[GED_DTYPE_END] = {
    [GED_F16] = {"f16", 2, GED_FLOATS},   [GED_BF16] = {"bf16", 2, GED_FLOATS},
    [GED_F32] = {"f32", 4, GED_FLOATS},   [GED_F64] = {"f64", 8, GED_FLOATS},
    [GED_I8] = {"i8", 1, GED_SIGNED},     [GED_I16] = {"i16", 2, GED_SIGNED},
    [GED_I32] = {"i32", 4, GED_SIGNED},   [GED_I64] = {"i64", 8, GED_SIGNED},
    [GED_U8] = {"u8", 1, GED_UNSIGNED},   [GED_U16] = {"u16", 2, GED_UNSIGNED},
    [GED_U32] = {"u32", 4, GED_UNSIGNED}, [GED_U64] = {"u64", 8, GED_UNSIGNED},
    [GED_BOOL] = {"bool", 1, GED_BOOLS},
};

bool ged_dtype_valid(int64_t number) {
  return number > 0 && number < GED_DTYPE_END && dtypes[number].name;
}

size_t ged_dtype_size(ged_dtype_t dtype) { return dtypes[dtype].size; }

const char *ged_dtype_name(ged_dtype_t dtype) { return dtypes[dtype].name; }

bool ged_dtype_in(ged_dtype_t dtype, unsigned families) { return dtypes[dtype].family & families; }

static int64_t truncate_to_int(double value) {
  if (isnan(value)) return 0;
  return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

double ged_get_real(ged_dtype_t dtype, const void *array, int64_t index) {
  switch (dtype) {
  case GED_F16: return ged_f16_to_float(((const uint16_t *)array)[index]);
  case GED_BF16: return ged_bf16_to_float(((const uint16_t *)array)[index]);
  case GED_F32: return ((const float *)array)[index];
  case GED_F64: return ((const double *)array)[index];
  case GED_U64: return (double)((const uint64_t *)array)[index];
  default: return (double)ged_get_int(dtype, array, index);
  }
}

int64_t ged_get_int(ged_dtype_t dtype, const void *array, int64_t index) {
  switch (dtype) {
  case GED_BOOL: return ((const uint8_t *)array)[index] != 0;
  case GED_I8: return ((const int8_t *)array)[index];
  case GED_U8: return ((const uint8_t *)array)[index];
  case GED_I16: return ((const int16_t *)array)[index];
  case GED_U16: return ((const uint16_t *)array)[index];
  case GED_I32: return ((const int32_t *)array)[index];
  case GED_U32: return ((const uint32_t *)array)[index];
  case GED_I64:
  case GED_U64: return ((const int64_t *)array)[index];
  default: return truncate_to_int(ged_get_real(dtype, array, index));
  }
}

void ged_set_real(ged_dtype_t dtype, void *array, int64_t index, double value) {
  switch (dtype) {
  case GED_F16: ((uint16_t *)array)[index] = ged_float_to_f16((float)value); break;
  case GED_BF16: ((uint16_t *)array)[index] = ged_float_to_bf16((float)value); break;
  case GED_F32: ((float *)array)[index] = (float)value; break;
  case GED_F64: ((double *)array)[index] = value; break;
  case GED_BOOL: ((uint8_t *)array)[index] = value != 0; break;
  case GED_U64:
    ((uint64_t *)array)[index] = value >= 0x1p64   ? UINT64_MAX
                                 : value >= 0x1p63 ? (uint64_t)value
                                                   : (uint64_t)truncate_to_int(value);
    break;
  default: ged_set_int(dtype, array, index, truncate_to_int(value));
  }
}

void ged_set_int(ged_dtype_t dtype, void *array, int64_t index, int64_t value) {
  switch (dtype) {
  case GED_BOOL: ((uint8_t *)array)[index] = value != 0; break;
  case GED_I8:
  case GED_U8: ((uint8_t *)array)[index] = (uint8_t)value; break;
  case GED_I16:
  case GED_U16: ((uint16_t *)array)[index] = (uint16_t)value; break;
  case GED_I32:
  case GED_U32: ((uint32_t *)array)[index] = (uint32_t)value; break;
  case GED_I64:
  case GED_U64: ((int64_t *)array)[index] = value; break;
  case GED_F32: ((float *)array)[index] = (float)value; break;
  default: ged_set_real(dtype, array, index, (double)value);
  }
}
