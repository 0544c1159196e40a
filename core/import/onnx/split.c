/* Turns a parsed model into its skeleton, in place. In a skeleton, a weight is a tensor that is
 * external and names no file, and every other tensor is raw bytes. */
#include <inttypes.h>

#include "core/base/wire_field.h"
#include "core/import/onnx/demand.h"
#include "core/import/onnx/operator.h"
#include "core/import/onnx/tensor.h"

/* The most elements of a tensor that stays without being asked for: of a float initializer, which
 * training changes, and of any other, which is a table or part of the model's structure. */
enum { TRAINED_LIMIT = 1, STRUCTURAL_LIMIT = 4096 };

/* A later version may give meaning to fields that the skeleton drops as unknown. */
enum { NEWEST_IR_VERSION = 14 };

typedef struct {
  ged_arena_t *arena, scratch;
  const Onnx__ModelProto *model;
  const ged_onnx_files_t *files;
  ged_graph_limits_t *limits;
  onnx_demand_t demand;
  bool traced;
  GED_VEC(ged_onnx_weight_t) weights;
  ged_map_t weight_names;
  size_t node_count;
} splitter_t;

static void drop_data(Onnx__TensorProto *tensor) {
  Onnx__TensorProto bare = ONNX__TENSOR_PROTO__INIT;
  bare.name = tensor->name;
  bare.n_dims = tensor->n_dims;
  bare.dims = tensor->dims;
  bare.has_data_type = true;
  bare.data_type = tensor->data_type;
  *tensor = bare;
}

static int64_t most_kept_elements(int64_t dtype, bool initializer) {
  bool trained = initializer && (!ged_dtype_valid(dtype) || ged_dtype_in(dtype, GED_FLOATS));
  return trained ? TRAINED_LIMIT : STRUCTURAL_LIMIT;
}

static bool stays(splitter_t *s, const ged_onnx_weight_t *tensor, bool initializer) {
  int64_t elements = ged_type_elements(&tensor->type);
  if (elements <= most_kept_elements(tensor->type.dtype, initializer)) return true;
  if (!s->traced) onnx_demand_trace(&s->demand, s->model, &s->scratch);
  s->traced = true;
  return onnx_demand_keeps(&s->demand, tensor->name, elements);
}

/* Sets tensor->data if the tensor's file is at hand. */
static ged_status_t fetch(splitter_t *s, ged_onnx_weight_t *tensor) {
  size_t bytes = (size_t)ged_type_bytes(&tensor->type), size;
  if (bytes == 0) tensor->data = "";
  if (tensor->data || !tensor->location || !s->files) return GED_OK;
  const void *file;
  ged_status_t status = s->files->open(s->files->context, tensor->location, &file, &size);
  if (ged_status_code(status) == GED_NOT_FOUND) {
    ged_status_free(status);
    return GED_OK;
  }
  GED_TRY(status);
  if (tensor->offset > size || bytes > size - tensor->offset)
    return ged_invalid(
        "its data is shorter than declared: \"%s\" has %zu bytes, where %s needs %zu "
        "from byte %" PRIu64,
        tensor->location, size, GED_TYPE_TEXT(&tensor->type), bytes, tensor->offset);
  void *copy;
  GED_TRY(ged_arena_try_alloc(s->arena, bytes, "it", &copy));
  tensor->data = memcpy(copy, (const char *)file + tensor->offset, bytes);
  return GED_OK;
}

/* A tensor without a name, or with that of another scope's weight, cannot be a weight. */
static ged_status_t split_tensor(splitter_t *s, Onnx__TensorProto *proto, bool initializer) {
  if (!ged_dtype_valid(proto->data_type) || proto->n_dims > GED_MAX_RANK) {
    drop_data(proto); /* The importer refuses it if it is used. */
    return GED_OK;
  }
  ged_onnx_weight_t tensor;
  GED_TRY(onnx_read_tensor(proto, s->arena, &tensor));
  bool named = *tensor.name && !ged_map_get(&s->weight_names, tensor.name);
  bool keep = !named || stays(s, &tensor, initializer);
  if (keep) GED_TRY(fetch(s, &tensor));
  drop_data(proto);
  if (keep && tensor.data) {
    proto->has_raw_data = true;
    proto->raw_data =
        (ProtobufCBinaryData){(size_t)ged_type_bytes(&tensor.type), (uint8_t *)tensor.data};
    return GED_OK;
  }
  if (!named) return ged_invalid("its data is external, and it has no name of its own");
  proto->has_data_location = true;
  proto->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
  ged_map_put(&s->weight_names, &s->scratch, tensor.name, proto);
  GED_PUSH(s->arena, &s->weights, tensor);
  return GED_OK;
}

