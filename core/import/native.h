/* Translates a ged.v1.Graph, the service's own message for a graph, into an ONNX model.
 *
 * That message is a short way to write ONNX's operators and ged's training operators, by hand in
 * JSON or from the Python package. Translating it means that one importer (onnx/onnx.h) gives every
 * format its meaning. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/graph.pb-c.h"

/* The bytes of the ONNX model that means the same. They lie in `arena`. */
GED_MUST_USE ged_status_t ged_native_to_onnx(const Ged__V1__Graph *graph, ged_arena_t *arena,
                                             ProtobufCBinaryData *out);
