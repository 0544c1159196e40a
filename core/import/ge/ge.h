/* Reads GE IR, the graph format of Huawei's GraphEngine, which torchair and MindSpore export as
 * .air files.
 *
 * The file is translated to an ONNX model whose operators are still GE's own, in the domain "ge".
 * ONNX serves only as the container, so that one importer (core/import/onnx/) handles weights,
 * names, shapes, gears (listed sets of input sizes) and subgraphs for every format. ops/ then
 * lowers each GE operator to core ops. translator.h describes the translation. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"
#include "core/base/graph_limits.h"

/* Translates the bytes of an .air file to those of an ONNX model, in `arena`. A FileConstant, GE's
 * op for a weight in a file of its own, becomes external data, named by the last part of its
 * path. */
GED_MUST_USE ged_status_t ged_ge_to_onnx(const void *data, size_t size, ged_arena_t *arena,
                                         ProtobufCBinaryData *out);

/* The external-data location that stands for the .air file itself. It cannot clash with a
 * FileConstant's, which never has a slash. */
#define GED_GE_OWN_FILE "/"

/* ged_ge_to_onnx for the daemon: it refuses a graph past its limits as it is parsed and inlined.
 * Large constants are not copied, but become external data in GED_GE_OWN_FILE. */
GED_MUST_USE ged_status_t ged_ge_to_onnx_within(const void *data, size_t size,
                                                ged_graph_limits_t *limits, ged_arena_t *arena,
                                                ProtobufCBinaryData *out);
