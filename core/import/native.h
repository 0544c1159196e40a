/* Graphs written as ged.v1.Graph. They become ONNX, so that one importer gives them meaning. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/graph.pb-c.h"

/* The bytes of the ONNX model that means the same. They lie in `arena`. */
GED_MUST_USE ged_status_t ged_native_to_onnx(const Ged__V1__Graph *graph, ged_arena_t *arena,
                                             ProtobufCBinaryData *out);
