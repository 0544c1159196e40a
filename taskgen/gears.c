#include "taskgen/gears.h"

#include <assert.h>

#include "core/import/onnx/onnx.h"
#include "core/ir/gears.h"
#include "core/ir/subgraph.h"
#include "passes/passes.h"

/* The making of a new graph for each gear. */
typedef struct maker {
  ged_graph_t *root;
  ged_gear_table_t gears;
  ged_status_t (*fill)(const struct maker *maker, size_t gear, ged_graph_t *graph);
  const Onnx__ModelProto *model;
  const ged_options_t *options;
  ged_graph_t **graphs;
  ged_status_t *statuses;
} maker_t;

static void make_one(void *data, size_t gear) {
  maker_t *maker = data;
  ged_graph_t *graph = maker->graphs[gear] = ged_graph_create(&maker->root->env);
  ged_status_t status = ged_graph_poll(graph);
  maker->statuses[gear] = status ? status : maker->fill(maker, gear, graph);
}

static ged_status_t make_all(maker_t *maker, const ged_compile_hooks_t *hooks) {
  size_t count = maker->gears.count;
  maker->graphs = GED_NEW(&maker->root->arena, ged_graph_t *, count);
  maker->statuses = GED_NEW(&maker->root->arena, ged_status_t, count);
  ged_side_by_side(hooks, count, make_one, maker);
  ged_status_t status = GED_OK;
  for (size_t gear = 0; gear < count; gear++) {
    ged_graph_adopt(maker->root, maker->graphs[gear]);
    if (status)
      ged_status_free(maker->statuses[gear]);
    else
      status = ged_blame_gear(maker->statuses[gear], &maker->gears, gear);
  }
  return status;
}

static const char *port_name(const ged_value_t *port) {
  return port->name ? port->name : port->producer->origin.name;
}

static ged_status_t check_ports(const ged_graph_t *graph, const ged_values_t *ports,
                                const ged_values_t *first) {
  bool alike = ports->size == first->size;
  for (size_t i = 0; alike && i < ports->size; i++) {
    const ged_value_t *port = ports->data[i], *other = first->data[i];
    if (!ged_type_known(&port->type))
      return ged_invalid("\"%s\" is %s: with gears, input_shape must give every open extent, as a "
                         "number or as -1",
                         port_name(port), ged_type_text(graph->dims, &port->type).text);
    alike = port->type.dtype == other->type.dtype && port->type.rank == other->type.rank &&
            port->producer->op == other->producer->op &&
            strcmp(port->producer->origin.name, other->producer->origin.name) == 0;
  }
  return alike ? GED_OK : ged_invalid("it reads other queues or types than the first gear does");
}

static bool same_shapes(const ged_values_t *a, const ged_values_t *b) {
  for (size_t i = 0; i < a->size; i++)
    if (!ged_same_shape(&a->data[i]->type, &b->data[i]->type)) return false;
  return true;
}

/* Each gear's ports, whose shapes must tell it from the others. */
static ged_status_t find_ports(const maker_t *maker, ged_values_t **out) {
  ged_arena_t *arena = &maker->root->arena;
  ged_values_t *ports = *out = GED_NEW(arena, ged_values_t, maker->gears.count);
  for (size_t gear = 0; gear < maker->gears.count; gear++) {
    ports[gear] = ged_gear_ports(maker->graphs[gear], arena);
    ged_status_t status = check_ports(maker->graphs[gear], &ports[gear], ports);
    for (size_t other = 0; other < gear && !status; other++)
      if (same_shapes(&ports[gear], &ports[other]))
        status = ged_invalid("it has the shapes of gear \"%s\", so no run could tell them apart",
                             ged_gear_text(&maker->gears, other, arena));
    GED_TRY(ged_blame_gear(status, &maker->gears, gear));
  }
  return GED_OK;
}

static bool varies(const ged_values_t *ports, size_t gear_count, size_t port, int axis) {
  for (size_t gear = 1; gear < gear_count; gear++)
    if (ports[gear].data[port]->type.dims[axis] != ports->data[port]->type.dims[axis]) return true;
  return false;
}

