/* A model's boundary: the shapes of its inputs, and its outputs. */
#include <inttypes.h>

#include "core/import/onnx/batch_label.h"
#include "core/import/onnx/lower.h"
#include "core/import/onnx/tensor.h"

typedef struct {
  ged_onnx_input_t declared;
  const Onnx__TensorShapeProto *shape; /* NULL if the rank is open. */
  const ged_input_shape_t *given;
} input_t;

/* What a symbol is bound to once input_shape has given it two sizes. */
static const int64_t ambiguous = -1;

/* "[batch,3,?]". */
static const char *declared_text(const input_t *input, ged_arena_t *arena) {
  if (!input->shape) return "of any rank";
  const char *text = "";
  for (int axis = 0; axis < input->declared.rank; axis++) {
    const char *symbol = input->shape->dim[axis]->dim_param, *comma = axis ? "," : "";
    int64_t extent = input->declared.dims[axis];
    text = extent >= 0 ? ged_arena_printf(arena, "%s%s%" PRId64, text, comma, extent)
                       : ged_arena_printf(arena, "%s%s%s", text, comma, *symbol ? symbol : "?");
  }
  return ged_arena_printf(arena, "[%s]", text);
}

/* The name that ties an axis to others, or "". Some exporters spell "unknown" as a name. */
static const char *axis_name(const input_t *input, int axis) {
  const char *name = input->shape ? input->shape->dim[axis]->dim_param : "";
  return strcmp(name, "?") == 0 || strcmp(name, "-1") == 0 || strcmp(name, "None") == 0 ? "" : name;
}

/* Checks a given shape against the declared one, and records the sizes of its symbols. */
static ged_status_t bind_symbols(const input_t *input, ged_map_t *symbols, ged_arena_t *arena) {
  const ged_input_shape_t *given = input->given;
  if (!given || !input->shape) return GED_OK;
  if (given->rank != input->declared.rank)
    return ged_invalid("input_shape gives it rank %d, and the model declares %s", given->rank,
                       declared_text(input, arena));
  for (int axis = 0; axis < given->rank; axis++) {
    const int64_t *extent = &given->dims[axis];
    if (*extent < 0) continue;
    if (input->declared.dims[axis] >= 0 && input->declared.dims[axis] != *extent)
      return ged_invalid("input_shape gives axis %d extent %" PRId64 ", and the model declares %s",
                         axis, *extent, declared_text(input, arena));
    const char *symbol = axis_name(input, axis);
    if (!*symbol) continue;
    const int64_t *bound = ged_map_get(symbols, symbol);
    ged_map_put(symbols, arena, symbol, (void *)(bound && *bound != *extent ? &ambiguous : extent));
  }
  return GED_OK;
}

static ged_dim_t settle_extent(importer_t *importer, const input_t *input, int axis,
                               const ged_map_t *symbols) {
  int64_t stated = input->given ? input->given->dims[axis] : input->declared.dims[axis];
  if (stated >= 0) return stated;
  const char *name = axis_name(input, axis);
  const int64_t *bound = ged_map_get(symbols, name);
  if (bound && bound != &ambiguous && !input->given) return *bound;
  ged_dim_table_t *dims = importer->builder.graph->dims;
  if (*name && bound != &ambiguous) return ged_dim_symbol(dims, name);
  return ged_dim_fresh(
      dims, ged_arena_printf(importer->scratch, "%s[%d]", input->declared.name, axis), 0);
}

static ged_status_t settle_type(importer_t *importer, const input_t *input,
                                const ged_map_t *symbols, ged_type_t *out) {
  if (!input->shape && !input->given)
    return ged_invalid(
        "its shape is open (of any rank): give it with input_shape, as \"%s:D0,D1,...\"",
        input->declared.name);
  *out =
      (ged_type_t){input->declared.dtype, input->given ? input->given->rank : input->declared.rank};
  for (int axis = 0; axis < out->rank; axis++)
    out->dims[axis] = settle_extent(importer, input, axis, symbols);
  return ged_type_check(out);
}

static ged_status_t give_shapes(const onnx_body_t *main, const ged_options_t *options) {
  for (size_t i = 0; i < options->input_shape_count; i++) {
    const char *name = options->input_shapes[i].name;
    onnx_symbol_t *symbol = ged_map_get(&main->symbols, name);
    if (!symbol || symbol->initializer ||
        (symbol->producer && !onnx_node_has(symbol->producer->proto, ONNX_READS_QUEUE)))
      return ged_invalid("input_shape names \"%s\", which is not an input of the model", name);
    symbol->given = &options->input_shapes[i];
  }
  return GED_OK;
}

