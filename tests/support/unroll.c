#include "core/ir/builder.h"
#include "core/ir/fold.h"
#include "core/ir/gears.h"
#include "core/plan/tensor_info.h"
#include "tests/support/flow.h"
#include "tests/support/ir_text/parse.h"

typedef struct {
  const char *text;
  ged_builder_t b; /* Of a flat graph in which every value is known. */
  const ged_dim_table_t *dims;
  int64_t *symbols;
  ged_map_t variables, assigned;
} unroller_t;

static int64_t evaluate(const unroller_t *u, ged_dim_t dim) {
  const ged_dim_entry_t *entry = ged_dim_entry(u->dims, dim);
  if (!entry) return dim;
  if (entry->kind == GED_DIM_SYMBOL) return u->symbols[entry->left];
  return ged_dim_compute((ged_dim_kind_t)entry->kind, evaluate(u, entry->left),
                         evaluate(u, entry->right));
}

static ged_type_t concrete(const unroller_t *u, ged_type_t type) {
  for (int axis = 0; axis < type.rank; axis++) type.dims[axis] = evaluate(u, type.dims[axis]);
  return type;
}

static void bind_extents(unroller_t *u, const ged_value_t *declared, const ged_value_t *actual) {
  for (int axis = 0; axis < declared->type.rank; axis++) {
    const ged_dim_entry_t *entry = ged_dim_entry(u->dims, declared->type.dims[axis]);
    if (entry && entry->kind == GED_DIM_SYMBOL) u->symbols[entry->left] = actual->type.dims[axis];
  }
}

static ged_value_t *filled(unroller_t *u, const char *name, const ged_type_t *type) {
  ged_value_t named = {.name = name, .type = *type};
  fill_value(u->b.graph, &named);
  return ged_emit_const(&u->b, type, named.data);
}

static ged_value_t *compute(unroller_t *u, ged_opcode_t op, ged_value_t **inputs, size_t count,
                            const ged_attr_t *attrs) {
  ged_value_t *result = ged_emit(&u->b, op, inputs, count, attrs);
  cr_assert(result, "%s in\n%s", ged_status_message(u->b.status), u->text);
  ASSERT_OK(ged_fold_node(u->b.graph, result->producer));
  return result;
}

static ged_value_t *variable(unroller_t *u, const char *name, const ged_type_t *type) {
  if (!ged_map_get(&u->variables, name))
    ged_map_put(&u->variables, &u->b.graph->arena, name, filled(u, name, type));
  return ged_map_get(&u->variables, name);
}

static int64_t integer(const ged_value_t *value, int64_t index) {
  return ged_get_int(value->type.dtype, value->data, index);
}

static ged_value_t **unroll(unroller_t *u, const ged_graph_t *graph, ged_value_t **arguments);

static ged_value_t **unroll_while(unroller_t *u, const ged_node_t *node, ged_value_t **inputs) {
  size_t carried = (size_t)ged_attr_int(node, 0);
  ged_value_t **results = GED_NEW(&u->b.graph->arena, ged_value_t *, node->output_count);
  while (integer(inputs[0], 0)) {
    ged_value_t **trip = unroll(u, *node->subgraphs, inputs + 1);
    memcpy(inputs, trip, (1 + carried) * sizeof *trip);
    for (size_t i = carried; i < node->output_count; i++) {
      ged_type_t row = {.rank = trip[1 + i]->type.rank + 1, .dims = {1}};
      memcpy(row.dims + 1, trip[1 + i]->type.dims, (GED_MAX_RANK - 1) * sizeof *row.dims);
      ged_value_t *parts[] = {
          results[i], compute(u, GED_OP_RESHAPE, &trip[1 + i], 1, &GED_INTS(row.dims, row.rank))};
      results[i] = *parts ? compute(u, GED_OP_CONCAT, parts, 2, &GED_INT(0)) : parts[1];
    }
  }
  memcpy(results, inputs + 1, carried * sizeof *results);
  for (size_t i = carried; i < node->output_count; i++) {
    ged_type_t empty = concrete(u, node->outputs[i].type);
    empty.dims[0] = 0;
    if (!results[i]) results[i] = ged_emit_const(&u->b, &empty, NULL);
  }
  return results;
}

