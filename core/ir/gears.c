#include "core/ir/gears.h"

bool ged_types_may_match(const ged_type_t *a, const ged_type_t *b) {
  bool match = a->dtype == b->dtype && a->rank == b->rank;
  for (int axis = 0; match && axis < a->rank; axis++)
    match = a->dims[axis] == b->dims[axis] || !ged_dim_known(a->dims[axis]) ||
            !ged_dim_known(b->dims[axis]);
  return match;
}

/* The results of SwitchN are its first input, and the result of Merge is any of its inputs. */
static ged_status_t check_passed_on(const ged_graph_t *graph, const ged_node_t *node) {
  bool merges = node->op == GED_OP_MERGE;
  for (uint32_t i = 0; i < (merges ? node->input_count : node->output_count); i++) {
    const ged_type_t *from = &ged_input(node, merges ? i : 0)->type;
    const ged_type_t *to = &node->outputs[merges ? 0 : i].type;
    if (!ged_types_may_match(from, to))
      return ged_invalid("gear %u: %s cannot become %s", i, ged_type_text(graph->dims, from).text,
                         ged_type_text(graph->dims, to).text);
  }
  return GED_OK;
}

static ged_status_t check_types(const ged_graph_t *graph, const ged_node_t *node) {
  const ged_type_t *result = &node->outputs->type;
  if (node->op == GED_OP_GEAR_VALUES)
    return result->dtype == GED_I64 && result->rank == 1 && result->dims[0] > 0
               ? GED_OK
               : ged_invalid("a gear's values are an i64 vector of known length");
  if (node->op == GED_OP_STREAM_SWITCH_N)
    return ged_same_type(result, &(ged_type_t){GED_I32})
               ? GED_OK
               : ged_invalid("a gear's number is a scalar of i32");
  return check_passed_on(graph, node);
}

static bool fits_count(size_t count, int wanted) {
  return wanted == GED_VARIADIC ? count > 0 : count == (size_t)wanted;
}

ged_value_t *ged_emit_gear_op(ged_builder_t *b, ged_opcode_t op, ged_value_t *const *inputs,
                              size_t input_count, const ged_type_t *results, size_t result_count,
                              const ged_attr_t *attrs) {
  const ged_op_t *record = &ged_ops[op];
  if (b->graph->parent)
    ged_builder_accept(b, ged_invalid("%s may not be in a subgraph", record->name));
  if (!fits_count(input_count, record->input_count) ||
      !fits_count(result_count, record->result_count))
    ged_builder_accept(b, ged_invalid("%s cannot have %zu inputs and %zu results", record->name,
                                      input_count, result_count));
  for (size_t i = 0; i < result_count; i++) ged_builder_accept(b, ged_type_check(&results[i]));
  if (b->status) return NULL;

  ged_node_t *node = ged_node_create(b->graph, op, input_count, result_count);
  node->origin.name = b->origin;
  node->attrs = ged_copy_attrs(b->graph, op, attrs);
  for (size_t i = 0; i < input_count; i++) ged_use_set(&node->inputs[i], inputs[i]);
  for (size_t i = 0; i < result_count; i++) node->outputs[i].type = results[i];
  ged_node_move(node, b->block, b->before);
  if (!ged_builder_accept(b, check_types(b->graph, node))) {
    ged_node_erase(node);
    return NULL;
  }
  b->graph->geared = true;
  return node->outputs;
}

ged_values_t ged_gear_ports(const ged_graph_t *graph, ged_arena_t *arena) {
  static const ged_opcode_t sources[] = {GED_OP_INPUT, GED_OP_GET_NEXT};
  ged_values_t ports = {0};
  for (size_t source = 0; source < GED_COUNT(sources); source++)
    GED_EACH_NODE (&graph->root, node)
      for (uint32_t i = 0; node->op == sources[source] && i < node->output_count; i++)
        GED_PUSH(arena, &ports, &node->outputs[i]);
  return ports;
}

ged_node_t *ged_gear_switch(const ged_graph_t *graph) {
  if (!graph->geared) return NULL;
  GED_EACH_NODE (&graph->root, node)
    if (node->op == GED_OP_STREAM_SWITCH_N) return node;
  return NULL;
}

ged_gear_table_t ged_gear_table(const ged_node_t *gear_switch) {
  const ged_attr_t *values = &gear_switch->attrs[GED_SWITCH_VALUES];
  size_t width = (size_t)ged_input(gear_switch, 0)->type.dims[0];
  return (ged_gear_table_t){(ged_gear_kind_t)ged_attr_int(gear_switch, GED_SWITCH_TYPE),
                            (size_t)values->count / width, width, values->ints};
}

ged_status_t ged_blame_gear(ged_status_t status, const ged_gear_table_t *gears, size_t gear) {
  if (!status || ged_status_code(status) == GED_CANCELLED) return status;
  ged_arena_t scratch = {0};
  status = ged_status_wrap(status, "gear \"%s\"", ged_gear_text(gears, gear, &scratch));
  ged_arena_clear(&scratch);
  return status;
}
