/* Moves the nodes on each side of a Switch into a ge.When, so that a dead side is never run.
 *
 * Nodes of one condition share a When, in which they fuse, unless that would close a cycle through
 * other nodes. So each node gets a level: the most changes of condition on a path from it to the
 * graph's end. An edge between two regions of one condition and level each leads to a lower level.
 */
#include "core/import/ge/translator.h"
#include "core/import/onnx/body.h"

typedef struct {
  const ge_condition_t *guard;
  Onnx__AttributeProto *after; /* Its gear's ONNX_AFTER, or NULL. */
  onnx_nodes_t nodes;
  onnx_names_t exported; /* Its tensors that are read outside. */
} region_t;

typedef struct {
  const ge_condition_t *guard;
  const char *kind; /* Equal for the nodes of one condition and gear; empty without a condition. */
  size_t level;
  region_t *region;
} entry_t;

typedef struct {
  ged_arena_t *arena;
  ged_map_t producers, regions, exported;
} grouper_t;

typedef void visit_fn(grouper_t *g, const entry_t *reader, entry_t *producer, char *name);

static void visit_names(grouper_t *g, const entry_t *reader, char *const *names, size_t count,
                        visit_fn *visit) {
  for (size_t i = 0; i < count; i++) {
    entry_t *producer = ged_map_get(&g->producers, names[i]);
    if (producer) visit(g, reader, producer, names[i]);
  }
}

/* Visits all that a node and its subgraphs read of the graph. No subgraph reuses a name of it. */
static void visit_reads(grouper_t *g, const entry_t *reader, const Onnx__NodeProto *node,
                        visit_fn *visit) {
  visit_names(g, reader, node->input, node->n_input, visit);
  for (size_t i = 0; i < node->n_attribute; i++) {
    const Onnx__GraphProto *graph = node->attribute[i]->g;
    for (size_t j = 0; graph && j < graph->n_node; j++)
      visit_reads(g, reader, graph->node[j], visit);
    for (size_t j = 0; graph && j < graph->n_output; j++)
      visit_names(g, reader, &graph->output[j]->name, 1, visit);
  }
}

static void raise_level(grouper_t *g, const entry_t *reader, entry_t *producer, char *name) {
  (void)g, (void)name;
  size_t level = reader->level + (strcmp(reader->kind, producer->kind) != 0);
  if (level > producer->level) producer->level = level;
}

static void note_export(grouper_t *g, const entry_t *reader, entry_t *producer, char *name) {
  if (!producer->region || producer->region == reader->region || ged_map_get(&g->exported, name))
    return;
  ged_map_put(&g->exported, g->arena, name, name);
  GED_PUSH(g->arena, &producer->region->exported, name);
}

/* ge_leave_gear adds it last. */
static Onnx__AttributeProto *gear_of(const Onnx__NodeProto *node) {
  Onnx__AttributeProto *last = node->n_attribute ? node->attribute[node->n_attribute - 1] : NULL;
  return last && strcmp(last->name, ONNX_AFTER) == 0 ? last : NULL;
}

static entry_t *list_entries(grouper_t *g, const ge_model_t *model, onnx_nodes_t nodes) {
  entry_t *entries = GED_NEW(g->arena, entry_t, nodes.size);
  for (size_t i = 0; i < nodes.size; i++) {
    const Onnx__NodeProto *node = nodes.data[i];
    const ge_condition_t *guard =
        node->n_output ? ged_map_get(&model->guards, *node->output) : NULL;
    const Onnx__AttributeProto *after = gear_of(node);
    entries[i] = (entry_t){guard, guard ? guard->name : ""};
    if (guard && after)
      entries[i].kind =
          ged_arena_printf(g->arena, "%s\n%.*s", guard->name, (int)after->s.len, after->s.data);
    for (size_t j = 0; j < node->n_output; j++)
      ged_map_put(&g->producers, g->arena, node->output[j], &entries[i]);
  }
  return entries;
}

static void join_region(grouper_t *g, entry_t *entry, Onnx__NodeProto *node) {
  const char *key = ged_arena_printf(g->arena, "%zu %s", entry->level, entry->kind);
  void **slot = ged_map_slot(&g->regions, g->arena, key, strlen(key));
  if (!*slot)
    *slot = ged_arena_copy(g->arena, &(region_t){entry->guard, gear_of(node)}, sizeof(region_t));
  entry->region = *slot;
  node->n_attribute -= gear_of(node) != NULL;
  GED_PUSH(g->arena, &entry->region->nodes, node);
}

static Onnx__NodeProto *new_when(ged_arena_t *arena, const region_t *region) {
  Onnx__NodeProto *node =
      onnx_new_node(arena, ged_arena_printf(arena, "when %s", region->guard->name), "ge.When",
                    ge_names(arena, &region->guard->name, 1), region->exported);
  Onnx__GraphProto *body =
      onnx_new_graph(arena, region->nodes, (onnx_names_t){0}, region->exported);
  onnx_add_attribute(arena, node, onnx_new_subgraph(arena, "body", body));
  if (region->after) onnx_add_attribute(arena, node, region->after);
  return node;
}

/* `nodes` has producers first. The result need not, since the importer sorts it. */
static onnx_nodes_t guard_nodes(const ge_model_t *model, onnx_nodes_t nodes, onnx_names_t outputs) {
  grouper_t g = {model->arena};
  entry_t *entries = list_entries(&g, model, nodes);
  for (size_t i = nodes.size; i-- > 0;) {
    visit_reads(&g, &entries[i], nodes.data[i], raise_level);
    if (entries[i].guard) visit_names(&g, &entries[i], &entries[i].guard->name, 1, raise_level);
  }
  for (size_t i = 0; i < nodes.size; i++)
    if (entries[i].guard) join_region(&g, &entries[i], nodes.data[i]);
  for (size_t i = 0; i < nodes.size; i++) visit_reads(&g, &entries[i], nodes.data[i], note_export);
  visit_names(&g, &(entry_t){0}, outputs.data, outputs.size, note_export);
  onnx_nodes_t kept = {0};
  for (size_t i = 0; i < nodes.size; i++) {
    const region_t *region = entries[i].region;
    if (!region)
      GED_PUSH(g.arena, &kept, nodes.data[i]);
    else if (*region->nodes.data == nodes.data[i] && region->exported.size)
      GED_PUSH(g.arena, &kept, new_when(g.arena, region));
  }
  return kept;
}

Onnx__GraphProto *ge_new_graph(ge_model_t *model, onnx_nodes_t nodes, onnx_names_t inputs,
                               onnx_names_t outputs) {
  if (model->guards.size) nodes = guard_nodes(model, nodes, outputs);
  return onnx_new_graph(model->arena, nodes, inputs, outputs);
}