static ged_value_t **unroll_case(unroller_t *u, const ged_node_t *node, ged_value_t **inputs) {
  int64_t branch = 0;
  while (branch != integer(inputs[0], 0) && node->subgraphs[branch + 1]) branch++;
  return unroll(u, node->subgraphs[branch], inputs + 1);
}

/* The first result, or NULL if it has none. */
static ged_value_t *unroll_node(unroller_t *u, const ged_node_t *node, ged_value_t **inputs) {
  ged_arena_t *arena = &u->b.graph->arena;
  const char *name = node->origin.name;
  if (node->op == GED_OP_WEIGHT) return filled(u, name, &node->outputs->type);
  if (node->op == GED_OP_VARIABLE) return variable(u, name, &node->outputs->type);
  if (node->op == GED_OP_CONST)
    return ged_emit_const(&u->b, &node->outputs->type, node->outputs->data);
  if (node->op == GED_OP_ASSIGN)
    ged_map_put(&u->assigned, arena, ged_input(node, 0)->name, inputs[1]);
  for (int i = 0; node->op == GED_OP_MEASURE && i < node->attrs[0].count; i++)
    u->symbols[ged_dim_entry(u->dims, node->attrs[0].ints[i])->left] = integer(*inputs, i);
  if (node->output_count == 0) return NULL;
  ged_attr_t attrs[GED_MAX_ATTRS];
  for (int i = 0; i < ged_op_attr_count(node->op); i++) {
    int64_t *ints = GED_NEW(arena, int64_t, node->attrs[i].count);
    for (int j = 0; j < node->attrs[i].count; j++) ints[j] = evaluate(u, node->attrs[i].ints[j]);
    attrs[i] = (ged_attr_t){ints, node->attrs[i].count, node->attrs[i].real};
  }
  return compute(u, node->op, inputs, node->input_count, attrs);
}

static ged_value_t **unroll(unroller_t *u, const ged_graph_t *graph, ged_value_t **arguments) {
  ged_arena_t *arena = &u->b.graph->arena;
  ged_value_t **values = GED_NEW(arena, ged_value_t *, graph->value_ids);
  ged_value_t **outputs = GED_NEW(arena, ged_value_t *, graph->output_count);
  GED_EACH_NODE (&graph->root, node) {
    if (ged_is_gear_op(node->op)) continue;
    ged_value_t **inputs = GED_NEW(arena, ged_value_t *, node->input_count), **results = NULL;
    for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = values[ged_input(node, i)->id];
    if (node->op == GED_OP_OUTPUT) outputs[ged_attr_int(node, 0)] = *inputs;
    if (node->op == GED_OP_INPUT) results = &arguments[ged_attr_int(node, 0)];
    if (node->op == GED_OP_CASE) results = unroll_case(u, node, inputs);
    if (node->op == GED_OP_WHILE) results = unroll_while(u, node, inputs);
    ged_value_t *first = results ? NULL : unroll_node(u, node, inputs);
    for (uint32_t i = 0; i < node->output_count; i++) {
      values[node->outputs[i].id] = results ? results[i] : first + i;
      if (results) bind_extents(u, &node->outputs[i], results[i]);
    }
  }
  return outputs;
}

static void expect_same(const unroller_t *u, const char *name, const ged_value_t *wanted,
                        const ged_device_tensor_t *actual) {
  cr_assert(ged_same_type(&wanted->type, &actual->type), "%s is %s, not %s, in\n%s", name,
            GED_TYPE_TEXT(&actual->type), GED_TYPE_TEXT(&wanted->type), u->text);
  size_t bytes = (size_t)ged_type_bytes(&wanted->type);
  if (bytes == 0) return;
  void *data = ged_arena_alloc(&u->b.graph->arena, bytes);
  ASSERT_OK(ged_region_read(&actual->memory, 0, data, bytes));
  cr_assert(memcmp(data, wanted->data, bytes) == 0, "%s differs in\n%s", name, u->text);
}

