#include "core/ir/builder.h"

#include "core/ir/sizes.h"

ged_builder_t ged_builder(ged_graph_t *graph) {
  return (ged_builder_t){.graph = graph, .block = &graph->root, .origin = ""};
}

ged_builder_t ged_builder_before(ged_graph_t *graph, ged_node_t *node) {
  return (ged_builder_t){graph,  node->block,     node, node->origin.name, node->branch,
                         GED_OK, node->recomputed};
}

ged_status_t ged_builder_finish(ged_builder_t *b) {
  ged_status_t status = b->status;
  b->status = GED_OK;
  return status;
}

bool ged_builder_accept(ged_builder_t *b, ged_status_t status) {
  if (b->status)
    ged_status_free(status);
  else
    b->status = status;
  return !b->status;
}

const ged_attr_t *ged_copy_attrs(ged_graph_t *graph, ged_opcode_t op, const ged_attr_t *attrs) {
  int count = ged_op_attr_count(op);
  ged_attr_t *copies = ged_arena_copy(&graph->arena, attrs, count * sizeof *attrs);
  for (int i = 0; i < count; i++)
    copies[i].ints = ged_arena_copy(&graph->arena, attrs[i].ints, attrs[i].count * sizeof(int64_t));
  return copies;
}

static ged_node_t *add_node(ged_builder_t *b, ged_opcode_t op, size_t input_count,
                            const ged_attr_t *attrs) {
  ged_node_t *node = ged_node_create(b->graph, op, input_count, ged_ops[op].result_count);
  node->attrs = ged_copy_attrs(b->graph, op, attrs);
  node->origin.name = b->origin;
  node->branch = b->branch;
  node->recomputed = b->recomputed;
  ged_node_move(node, b->block, b->before);
  return node;
}

ged_value_t *ged_emit(ged_builder_t *b, ged_opcode_t op, ged_value_t *const *inputs,
                      size_t input_count, const ged_attr_t *attrs) {
  if (b->status || !ged_builder_accept(b, ged_graph_poll(b->graph))) return NULL;
  const ged_type_t *few[GED_MAX_INPUTS];
  const ged_type_t **types = input_count <= GED_COUNT(few)
                                 ? few
                                 : GED_NEW(&b->graph->arena, const ged_type_t *, input_count);
  for (size_t i = 0; i < input_count; i++) {
    if (!inputs[i]) {
      b->status = ged_invalid("input %zu of %s is missing", i, ged_ops[op].name);
      return NULL;
    }
    types[i] = &inputs[i]->type;
  }
  ged_type_t results[GED_MAX_RESULTS];
  ged_call_t call = {op, types, input_count, attrs, b->graph->dims};
  ged_builder_accept(b, ged_op_infer(&call, results));
  ged_emit_pending(b);
  if (b->status) return NULL;

  ged_node_t *node = add_node(b, op, input_count, attrs);
  for (size_t i = 0; i < input_count; i++) ged_use_set(&node->inputs[i], inputs[i]);
  for (uint32_t i = 0; i < node->output_count; i++) node->outputs[i].type = results[i];
  ged_follow_sizes(b, node);
  return node->outputs;
}

ged_node_t *ged_emit_boundary(ged_builder_t *b, ged_opcode_t op, ged_value_t *const *inputs,
                              const ged_attr_t *attrs) {
  if (b->status) return NULL;
  ged_node_t *node = add_node(b, op, (size_t)ged_ops[op].input_count, attrs);
  for (uint32_t i = 0; i < node->input_count; i++) ged_use_set(&node->inputs[i], inputs[i]);
  return node;
}

ged_value_t *ged_emit_variable(ged_builder_t *b, const char *name, const ged_type_t *type) {
  if (!ged_builder_accept(b, ged_type_check(type))) return NULL;
  ged_graph_t *graph = b->graph;
  ged_node_t *node = ged_map_get(&graph->variables, name);
  if (!node || !node->block) {
    node = add_node(b, GED_OP_VARIABLE, 0, NULL);
    node->outputs->type = *type;
    node->outputs->name = node->origin.name = ged_intern(graph, name);
    ged_map_put(&graph->variables, &graph->arena, node->origin.name, node);
  }
  if (ged_same_type(&node->outputs->type, type)) return node->outputs;
  b->status = ged_invalid("variable \"%s\" is both %s and %s", name,
                          GED_TYPE_TEXT(&node->outputs->type), GED_TYPE_TEXT(type));
  return NULL;
}

