#include "core/import/onnx/body.h"

#include "core/import/onnx/onnx.h"

#include <stdlib.h>

ged_status_t onnx_check_nesting(int depth) {
  if (depth <= GED_ONNX_MAX_NESTING) return GED_OK;
  return ged_invalid(
      "subgraphs and functions are nested past the limit of %d, the highest max_nesting",
      GED_ONNX_MAX_NESTING);
}

/* ONNX says that the highest counts, where several entries name the domain. */
static int64_t standard_opset(Onnx__OperatorSetIdProto *const *imports, size_t count,
                              int64_t fallback) {
  const Onnx__OperatorSetIdProto *highest = NULL;
  for (size_t i = 0; i < count; i++)
    if (onnx_is_standard_domain(imports[i]->domain) &&
        (!highest || imports[i]->version > highest->version))
      highest = imports[i];
  return highest ? highest->version : fallback;
}

static ged_status_t define(onnx_body_t *body, const char *name, ged_arena_t *arena,
                           onnx_symbol_t **out) {
  void **slot = ged_map_slot(&body->symbols, arena, name, strlen(name));
  if (*slot) return ged_invalid("tensor \"%s\" is defined twice", name);
  *slot = *out = GED_NEW(arena, onnx_symbol_t, 1);
  (*out)->name = name;
  return GED_OK;
}

static ged_status_t define_input(onnx_body_t *body, const char *name, ged_arena_t *arena) {
  onnx_symbol_t *symbol = ged_map_get(&body->symbols, name);
  if (symbol && symbol->initializer) return GED_OK;
  GED_TRY(define(body, name, arena, &symbol));
  GED_PUSH(arena, &body->inputs, symbol);
  return GED_OK;
}

/* The innermost definition of a name. The node that holds a subgraph depends on what that reads. */
static onnx_symbol_t *look_up(onnx_body_t *body, const char *name, ged_arena_t *arena) {
  for (onnx_vertex_t *owner = NULL; body; owner = body->owner, body = body->outer) {
    onnx_symbol_t *symbol = ged_map_get(&body->symbols, name);
    if (!symbol) continue;
    if (owner) GED_PUSH(arena, &owner->captures, symbol);
    symbol->used = true;
    return symbol;
  }
  return NULL;
}

static ged_status_t add_output(onnx_body_t *body, const char *name, ged_arena_t *arena) {
  onnx_symbol_t *symbol = look_up(body, name, arena);
  if (!symbol) return ged_invalid("output \"%s\" has no producer", name);
  GED_PUSH(arena, &body->outputs, symbol);
  return GED_OK;
}

static ged_status_t define_outputs(onnx_body_t *body, onnx_vertex_t *vertex, ged_arena_t *arena) {
  vertex->outputs = GED_NEW(arena, onnx_symbol_t *, vertex->proto->n_output);
  for (size_t i = 0; i < vertex->proto->n_output; i++) {
    if (!*vertex->proto->output[i]) continue;
    GED_TRY(define(body, vertex->proto->output[i], arena, &vertex->outputs[i]));
    vertex->outputs[i]->producer = vertex;
  }
  return GED_OK;
}

/* Most inputs were defined just before, and are found while their entries are still in the cache.
 */
static void link_known_inputs(onnx_body_t *body, onnx_vertex_t *vertex, ged_arena_t *arena) {
  vertex->inputs = GED_NEW(arena, onnx_symbol_t *, vertex->proto->n_input);
  for (size_t i = 0; i < vertex->proto->n_input; i++) {
    if (*vertex->proto->input[i])
      vertex->inputs[i] = ged_map_get(&body->symbols, vertex->proto->input[i]);
    if (vertex->inputs[i]) vertex->inputs[i]->used = true;
  }
}

static ged_status_t link_subgraph(const Onnx__GraphProto *graph, int depth, ged_arena_t *arena,
                                  onnx_body_t *body);

