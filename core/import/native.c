#include "core/import/native.h"

#include "core/import/onnx/write.h"
#include "core/ir/tensor_message.h"

static ged_status_t convert_tensor(const Ged__V1__Tensor *tensor, ged_arena_t *arena,
                                   Onnx__TensorProto **out) {
  ged_type_t type;
  GED_TRY(ged_type_make(tensor->dtype, tensor->dims, tensor->n_dims, &type));
  GED_TRY(ged_tensor_check(tensor, &type));
  Onnx__TensorProto *proto = *out =
      onnx_new_initializer(arena, tensor->name, type.dtype, tensor->dims, tensor->n_dims);
  proto->has_raw_data = true;
  proto->raw_data.len = (size_t)ged_type_bytes(&type);
  proto->raw_data.data = ged_arena_alloc(arena, proto->raw_data.len);
  return ged_tensor_read(tensor, &type, proto->raw_data.data);
}

static ged_status_t convert_attribute(const Ged__V1__Attribute *attribute, ged_arena_t *arena,
                                      Onnx__AttributeProto **out) {
  const char *name = attribute->name;
  if (!!attribute->value_case + !!attribute->n_ints + !!attribute->n_floats > 1)
    return ged_invalid("more than one kind of value is set");
  switch (attribute->value_case) {
  case GED__V1__ATTRIBUTE__VALUE_I: *out = onnx_new_int(arena, name, attribute->i); break;
  case GED__V1__ATTRIBUTE__VALUE_F: *out = onnx_new_real(arena, name, attribute->f); break;
  case GED__V1__ATTRIBUTE__VALUE_S: *out = onnx_new_string(arena, name, attribute->s); break;
  case GED__V1__ATTRIBUTE__VALUE_T:
    *out = onnx_new_tensor(arena, name, NULL);
    return convert_tensor(attribute->t, arena, &(*out)->t);
  default:
    *out = attribute->n_floats ? onnx_new_reals(arena, name, attribute->floats, attribute->n_floats)
                               : onnx_new_ints(arena, name, attribute->ints, attribute->n_ints);
  }
  return GED_OK;
}

static ged_status_t convert_node(const Ged__V1__Node *node, ged_arena_t *arena,
                                 Onnx__NodeProto **out) {
  *out = onnx_new_node(arena, node->name, node->op, (onnx_names_t){node->inputs, node->n_inputs},
                       (onnx_names_t){node->outputs, node->n_outputs});
  for (size_t i = 0; i < node->n_attributes; i++) {
    Onnx__AttributeProto *attribute = NULL;
    GED_TRY(ged_status_wrap(convert_attribute(node->attributes[i], arena, &attribute),
                            "attribute \"%s\"", node->attributes[i]->name));
    onnx_add_attribute(arena, *out, attribute);
  }
  return ged_arena_check(arena);
}

static ged_status_t convert_graph(const Ged__V1__Graph *graph, ged_arena_t *arena,
                                  Onnx__GraphProto *proto) {
  proto->n_input = graph->n_inputs;
  proto->input = GED_NEW(arena, Onnx__ValueInfoProto *, graph->n_inputs);
  for (size_t i = 0; i < graph->n_inputs; i++) {
    const Ged__V1__TensorInfo *input = graph->inputs[i];
    if (!ged_dtype_valid(input->dtype))
      return ged_invalid("input \"%s\" needs a dtype, such as FLOAT32", input->name);
    proto->input[i] = onnx_new_input(arena, input->name, input->dtype, input->dims, input->n_dims);
    GED_TRY(ged_arena_check(arena));
  }
  proto->n_initializer = graph->n_constants;
  proto->initializer = GED_NEW(arena, Onnx__TensorProto *, graph->n_constants);
  for (size_t i = 0; i < graph->n_constants; i++)
    GED_TRY(ged_status_wrap(convert_tensor(graph->constants[i], arena, &proto->initializer[i]),
                            "constant \"%s\"", graph->constants[i]->name));
  for (size_t i = 0; i < graph->n_nodes; i++)
    GED_TRY(ged_status_wrap(convert_node(graph->nodes[i], arena, &proto->node[i]),
                            "node %zu \"%s\" (%s)", i, graph->nodes[i]->name, graph->nodes[i]->op));
  return ged_arena_check(arena);
}

ged_status_t ged_native_to_onnx(const Ged__V1__Graph *graph, ged_arena_t *arena,
                                ProtobufCBinaryData *out) {
  onnx_nodes_t nodes = {GED_NEW(arena, Onnx__NodeProto *, graph->n_nodes), graph->n_nodes};
  Onnx__GraphProto *proto = onnx_new_graph(arena, nodes, (onnx_names_t){0},
                                           (onnx_names_t){graph->outputs, graph->n_outputs});
  GED_TRY(convert_graph(graph, arena, proto));
  *out = onnx_pack_model(arena, proto, graph->opset);
  return GED_OK;
}
