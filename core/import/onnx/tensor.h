/* Reads and checks the parts of an ONNX file that describe data: stored tensors and graph inputs.
 *
 * ONNX keeps a tensor's elements as raw bytes, in one of several typed lists, or in an external
 * file. This module gives all of those as one form, a type with row-major elements or with their
 * place in the file. A model is outside input, so every type and length is checked here. It is used
 * both when a model's weights are split from its graph, and when that graph is imported
 * (onnx.h). */
#pragma once
#include "core/import/onnx/onnx.h"
#include "onnx/onnx.pb-c.h"

/* A model file up to this size is copied as it is parsed, so the result can be kept after the
 * file's bytes are freed. That of a larger file points into those bytes, to save copying its
 * weights. */
enum { ONNX_SMALL_MODEL_BYTES = 2 << 20 };

/* Parses a model and checks that it has a graph. *out lies in `arena`; see also the size above.
 * `limits` may be NULL. */
GED_MUST_USE ged_status_t onnx_parse_model(const void *data, size_t size,
                                           ged_graph_limits_t *limits, ged_arena_t *arena,
                                           Onnx__ModelProto **out);

/* Refuses, by its ONNX name, an element type that ged does not have. */
GED_MUST_USE ged_status_t onnx_check_dtype(int64_t number);

GED_MUST_USE ged_status_t onnx_tensor_type(const Onnx__TensorProto *tensor, ged_type_t *out);

static inline bool onnx_is_external(const Onnx__TensorProto *tensor) {
  return tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

/* A tensor's type, and its elements or where they are. Refuses more or less data than the type
 * declares. Errors do not name the tensor. */
GED_MUST_USE ged_status_t onnx_read_tensor(const Onnx__TensorProto *tensor, ged_arena_t *arena,
                                           ged_onnx_weight_t *out);

/* What a graph declares of an input. Errors name it. */
GED_MUST_USE ged_status_t onnx_read_input(const Onnx__ValueInfoProto *info, ged_onnx_input_t *out);