static ged_status_t link_after(onnx_body_t *body, onnx_vertex_t *vertex, ProtobufCBinaryData name,
                               ged_arena_t *arena) {
  vertex->after = name.len ? ged_map_find(&body->symbols, name.data, name.len) : NULL;
  if (!vertex->after) return ged_invalid("attribute " ONNX_AFTER " names no tensor of its graph");
  vertex->after->used = true;
  GED_PUSH(arena, &vertex->captures, vertex->after);
  return GED_OK;
}

static ged_status_t link_inputs(onnx_body_t *body, onnx_vertex_t *vertex, int depth,
                                ged_arena_t *arena) {
  const Onnx__NodeProto *node = vertex->proto;
  for (size_t i = 0; i < node->n_input; i++) {
    if (vertex->inputs[i] || !*node->input[i]) continue;
    vertex->inputs[i] = look_up(body, node->input[i], arena);
    if (!vertex->inputs[i]) return ged_invalid("input \"%s\" has no producer", node->input[i]);
  }
  for (size_t i = 0; i < node->n_attribute; i++) {
    if (strcmp(node->attribute[i]->name, ONNX_AFTER) == 0)
      GED_TRY(link_after(body, vertex, node->attribute[i]->s, arena));
    if (!node->attribute[i]->g) continue;
    if (!vertex->subgraphs) vertex->subgraphs = GED_NEW(arena, onnx_body_t *, node->n_attribute);
    onnx_body_t *subgraph = vertex->subgraphs[i] = GED_NEW(arena, onnx_body_t, 1);
    *subgraph = (onnx_body_t){.outer = body, .owner = vertex, .opset = body->opset};
    GED_TRY(link_subgraph(node->attribute[i]->g, depth + 1, arena, subgraph));
  }
  return GED_OK;
}

static ged_status_t link_nodes(onnx_body_t *body, Onnx__NodeProto *const *nodes, size_t count,
                               int depth, ged_arena_t *arena) {
  enum { AHEAD = 8 };
  body->vertices = GED_NEW(arena, onnx_vertex_t, count);
  body->vertex_count = count;
  for (size_t i = 0; i < count; i++) {
    if (i + AHEAD < count && nodes[i + AHEAD]->n_output)
      ged_map_prefetch(&body->symbols, *nodes[i + AHEAD]->output);
    body->vertices[i].proto = nodes[i];
    link_known_inputs(body, &body->vertices[i], arena);
    GED_TRY(onnx_blame(define_outputs(body, &body->vertices[i], arena), nodes[i], arena));
  }
  for (size_t i = 0; i < count; i++)
    GED_TRY(onnx_blame(link_inputs(body, &body->vertices[i], depth, arena), nodes[i], arena));
  return ged_arena_check(arena);
}

static ged_status_t link_graph(const Onnx__GraphProto *graph, int depth, ged_arena_t *arena,
                               onnx_body_t *body) {
  ged_map_reserve(&body->symbols, arena, graph->n_initializer + graph->n_input + graph->n_node);
  for (size_t i = 0; i < graph->n_initializer; i++) {
    onnx_symbol_t *symbol = NULL;
    GED_TRY(define(body, graph->initializer[i]->name, arena, &symbol));
    symbol->initializer = graph->initializer[i];
  }
  for (size_t i = 0; i < graph->n_input; i++)
    GED_TRY(define_input(body, graph->input[i]->name, arena));
  return link_nodes(body, graph->node, graph->n_node, depth, arena);
}

/* A vertex's inputs and then its captures. */
static size_t edge_count(const onnx_vertex_t *vertex) {
  return vertex->proto->n_input + vertex->captures.size;
}

static onnx_symbol_t *edge(const onnx_vertex_t *vertex, size_t index) {
  size_t inputs = vertex->proto->n_input;
  return index < inputs ? vertex->inputs[index] : vertex->captures.data[index - inputs];
}