static ged_status_t check_assign(const ged_graph_t *graph, const ged_value_t *variable,
                                 const ged_value_t *value) {
  if (!variable || !value || variable->producer->op != GED_OP_VARIABLE)
    return ged_invalid("Assign takes a variable and a value");
  const char *name = variable->producer->origin.name;
  if (!ged_same_type(&variable->type, &value->type))
    return ged_invalid("variable \"%s\" is %s, and cannot take %s", name,
                       GED_TYPE_TEXT(&variable->type), GED_TYPE_TEXT(&value->type));
  if (ged_map_get(&graph->assigns, name))
    return ged_invalid("variable \"%s\" is assigned twice", name);
  return GED_OK;
}

void ged_emit_assign(ged_builder_t *b, ged_value_t *variable, ged_value_t *value) {
  if (b->status || !ged_builder_accept(b, check_assign(b->graph, variable, value))) return;
  ged_node_t *node = ged_emit_boundary(b, GED_OP_ASSIGN, (ged_value_t *[]){variable, value}, NULL);
  ged_map_put(&b->graph->assigns, &b->graph->arena, variable->producer->origin.name, node);
}

ged_value_t *ged_emit_get_next(ged_builder_t *b, const char *queue, const ged_type_t *types,
                               size_t count) {
  ged_graph_t *graph = b->graph;
  if (count == 0) ged_builder_accept(b, ged_invalid("queue \"%s\" has no tensors", queue));
  if (ged_map_get(&graph->queues, queue))
    ged_builder_accept(b, ged_invalid("queue \"%s\" is read twice", queue));
  for (size_t i = 0; i < count; i++) ged_builder_accept(b, ged_type_check(&types[i]));
  if (b->status) return NULL;
  ged_node_t *node = ged_node_create(graph, GED_OP_GET_NEXT, 0, count);
  node->origin.name = ged_intern(graph, queue);
  for (size_t i = 0; i < count; i++) node->outputs[i].type = types[i];
  ged_node_move(node, b->block, b->before);
  ged_map_put(&graph->queues, &graph->arena, node->origin.name, node);
  return node->outputs;
}

static ged_value_t *emit_source(ged_builder_t *b, ged_opcode_t op, uint32_t *counter,
                                const char *name, const ged_type_t *type) {
  if (!ged_builder_accept(b, ged_type_check(type))) return NULL;
  ged_node_t *node = add_node(b, op, 0, &GED_INT((*counter)++));
  node->outputs->type = *type;
  node->outputs->name = node->origin.name = ged_intern(b->graph, name);
  return node->outputs;
}

ged_value_t *ged_emit_input(ged_builder_t *b, const char *name, const ged_type_t *type) {
  return emit_source(b, GED_OP_INPUT, &b->graph->input_count, name, type);
}

ged_value_t *ged_emit_weight(ged_builder_t *b, const char *name, const ged_type_t *type) {
  return emit_source(b, GED_OP_WEIGHT, &b->graph->weight_count, name, type);
}

void ged_emit_output(ged_builder_t *b, const char *name, ged_value_t *value) {
  ged_node_t *node =
      ged_emit_boundary(b, GED_OP_OUTPUT, &value, &GED_INT(b->graph->output_count++));
  if (node) node->origin.name = ged_intern(b->graph, name);
}

ged_value_t *ged_emit_blank(ged_builder_t *b, const ged_type_t *type, void **out_data) {
  *out_data = NULL;
  if (!ged_builder_accept(b, ged_type_check(type))) return NULL;
  ged_status_t status =
      ged_arena_try_alloc(&b->graph->arena, (size_t)ged_type_bytes(type), "a constant", out_data);
  if (!ged_builder_accept(b, status)) return NULL;
  ged_value_t *value = add_node(b, GED_OP_CONST, 0, NULL)->outputs;
  value->type = *type;
  value->data = *out_data;
  return value;
}

ged_value_t *ged_emit_const(ged_builder_t *b, const ged_type_t *type, const void *data) {
  void *copy;
  ged_value_t *value = ged_emit_blank(b, type, &copy);
  if (value && ged_type_bytes(type)) memcpy(copy, data, (size_t)ged_type_bytes(type));
  return value;
}

ged_value_t *ged_emit_scalar(ged_builder_t *b, ged_dtype_t dtype, double value) {
  void *data;
  ged_value_t *scalar = ged_emit_blank(b, &(ged_type_t){.dtype = dtype}, &data);
  if (scalar) ged_set_real(dtype, data, 0, value);
  return scalar;
}

