/* A model's boundary: its inputs, outputs and assignments. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/ge/ge.h"
#include "core/ge/translator.h"
#include "core/wire.h"

static int by_index(const void *a, const void *b) {
  int64_t x = ((const ge_input_t *)a)->index, y = ((const ge_input_t *)b)->index;
  return (x > y) - (x < y);
}

static ged_status_t set_inputs(ge_model_t *model, Onnx__GraphProto *graph) {
  ge_input_t *inputs = model->inputs.data;
  graph->input = GED_NEW(model->arena, Onnx__ValueInfoProto *, model->inputs.size);
  if (inputs) qsort(inputs, model->inputs.size, sizeof *inputs, by_index);
  for (size_t i = 0; i < model->inputs.size; i++) {
    if (i && inputs[i].index == inputs[i - 1].index)
      return ged_invalid("inputs \"%s\" and \"%s\" both have index %" PRId64,
                         inputs[i - 1].info->name, inputs[i].info->name, inputs[i].index);
    graph->input[graph->n_input++] = inputs[i].info;
  }
  return GED_OK;
}

static void add_node(ge_model_t *model, char *name, const char *type, onnx_names_t inputs,
                     size_t output_count) {
  GED_PUSH(
      model->arena, &model->nodes,
      onnx_new_node(model->arena, name, type, inputs, ge_names(model->arena, &name, output_count)));
}

static onnx_names_t add_results(ge_model_t *model, const ge_tensors_t *results) {
  onnx_names_t outputs = {0};
  for (size_t i = 0; i < results->size; i++) {
    GED_PUSH(model->arena, &outputs, ged_arena_printf(model->arena, "output_%zu", i));
    add_node(model, outputs.data[i], "Identity", GE_NAMES(model, ge_read(&results->data[i])), 1);
  }
  for (size_t i = 0; i < model->variable_list.size; i++) {
    const ge_ref_t *variable = model->variable_list.data[i];
    if (variable->current != variable->first)
      add_node(model, variable->current, "ged.Assign",
               GE_NAMES(model, variable->first, variable->current), 0);
  }
  return outputs;
}

ged_status_t ged_ge_to_onnx(const void *data, size_t size, ged_arena_t *arena,
                            ProtobufCBinaryData *out) {
  Ge__Proto__ModelDef *def;
  GED_TRY(ged_status_wrap(
      ged_wire_unpack(&ge__proto__model_def__descriptor, data, size, arena, (void **)&def),
      "it is not binary GE IR (protoc --encode converts a text dump)"));
  if (def->n_graph == 0) return ged_invalid("it is not GE IR: it has no graph");
  ge_model_t model = {arena};
  for (size_t i = 1; i < def->n_graph; i++) {
    if (ged_map_get(&model.graphs, def->graph[i]->name))
      return ged_invalid("two subgraphs are named \"%s\"", def->graph[i]->name);
    ged_map_put(&model.graphs, arena, def->graph[i]->name, def->graph[i]);
  }
  ge_tensors_t results = {0};
  GED_TRY(ge_translate_graph(&(ge_scope_t){&model, &model.nodes, ""}, *def->graph, &results));
  onnx_names_t outputs = add_results(&model, &results);
  Onnx__GraphProto *graph = onnx_new_graph(arena, model.nodes, (onnx_names_t){0}, outputs);
  graph->initializer = model.initializers.data;
  graph->n_initializer = model.initializers.size;
  GED_TRY(set_inputs(&model, graph));
  *out = onnx_pack_model(arena, graph, 0);
  return ged_arena_check(arena);
}
