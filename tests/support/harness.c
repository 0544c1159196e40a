#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>

#include "core/ir/fold.h"
#include "runtime/host/device.h"
#include "tests/support/ir_text/parse.h"

static const ged_compile_hooks_t hooks = {.env.evaluate = ged_host_evaluate, .dump = true};

const char *rig_backend = "host", *rig_target = "";

ged_graph_t *parse_graph(const char *text) {
  ged_graph_t *graph = ged_graph_create(&hooks.env);
  ASSERT_OK(ged_graph_parse(graph, text));
  return graph;
}

void expect_pass(ged_pass_fn *pass, const char *before, const char *after) {
  ged_graph_t *graph = parse_graph(before);
  ged_arena_t scratch = {0};
  ASSERT_OK(pass(graph, &scratch));
  ASSERT_OK(ged_pass_dead_code(graph, &scratch));
  ASSERT_OK(ged_graph_check(graph));
  char *text = ged_graph_text(graph, GED_TEXT_BRIEF);
  cr_expect(strcmp(text, after) == 0, "wanted\n%sgot\n%s", after, text);
  free(text);
  ged_arena_clear(&scratch);
  ged_graph_destroy(graph);
}

ged_status_t parse_options(const Ged__V1__BuildOptions *given, ged_arena_t *arena,
                           ged_options_t *out) {
  Ged__V1__BuildOptions message = given ? *given : (Ged__V1__BuildOptions){0};
  const ProtobufCMessageDescriptor *descriptor = &ged__v1__build_options__descriptor;
  for (unsigned i = 0; i < descriptor->n_fields; i++) {
    if (descriptor->fields[i].type != PROTOBUF_C_TYPE_STRING) continue;
    char **text = (char **)((char *)&message + descriptor->fields[i].offset);
    if (!*text) *text = "";
  }
  if (!*message.soc_version) message.soc_version = (char *)rig_target;
  return ged_options_parse(&message, arena, out);
}

/* Destroys the graph. `text` stands for it in the key. */
static ged_status_t compile_graph(ged_graph_t *graph, const char *text,
                                  const Ged__V1__BuildOptions *given, ged_plan_t **out) {
  ged_options_t options;
  ged_arena_t arena = {0};
  ASSERT_OK(parse_options(given, &arena, &options));
  ged_digest_t digest = ged_digest(text, strlen(text));
  ged_status_t status = ged_compile_graph(graph, &digest, &options, &hooks, out);
  ged_arena_clear(&arena);
  return status;
}

ged_status_t try_compile(const char *text, const Ged__V1__BuildOptions *given, ged_plan_t **out) {
  return compile_graph(parse_graph(text), text, given, out);
}

ged_plan_t *compile_text(const char *text, const Ged__V1__BuildOptions *options) {
  ged_plan_t *plan;
  ged_status_t status = try_compile(text, options, &plan);
  cr_assert(!status, "%s\n%s", ged_status_message(status), text);
  return plan;
}

const Ged__V1__Program *ged_plan_program(const ged_plan_t *plan, Ged__V1__Role role) {
  for (size_t i = 0; i < ged_plan_message(plan)->n_programs; i++)
    if (ged_plan_message(plan)->programs[i]->role == role)
      return ged_plan_message(plan)->programs[i];
  return NULL;
}

ged_status_t ged_model_run(ged_model_t *model, ged_context_t *context, const void *const *inputs,
                           void *const *outputs, const ged_cancel_t *cancel) {
  uint64_t steps;
  return ged_model_loop(model, context,
                        &(ged_loop_t){inputs, outputs, .iterations = 1, .cancel = cancel}, &steps);
}

const Ged__V1__Program *step_of(const ged_plan_t *plan) {
  return ged_plan_program(plan, GED__V1__ROLE__ROLE_STEP);
}

double rig_max_call_flops;

rig_t rig_load(ged_plan_t *plan, int threads, const void *const *weights) {
  rig_t rig;
  uint64_t seed = ged_hash(0, ged_plan_message(plan)->graph_digest, 64);
  ASSERT_OK(ged_device_open(&(ged_device_options_t){rig_backend, threads, .stress_seed = seed | 1},
                            &rig.device));
  if (rig_max_call_flops) ((ged_host_t *)rig.device->host)->max_call_flops = rig_max_call_flops;
  ASSERT_OK(ged_context_create(rig.device, &rig.context));
  ASSERT_OK(ged_model_load(rig.context, plan, weights, NULL, &rig.model));
  return rig;
}

void rig_close(rig_t *rig) {
  ged_model_destroy(rig->model);
  ged_context_destroy(rig->context);
  ged_device_close(rig->device);
}

ged_status_t run_text(const char *text, const void *const *inputs, void *const *outputs) {
  ged_plan_t *plan = compile_text(text, NULL);
  rig_t rig = rig_load(plan, 2, NULL);
  ged_status_t status = ged_model_run(rig.model, rig.context, inputs, outputs, NULL);
  rig_close(&rig);
  ged_plan_release(plan);
  return status;
}

void fill_value(ged_graph_t *graph, ged_value_t *value) {
  uint64_t state = ged_hash(0, value->name, strlen(value->name));
  void *data = ged_arena_alloc(&graph->arena, (size_t)ged_type_bytes(&value->type));
  for (int64_t i = 0; i < ged_type_elements(&value->type); i++)
    ged_set_int(value->type.dtype, data, i, (int64_t)(next_random(&state) % 5) - 2);
  value->data = data;
}