static ged_status_t split_graph(splitter_t *s, Onnx__GraphProto *graph);

/* A Constant's tensor takes the name of the node's output. */
static ged_status_t split_attribute(splitter_t *s, Onnx__AttributeProto *attribute, char *name) {
  if (attribute->g) GED_TRY(split_graph(s, attribute->g));
  if (!attribute->t) return GED_OK;
  attribute->t->name = name ? name : onnx__tensor_proto__name__default_value;
  return ged_status_wrap(split_tensor(s, attribute->t, false), "attribute %s", attribute->name);
}

static ged_status_t split_nodes(splitter_t *s, Onnx__NodeProto **nodes, size_t count) {
  s->node_count += count;
  for (size_t i = 0; i < count; i++) {
    const Onnx__NodeProto *node = nodes[i];
    bool constant = node->n_output == 1 && strcmp(node->op_type, "Constant") == 0;
    for (size_t j = 0; j < node->n_attribute; j++) {
      ged_status_t status = split_attribute(s, node->attribute[j], constant ? *node->output : NULL);
      if (status) return onnx_blame(status, node, &s->scratch);
    }
  }
  return GED_OK;
}

static ged_status_t split_graph(splitter_t *s, Onnx__GraphProto *graph) {
  graph->name = onnx__graph_proto__name__default_value;
  for (size_t i = 0; i < graph->n_output; i++) graph->output[i]->type = NULL;
  if (graph->n_sparse_initializer) {
    const Onnx__TensorProto *values = graph->sparse_initializer[0]->values;
    return ged_error(GED_UNIMPLEMENTED, "tensor \"%s\": sparse tensors are not supported",
                     values ? values->name : "");
  }
  for (size_t i = 0; i < graph->n_initializer; i++) {
    Onnx__TensorProto *tensor = graph->initializer[i];
    GED_TRY(ged_status_wrap(split_tensor(s, tensor, true), "tensor \"%s\"", tensor->name));
  }
  return split_nodes(s, graph->node, graph->n_node);
}

static ged_status_t split_function(splitter_t *s, Onnx__FunctionProto *function) {
  for (size_t i = 0; i < function->n_attribute_proto; i++)
    GED_TRY(split_attribute(s, function->attribute_proto[i], NULL));
  return split_nodes(s, function->node, function->n_node);
}

/* Lists the inputs, and removes from the graph those that only repeat an initializer. */
static ged_status_t split_inputs(splitter_t *s, Onnx__GraphProto *graph, ged_onnx_model_t *out) {
  ged_map_t initializers = {0};
  for (size_t i = 0; i < graph->n_initializer; i++)
    ged_map_put(&initializers, &s->scratch, graph->initializer[i]->name, graph->initializer[i]);
  ged_onnx_input_t *inputs = GED_NEW(s->arena, ged_onnx_input_t, graph->n_input);
  size_t count = 0;
  for (size_t i = 0; i < graph->n_input; i++) {
    if (ged_map_get(&initializers, graph->input[i]->name)) continue;
    GED_TRY(onnx_read_input(graph->input[i], &inputs[count]));
    graph->input[count++] = graph->input[i];
  }
  out->inputs = inputs;
  out->input_count = graph->n_input = count;
  return GED_OK;
}