static size_t count_uses(const onnx_body_t *body, const onnx_symbol_t *symbol) {
  size_t uses = 0;
  for (size_t i = 0; i < body->outputs.size; i++) uses += body->outputs.data[i] == symbol;
  for (size_t i = 0; i < body->order.size; i++)
    for (size_t j = 0; j < edge_count(body->order.data[i]); j++)
      uses += edge(body->order.data[i], j) == symbol;
  return uses;
}

onnx_symbol_t *onnx_appended(const onnx_body_t *body, size_t input, size_t output) {
  const onnx_symbol_t *before = body->inputs.data[input], *after = body->outputs.data[output];
  const onnx_vertex_t *vertex = after->producer;
  bool appends = vertex && vertex->op && strcmp(vertex->proto->op_type, "SequenceInsert") == 0 &&
                 vertex->proto->n_input == 2 && vertex->inputs[0] == before;
  return appends && count_uses(body, before) == 1 && count_uses(body, after) == 1
             ? vertex->inputs[1]
             : NULL;
}

/* NULL unless a node of this very body produces the symbol. */
static onnx_vertex_t *local_producer(const onnx_body_t *body, const onnx_symbol_t *symbol) {
  if (!symbol) return NULL;
  uintptr_t offset = (uintptr_t)symbol->producer - (uintptr_t)body->vertices;
  return offset < body->vertex_count * sizeof *body->vertices ? symbol->producer : NULL;
}

typedef struct {
  onnx_vertex_t *vertex;
  size_t next_edge;
} visit_t;

/* Depth first, so that nodes which are sorted already keep their order. */
static ged_status_t sort(onnx_body_t *body, ged_arena_t *arena) {
  GED_VEC(visit_t) stack = {0};
  for (size_t i = 0; i < body->vertex_count; i++) {
    if (body->vertices[i].state == ONNX_UNSORTED)
      GED_PUSH(arena, &stack, (visit_t){&body->vertices[i]});
    while (stack.size) {
      visit_t *top = &stack.data[stack.size - 1];
      onnx_vertex_t *vertex = top->vertex;
      if (top->next_edge == edge_count(vertex)) {
        vertex->state = ONNX_SORTED;
        GED_PUSH(arena, &body->order, vertex);
        stack.size--;
        continue;
      }
      vertex->state = ONNX_SORTING;
      const onnx_symbol_t *symbol = edge(vertex, top->next_edge++);
      onnx_vertex_t *producer = local_producer(body, symbol);
      if (!producer || producer->state == ONNX_SORTED) continue;
      if (producer->state == ONNX_SORTING)
        return onnx_blame(ged_invalid("it is on a cycle: its input \"%s\", from node \"%s\", "
                                      "depends on its own output",
                                      symbol->name, onnx_node_name(producer->proto, arena)),
                          vertex->proto, arena);
      GED_PUSH(arena, &stack, (visit_t){producer});
    }
  }
  return GED_OK;
}

static void need(const onnx_body_t *body, const onnx_symbol_t *symbol) {
  onnx_vertex_t *producer = local_producer(body, symbol);
  if (producer) producer->needed = true;
}

bool onnx_has_effect(const Onnx__NodeProto *node) {
  for (size_t i = 0; i < node->n_attribute; i++)
    for (size_t j = 0; node->attribute[i]->g && j < node->attribute[i]->g->n_node; j++)
      if (onnx_has_effect(node->attribute[i]->g->node[j])) return true;
  return onnx_node_has(node, ONNX_EFFECTS);
}

static bool has_result(const Onnx__GraphProto *graph) {
  for (size_t i = 0; i < graph->n_node; i++)
    if (onnx_node_has(graph->node[i], ONNX_ASSIGNS)) return true;
  return graph->n_output > 0;
}

