/* Reading a node's attributes. */
#include "core/base/wire.h"
#include "core/import/onnx/node.h"
#include "core/import/onnx/tensor.h"

#define KIND(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

/* `count` if there is none. */
static size_t position(Onnx__AttributeProto *const *attributes, size_t count, const char *name) {
  size_t i = 0;
  while (i < count && strcmp(attributes[i]->name, name) != 0) i++;
  return i;
}

/* An attribute's value, following a reference to the caller's or to the function's default. */
static const Onnx__AttributeProto *find(import_node_t *n, const char *name) {
  const Onnx__NodeProto *node = n->vertex->proto;
  size_t i = position(node->attribute, node->n_attribute, name);
  if (i == node->n_attribute) return NULL;
  if (i < ONNX_MAX_ATTRIBUTES) n->attributes_read |= (uint64_t)1 << i;
  const char *reference = node->attribute[i]->ref_attr_name;
  if (!*reference) return node->attribute[i];
  if (!n->call) {
    import_fail(n, "attribute %s refers to \"%s\" outside any function", name, reference);
    return NULL;
  }
  const Onnx__AttributeProto *given = find(n->call, reference);
  if (given) return given;
  const Onnx__FunctionProto *function = n->call->vertex->callee->function;
  i = position(function->attribute_proto, function->n_attribute_proto, reference);
  return i < function->n_attribute_proto ? function->attribute_proto[i] : NULL;
}

static const Onnx__AttributeProto *find_typed(import_node_t *n, const char *name,
                                              Onnx__AttributeProto__AttributeType kind) {
  const Onnx__AttributeProto *attribute = find(n, name);
  if (!attribute || attribute->type == kind) return attribute;
  import_fail(n, "attribute %s must be of type %s", name,
              protobuf_c_enum_descriptor_get_value(
                  &onnx__attribute_proto__attribute_type__descriptor, (int)kind)
                  ->name);
  return NULL;
}

bool onnx_has(import_node_t *n, const char *name) { return find(n, name); }

bool onnx_require(import_node_t *n, const char *name) {
  if (!onnx_has(n, name)) import_fail(n, "attribute %s is required", name);
  return import_ok(n);
}

int64_t onnx_int(import_node_t *n, const char *name, int64_t fallback) {
  const Onnx__AttributeProto *attribute = find_typed(n, name, KIND(INT));
  return attribute ? attribute->i : fallback;
}

bool onnx_flag(import_node_t *n, const char *name, bool fallback) {
  return onnx_int(n, name, fallback) != 0;
}

static double read_double(import_node_t *n, const char *name, const Onnx__TensorProto *tensor) {
  ged_onnx_weight_t read;
  ged_status_t status = onnx_read_tensor(tensor, n->importer->scratch, &read);
  double value = 0;
  if (!ged_builder_accept(n->b, ged_status_wrap(status, "attribute %s", name))) return value;
  if (read.data)
    memcpy(&value, read.data, sizeof value);
  else
    import_fail(n, "attribute %s must hold its value itself", name);
  return value;
}

double onnx_real(import_node_t *n, const char *name, float fallback) {
  const Onnx__AttributeProto *attribute = find(n, name);
  const Onnx__TensorProto *tensor =
      attribute && attribute->type == KIND(TENSOR) ? attribute->t : NULL;
  if (tensor && tensor->data_type == GED_F64 && !tensor->n_dims)
    return read_double(n, name, tensor);
  attribute = find_typed(n, name, KIND(FLOAT));
  return attribute ? attribute->f : fallback;
}

import_ints_t onnx_ints(import_node_t *n, const char *name) {
  const Onnx__AttributeProto *attribute = find_typed(n, name, KIND(INTS));
  return attribute ? (import_ints_t){attribute->ints, attribute->n_ints, true} : (import_ints_t){0};
}

bool onnx_shape(import_node_t *n, const char *name, ged_dtype_t dtype, ged_type_t *out) {
  import_ints_t dims = onnx_ints(n, name);
  return onnx_require(n, name) &&
         ged_builder_accept(
             n->b, ged_status_wrap(ged_type_make(dtype, dims.data, dims.count, out), "%s", name));
}

import_reals_t onnx_reals(import_node_t *n, const char *name) {
  const Onnx__AttributeProto *attribute = find_typed(n, name, KIND(FLOATS));
  if (!attribute) return (import_reals_t){0};
  double *reals = GED_NEW(n->importer->scratch, double, attribute->n_floats);
  for (size_t i = 0; i < attribute->n_floats; i++) reals[i] = attribute->floats[i];
  return (import_reals_t){reals, attribute->n_floats};
}

static const char *text_of(import_node_t *n, const char *name, ProtobufCBinaryData bytes) {
  if (bytes.len && ged_is_text(bytes.data, bytes.len))
    return ged_arena_strndup(n->importer->scratch, (const char *)bytes.data, bytes.len);
  if (bytes.len) import_fail(n, "attribute %s is not UTF-8 text", name);
  return "";
}

const char *onnx_string(import_node_t *n, const char *name, const char *fallback) {
  const Onnx__AttributeProto *attribute = find_typed(n, name, KIND(STRING));
  return attribute ? text_of(n, name, attribute->s) : fallback;
}

const char *onnx_string_at(import_node_t *n, const char *name, size_t index, const char *fallback) {
  const Onnx__AttributeProto *attribute = find_typed(n, name, KIND(STRINGS));
  if (!attribute) return fallback;
  if (index < attribute->n_strings) return text_of(n, name, attribute->strings[index]);
  import_fail(n, "attribute %s has only %zu entries", name, attribute->n_strings);
  return fallback;
}

int onnx_choose(import_node_t *n, const char *name, const char *const *choices, size_t count) {
  const char *text = onnx_string(n, name, choices[0]);
  for (size_t i = 0; i < count; i++)
    if (strcmp(text, choices[i]) == 0) return (int)i;
  import_unsupported(n, "%s \"%s\" is not supported", name, text);
  return 0;
}

ged_dtype_t onnx_dtype(import_node_t *n, const char *name, ged_dtype_t fallback) {
  int64_t number = onnx_int(n, name, fallback);
  if (number == 0) return fallback;
  return ged_builder_accept(n->b, onnx_check_dtype(number)) ? (ged_dtype_t)number : fallback;
}

const Onnx__TensorProto *onnx_tensor_attribute(import_node_t *n, const char *name) {
  const Onnx__AttributeProto *attribute = find_typed(n, name, KIND(TENSOR));
  if (attribute && !attribute->t) import_fail(n, "attribute %s holds no tensor", name);
  return attribute ? attribute->t : NULL;
}

onnx_body_t *onnx_subgraph(import_node_t *n, const char *name) {
  if (!onnx_require(n, name)) return NULL;
  const Onnx__NodeProto *node = n->vertex->proto;
  size_t i = position(node->attribute, node->n_attribute, name);
  if (node->attribute[i]->g) return n->vertex->subgraphs[i];
  import_unsupported(n, "attribute %s must hold its graph itself", name);
  return NULL;
}
