/* Builds small ONNX models in C, for the unit tests of the code that reads ONNX files.
 *
 * A test starts from new_model, adds nodes and initializers, and hands the model to `split`, which
 * separates the graph from its weights as a client does before it sends them. Models are plain
 * protobuf-c structs, so a test can also set fields that no valid file has. All that these
 * functions return is allocated in `arena`. */
#pragma once
#include "core/import/onnx/onnx.h"
#include "onnx/onnx.pb-c.h"

/* Each test runs in a process of its own. A suite passes clear_arena as its `fini`. */
extern ged_arena_t arena;
void clear_arena(void);

#define DIMS(...) (const int64_t[]){__VA_ARGS__}, GED_COUNT(((const int64_t[]){__VA_ARGS__}))

/* A model of opset 18 with the input x, f32[2,3], and the output y. */
Onnx__ModelProto *new_model(void);

/* `inputs` is a list of names with commas. The node has no name. */
Onnx__NodeProto *add_node(Onnx__GraphProto *graph, const char *op, const char *inputs,
                          const char *output);

/* An initializer whose raw data is zeros. */
Onnx__TensorProto *add_tensor(Onnx__GraphProto *graph, const char *name, ged_dtype_t dtype,
                              const int64_t *dims, size_t rank);

/* Turns a tensor into one with external data, at that offset of that file. */
void move_to_file(Onnx__TensorProto *tensor, const char *location, const char *offset);

ProtobufCBinaryData pack(const ProtobufCMessage *message);

/* Packs the model and calls ged_onnx_split, which must succeed. */
ged_onnx_model_t split(const Onnx__ModelProto *model, const ged_onnx_files_t *files);

/* Asserts that there is an error, frees it, and returns its message. */
const char *message_of(ged_status_t status);
