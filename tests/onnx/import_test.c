#include <criterion/criterion.h>
#include <stdlib.h>

#include "core/ir/text/text.h"
#include "tests/onnx/model.h"

TestSuite(import, .fini = clear_arena);

static ged_status_t import_model(const Onnx__ModelProto *model, const ged_graph_env_t *env,
                                 const char **out_text) {
  ged_graph_t *graph = ged_graph_create(env);
  ged_status_t status = ged_onnx_import(model, &(ged_options_t){0}, graph);
  if (!status) {
    cr_assert_null(ged_graph_check(graph));
    char *text = ged_graph_text(graph, GED_TEXT_BRIEF);
    *out_text = ged_arena_strdup(&arena, text);
    free(text);
  }
  ged_graph_destroy(graph);
  return status;
}

/* Splits and imports a file. *out_text is the graph, if that succeeds. The tree that splitting
 * leaves must give the same graph as the skeleton's bytes, since both have one cache key. */
static ged_status_t import_file(ProtobufCBinaryData file, const ged_graph_env_t *env,
                                const char **out_text) {
  ged_onnx_model_t parts;
  const Onnx__ModelProto *reparsed;
  GED_TRY(ged_onnx_split(file.data, file.len, NULL, &arena, &parts));
  GED_TRY(ged_onnx_parse(parts.skeleton, parts.skeleton_size, &arena, &reparsed));
  GED_TRY(import_model(reparsed, env, out_text));
  if (!parts.parsed) return GED_OK;
  const char *again = NULL;
  cr_assert_null(import_model(parts.parsed, env, &again));
  cr_expect_str_eq(again, *out_text);
  return GED_OK;
}

/* The graph's text, or the reason that there is none. */
static const char *outcome(const Onnx__ModelProto *model, const ged_graph_env_t *env) {
  const char *text = NULL;
  ged_status_t status = import_file(pack(&model->base), env, &text);
  return status ? message_of(status) : text;
}

static const char *imported(const Onnx__ModelProto *model) {
  return outcome(model, &(ged_graph_env_t){0});
}

Test(import, sorts_nodes_and_drops_what_is_not_needed) {
  Onnx__ModelProto *model = new_model();
  add_tensor(model->graph, "w", GED_F32, DIMS(3));
  add_tensor(model->graph, "unused", GED_F32, DIMS(3));
  add_node(model->graph, "Add", "a,w", "y");
  add_node(model->graph, "Unheard", "y,unused", "z");
  add_node(model->graph, "Relu", "x", "a");
  cr_expect_str_eq(imported(model), "%x = Input f32[2,3]\n"
                                    "%a = Relu %x\n"
                                    "%w = Weight f32[3]\n"
                                    "%y = Add %a %w\n"
                                    "Output \"y\" %y\n");
}

Test(import, gather_of_evenly_spaced_indices_is_a_view) {
  Onnx__ModelProto *model = new_model();
  Onnx__TensorProto *indices = add_tensor(model->graph, "i", GED_I64, DIMS(2));
  memcpy(indices->raw_data.data, (int64_t[]){-1, 0}, indices->raw_data.len);
  add_node(model->graph, "Gather", "x,i", "y");
  cr_expect_not_null(
      strstr(imported(model), "%y = Slice %x starts=[1,0] steps=[-1,1] shape=[2,3]"));
}

Test(import, errors_name_the_node) {
  Onnx__ModelProto *model = new_model();
  add_node(model->graph, "MatMul", "x,x", "y")->name = "fc1";
  cr_expect_str_eq(imported(model),
                   "node \"fc1\" (MatMul): f32[2,3], f32[2,3]: the inner extents differ");
}

Test(import, shape_in_a_missing_file_is_refused) {
  Onnx__ModelProto *model = new_model();
  move_to_file(add_tensor(model->graph, "shape", GED_I64, DIMS(2)), "lost.bin", "0");
  add_node(model->graph, "Reshape", "x,shape", "y");
  cr_expect_str_eq(imported(model),
                   "node \"Reshape_y\" (Reshape): \"shape\" must be known at compile time, and it "
                   "depends on the weight \"shape\", which is too large or whose file is missing");
}

/* y from x through a chain of nodes, listed last first. */
static Onnx__ModelProto *chain(int length) {
  Onnx__ModelProto *model = new_model();
  const char *output = "y";
  for (int i = length - 1; i >= 0; i--) {
    const char *input = i ? ged_arena_printf(&arena, "v%d", i) : "x";
    add_node(model->graph, "Neg", input, output);
    output = input;
  }
  return model;
}

Test(import, long_chain_and_long_cycle_need_no_stack) {
  enum { LENGTH = 200000 };
  Onnx__ModelProto *model = chain(LENGTH);
  cr_expect_not_null(strstr(imported(model), "%y = Neg %v199999\n"));
  model->graph->node[LENGTH - 1]->input[0] = "y";
  cr_expect_str_eq(imported(model),
                   "node \"Neg_v1\" (Neg): it is on a cycle: its input \"y\", from "
                   "node \"Neg_y\", depends on its own output");
}

Test(import, stops_when_cancelled_or_over_budget) {
  Onnx__ModelProto *model = chain(10000);
  ged_cancel_t cancel = {true};
  cr_expect_str_eq(outcome(model, &(ged_graph_env_t){.cancel = &cancel}), "cancelled");
  ged_budget_t budget = {.limit = 1 << 20};
  cr_expect_not_null(strstr(outcome(model, &(ged_graph_env_t){.budget = &budget}), "budget"));
  cr_expect_eq(budget.used, 0);
}

Test(import, every_truncation_is_refused) {
  Onnx__ModelProto *model = chain(3);
  add_tensor(model->graph, "w", GED_F32, DIMS(3));
  ProtobufCBinaryData file = pack(&model->base);
  const char *text;
  cr_assert_null(import_file(file, &(ged_graph_env_t){0}, &text));
  while (file.len--) {
    ged_status_t status = import_file(file, &(ged_graph_env_t){0}, &text);
    cr_expect_eq(ged_status_code(status), GED_INVALID_ARGUMENT, "at %zu bytes", file.len);
    ged_status_free(status);
  }
}