static ged_region_t **make_variables(unroller_t *u, const Ged__V1__Plan *plan, const rig_t *rig) {
  ged_region_t **regions = GED_NEW(&u->b.graph->arena, ged_region_t *, plan->n_variables);
  for (size_t i = 0; i < plan->n_variables; i++) {
    const Ged__V1__TensorInfo *info = plan->variables[i]->info;
    ged_type_t type = ged_tensor_info_type(info);
    regions[i] = GED_NEW(&u->b.graph->arena, ged_region_t, 1);
    ASSERT_OK(ged_region_alloc(rig->device, ged_tensor_info_bytes(info), "it", regions[i]));
    ASSERT_OK(
        ged_region_write(regions[i], 0, variable(u, info->name, &type)->data, regions[i]->bytes));
  }
  return regions;
}

static void commit_variables(unroller_t *u, const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_variables; i++) {
    const char *name = plan->variables[i]->info->name;
    if (ged_map_get(&u->assigned, name))
      ged_map_put(&u->variables, &u->b.graph->arena, name, ged_map_get(&u->assigned, name));
  }
}

static void compare_run(unroller_t *u, const ged_graph_t *graph, const Ged__V1__Plan *plan,
                        const rig_t *rig, int64_t extent) {
  ged_arena_t *arena = &u->b.graph->arena;
  ged_value_t **inputs = GED_NEW(arena, ged_value_t *, plan->n_inputs), **wanted = NULL;
  ged_type_t *types = GED_NEW(arena, ged_type_t, plan->n_inputs);
  const void **data = GED_NEW(arena, const void *, plan->n_inputs);
  void **outputs = GED_NEW(arena, void *, plan->n_outputs);
  for (size_t i = 0; i < plan->n_inputs; i++) {
    types[i] = ged_tensor_info_type(plan->inputs[i]);
    for (int axis = 0; axis < types[i].rank; axis++)
      if (types[i].dims[axis] < 0) types[i].dims[axis] = extent;
    inputs[i] =
        filled(u, ged_arena_printf(arena, "%s %ld", plan->inputs[i]->name, extent), types + i);
    data[i] = inputs[i]->data;
  }
  for (size_t i = 0; i < plan->n_outputs; i++)
    outputs[i] = ged_arena_alloc(arena, ged_tensor_info_bytes(plan->outputs[i]));
  ged_loop_t loop = {data, outputs, make_variables(u, plan, rig), 1 + (graph->assigns.size > 0),
                     .types = types};
  uint64_t steps;
  ged_status_t status = ged_model_loop(rig->model, rig->context, &loop, &steps);
  cr_assert(!status && steps == loop.iterations, "%s in\n%s", ged_status_message(status), u->text);
  for (uint64_t step = 0; step < steps; step++) {
    wanted = unroll(u, graph, inputs);
    commit_variables(u, plan);
  }
  for (size_t i = 0; i < plan->n_outputs; i++)
    expect_same(u, plan->outputs[i]->name, wanted[i], ged_model_output(rig->model, i));
  for (size_t i = 0; i < plan->n_variables; i++) {
    const char *name = plan->variables[i]->info->name;
    const ged_value_t *value = ged_map_get(&u->variables, name);
    if (strcmp(name, GED_GLOBAL_STEP) != 0)
      expect_same(u, name, value, &(ged_device_tensor_t){value->type, *loop.variables[i]});
    ged_region_free(rig->device, loop.variables[i]);
  }
}

void expect_unrolled(const char *text, const Ged__V1__BuildOptions *options) {
  static const int64_t extents[] = {2, 5, 0, 1, 3, 2};
  ged_graph_t *graph = parse_graph(text), *flat = parse_graph("");
  unroller_t u = {text, ged_builder(flat), graph->dims,
                  GED_NEW(&flat->arena, int64_t, graph->dims->symbol_count)};
  ged_plan_t *plan = compile_text(text, options);
  const Ged__V1__Plan *message = ged_plan_message(plan);
  const void **weights = GED_NEW(&flat->arena, const void *, message->n_weights);
  for (size_t i = 0; i < message->n_weights; i++) {
    ged_type_t type = ged_tensor_info_type(message->weights[i]);
    weights[i] = filled(&u, message->weights[i]->name, &type)->data;
  }
  rig_t rig = rig_load(plan, 1, weights);
  for (size_t i = 0; i < GED_COUNT(extents); i++)
    if (extents[i] || !message->n_gears) compare_run(&u, graph, message, &rig, extents[i]);
  rig_close(&rig);
  ged_plan_release(plan);
  ged_graph_destroy(flat);
  ged_graph_destroy(graph);
}