static ged_status_t order(onnx_body_t *body, ged_arena_t *arena) {
  GED_TRY(sort(body, arena));
  for (size_t i = 0; i < body->outputs.size; i++) need(body, body->outputs.data[i]);
  for (size_t i = body->order.size; i-- > 0;) {
    onnx_vertex_t *vertex = body->order.data[i];
    vertex->needed |= onnx_has_effect(vertex->proto);
    for (size_t j = 0; vertex->needed && j < edge_count(vertex); j++) need(body, edge(vertex, j));
  }
  size_t kept = 0;
  for (size_t i = 0; i < body->order.size; i++)
    if (body->order.data[i]->needed) body->order.data[kept++] = body->order.data[i];
  body->order.size = kept;
  return GED_OK;
}

static ged_status_t link_subgraph(const Onnx__GraphProto *graph, int depth, ged_arena_t *arena,
                                  onnx_body_t *body) {
  GED_TRY(onnx_check_nesting(depth));
  GED_TRY(link_graph(graph, depth, arena, body));
  for (size_t i = 0; i < graph->n_output; i++)
    GED_TRY(add_output(body, graph->output[i]->name, arena));
  return order(body, arena);
}

/* The tensor that "node:index", or a tensor's own name, stands for. */
static ged_status_t find_out_node(const onnx_body_t *body, const ged_map_t *nodes, const char *text,
                                  const char **out) {
  *out = text;
  if (ged_map_get(&body->symbols, text)) return GED_OK;
  const char *colon = strrchr(text, ':');
  bool indexed = colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")];
  const Onnx__NodeProto *node =
      ged_map_find(nodes, text, indexed ? (size_t)(colon - text) : strlen(text));
  if (!node) return ged_invalid("out_nodes: \"%s\" names no node and no tensor", text);
  if (!indexed) return ged_invalid("out_nodes: \"%s\" is a node; add an index, as \":0\"", text);
  unsigned long long index = strtoull(colon + 1, NULL, 10);
  if (index >= node->n_output || !*node->output[index])
    return ged_invalid("out_nodes: \"%s\": the node has no such output", text);
  *out = node->output[index];
  return GED_OK;
}

static ged_status_t add_out_nodes(onnx_body_t *body, const char *const *out_nodes, size_t count,
                                  ged_arena_t *arena) {
  ged_map_t nodes = {0};
  for (size_t i = body->vertex_count; i-- > 0;) /* The first of a name wins. */
    ged_map_put(&nodes, arena, onnx_node_name(body->vertices[i].proto, arena),
                (void *)body->vertices[i].proto);
  for (size_t i = 0; i < count; i++) {
    const char *name;
    GED_TRY(find_out_node(body, &nodes, out_nodes[i], &name));
    GED_TRY(add_output(body, name, arena));
  }
  return GED_OK;
}

ged_status_t onnx_link_model(const Onnx__ModelProto *model, const char *const *out_nodes,
                             size_t out_node_count, ged_arena_t *arena, onnx_body_t *out) {
  *out = (onnx_body_t){.opset = standard_opset(model->opset_import, model->n_opset_import, 0)};
  if (out_node_count == 0) {
    if (!has_result(model->graph)) return ged_invalid("the graph has no outputs");
    return link_subgraph(model->graph, 0, arena, out);
  }
  GED_TRY(link_graph(model->graph, 0, arena, out));
  GED_TRY(add_out_nodes(out, out_nodes, out_node_count, arena));
  return order(out, arena);
}

ged_status_t onnx_link_function(const Onnx__FunctionProto *function, int64_t opset,
                                ged_arena_t *arena, onnx_body_t *out) {
  *out = (onnx_body_t){.function = function};
  out->opset = standard_opset(function->opset_import, function->n_opset_import, opset);
  for (size_t i = 0; i < function->n_input; i++)
    GED_TRY(define_input(out, function->input[i], arena));
  GED_TRY(link_nodes(out, function->node, function->n_node, 0, arena));
  for (size_t i = 0; i < function->n_output; i++)
    GED_TRY(add_output(out, function->output[i], arena));
  return order(out, arena);
}
