#include "core/import/ge/types.h"

#include <inttypes.h>

enum { DESCRIPTOR, ATTRIBUTE };

static const struct {
  ged_dtype_t dtype;
  int64_t numbers[2];
} types[] = {
    {GED_F32, {1, 0}},    {GED_F16, {2, 1}},   {GED_I8, {3, 2}},     {GED_U8, {4, 4}},
    {GED_I16, {5, 6}},    {GED_U16, {6, 7}},   {GED_I32, {7, 3}},    {GED_I64, {8, 9}},
    {GED_U32, {9, 8}},    {GED_U64, {10, 10}}, {GED_BOOL, {11, 12}}, {GED_F64, {12, 11}},
    {GED_BF16, {27, 27}},
};

static ged_status_t find(int numbering, int64_t number, ged_dtype_t *out) {
  for (size_t i = 0; i < GED_COUNT(types); i++) {
    *out = types[i].dtype;
    if (types[i].numbers[numbering] == number) return GED_OK;
  }
  return ged_error(GED_UNIMPLEMENTED, "element type %" PRId64 " is not supported", number);
}

ged_status_t ge_descriptor_dtype(int64_t number, ged_dtype_t *out) {
  return find(DESCRIPTOR, number, out);
}
ged_status_t ge_attribute_dtype(int64_t number, ged_dtype_t *out) {
  return find(ATTRIBUTE, number, out);
}
