/* Takes a graph's ops in an order that keeps every edge. An op that changes a variable waits until
 * nothing else can run, so a read that no edge puts after a change sees the old value. */
#include <stdlib.h>

#include "core/import/ge/translator.h"

/* In all uses of all graphs, since calls within calls multiply. */
enum { MAX_OPS = 1 << 22, CONTROL_PORT = -1 };

typedef struct vertex vertex_t;

typedef struct {
  vertex_t *producer; /* NULL if it is unconnected. */
  long port;
} edge_t;

struct vertex {
  ge_op_t op;
  edge_t *edges;
  size_t waits;
  GED_VEC(vertex_t *) readers;
};

typedef struct {
  const ge_scope_t *scope;
  const Ge__Proto__GraphDef *def;
  ged_arena_t *arena;
  vertex_t *vertices;
  ged_map_t by_name;
  struct queue {
    GED_VEC(vertex_t *) ready;
    size_t taken;
  } queues[2]; /* Those that write come second. */
} sorter_t;

static ged_status_t blame(ged_status_t status, const vertex_t *vertex) {
  return ged_status_wrap(status, "node \"%s\" (%s)", vertex->op.def->name, vertex->op.def->type);
}

static ged_status_t parse_edge(const sorter_t *s, const char *text, edge_t *out) {
  if (!*text) return GED_OK;
  const char *colon = strrchr(text, ':');
  char *end = NULL;
  if (colon) out->port = strtol(colon + 1, &end, 10);
  if (!colon || end == colon + 1 || *end || out->port < CONTROL_PORT)
    return ged_invalid("the edge \"%s\" is not like \"producer:0\"", text);
  out->producer = ged_map_find(&s->by_name, text, (size_t)(colon - text));
  return out->producer ? GED_OK : ged_invalid("the edge \"%s\" has no producer", text);
}

static void enqueue(sorter_t *s, vertex_t *vertex) {
  GED_PUSH(s->arena, &s->queues[ge_writes(vertex->op.def)].ready, vertex);
}

static vertex_t *take_next(sorter_t *s) {
  for (struct queue *queue = s->queues; queue < s->queues + GED_COUNT(s->queues); queue++)
    if (queue->taken < queue->ready.size) return queue->ready.data[queue->taken++];
  return NULL;
}

static ged_status_t link_edges(sorter_t *s, vertex_t *vertex) {
  const Ge__Proto__OpDef *def = vertex->op.def;
  vertex->edges = GED_NEW(s->arena, edge_t, def->n_input);
  for (size_t i = 0; i < def->n_input; i++) {
    GED_TRY(parse_edge(s, def->input[i], &vertex->edges[i]));
    if (!vertex->edges[i].producer) continue;
    GED_PUSH(s->arena, &vertex->edges[i].producer->readers, vertex);
    vertex->waits++;
  }
  if (vertex->waits == 0) enqueue(s, vertex);
  return GED_OK;
}

static ged_status_t link_vertices(sorter_t *s) {
  for (size_t i = 0; i < s->def->n_op; i++) {
    const Ge__Proto__OpDef *def = s->def->op[i];
    if (ged_map_get(&s->by_name, def->name))
      return ged_invalid("two nodes are named \"%s\"", def->name);
    s->vertices[i].op = (ge_op_t){s->scope, s->arena, def,
                                  ged_arena_printf(s->arena, "%s%s", s->scope->prefix, def->name)};
    ged_map_put(&s->by_name, s->arena, def->name, &s->vertices[i]);
  }
  for (size_t i = 0; i < s->def->n_op; i++)
    GED_TRY(blame(link_edges(s, &s->vertices[i]), &s->vertices[i]));
  return GED_OK;
}

static ged_status_t follow_edge(const edge_t *edge, ge_tensor_t *out) {
  const ge_op_t *producer = edge->producer ? &edge->producer->op : NULL;
  if (producer && edge->port >= (long)producer->outputs.size)
    return ged_invalid("node \"%s\" has no output %ld", producer->def->name, edge->port);
  *out = !producer                    ? (ge_tensor_t){""}
         : edge->port == CONTROL_PORT ? (ge_tensor_t){.alive = producer->alive}
                                      : producer->outputs.data[edge->port];
  return GED_OK;
}

