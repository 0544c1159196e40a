#include "core/ir/subgraph.h"

#include "core/ir/gears.h"
#include "core/ir/stash.h"

ged_graph_t *ged_sibling_create(ged_graph_t *parent) {
  ged_graph_t *graph = ged_graph_create(&parent->env);
  graph->dims = parent->dims;
  ged_graph_adopt(parent, graph);
  return graph;
}

ged_graph_t *ged_subgraph_create(ged_graph_t *parent) {
  ged_graph_t *graph = ged_sibling_create(parent);
  graph->first_symbol = parent->dims->symbol_count;
  return graph;
}

/* The types of a graph's inputs or outputs. */
static const ged_type_t **ports(ged_builder_t *b, const ged_graph_t *graph, ged_opcode_t op) {
  const ged_type_t **types = GED_NEW(&b->graph->arena, const ged_type_t *,
                                     op == GED_OP_INPUT ? graph->input_count : graph->output_count);
  GED_EACH_NODE (&graph->root, node)
    if (node->op == op)
      types[ged_attr_int(node, 0)] =
          &(op == GED_OP_INPUT ? node->outputs : ged_input(node, 0))->type;
  return types;
}

static bool is_outer(const ged_graph_t *graph, ged_dim_t dim) {
  return ged_dim_known(dim) || ged_dim_entry(graph->dims, dim)->symbols <= graph->first_symbol;
}

static ged_dim_t new_extent(ged_builder_t *b) {
  return ged_dim_fresh(b->graph->dims, b->origin, 0);
}

static ged_status_t check_alike(const ged_dim_table_t *dims, const char *what, size_t index,
                                const ged_type_t *a, const ged_type_t *b) {
  if (a->dtype == b->dtype && a->rank == b->rank) return GED_OK;
  return ged_error(GED_UNIMPLEMENTED, "%s %zu is both %s and %s: only extents may change", what,
                   index, ged_type_text(dims, a).text, ged_type_text(dims, b).text);
}

/* Whether an input that is declared as `declared` can take `given`. */
static bool admits(const ged_graph_t *graph, const ged_type_t *declared, const ged_type_t *given) {
  bool fits = declared->dtype == given->dtype && declared->rank == given->rank;
  for (int axis = 0; fits && axis < given->rank; axis++)
    fits = declared->dims[axis] == given->dims[axis] || !is_outer(graph, declared->dims[axis]);
  return fits;
}

static ged_status_t check_subgraph(ged_builder_t *b, const ged_graph_t *graph, bool is_gear,
                                   ged_value_t *const *arguments, size_t count) {
  if (!is_gear && (graph->assigns.size || graph->queues.size))
    return ged_error(GED_UNIMPLEMENTED, "a subgraph cannot assign to a variable or read a queue");
  if (graph->input_count != count)
    return ged_invalid("a subgraph takes %u arguments, and is given %zu", graph->input_count,
                       count);
  const ged_type_t **inputs = ports(b, graph, GED_OP_INPUT);
  for (size_t i = 0; i < count; i++)
    if (is_gear ? !ged_types_may_match(inputs[i], &arguments[i]->type)
                : !admits(graph, inputs[i], &arguments[i]->type))
      return ged_invalid("argument %zu is %s, and a subgraph takes %s", i,
                         ged_type_text(b->graph->dims, &arguments[i]->type).text,
                         ged_type_text(graph->dims, inputs[i]).text);
  return GED_OK;
}

static ged_node_t *add_owner(ged_builder_t *b, ged_opcode_t op, ged_value_t *selector,
                             ged_value_t *const *arguments, size_t argument_count,
                             size_t result_count) {
  ged_node_t *node = ged_node_create(b->graph, op, 1 + argument_count, result_count);
  ged_use_set(node->inputs, selector);
  for (size_t i = 0; i < argument_count; i++) ged_use_set(&node->inputs[1 + i], arguments[i]);
  node->origin.name = b->origin;
  ged_node_move(node, b->block, b->before);
  return node;
}

static void set_subgraphs(ged_builder_t *b, ged_node_t *node, ged_graph_t *const *graphs,
                          size_t count) {
  node->subgraphs = GED_NEW(&b->graph->arena, ged_graph_t *, count + 1);
  memcpy(node->subgraphs, graphs, count * sizeof *graphs);
}

/* An importer may go on in another way after a refusal, so it leaves no node behind. */
static ged_node_t *keep_if_typed(ged_builder_t *b, ged_node_t *owner, ged_status_t status) {
  if (ged_builder_accept(b, status)) return owner;
  ged_node_erase(owner);
  return NULL;
}