void expect_close(const char *text, const ged_node_t *output, const void *actual) {
  const ged_value_t *wanted = ged_input(output, 0);
  ged_dtype_t dtype = wanted->type.dtype;
  double largest = 1, tolerance = dtype == GED_F16 ? 2e-3 : 1e-5;
  for (int64_t i = 0; i < ged_type_elements(&wanted->type); i++)
    if (isfinite(ged_get_real(dtype, wanted->data, i)))
      largest = fmax(largest, fabs(ged_get_real(dtype, wanted->data, i)));
  for (int64_t i = 0; i < ged_type_elements(&wanted->type); i++) {
    double want = ged_get_real(dtype, wanted->data, i), got = ged_get_real(dtype, actual, i);
    if (want != got && !(fabs(want - got) <= tolerance * largest))
      cr_assert_fail("%s[%ld] is %g, not %g, in\n%s", output->origin.name, i, got, want, text);
  }
}

/* A run of a graph as written, and what a plan of it is given. */
typedef struct {
  ged_graph_t *graph;
  const void **inputs, **weights;
  ged_type_t *types;
  void **outputs;
} reference_t;

static void compute_reference(reference_t *r, const Ged__V1__Plan *plan,
                              const hidden_sizes_t *sizes) {
  ged_graph_t *graph = r->graph;
  r->inputs = GED_NEW(&graph->arena, const void *, plan->n_inputs);
  r->types = GED_NEW(&graph->arena, ged_type_t, plan->n_inputs);
  r->weights = GED_NEW(&graph->arena, const void *, graph->weight_count);
  r->outputs = GED_NEW(&graph->arena, void *, graph->output_count);
  for (size_t i = 0; i < sizes->size; i++) {
    r->types[graph->input_count + i] = (ged_type_t){GED_U8, 1, {sizes->data[i]}};
    r->inputs[graph->input_count + i] = ged_arena_alloc(&graph->arena, (size_t)sizes->data[i]);
  }
  GED_EACH_NODE (&graph->root, node) {
    if (node->op == GED_OP_INPUT || node->op == GED_OP_WEIGHT) fill_value(graph, node->outputs);
    if (node->op == GED_OP_INPUT) {
      r->inputs[ged_attr_int(node, 0)] = node->outputs->data;
      r->types[ged_attr_int(node, 0)] = node->outputs->type;
    }
    for (size_t i = 0; node->op == GED_OP_WEIGHT && i < plan->n_weights; i++)
      if (strcmp(plan->weights[i]->name, node->origin.name) == 0)
        r->weights[i] = node->outputs->data;
    if (node->op == GED_OP_OUTPUT)
      r->outputs[ged_attr_int(node, 0)] =
          ged_arena_alloc(&graph->arena, (size_t)ged_type_bytes(&ged_input(node, 0)->type));
    if (!ged_op_is(node->op, GED_BOUNDARY)) ASSERT_OK(ged_fold_node(graph, node));
  }
}

static void expect_output(const char *text, const ged_node_t *node, const ged_model_t *model,
                          void *room) {
  const ged_device_tensor_t *output = ged_model_output(model, (size_t)ged_attr_int(node, 0));
  cr_assert(ged_same_type(&output->type, &ged_input(node, 0)->type), "%s is %s in\n%s",
            node->origin.name, GED_TYPE_TEXT(&output->type), text);
  if (output->memory.base != room)
    ASSERT_OK(ged_region_read(&output->memory, 0, room, (size_t)ged_type_bytes(&output->type)));
  expect_close(text, node, room);
}

static void expect_results(const char *text, ged_plan_t *plan, const hidden_sizes_t *sizes,
                           int threads) {
  reference_t r = {parse_graph(text)};
  compute_reference(&r, ged_plan_message(plan), sizes);
  rig_t rig = rig_load(plan, threads, r.weights);
  for (int run = 0; run < 2; run++) {
    uint64_t steps;
    ged_loop_t loop = {r.inputs, r.outputs, .iterations = 1, .types = r.types};
    ged_status_t status = ged_model_loop(rig.model, rig.context, &loop, &steps);
    cr_assert(!status, "%s in\n%s", ged_status_message(status), text);
    GED_EACH_NODE (&r.graph->root, node)
      if (node->op == GED_OP_OUTPUT)
        expect_output(text, node, rig.model, r.outputs[ged_attr_int(node, 0)]);
  }
  rig_close(&rig);
  ged_plan_release(plan);
  ged_graph_destroy(r.graph);
}

ged_status_t try_reference(const char *text, const Ged__V1__BuildOptions *options, int threads) {
  ged_plan_t *plan;
  GED_TRY(try_compile(text, options, &plan));
  expect_results(text, plan, &(hidden_sizes_t){0}, threads);
  return GED_OK;
}

void expect_reference(const char *text, const Ged__V1__BuildOptions *options, int threads) {
  expect_results(text, compile_text(text, options), &(hidden_sizes_t){0}, threads);
}

ged_status_t try_open_reference(const char *text, uint64_t seed,
                                const Ged__V1__BuildOptions *options, int threads) {
  hidden_sizes_t sizes;
  ged_graph_t *known = parse_graph(text), *open = open_graph(known, seed, &sizes);
  ged_plan_t *plan;
  ged_status_t status = compile_graph(open, text, options, &plan);
  if (!status) expect_results(text, plan, &sizes, threads);
  ged_graph_destroy(known);
  return status;
}

void expect_open_reference(const char *text, uint64_t seed, const Ged__V1__BuildOptions *options,
                           int threads) {
  ged_status_t status = try_open_reference(text, seed, options, threads);
  cr_assert(!status, "seed %lu: %s in\n%s", seed, ged_status_message(status), text);
}