/* An op is in the gear of whatever it reads or waits for, unless it merges them. */
static ged_status_t find_gear(vertex_t *vertex) {
  ge_op_t *op = &vertex->op;
  for (size_t i = 0; i < op->def->n_input && !ge_merges_gears(op->def); i++) {
    const edge_t *edge = &vertex->edges[i];
    if (!edge->producer) continue;
    const ge_op_t *producer = &edge->producer->op;
    const ge_gear_t *gear = producer->output_gears && edge->port != CONTROL_PORT
                                ? &producer->output_gears[edge->port]
                                : producer->gear;
    if (gear && strcmp(op->def->type, "NetOutput") == 0)
      return ged_invalid("gear %zu reaches it from node \"%s\" without a Merge", gear->index,
                         producer->def->name);
    if (gear && op->gear && gear->index != op->gear->index)
      return ged_invalid("it is in gear %zu, and node \"%s\" belongs to another gear, %zu",
                         op->gear->index, producer->def->name, gear->index);
    if (gear) op->gear = gear;
  }
  return GED_OK;
}

/* All that a subgraph adds is in its owner's gear. */
static ged_status_t translate_in_gear(vertex_t *vertex) {
  ge_op_t *op = &vertex->op;
  if (op->scope->arguments) return ge_translate(op);
  GED_TRY(find_gear(vertex));
  size_t first = ge_enter_gear(op->scope->model, op->gear);
  GED_TRY(ge_translate(op));
  ge_leave_gear(op->scope->model, first);
  return GED_OK;
}

static ged_status_t visit(sorter_t *s, vertex_t *vertex) {
  ge_op_t *op = &vertex->op;
  op->alive = s->scope->alive;
  for (size_t i = 0; i < op->def->n_input; i++) {
    ge_tensor_t input;
    GED_TRY(follow_edge(&vertex->edges[i], &input));
    if (input.name) GED_PUSH(s->arena, &op->inputs, input);
    op->alive = ge_both_alive(op, op->alive, input.alive);
  }
  GED_TRY(translate_in_gear(vertex));
  for (size_t i = 0; i < vertex->readers.size; i++)
    if (--vertex->readers.data[i]->waits == 0) enqueue(s, vertex->readers.data[i]);
  return ged_arena_check(s->arena);
}

/* In a subgraph, each of NetOutput's inputs may say which of the owner's outputs it is. */
static ged_status_t take_net_output(const ge_op_t *op, ge_tensors_t *out) {
  size_t count = op->inputs.size;
  *out = (ge_tensors_t){GED_NEW(op->arena, ge_tensor_t, count), count, count};
  for (size_t i = 0; i < count; i++) {
    const Ge__Proto__AttrDef *place =
        op->scope->arguments && i < op->def->n_input_desc
            ? GE_ATTRIBUTE(op->def->input_desc[i], "_parent_node_index")
            : NULL;
    int64_t index = (int64_t)i;
    if (place) GED_TRY(ge_integer(place, "_parent_node_index", &index));
    if (index < 0 || (size_t)index >= count || out->data[index].name || !*op->inputs.data[i].name)
      return ged_invalid("input %zu is unconnected, or is not a result of its own", i);
    out->data[index] = op->inputs.data[i];
  }
  return GED_OK;
}

static ged_status_t take_results(const sorter_t *s, ge_tensors_t *out) {
  for (const vertex_t *vertex = s->vertices; vertex < s->vertices + s->def->n_op; vertex++)
    if (strcmp(vertex->op.def->type, "NetOutput") == 0)
      return blame(take_net_output(&vertex->op, out), vertex);
  for (size_t i = 0; i < s->def->n_output; i++) {
    edge_t edge = {0};
    ge_tensor_t result;
    GED_TRY(parse_edge(s, s->def->output[i], &edge));
    GED_TRY(follow_edge(&edge, &result));
    if (result.name) GED_PUSH(s->arena, out, result);
  }
  return GED_OK;
}

ged_status_t ge_translate_graph(const ge_scope_t *scope, const Ge__Proto__GraphDef *graph,
                                ge_tensors_t *out_results) {
  ged_arena_t *arena = scope->model->arena;
  scope->model->op_count += graph->n_op;
  scope->model->graph_count++;
  GED_TRY(ged_graph_limits_check(scope->model->limits,
                                 (ged_graph_size_t){.nodes = scope->model->op_count}));
  if (scope->model->op_count + scope->model->graph_count > MAX_OPS)
    return ged_error(GED_RESOURCE_EXHAUSTED,
                     "with its calls inlined, the graph is past the limit of %d nodes", MAX_OPS);
  sorter_t s = {scope, graph, arena, GED_NEW(arena, vertex_t, graph->n_op)};
  GED_TRY(link_vertices(&s));
  for (vertex_t *vertex; (vertex = take_next(&s));) GED_TRY(blame(visit(&s, vertex), vertex));
  for (size_t i = 0; i < graph->n_op; i++)
    if (s.vertices[i].waits)
      return blame(ged_invalid("it is on a cycle, or after one"), &s.vertices[i]);
  GED_TRY(take_results(&s, out_results));
  if (!scope->is_call) ge_require_alive(scope, out_results);
  return GED_OK;
}