static ged_value_t *emit_switch(ged_builder_t *b, const ged_gear_table_t *gears,
                                const ged_values_t *ports) {
  ged_arena_t *arena = &b->graph->arena;
  GED_VEC(int64_t) order = {0}, combined = {0};
  for (size_t gear = 0; gear < gears->count; gear++) {
    for (size_t port = 0; port < ports->size; port++) {
      const ged_type_t *type = &ports[gear].data[port]->type;
      size_t before = combined.size;
      for (int axis = 0; axis < type->rank; axis++)
        if (varies(ports, gears->count, port, axis)) GED_PUSH(arena, &combined, type->dims[axis]);
      if (gear == 0 && combined.size > before) GED_PUSH(arena, &order, (int64_t)port);
    }
  }
  const ged_attr_t attrs[] = {GED_INT(gears->kind), GED_INTS(order.data, order.size),
                              GED_INTS(gears->values, gears->count * gears->width),
                              GED_INTS(combined.data, combined.size)};
  b->origin = ged_intern(b->graph, "gears");
  ged_type_t row = {GED_I64, 1, {(int64_t)gears->width}};
  ged_value_t *selector = ged_emit_gear_op(b, GED_OP_GEAR_VALUES, NULL, 0, &row, 1, NULL);
  return ged_emit_gear_op(b, GED_OP_STREAM_SWITCH_N, &selector, 1, &(ged_type_t){GED_I32}, 1,
                          attrs);
}

static ged_value_t *emit_input(ged_builder_t *b, const ged_values_t *ports, size_t gear_count,
                               size_t port) {
  const char *name = ports->data[port]->producer->origin.name;
  ged_type_t type = ports->data[port]->type;
  for (int axis = 0; axis < type.rank; axis++)
    if (varies(ports, gear_count, port, axis))
      type.dims[axis] = ged_dim_fresh(b->graph->dims,
                                      ged_arena_printf(&b->graph->arena, "%s[%d]", name, axis), 0);
  return ged_emit_input(b, name, &type);
}

static ged_status_t emit_root(const maker_t *maker, const ged_values_t *ports) {
  ged_builder_t b = ged_builder(maker->root);
  const ged_graph_t *first = *maker->graphs;
  ged_value_t **inputs = GED_NEW(&b.graph->arena, ged_value_t *, first->input_count);
  for (size_t i = 0; i < first->input_count; i++)
    inputs[i] = emit_input(&b, ports, maker->gears.count, i);
  ged_value_t *index = emit_switch(&b, &maker->gears, ports);
  ged_node_t *owner =
      ged_emit_case(&b, index, inputs, first->input_count, maker->graphs, maker->gears.count);
  GED_EACH_NODE (&first->root, node)
    if (owner && node->op == GED_OP_OUTPUT)
      ged_emit_output(&b, node->origin.name, &owner->outputs[ged_attr_int(node, 0)]);
  return ged_status_wrap(ged_builder_finish(&b), "gears");
}

static ged_status_t import_gear(const maker_t *maker, size_t gear, ged_graph_t *graph) {
  ged_options_t options = ged_options_of_gear(maker->options, gear, &graph->arena);
  ged_status_t status = ged_onnx_import(maker->model, &options, graph);
  if (!graph->geared) return status;
  ged_status_free(status);
  return ged_invalid("the graph brings its own gears: give no gear option");
}

ged_status_t ged_expand_gears(const Onnx__ModelProto *model, const ged_options_t *options,
                              const ged_compile_hooks_t *hooks, ged_graph_t *root) {
  maker_t maker = {root, options->gears, import_gear, model, options};
  ged_values_t *ports;
  GED_TRY(make_all(&maker, hooks));
  GED_TRY(find_ports(&maker, &ports));
  return emit_root(&maker, ports);
}

static ged_status_t copy_gear(const maker_t *maker, size_t gear, ged_graph_t *graph) {
  return ged_take_gear(maker->root, gear, graph);
}

/* The branches that ged_expand_gears made, which are whole graphs already. Else NULL. */
static ged_graph_t **whole_branches(const ged_graph_t *root) {
  GED_EACH_NODE (&root->root, node) {
    if (!ged_is_gear_case(node) || (*node->subgraphs)->dims == root->dims) continue;
    assert(root->root.size == root->input_count + 3 + root->output_count); /* It only switches. */
    return node->subgraphs;
  }
  return NULL;
}

ged_status_t ged_take_gears(ged_graph_t *root, const ged_compile_hooks_t *hooks,
                            ged_gear_table_t *out_gears, ged_graph_t ***out_graphs) {
  const ged_node_t *gear_switch = ged_gear_switch(root);
  *out_gears = gear_switch ? ged_gear_table(gear_switch) : (ged_gear_table_t){0};
  *out_graphs =
      gear_switch ? whole_branches(root) : ged_arena_copy(&root->arena, &root, sizeof root);
  if (*out_graphs) return GED_OK;
  maker_t maker = {root, *out_gears, copy_gear};
  GED_TRY(make_all(&maker, hooks));
  *out_graphs = maker.graphs;
  return find_ports(&maker, &(ged_values_t *){NULL});
}
