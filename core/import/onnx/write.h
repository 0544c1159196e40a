/* Builds ONNX messages in memory, for the formats that are imported by translation to ONNX: GE IR
 * and ged.v1.Graph.
 *
 * Make attributes and nodes, put those in a graph, and pack that into a model's bytes. Every
 * message lies in the arena and borrows the names and lists that it is given, so those must outlive
 * it. Nothing is checked here; the importer does that. */
#pragma once
#include "core/base/arena.h"
#include "onnx/onnx.pb-c.h"

typedef GED_VEC(char *) onnx_names_t;
typedef GED_VEC(Onnx__NodeProto *) onnx_nodes_t;

Onnx__AttributeProto *onnx_new_int(ged_arena_t *arena, const char *name, int64_t value);
Onnx__AttributeProto *onnx_new_ints(ged_arena_t *arena, const char *name, int64_t *values,
                                    size_t count);
Onnx__AttributeProto *onnx_new_real(ged_arena_t *arena, const char *name, float value);
Onnx__AttributeProto *onnx_new_reals(ged_arena_t *arena, const char *name, float *values,
                                     size_t count);
Onnx__AttributeProto *onnx_new_bytes(ged_arena_t *arena, const char *name,
                                     ProtobufCBinaryData value);
Onnx__AttributeProto *onnx_new_string(ged_arena_t *arena, const char *name, const char *value);
Onnx__AttributeProto *onnx_new_tensor(ged_arena_t *arena, const char *name,
                                      Onnx__TensorProto *value);
Onnx__AttributeProto *onnx_new_subgraph(ged_arena_t *arena, const char *name,
                                        Onnx__GraphProto *value);

void onnx_add_attribute(ged_arena_t *arena, Onnx__NodeProto *node, Onnx__AttributeProto *attribute);

/* `op` is a standard operator's name, or one like "ged.Variable". */
Onnx__NodeProto *onnx_new_node(ged_arena_t *arena, const char *name, const char *op,
                               onnx_names_t inputs, onnx_names_t outputs);

/* A tensor without its values. */
Onnx__TensorProto *onnx_new_initializer(ged_arena_t *arena, const char *name, int dtype,
                                        int64_t *dims, size_t rank);

/* An input of a main graph. A negative extent is left for each run to choose. */
Onnx__ValueInfoProto *onnx_new_input(ged_arena_t *arena, const char *name, int dtype,
                                     const int64_t *dims, size_t rank);

/* A graph whose inputs and outputs have only names. */
Onnx__GraphProto *onnx_new_graph(ged_arena_t *arena, onnx_nodes_t nodes, onnx_names_t inputs,
                                 onnx_names_t outputs);

/* The bytes of a model. An `opset` of 0 stands for the default, 21. */
ProtobufCBinaryData onnx_pack_model(ged_arena_t *arena, Onnx__GraphProto *graph, int64_t opset);
