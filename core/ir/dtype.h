/* The element types of tensors: their names, sizes and families, and conversions between them.
 *
 * ged_get_* and ged_set_* read and write one element of an array of any type. They are slow and
 * general, for constants, tests and reference kernels, and they define what Cast does. C has no
 * portable 16-bit floats, so those are held as uint16_t and converted by the functions at the
 * end. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The numbers are those of ONNX and of ged.v1.DataType. */
typedef enum {
  GED_F32 = 1,
  GED_U8 = 2,
  GED_I8 = 3,
  GED_U16 = 4,
  GED_I16 = 5,
  GED_I32 = 6,
  GED_I64 = 7,
  GED_BOOL = 9,
  GED_F16 = 10,
  GED_F64 = 11,
  GED_U32 = 12,
  GED_U64 = 13,
  GED_BF16 = 16,
  GED_DTYPE_END
} ged_dtype_t;

/* Families of types, as bits. */
enum {
  GED_FLOATS = 1,
  GED_SIGNED = 2,
  GED_UNSIGNED = 4,
  GED_BOOLS = 8,
  GED_INTEGERS = GED_SIGNED | GED_UNSIGNED,
  GED_NUMBERS = GED_FLOATS | GED_INTEGERS,
  GED_ANY_TYPE = GED_NUMBERS | GED_BOOLS,
};

/* Whether a number from outside is one of ged_dtype_t. */
bool ged_dtype_valid(int64_t number);
size_t ged_dtype_size(ged_dtype_t dtype);
const char *ged_dtype_name(ged_dtype_t dtype); /* "f32", "i64", "bool". */
/* Whether a type belongs to one of `families`, a set of the bits above such as GED_FLOATS. */
bool ged_dtype_in(ged_dtype_t dtype, unsigned families);

/* Element `index` of an array. Conversions are those of the Cast op: a real number becomes an
 * integer by truncation and saturates at 64 bits (NaN gives 0), and an integer wraps. */
double ged_get_real(ged_dtype_t dtype, const void *array, int64_t index);
int64_t ged_get_int(ged_dtype_t dtype, const void *array, int64_t index);
void ged_set_real(ged_dtype_t dtype, void *array, int64_t index, double value);
void ged_set_int(ged_dtype_t dtype, void *array, int64_t index, int64_t value);

static inline uint32_t ged_float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float ged_bits_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Conversions between float and the 16-bit types. Narrowing rounds to nearest, ties to even. */
static inline float ged_bf16_to_float(uint16_t half) {
  return ged_bits_float((uint32_t)half << 16);
}

static inline uint16_t ged_float_to_bf16(float value) {
  uint32_t bits = ged_float_bits(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float ged_f16_to_float(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;
  if (rest >= 0x0f800000) return ged_bits_float(sign | rest | 0x7f800000);
  /* The product moves the exponent's bias, and normalises subnormals. */
  return ged_bits_float(sign | ged_float_bits(ged_bits_float(rest) * 0x1p112F));
}

static inline uint16_t ged_float_to_f16(float value) {
  uint32_t sign = ged_float_bits(value) >> 16 & 0x8000, rest = ged_float_bits(value) & 0x7fffffff;
  if (rest >= 0x47800000) return (uint16_t)(sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00));
  /* Adding one half leaves a subnormal's rounded significand in the low bits. */
  if (rest < 0x38800000) return (uint16_t)(sign | ged_float_bits(ged_bits_float(rest) + 0.5F));
  return (uint16_t)(sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13);
}