static ged_status_t split_model(splitter_t *s, Onnx__ModelProto *model, ged_onnx_model_t *out) {
  if (model->ir_version < 0 || model->ir_version > NEWEST_IR_VERSION)
    return ged_error(GED_UNIMPLEMENTED,
                     "the model has IR version %" PRId64 ", and those up to %d are supported",
                     model->ir_version, NEWEST_IR_VERSION);
  model->has_ir_version = false;
  model->ir_version = 0;
  GED_TRY(split_inputs(s, model->graph, out));
  GED_TRY(split_graph(s, model->graph));
  for (size_t i = 0; i < model->n_functions; i++)
    GED_TRY(ged_status_wrap(split_function(s, model->functions[i]), "function \"%s\"",
                            model->functions[i]->name));
  GED_TRY(ged_arena_check(&s->scratch));
  size_t size = onnx__model_proto__get_packed_size(model);
  GED_TRY(ged_graph_limits_check(s->limits, (ged_graph_size_t){.bytes = size}));
  void *skeleton;
  GED_TRY(ged_arena_try_alloc(s->arena, size, "the graph", &skeleton));
  for (size_t i = 0; i < model->graph->n_node && !out->geared; i++)
    out->geared = onnx_node_has(model->graph->node[i], ONNX_SELECTS_GEAR);
  out->skeleton = skeleton;
  out->skeleton_size = onnx__model_proto__pack(model, skeleton);
  out->weights = s->weights.data;
  out->weight_count = s->weights.size;
  out->node_count = s->node_count;
  return GED_OK;
}

ged_status_t ged_onnx_split_within(const void *data, size_t size, const ged_onnx_files_t *files,
                                   ged_graph_limits_t *limits, ged_arena_t *arena,
                                   ged_onnx_model_t *out) {
  *out = (ged_onnx_model_t){0};
  Onnx__ModelProto *model;
  GED_TRY(onnx_parse_model(data, size, limits, arena, &model));
  splitter_t s = {arena, {.budget = arena->budget}, model, files, limits};
  ged_status_t status = split_model(&s, model, out);
  if (size <= ONNX_SMALL_MODEL_BYTES) out->parsed = model;
  ged_arena_clear(&s.scratch);
  return status;
}

ged_status_t ged_onnx_split(const void *data, size_t size, const ged_onnx_files_t *files,
                            ged_arena_t *arena, ged_onnx_model_t *out) {
  return ged_onnx_split_within(data, size, files, NULL, arena, out);
}

/* Whether the bytes of a TensorProto are those of one that a skeleton keeps whole. */
static bool is_small_tensor(ged_wire_reader_t reader, bool initializer) {
  enum { DIMS = 1, DATA_TYPE = 2, EXTERNAL_DATA = 13 };
  double elements = 1;
  uint64_t dtype = 0;
  for (ged_wire_field_t field; reader.at < reader.end;) {
    if (!ged_wire_read_field(&onnx__tensor_proto__descriptor, &reader, &field) ||
        field.number == EXTERNAL_DATA)
      return false;
    if (field.number == DATA_TYPE) ged_wire_read_varint(&field.payload, &dtype);
    for (uint64_t extent; field.number == DIMS && ged_wire_read_varint(&field.payload, &extent);)
      elements *= (double)extent;
  }
  return elements <= (double)most_kept_elements((int64_t)dtype, initializer);
}

static bool has_only_small_tensors(const ProtobufCMessageDescriptor *descriptor,
                                   ged_wire_reader_t reader, int depth) {
  enum { TRAINING_INFO = 20 }; /* A model's field, which ged does not read, with initializers. */
  if (depth > GED_MAX_MESSAGE_DEPTH) return false;
  for (ged_wire_field_t field; reader.at < reader.end;) {
    if (!ged_wire_read_field(descriptor, &reader, &field)) return false;
    if (depth == 1 && field.number == TRAINING_INFO) return false;
    if (!ged_wire_holds(&field, PROTOBUF_C_TYPE_MESSAGE)) continue;
    const ProtobufCMessageDescriptor *inner = field.known->descriptor;
    if (inner == &onnx__tensor_proto__descriptor
            ? !is_small_tensor(field.payload, descriptor != &onnx__attribute_proto__descriptor)
            : !has_only_small_tensors(inner, field.payload, depth + 1))
      return false;
  }
  return true;
}

bool ged_onnx_is_weightless(const void *data, size_t size) {
  return size && has_only_small_tensors(&onnx__model_proto__descriptor,
                                        (ged_wire_reader_t){data, (const uint8_t *)data + size}, 1);
}
