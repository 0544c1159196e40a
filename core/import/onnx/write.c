#include "core/import/onnx/write.h"

#include <string.h>

#include "core/base/proto.h"

enum { IR_VERSION = 10, DEFAULT_OPSET = 21 };

#define NEW_ATTRIBUTE(arena, name, kind)                                                           \
  new_attribute(arena, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##kind)

static Onnx__AttributeProto *new_attribute(ged_arena_t *arena, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
  Onnx__AttributeProto *attribute = ged_message_new(arena, &onnx__attribute_proto__descriptor);
  attribute->name = (char *)name;
  attribute->has_type = true;
  attribute->type = type;
  return attribute;
}

Onnx__AttributeProto *onnx_new_int(ged_arena_t *arena, const char *name, int64_t value) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, INT);
  attribute->has_i = true;
  attribute->i = value;
  return attribute;
}

Onnx__AttributeProto *onnx_new_ints(ged_arena_t *arena, const char *name, int64_t *values,
                                    size_t count) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, INTS);
  attribute->ints = values;
  attribute->n_ints = count;
  return attribute;
}

Onnx__AttributeProto *onnx_new_real(ged_arena_t *arena, const char *name, float value) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, FLOAT);
  attribute->has_f = true;
  attribute->f = value;
  return attribute;
}

Onnx__AttributeProto *onnx_new_reals(ged_arena_t *arena, const char *name, float *values,
                                     size_t count) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, FLOATS);
  attribute->floats = values;
  attribute->n_floats = count;
  return attribute;
}

Onnx__AttributeProto *onnx_new_bytes(ged_arena_t *arena, const char *name,
                                     ProtobufCBinaryData value) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, STRING);
  attribute->has_s = true;
  attribute->s = value;
  return attribute;
}

Onnx__AttributeProto *onnx_new_string(ged_arena_t *arena, const char *name, const char *value) {
  return onnx_new_bytes(arena, name, (ProtobufCBinaryData){strlen(value), (uint8_t *)value});
}

Onnx__AttributeProto *onnx_new_tensor(ged_arena_t *arena, const char *name,
                                      Onnx__TensorProto *value) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, TENSOR);
  attribute->t = value;
  return attribute;
}

Onnx__AttributeProto *onnx_new_subgraph(ged_arena_t *arena, const char *name,
                                        Onnx__GraphProto *value) {
  Onnx__AttributeProto *attribute = NEW_ATTRIBUTE(arena, name, GRAPH);
  attribute->g = value;
  return attribute;
}

/* The list has room for a power of two. */
void onnx_add_attribute(ged_arena_t *arena, Onnx__NodeProto *node,
                        Onnx__AttributeProto *attribute) {
  size_t count = node->n_attribute++;
  if ((count & (count - 1)) == 0) {
    Onnx__AttributeProto **grown = GED_NEW(arena, Onnx__AttributeProto *, count ? 2 * count : 1);
    node->attribute = count ? memcpy(grown, node->attribute, count * sizeof *grown) : grown;
  }
  node->attribute[count] = attribute;
}

Onnx__NodeProto *onnx_new_node(ged_arena_t *arena, const char *name, const char *op,
                               onnx_names_t inputs, onnx_names_t outputs) {
  Onnx__NodeProto *node = ged_message_new(arena, &onnx__node_proto__descriptor);
  const char *dot = strchr(op, '.');
  node->name = (char *)name;
  node->op_type = (char *)(dot ? dot + 1 : op);
  if (dot) node->domain = ged_arena_strndup(arena, op, (size_t)(dot - op));
  node->input = inputs.data;
  node->n_input = inputs.size;
  node->output = outputs.data;
  node->n_output = outputs.size;
  return node;
}

Onnx__TensorProto *onnx_new_initializer(ged_arena_t *arena, const char *name, int dtype,
                                        int64_t *dims, size_t rank) {
  Onnx__TensorProto *tensor = ged_message_new(arena, &onnx__tensor_proto__descriptor);
  tensor->name = (char *)name;
  tensor->has_data_type = true;
  tensor->data_type = dtype;
  tensor->dims = dims;
  tensor->n_dims = rank;
  return tensor;
}

static Onnx__ValueInfoProto *new_port(ged_arena_t *arena, const char *name) {
  Onnx__ValueInfoProto *port = ged_message_new(arena, &onnx__value_info_proto__descriptor);
  port->name = (char *)name;
  return port;
}

Onnx__ValueInfoProto *onnx_new_input(ged_arena_t *arena, const char *name, int dtype,
                                     const int64_t *dims, size_t rank) {
  Onnx__TensorShapeProto *shape = ged_message_new(arena, &onnx__tensor_shape_proto__descriptor);
  shape->n_dim = rank;
  shape->dim = GED_NEW(arena, Onnx__TensorShapeProto__Dimension *, rank);
  for (size_t axis = 0; axis < rank; axis++) {
    shape->dim[axis] = ged_message_new(arena, &onnx__tensor_shape_proto__dimension__descriptor);
    shape->dim[axis]->has_dim_value = dims[axis] >= 0;
    shape->dim[axis]->dim_value = dims[axis];
  }
  Onnx__ValueInfoProto *input = new_port(arena, name);
  input->type = ged_message_new(arena, &onnx__type_proto__descriptor);
  input->type->tensor_type = ged_message_new(arena, &onnx__type_proto__tensor__descriptor);
  input->type->tensor_type->has_elem_type = true;
  input->type->tensor_type->elem_type = dtype;
  input->type->tensor_type->shape = shape;
  return input;
}

static Onnx__ValueInfoProto **new_ports(ged_arena_t *arena, onnx_names_t names) {
  Onnx__ValueInfoProto **ports = GED_NEW(arena, Onnx__ValueInfoProto *, names.size);
  for (size_t i = 0; i < names.size; i++) ports[i] = new_port(arena, names.data[i]);
  return ports;
}

Onnx__GraphProto *onnx_new_graph(ged_arena_t *arena, onnx_nodes_t nodes, onnx_names_t inputs,
                                 onnx_names_t outputs) {
  Onnx__GraphProto *graph = ged_message_new(arena, &onnx__graph_proto__descriptor);
  graph->node = nodes.data;
  graph->n_node = nodes.size;
  graph->input = new_ports(arena, inputs);
  graph->n_input = inputs.size;
  graph->output = new_ports(arena, outputs);
  graph->n_output = outputs.size;
  return graph;
}

ProtobufCBinaryData onnx_pack_model(ged_arena_t *arena, Onnx__GraphProto *graph, int64_t opset) {
  Onnx__OperatorSetIdProto standard = ONNX__OPERATOR_SET_ID_PROTO__INIT, *imports = &standard;
  standard.has_version = true;
  standard.version = opset ? opset : DEFAULT_OPSET;
  Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
  model.has_ir_version = true;
  model.ir_version = IR_VERSION;
  model.graph = graph;
  model.n_opset_import = 1;
  model.opset_import = &imports;
  return ged_message_pack(arena, &model.base);
}