static ged_status_t type_case(ged_builder_t *b, ged_node_t *node) {
  enum { DIFFERS = -1 };
  for (ged_graph_t **branch = node->subgraphs; *branch; branch++) {
    if ((*branch)->output_count != node->output_count)
      return ged_invalid("the branches have %u and %u results", node->output_count,
                         (*branch)->output_count);
    const ged_type_t **results = ports(b, *branch, GED_OP_OUTPUT);
    for (uint32_t i = 0; i < node->output_count; i++) {
      ged_type_t *type = &node->outputs[i].type;
      if (branch == node->subgraphs) *type = *results[i];
      GED_TRY(check_alike((*branch)->dims, "result", i, type, results[i]));
      for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] != results[i]->dims[axis] || !is_outer(*branch, type->dims[axis]))
          type->dims[axis] = DIFFERS;
    }
  }
  for (ged_value_t *result = node->outputs; result < node->outputs + node->output_count; result++)
    for (int axis = 0; axis < result->type.rank; axis++)
      if (result->type.dims[axis] == DIFFERS) result->type.dims[axis] = new_extent(b);
  return GED_OK;
}

ged_node_t *ged_emit_case(ged_builder_t *b, ged_value_t *index, ged_value_t *const *arguments,
                          size_t argument_count, ged_graph_t *const *branches,
                          size_t branch_count) {
  if (b->status) return NULL;
  if (index->type.rank || (index->type.dtype != GED_I32 && index->type.dtype != GED_I64))
    ged_builder_accept(b, ged_invalid("the index must be a scalar of i32 or i64"));
  if (branch_count == 0) ged_builder_accept(b, ged_invalid("there is no branch"));
  for (size_t i = 0; i < branch_count; i++)
    ged_builder_accept(
        b, check_subgraph(b, branches[i], ged_is_gear_index(index), arguments, argument_count));
  if (b->status) return NULL;
  ged_node_t *node =
      add_owner(b, GED_OP_CASE, index, arguments, argument_count, (*branches)->output_count);
  set_subgraphs(b, node, branches, branch_count);
  return keep_if_typed(b, node, type_case(b, node));
}

static bool is_condition(const ged_type_t *type) {
  return ged_same_type(type, &(ged_type_t){GED_BOOL});
}

static ged_status_t type_while(ged_builder_t *b, ged_node_t *node, size_t carried) {
  const ged_graph_t *body = *node->subgraphs;
  const ged_type_t **inputs = ports(b, body, GED_OP_INPUT);
  const ged_type_t **results = ports(b, body, GED_OP_OUTPUT) + 1;
  if (!is_condition(&ged_input(node, 0)->type) || !is_condition(results[-1]))
    return ged_invalid("the condition must be a scalar of bool");
  ged_dim_t trips = node->output_count > carried ? new_extent(b) : 0;
  for (size_t i = 0; i < node->output_count; i++) {
    const ged_type_t *each = i < carried ? inputs[i] : results[i];
    GED_TRY(check_alike(body->dims, "carried value", i, each, results[i]));
    if (!admits(body, each, results[i]))
      return ged_invalid("carried value %zu changes an extent that the body takes as fixed", i);
    if (i >= carried && each->rank == GED_MAX_RANK)
      return ged_error(GED_UNIMPLEMENTED, "result %zu is past the limit on ranks", i);
    ged_type_t *type = &node->outputs[i].type;
    *type = (ged_type_t){each->dtype, i >= carried, {i >= carried ? trips : 0}};
    for (int axis = 0; axis < each->rank; axis++)
      type->dims[type->rank++] =
          is_outer(body, each->dims[axis]) ? each->dims[axis] : new_extent(b);
  }
  return GED_OK;
}

ged_node_t *ged_emit_while(ged_builder_t *b, ged_value_t *condition, ged_value_t *const *arguments,
                           size_t argument_count, size_t carried, ged_graph_t *body) {
  if (b->status) return NULL;
  if (carried > argument_count || body->output_count < 1 + carried)
    ged_builder_accept(b, ged_invalid("the body cannot carry %zu values", carried));
  if (!ged_builder_accept(b, check_subgraph(b, body, false, arguments, argument_count)))
    return NULL;
  ged_node_t *node =
      add_owner(b, GED_OP_WHILE, condition, arguments, argument_count, body->output_count - 1);
  int64_t *count = ged_arena_copy(&b->graph->arena, &(int64_t){(int64_t)carried}, sizeof *count);
  node->attrs = ged_arena_copy(&b->graph->arena, &GED_INTS(count, 1), sizeof(ged_attr_t));
  set_subgraphs(b, node, &body, 1);
  return keep_if_typed(b, node, type_while(b, node, carried));
}

bool ged_node_communicates(const ged_node_t *node) {
  for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
    GED_EACH_NODE (&node->subgraphs[i]->root, inner)
      if (ged_node_communicates(inner)) return true;
  return ged_op_is(node->op, GED_COLLECTIVE) || ged_uses_stash(node);
}