static ged_status_t emit_inputs(importer_t *importer, const Onnx__GraphProto *graph,
                                const onnx_body_t *main, const ged_options_t *options) {
  GED_TRY(give_shapes(main, options));
  ged_arena_t *arena = importer->scratch;
  input_t *inputs = GED_NEW(arena, input_t, main->inputs.size), *input = inputs;
  ged_map_t symbols = {0};
  for (size_t i = 0; i < graph->n_input; i++) {
    const Onnx__ValueInfoProto *info = graph->input[i];
    const onnx_symbol_t *symbol = ged_map_get(&main->symbols, info->name);
    if (symbol->initializer) continue;
    GED_TRY(onnx_read_input(info, &input->declared));
    input->shape = info->type->tensor_type->shape;
    input->given = symbol->given;
    GED_TRY(ged_status_wrap(bind_symbols(input++, &symbols, arena), "input \"%s\"", info->name));
  }
  for (size_t i = 0; i < main->inputs.size; i++) {
    onnx_symbol_t *symbol = main->inputs.data[i];
    ged_type_t type;
    GED_TRY(ged_status_wrap(settle_type(importer, &inputs[i], &symbols, &type), "input \"%s\"",
                            symbol->name));
    symbol->item.tensor = ged_emit_input(&importer->builder, symbol->name, &type);
  }
  return ged_builder_finish(&importer->builder);
}

static ged_status_t emit_outputs(importer_t *importer, const onnx_body_t *main) {
  for (size_t i = 0; i < main->outputs.size; i++) {
    onnx_symbol_t *symbol = main->outputs.data[i];
    importer->builder.origin = ged_intern(importer->builder.graph, symbol->name);
    ged_value_t *value = onnx_symbol_item(importer, symbol).tensor;
    GED_TRY(ged_builder_finish(&importer->builder));
    if (!value)
      return ged_error(GED_UNIMPLEMENTED, "output \"%s\": only tensors are supported as outputs",
                       symbol->name);
    ged_emit_output(&importer->builder, symbol->name, value);
  }
  return ged_builder_finish(&importer->builder);
}

static ged_status_t import(importer_t *importer, const Onnx__ModelProto *model,
                           const ged_options_t *options) {
  ged_arena_t *scratch = importer->scratch;
  onnx_body_t main;
  GED_TRY(ged_graph_poll(importer->builder.graph));
  GED_TRY(onnx_select_gear(&model, options, scratch));
  GED_TRY(onnx_link_model(model, options->out_nodes, options->out_node_count, scratch, &main));
  GED_TRY(onnx_resolve_operators(model, &main, scratch));
  GED_TRY(emit_inputs(importer, model->graph, &main, options));
  onnx_lower_body(importer, &main);
  GED_TRY(ged_builder_finish(&importer->builder));
  return emit_outputs(importer, &main);
}

/* *out_may_retry is set after a failure too. */
static ged_status_t attempt(const Onnx__ModelProto *model, const ged_options_t *options,
                            ged_graph_t *graph, bool lenient, bool *out_may_retry) {
  ged_arena_t scratch = {.budget = graph->env.budget};
  import_scope_t scope = {.graph = graph, .scratch = &scratch};
  importer_t importer = {ged_builder(graph), &scratch, &scope, options, graph, .lenient = lenient};
  ged_status_t status = import(&importer, model, options);
  *out_may_retry = importer.may_retry;
  ged_arena_clear(&scratch);
  return status;
}

/* A rolled loop hides its results' values, and some of their extents, from the nodes after it. So a
 * model that is refused gets a second chance with its loops unrolled, in which an If may
 * also do without an invalid branch. */
static ged_status_t import_either_way(const Onnx__ModelProto *model, const ged_options_t *options,
                                      ged_graph_t *graph) {
  bool may_retry;
  ged_status_t status = attempt(model, options, graph, false, &may_retry);
  if (!status || !may_retry) return status;
  ged_graph_clear(graph);
  ged_status_t second = attempt(model, options, graph, true, &may_retry);
  bool refused = second != GED_OK;
  ged_status_free(refused ? second : status);
  return refused ? status : GED_OK;
}

static bool learn_from_requirements(ged_graph_t *graph) {
  if (graph->requirements.size == 0) return false;
  bool learned = false;
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_REQUIRE && !node->control_count && ged_attr_int(node, 0) == GED_EQUALS)
      learned |= ged_dim_learn(graph->dims, node->attrs[1].ints[0], node->attrs[1].ints[1]);
  return learned;
}

ged_status_t ged_onnx_parse(const void *skeleton, size_t size, ged_arena_t *arena,
                            const Onnx__ModelProto **out) {
  return onnx_parse_model(skeleton, size, NULL, arena, (Onnx__ModelProto **)out);
}

/* A later node may settle which of two extents an earlier one broadcasts to, as attention's values
 * do for its scores and mask. Imported with that knowledge, the earlier one can fuse. */
ged_status_t ged_onnx_import(const Onnx__ModelProto *model, const ged_options_t *options,
                             ged_graph_t *graph) {
  GED_TRY(import_either_way(model, options, graph));
  if (!learn_from_requirements(graph)) return GED_OK;
  ged_graph_clear(graph);
  return import_either_way(model, options, graph);
}
