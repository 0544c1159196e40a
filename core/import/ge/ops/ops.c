#include "core/import/ge/ops/ops.h"

#include <inttypes.h>

#include "core/import/ge/types.h"
#include "core/import/onnx/write.h"

ged_dtype_t ge_dtype(onnx_node_t *n, const char *name, ged_dtype_t fallback) {
  if (onnx_has(n, name))
    ged_builder_accept(n->b, ge_attribute_dtype(onnx_int(n, name, 0), &fallback));
  return fallback;
}

ged_dtype_t ge_common_dtype(ged_dtype_t a, ged_dtype_t b) {
  bool a_real = ged_dtype_in(a, GED_FLOATS), b_real = ged_dtype_in(b, GED_FLOATS);
  if (a == b || b == GED_BOOL || (a_real && !b_real)) return a;
  if (a == GED_BOOL || a_real != b_real) return b;
  return !a_real ? GED_I64 : a == GED_F64 || b == GED_F64 ? GED_F64 : GED_F32;
}

void ge_only(onnx_node_t *n, const char *name, int64_t value) {
  if (onnx_int(n, name, value) != value)
    onnx_unsupported(n, "attribute %s is supported only as %" PRId64, name, value);
}

bool ge_channels_last(onnx_node_t *n) {
  static const char *const formats[] = {"NCHW", "NCDHW", "ND", "NHWC", "NDHWC"};
  return ONNX_CHOOSE(n, "data_format", formats) >= 3;
}

ged_value_t *ge_apply_for(onnx_node_t *n, size_t result, const char *op, ged_value_t *const *inputs,
                          size_t count, Onnx__AttributeProto *const *attributes) {
  ged_arena_t *arena = n->importer->scratch;
  Onnx__NodeProto *proto = onnx_new_node(arena, "", op, (onnx_names_t){.size = count},
                                         (onnx_names_t){.size = result + 1});
  for (; attributes && *attributes; attributes++) onnx_add_attribute(arena, proto, *attributes);
  return onnx_apply(n, proto, inputs);
}
