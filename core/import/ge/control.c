/* Ops that own subgraphs. */
#include "core/import/ge/translator.h"
#include "core/import/onnx/body.h"

char *ge_as_scalar(ge_op_t *op, char *x, ged_dtype_t dtype) {
  Onnx__NodeProto *node = ge_emit(op, "ge.Scalar", GE_NAMES(op, x));
  onnx_add_attribute(op->arena, node, onnx_new_int(op->arena, "to", dtype));
  return *node->output;
}

void ge_add_branch(ge_op_t *op, Onnx__NodeProto *node, onnx_nodes_t nodes, onnx_names_t results) {
  const char *name = ged_arena_printf(op->arena, "branch_%zu", node->n_attribute);
  Onnx__GraphProto *branch = ge_new_graph(op->scope->model, nodes, (onnx_names_t){0}, results);
  onnx_add_attribute(op->arena, node, onnx_new_subgraph(op->arena, name, branch));
}

ged_status_t ge_translate_frame(ge_op_t *op) {
  (void)op;
  return ged_error(GED_UNIMPLEMENTED,
                   "TensorFlow 1 loop frames are not supported: export the loop as a While");
}

ged_status_t ge_inline_subgraph(ge_op_t *op, size_t index, const char *role,
                                const ge_tensors_t *arguments, onnx_nodes_t *nodes,
                                ge_tensors_t *out_results) {
  GED_TRY(onnx_check_nesting(op->scope->depth + 1));
  const char *name = index < op->def->n_subgraph_name ? op->def->subgraph_name[index] : "";
  const Ge__Proto__GraphDef *graph = ged_map_get(&op->scope->model->graphs, name);
  if (!graph) return ged_invalid("the model lacks its subgraph %zu, \"%s\"", index, name);
  ge_scope_t scope = {op->scope->model,
                      nodes,
                      ged_arena_printf(op->arena, "%s/%s/", op->name, role),
                      arguments,
                      nodes == op->scope->nodes ? op->alive : NULL, /* Or its owner is guarded. */
                      op->scope->depth + 1,
                      .is_call = strcmp(op->def->type, "PartitionedCall") == 0};
  *out_results = (ge_tensors_t){0};
  return ged_status_wrap(ge_translate_graph(&scope, graph, out_results), "subgraph \"%s\"", name);
}

ged_status_t ge_translate_call(ge_op_t *op) {
  return ge_inline_subgraph(op, 0, "f", &op->inputs, op->scope->nodes, &op->outputs);
}

static ged_status_t emit_case(ge_op_t *op, char *index) {
  Onnx__NodeProto *node = NULL;
  for (size_t i = 0; i == 0 || i < op->def->n_subgraph_name; i++) {
    onnx_nodes_t nodes = {0};
    ge_tensors_t results;
    GED_TRY(ge_inline_subgraph(op, i, ged_arena_printf(op->arena, "%zu", i), &op->inputs, &nodes,
                               &results));
    if (!node) node = ge_emit_own(op, "ge.Case", GE_NAMES(op, index), results.size);
    ge_add_branch(op, node, nodes, ge_read_all(op->arena, &results, 0));
  }
  return GED_OK;
}

ged_status_t ge_translate_if(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, 1));
  if (op->def->n_subgraph_name != 2) return ged_invalid("it needs two subgraphs");
  return emit_case(
      op, ge_as_scalar(op, GE_EMIT(op, "Not", ge_as_scalar(op, ge_read(op->inputs.data), GED_BOOL)),
                       GED_I32));
}

ged_status_t ge_translate_case(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, 1));
  if (ge_chooses_gears(op)) return ge_translate_gear_case(op);
  return emit_case(op, ge_as_scalar(op, ge_read(op->inputs.data), GED_I64));
}

static ged_status_t test_condition(ge_op_t *op, const char *role, const ge_tensors_t *carried,
                                   onnx_nodes_t *nodes, char **out) {
  ge_tensors_t results;
  GED_TRY(ge_inline_subgraph(op, 0, role, carried, nodes, &results));
  if (results.size != 1) return ged_invalid("its condition has %zu results", results.size);
  *out = ge_read(results.data);
  return GED_OK;
}

/* A Loop tests its condition before the first iteration, and at the end of each. */
ged_status_t ge_translate_while(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, op->inputs.size));
  onnx_names_t given = GE_NAMES(op, "", ""), made = GE_NAMES(op, ""), taken = {0};
  ge_tensors_t carried = {0}, results;
  for (size_t i = 0; i < 2 + op->inputs.size; i++)
    GED_PUSH(op->arena, &taken, ged_arena_printf(op->arena, "%s:carried%zu", op->name, i));
  for (size_t i = 0; i < op->inputs.size; i++)
    GED_PUSH(op->arena, &carried, (ge_tensor_t){taken.data[2 + i]});
  onnx_nodes_t body = {0};
  GED_TRY(test_condition(op, "first", &op->inputs, op->scope->nodes, &given.data[1]));
  given.data[1] = ge_as_scalar(op, given.data[1], GED_BOOL);
  GED_TRY(ge_inline_subgraph(op, 1, "body", &carried, &body, &results));
  if (results.size != carried.size)
    return ged_invalid("its body takes %zu values and gives %zu", carried.size, results.size);
  GED_TRY(test_condition(op, "cond", &results, &body, made.data));
  for (size_t i = 0; i < results.size; i++) {
    GED_PUSH(op->arena, &given, ge_read(&op->inputs.data[i]));
    GED_PUSH(op->arena, &made, ge_read(&results.data[i]));
  }
  Onnx__NodeProto *loop = ge_emit_own(op, "Loop", given, carried.size);
  onnx_add_attribute(
      op->arena, loop,
      onnx_new_subgraph(op->arena, "body", ge_new_graph(op->scope->model, body, taken, made)));
  return GED_OK;
}
