#include "core/import/onnx/demand.h"

#include "core/import/onnx/operator.h"

/* The most elements kept of a tensor that leads to an operand which is read at compile time, and of
 * one that enters or leaves a subgraph or function, where the trace cannot follow it. */
static const int64_t read_limit = 1 << 20, handed_limit = 8;

typedef GED_VEC(const char *) names_t;

typedef struct {
  ged_arena_t *arena;
  bool has_functions;
  ged_map_t producers;
  ged_map_t
      fed; /* The main graph's names that surely depend on an input's values, to their nodes. */
  names_t read, handed;
} tracer_t;

static void scan_graph(tracer_t *t, const Onnx__GraphProto *graph);

static void scan_node(tracer_t *t, Onnx__NodeProto *node) {
  const onnx_operator_t *op = onnx_find_operator(node);
  bool hands_on = !op && t->has_functions;
  for (size_t i = 0; i < node->n_attribute; i++) {
    if (!node->attribute[i]->g) continue;
    scan_graph(t, node->attribute[i]->g);
    hands_on = true;
  }
  for (size_t i = 0; i < node->n_input; i++) {
    if (op && i < IMPORT_FIXED_INPUTS && (op->known & ONNX_INPUT(i)))
      GED_PUSH(t->arena, &t->read, node->input[i]);
    else if (hands_on)
      GED_PUSH(t->arena, &t->handed, node->input[i]);
  }
  for (size_t i = 0; i < node->n_output; i++)
    ged_map_put(&t->producers, t->arena, node->output[i], node);
}

static void scan_graph(tracer_t *t, const Onnx__GraphProto *graph) {
  for (size_t i = 0; i < graph->n_node; i++) scan_node(t, graph->node[i]);
  for (size_t i = 0; i < graph->n_output; i++)
    GED_PUSH(t->arena, &t->handed, graph->output[i]->name);
}

/* How many of a node's inputs, from the first, its results' values depend on. */
static size_t inputs_read(const Onnx__NodeProto *node) {
  const onnx_operator_t *op = onnx_find_operator(node);
  return node->n_input - (node->n_input && op && (op->flags & ONNX_LAST_IS_TYPE));
}

/* No compile can compute such a tensor, so the weights that lead to it need not be kept. To miss
 * one, as in a graph whose nodes are out of order, only keeps more. */
static void find_fed(tracer_t *t, const Onnx__GraphProto *graph) {
  for (size_t i = 0; i < graph->n_input; i++)
    ged_map_put(&t->fed, t->arena, graph->input[i]->name, graph->input[i]);
  for (size_t i = 0; i < graph->n_initializer; i++)
    ged_map_put(&t->fed, t->arena, graph->initializer[i]->name, NULL);
  for (size_t i = 0; i < graph->n_node; i++) {
    Onnx__NodeProto *node = graph->node[i];
    const onnx_operator_t *op = onnx_find_operator(node);
    if (!op || (op->flags & ONNX_TAKES_ITEMS) || node->n_output == 0 || !*node->output[0]) continue;
    for (size_t j = 0, count = inputs_read(node); j < count; j++)
      if (ged_map_get(&t->fed, node->input[j]))
        ged_map_put(&t->fed, t->arena, node->output[0], node);
  }
}

/* Gives a limit to the names, and to all that they are computed from, unless they have one. */
static void spread(tracer_t *t, onnx_demand_t *demand, names_t *names, const int64_t *limit) {
  ged_map_t visited = {0};
  while (names->size) {
    const char *name = names->data[--names->size];
    if (!*name || ged_map_get(&demand->limits, name)) continue;
    ged_map_put(&demand->limits, t->arena, name, (void *)limit);
    Onnx__NodeProto *node = ged_map_get(&t->producers, name);
    if (!node || node == ged_map_get(&t->fed, name)) continue;
    void **seen = ged_map_slot(&visited, t->arena, &node->output, sizeof node->output);
    if (*seen) continue;
    *seen = node;
    for (size_t i = 0, count = inputs_read(node); i < count; i++)
      GED_PUSH(t->arena, names, node->input[i]);
  }
}

void onnx_demand_trace(onnx_demand_t *demand, const Onnx__ModelProto *model, ged_arena_t *arena) {
  tracer_t t = {arena, model->n_functions > 0};
  for (size_t i = 0; i < model->graph->n_node; i++) scan_node(&t, model->graph->node[i]);
  for (size_t i = 0; i < model->n_functions; i++)
    for (size_t j = 0; j < model->functions[i]->n_node; j++)
      scan_node(&t, model->functions[i]->node[j]);
  if (t.read.size || t.handed.size) find_fed(&t, model->graph);
  spread(&t, demand, &t.read, &read_limit);
  spread(&t, demand, &t.handed, &handed_limit);
}

bool onnx_demand_keeps(const onnx_demand_t *demand, const char *name, int64_t elements) {
  const int64_t *limit = ged_map_get(&demand->limits, name);
  return limit && elements <= *limit;
}