ged_value_t *ged_emit_ints(ged_builder_t *b, const int64_t *values, size_t count) {
  return ged_emit_const(b, &(ged_type_t){GED_I64, 1, {(int64_t)count}}, values);
}

ged_value_t *ged_emit_unary(ged_builder_t *b, ged_opcode_t op, ged_value_t *x) {
  return ged_emit(b, op, &x, 1, NULL);
}

ged_value_t *ged_emit_binary(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, ged_value_t *y) {
  return ged_emit(b, op, (ged_value_t *[]){x, y}, 2, NULL);
}

ged_value_t *ged_emit_select(ged_builder_t *b, ged_value_t *condition, ged_value_t *if_true,
                             ged_value_t *if_false) {
  return ged_emit(b, GED_OP_SELECT, (ged_value_t *[]){condition, if_true, if_false}, 3, NULL);
}

ged_value_t *ged_emit_with(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, ged_attr_t attr) {
  return ged_emit(b, op, &x, 1, &attr);
}

ged_value_t *ged_emit_rank(ged_builder_t *b, const ged_rank_group_t *group) {
  return ged_emit(b, GED_OP_RANK, NULL, 0, (ged_attr_t[]){ged_rank_group_attr(group)});
}

ged_value_t *ged_emit_collective(ged_builder_t *b, ged_opcode_t op, ged_value_t *x,
                                 const ged_rank_group_t *group) {
  return ged_emit_with(b, op, x, ged_rank_group_attr(group));
}

ged_value_t *ged_emit_gather_rows(ged_builder_t *b, ged_value_t *x, int64_t ranks, ged_dim_t extent,
                                  const ged_rank_group_t *group) {
  ged_attr_t attrs[] = {GED_INT(ranks), GED_INT(extent), ged_rank_group_attr(group)};
  return ged_emit(b, GED_OP_ALL_GATHER, &x, 1, attrs);
}

ged_value_t *ged_emit_cast(ged_builder_t *b, ged_value_t *x, ged_dtype_t dtype) {
  if (x && !b->status && x->type.dtype == dtype) return x;
  return ged_emit_with(b, GED_OP_CAST, x, GED_INT(dtype));
}

ged_value_t *ged_emit_reshape(ged_builder_t *b, ged_value_t *x, const ged_dim_t *dims,
                              size_t rank) {
  if (x && !b->status && (size_t)x->type.rank == rank &&
      (rank == 0 || memcmp(x->type.dims, dims, rank * sizeof *dims) == 0))
    return x;
  return ged_emit_with(b, GED_OP_RESHAPE, x, GED_INTS(dims, rank));
}

ged_value_t *ged_emit_slice(ged_builder_t *b, ged_value_t *x, int axis, ged_dim_t start,
                            ged_dim_t step, ged_dim_t count) {
  if (!x) return ged_emit_unary(b, GED_OP_SLICE, x);
  ged_type_t result = x->type;
  int64_t starts[GED_MAX_RANK] = {0}, steps[GED_MAX_RANK];
  for (int i = 0; i < result.rank; i++) steps[i] = 1;
  starts[axis] = start;
  steps[axis] = step;
  result.dims[axis] = count;
  ged_attr_t attrs[] = {GED_INTS(starts, result.rank), GED_INTS(steps, result.rank),
                        GED_INTS(result.dims, result.rank)};
  return ged_emit(b, GED_OP_SLICE, &x, 1, attrs);
}

ged_value_t *ged_emit_reduce(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, unsigned axes) {
  int64_t list[GED_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; x && axis < x->type.rank; axis++)
    if ((axes >> axis & 1) && x->type.dims[axis] != 1) list[count++] = axis;
  return count ? ged_emit_with(b, op, x, GED_INTS(list, count)) : x;
}

ged_covariance_t ged_emit_covariance(ged_builder_t *b, ged_value_t *x, ged_value_t *y,
                                     unsigned axes) {
  int64_t list[GED_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; x && axis < x->type.rank; axis++)
    if (axes >> axis & 1) list[count++] = axis;
  ged_value_t *first =
      ged_emit(b, GED_OP_COVARIANCE, (ged_value_t *[]){x, y}, 2, &GED_INTS(list, count));
  return first ? (ged_covariance_t){first, first + 1, first + 2} : (ged_covariance_t){0};
}
