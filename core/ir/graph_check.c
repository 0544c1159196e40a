/* The IR's invariants, which every pass must leave standing. */
#include "core/ir/graph.h"

typedef struct {
  ged_graph_t *graph;
  ged_arena_t scratch;
  const ged_block_t **defined_in; /* By value id. */
} checker_t;

static ged_status_t check_block(checker_t *c, const ged_block_t *block);

static ged_status_t check_edges(checker_t *c, const ged_node_t *node) {
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    const ged_use_t *use = &node->inputs[i];
    if (!use->value || c->defined_in[use->value->id] != node->block)
      return ged_invalid("input %u is not defined before it", i);
    if (use->node != node || *use->link != use) return ged_invalid("input %u is not linked", i);
  }
  for (uint32_t i = 0; i < node->output_count; i++) {
    uint32_t count = 0;
    GED_EACH_USE (&node->outputs[i], use) count += use->node->block != NULL;
    if (count != node->outputs[i].use_count) return ged_invalid("output %u miscounts its uses", i);
    c->defined_in[node->outputs[i].id] = node->block;
  }
  return GED_OK;
}

static ged_status_t check_body(checker_t *c, const ged_node_t *node) {
  GED_EACH_NODE (node->body, inner) {
    if (inner->op != GED_OP_INPUT && inner->op != GED_OP_OUTPUT) continue;
    int64_t index = ged_attr_int(inner, 0);
    bool matches =
        inner->op == GED_OP_INPUT
            ? index < node->input_count &&
                  ged_same_type(&inner->outputs->type, &ged_input(node, (size_t)index)->type)
            : index < node->output_count &&
                  ged_same_type(&ged_input(inner, 0)->type, &node->outputs[index].type);
    if (!matches) return ged_invalid("its body's boundary does not match it");
  }
  return check_block(c, node->body);
}

static ged_status_t check_graph(ged_graph_t *graph);

/* Extents may differ across the boundary; subgraph.c says where. */
static bool alike(const ged_value_t *a, const ged_value_t *b, int added_axes) {
  return a->type.dtype == b->type.dtype && a->type.rank + added_axes == b->type.rank;
}

static bool port_matches(const ged_node_t *owner, const ged_node_t *port) {
  size_t index = (size_t)ged_attr_int(port, 0);
  if (port->op == GED_OP_INPUT)
    return index + 1 < owner->input_count && alike(port->outputs, ged_input(owner, index + 1), 0);
  const ged_value_t *result = ged_input(port, 0);
  if (owner->op == GED_OP_CASE)
    return index < owner->output_count && alike(result, &owner->outputs[index], 0);
  if (index == 0) return alike(result, ged_input(owner, 0), 0);
  return index <= owner->output_count &&
         alike(result, &owner->outputs[index - 1], index > (size_t)ged_attr_int(owner, 0));
}

static ged_status_t check_subgraph(const ged_node_t *owner, ged_graph_t *graph) {
  bool matches = graph->input_count + 1 == owner->input_count &&
                 graph->output_count == owner->output_count + (owner->op == GED_OP_WHILE);
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_INPUT || node->op == GED_OP_OUTPUT) matches &= port_matches(owner, node);
  return matches ? check_graph(graph) : ged_invalid("its boundary does not match its owner");
}

static ged_status_t check_sizes(const checker_t *c, const ged_node_t *node) {
  const ged_dim_table_t *dims = c->graph->dims;
  for (uint32_t i = 0; i < node->output_count; i++)
    for (int axis = 0; axis < node->outputs[i].type.rank; axis++)
      if (!ged_dim_valid(dims, node->outputs[i].type.dims[axis]))
        return ged_invalid("output %u has an extent that is not in the graph's table", i);
  if (node->op != GED_OP_MEASURE) return GED_OK;
  bool valid = node->attrs[0].count == ged_type_elements(&ged_input(node, 0)->type);
  for (int i = 0; valid && i < node->attrs[0].count; i++) {
    const ged_dim_entry_t *entry = ged_dim_entry(dims, node->attrs[0].ints[i]);
    valid = entry && entry->kind == GED_DIM_SYMBOL;
  }
  return valid ? GED_OK : ged_invalid("it needs a symbol for each element");
}

static ged_status_t check_node(checker_t *c, const ged_node_t *node) {
  GED_TRY(check_edges(c, node));
  GED_TRY(check_sizes(c, node));
  for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
    GED_TRY(ged_status_wrap(check_subgraph(node, node->subgraphs[i]), "subgraph %zu", i));
  if (node->body) return check_body(c, node);
  if (ged_op_is(node->op, GED_BOUNDARY)) return GED_OK;
  ged_type_t results[GED_MAX_RESULTS];
  ged_call_t call = ged_node_call(c->graph, node, &c->scratch);
  ged_status_t status = ged_op_infer(&call, results);
  if (call.dims->pending.size) call.dims->pending.size = 0; /* They were stated when it was made. */
  GED_TRY(status);
  for (uint32_t i = 0; i < node->output_count; i++)
    if (!ged_same_type(&results[i], &node->outputs[i].type))
      return ged_invalid("output %u should be %s", i, GED_TYPE_TEXT(&results[i]));
  return GED_OK;
}

static ged_status_t check_block(checker_t *c, const ged_block_t *block) {
  GED_EACH_NODE (block, node)
    GED_TRY(ged_status_wrap(check_node(c, node), "node \"%s\" (%s)", node->origin.name,
                            ged_ops[node->op].name));
  return GED_OK;
}

static ged_status_t check_graph(ged_graph_t *graph) {
  checker_t c = {.graph = graph};
  c.defined_in = GED_NEW(&c.scratch, const ged_block_t *, graph->value_ids);
  ged_status_t fault = check_block(&c, &graph->root);
  ged_arena_clear(&c.scratch);
  return fault;
}

ged_status_t ged_graph_check(ged_graph_t *graph) {
  ged_status_t fault = check_graph(graph);
  if (!fault) return GED_OK;
  ged_status_t status = ged_error(GED_INTERNAL, "the IR is broken: %s", ged_status_message(fault));
  ged_status_free(fault);
  return status;
}
