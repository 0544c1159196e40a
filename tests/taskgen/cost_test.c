/* The cost model and the sum of device memory, and that all who ask them get the same answer. */
#include "core/api/summary.h"
#include "core/target/cost.h"

#include "core/plan/statistics.h"
#include "tests/support/harness.h"

#define ASCEND(...) OPTIONS(.soc_version = "Ascend910B3", __VA_ARGS__)

/* What the passes before placement expect of a graph, in microseconds. */
static double estimate_us(const char *text, const Ged__V1__BuildOptions *given) {
  ged_arena_t arena = {0};
  ged_options_t options;
  ASSERT_OK(parse_options(given, &arena, &options));
  ged_cost_model_t costs = ged_cost_model(&options);
  ged_graph_t *graph = parse_graph(text);
  double seconds = ged_estimate_graph_seconds(&costs, graph, &arena);
  ged_graph_destroy(graph);
  ged_arena_clear(&arena);
  return 1e6 * seconds;
}

static double product_us(const char *dtype, const Ged__V1__BuildOptions *options) {
  char text[128];
  snprintf(text, sizeof text, "%%x = Input %s[4096,4096]\n%%y = MatMul %%x %%x\nOutput \"y\" %%y",
           dtype);
  return estimate_us(text, options);
}

/* Round figures, so that each expected time can be worked out by hand. */
#define ROUND(...)                                                                                 \
  OPTIONS(.target = "{\"base\": \"Ascend910B3\", \"memory_bandwidth\": \"1TB/s\","                 \
                    " \"attention_efficiency\": 0.5, \"vector\": {\"f32\": \"1GFLOP/s\"},"         \
                    " \"matrix\": {\"f32\": 5e13, \"f16\": 2e14, \"bf16\": 1e14},"                 \
                    " \"peer_link\": {\"latency\": \"20us\", \"bandwidth\": \"10GB/s\"},"          \
                    " \"network\": {\"latency\": \"50us\", \"bandwidth\": \"1GB/s\"}}",            \
          __VA_ARGS__)

/* The arithmetic that a product on 20 cores pays for: half a wave of tiles, and 64 terms, more. */
static double paid_flops(double results, double terms) {
  return 2 * (results + 10 * 128 * 256) * (terms + 64);
}

Test(cost, a_product_goes_at_the_rate_of_its_element_type) {
  double flops = 2 * 4096.0 * 4096 * 4096, paid = paid_flops(4096 * 4096, 4096);
  cr_expect_float_eq(product_us("f32", ROUND()), 4 + paid / 5e7, 0.01);
  cr_expect_float_eq(product_us("f16", ROUND()), 4 + paid / 2e8, 0.01);
  cr_expect_float_eq(product_us("bf16", ROUND()), 4 + paid / 1e8, 0.01);
  cr_expect_float_eq(product_us("f32", NULL), 1 + flops / 1e5, 0.01);
  cr_expect_float_eq(product_us("f16", NULL), 1 + flops / 1e5, 0.01, "a type without a rate");
  cr_expect_float_eq(product_us("f64", NULL), 1 + flops / 5e4, 0.01);
}

Test(cost, a_product_with_few_results_or_short_sums_goes_slower) {
  const char *few = "%x = Input f32[512,65536]\n%t = Transpose %x perm=[1,0]\n%y = MatMul %x %t";
  const char *brief = "%x = Input f32[8192,256]\n%t = Transpose %x perm=[1,0]\n%y = MatMul %x %t";
  cr_expect_float_eq(estimate_us(few, ROUND()), 4 + paid_flops(512 * 512, 65536) / 5e7, 0.01);
  cr_expect_float_eq(estimate_us(brief, ROUND()), 4 + paid_flops(8192 * 8192, 256) / 5e7, 0.01);
}

Test(cost, other_kernels_go_at_the_rate_of_memory_or_of_the_vector_units) {
  const char *text = "%x = Input f32[1000,1000]\n%y = Softmax %x axis=1\nOutput \"y\" %y";
  cr_expect_float_eq(estimate_us(text, ASCEND()), 4 + 8e6 / 1.28e6, 0.01);
  cr_expect_float_eq(estimate_us(text, ROUND()), 4 + 1e6 / 1e3, 0.01);
}

Test(cost, an_op_that_the_accelerator_lacks_pays_for_the_host_and_the_link) {
  const char *text = "%x = Input f32[1000,1000]\n%y = Atan %x\nOutput \"y\" %y";
  double expected = 1 + 8e6 / 2e4 + 2 * (10 + 4e6 / 2.5e4);
  cr_expect_float_eq(estimate_us(text, ASCEND()), expected, 0.01);
  ged_plan_t *plan = compile_text(text, ASCEND());
  uint64_t scheduled_ns = ged_step_statistics(ged_plan_message(plan), 1).step_ns;
  cr_expect_float_eq(1e-3 * (double)scheduled_ns, expected, 0.01);
  ged_plan_release(plan);
}

static double attention_us(int left, int right) {
  char text[256];
  snprintf(text, sizeof text,
           "%%x = Input f32[1,1,4096,512]\n%%n = Const f32[0] []\n"
           "%%y, %%l = Attention %%x %%x %%x %%n %%n %%n %%n %%n %%n scale=1 softcap=0 left=%d "
           "right=%d ratio=0 stream=0 places=0\nOutput \"y\" %%y",
           left, right);
  return estimate_us(text, ROUND());
}

Test(cost, attention_pays_for_the_keys_in_its_window_and_one_block_more) {
  double us_per_key = 4 * 4096.0 * 512 / 2.5e7;
  cr_expect_float_eq(attention_us(-1, -1), 4 + (4096 + 128) * us_per_key, 0.01);
  cr_expect_float_eq(attention_us(-1, 0), 4 + (2048.5 + 128) * us_per_key, 0.01);
  cr_expect_float_eq(attention_us(0, 0), 4 + (1 + 128) * us_per_key, 0.01);
}

Test(cost, an_all_reduce_is_among_the_replicas_of_one_stage) {
  const char *text = "%x = Input f32[1000,1000]\n%y = AllReduce %x\nOutput \"y\" %y";
  cr_expect_float_eq(estimate_us(text, ROUND(.devices = 4)), 20 + 2 * 1e6 / 1e4, 0.01);
  cr_expect_float_eq(estimate_us(text, ROUND(.devices = 4, .pipeline_stages = 2)),
                     20 + 2 * 2e6 / 1e4, 0.01);
  cr_expect_float_eq(estimate_us(text, OPTIONS(.devices = 4)), 10 + 6e6 / 1e4, 0.01, "a ring");
}

Test(cost, a_grouped_product_is_priced_by_the_rows_that_the_target_multiplies) {
  const char *text =
      "%x = Input f32[8192,1024]\n%w = Input f32[2,1024,1024]\n%g = Input i32[8192]\n"
      "%y = GroupedMatMul %x %w %g\nOutput \"y\" %y";
  cr_expect_float_eq(estimate_us(text, OPTIONS(.devices = 4, .expert_parallel = 4)),
                     1 + 2 * 2048.0 * 1024 * 1024 / 1e5, 0.01);
  cr_expect_float_eq(estimate_us(text, ROUND(.devices = 4, .expert_parallel = 4)),
                     4 + paid_flops(2048 * 1024, 1024) / 5e7, 0.01);
  const char *too_wide =
      "%x = Input f32[8192,65536]\n%w = Input f32[2,65536,1024]\n%g = Input i32[8192]\n"
      "%y = GroupedMatMul %x %w %g\nOutput \"y\" %y";
  cr_expect_float_eq(estimate_us(too_wide, ROUND(.devices = 4, .expert_parallel = 4)),
                     4 + paid_flops(2 * 8192 * 1024, 65536) / 5e7, 0.01);
}

/* Of 64 MB along some axes of the mesh. */
static double collective_us(ged_opcode_t op, unsigned axes, const Ged__V1__BuildOptions *given) {
  ged_arena_t arena = {0};
  ged_options_t options;
  ASSERT_OK(parse_options(given, &arena, &options));
  ged_cost_model_t costs = ged_cost_model(&options);
  ged_rank_group_t group = ged_mesh_group(&options.deploy.mesh, axes);
  double seconds = op == GED_OP_SEND_RECEIVE ? ged_send_seconds(&costs, 64e6)
                                             : ged_collective_seconds(&costs, op, 64e6, &group);
  ged_arena_clear(&arena);
  return 1e6 * seconds;
}

Test(cost, a_group_takes_the_links_that_its_strides_cross) {
  enum { TENSOR = 1 << GED_AXIS_TENSOR, DATA = 1 << GED_AXIS_DATA };
  const ged_opcode_t gather = GED_OP_ALL_GATHER;
  const Ged__V1__BuildOptions *by_8 = ROUND(.devices = 32, .tensor_parallel = 8);
  cr_expect_float_eq(collective_us(gather, TENSOR, by_8), 20 + 8e6 / 1e4, 0.01);
  cr_expect_float_eq(collective_us(gather, DATA, by_8), 120 + 3 * 16e6 / 1e3, 0.01);
  cr_expect_float_eq(collective_us(gather, TENSOR | DATA, by_8), 120 + 3 * 2e6 / 1e3 + 8e6 / 1e4,
                     0.01);
  cr_expect_float_eq(collective_us(GED_OP_ALL_TO_ALL, TENSOR | DATA, by_8), 120 + 24 * 2e6 / 1e3,
                     0.01);
  cr_expect_float_eq(collective_us(gather, DATA, ROUND(.devices = 16, .tensor_parallel = 2)),
                     70 + 8e6 / 1e3 + 16e6 / 1e4, 0.01, "four of the eight on each machine");
  cr_expect_float_eq(collective_us(gather, DATA, ROUND(.devices = 16, .devices_per_node = 16)),
                     20 + 4e6 * 15 / 7 / 1e4, 0.01, "seven links for fifteen peers");
  cr_expect_float_eq(
      collective_us(gather, TENSOR,
                    ROUND(.devices = 12, .tensor_parallel = 4, .devices_per_node = 6)),
      70 + 16e6 / 1e3 + 32e6 / 1e4, 0.01, "the second group lies on two machines");
}

Test(cost, a_send_crosses_the_network_if_any_two_stages_are_on_different_machines) {
  const ged_opcode_t send = GED_OP_SEND_RECEIVE;
  cr_expect_float_eq(collective_us(send, 0, ROUND(.devices = 8, .pipeline_stages = 4)), 6420, 0.01);
  cr_expect_float_eq(collective_us(send, 0, ROUND(.devices = 16, .pipeline_stages = 4)), 64050,
                     0.01);
}

/* Four products in f16, which together take about as long as the one in f32 that follows. */
static const char mixed_layers[] =
    "%x = Input f16[4096,4096]\n%w = Weight f16[4096,4096]\n%v = Weight f32[4096,4096]\n"
    "%a = MatMul %x %w\n%b = MatMul %a %w\n%c = MatMul %b %w\n%d = MatMul %c %w\n"
    "%wide = Cast %d to=1\n%e = MatMul %wide %v\n%y = Relu %e\nOutput \"y\" %y";

Test(cost, the_estimate_the_schedule_and_the_statistics_agree) {
  ged_plan_t *plan = compile_text(mixed_layers, ASCEND());
  const Ged__V1__Program *step = step_of(plan);
  uint64_t scheduled_ns = 0;
  for (size_t i = 0; i < step->n_tasks; i++) scheduled_ns += step->tasks[i]->modelled_ns;
  ged_step_statistics_t statistics = ged_step_statistics(ged_plan_message(plan), 1);
  cr_expect_eq(statistics.compute_ns, scheduled_ns);
  cr_expect_eq(statistics.step_ns, scheduled_ns);
  double estimate = estimate_us(mixed_layers, ASCEND());
  cr_expect_float_eq(1e-3 * (double)scheduled_ns, estimate, 0.02 * estimate);
  ged_plan_release(plan);
}

Test(cost, stages_are_balanced_by_the_times_that_their_plans_report) {
  ged_plan_t *plan =
      compile_text(mixed_layers, ASCEND(.devices = 2, .pipeline_stages = 2, .micro_batches = 1));
  Ged__V1__RankClass *const *stages = ged_plan_message(plan)->deployment->classes;
  double first = 1e-3 * (double)stages[0]->modelled_compute_ns;
  double second = 1e-3 * (double)stages[1]->modelled_compute_ns;
  double estimate = estimate_us(mixed_layers, ASCEND());
  cr_expect_float_eq(first + second, estimate, 0.05 * estimate);
  cr_expect_float_eq(first, second, 0.1 * estimate, "stages of %g and %g us", first, second);
  ged_plan_release(plan);
}

/* How often a plan computes an activation that is needed again after the peak of memory. */
static size_t count_activations(const char *op, const Ged__V1__BuildOptions *options) {
  ged_arena_t arena = {0};
  const char *text =
      ged_arena_printf(&arena, "%%x = Input f32[64,64]\n%%a = %s %%x\n%%h0 = MatMul %%a %%x\n", op);
  for (int i = 0; i < 16; i++)
    text = ged_arena_printf(&arena, "%s%%h%d = MatMul %%h%d %%x\n", text, i + 1, i);
  ged_plan_t *plan = compile_text(
      ged_arena_printf(&arena, "%s%%y = MatMul %%h16 %%a\nOutput \"y\" %%y", text), options);
  const Ged__V1__Program *step = step_of(plan);
  size_t count = 0;
  for (size_t i = 0; i < step->n_tasks; i++)
    count += step->tasks[i]->n_steps && strcmp(step->tasks[i]->steps[0]->op, op) == 0;
  ged_plan_release(plan);
  ged_arena_clear(&arena);
  return count;
}

Test(cost, only_what_is_cheap_on_the_target_is_recomputed) {
  cr_expect_eq(count_activations("Atan", NULL), 2);
  cr_expect_eq(count_activations("Tanh", ASCEND()), 2);
  cr_expect_eq(count_activations("Atan", ASCEND()), 1, "Ascend leaves Atan to the host");
}

Test(memory_limit, a_plan_fits_in_exactly_the_bytes_that_it_reports) {
  static const char training[] =
      "%x = GetNext \"data\" f32[8,64]\n%w = Variable f32[64,64]\n%h = MatMul %x %w\n"
      "%t = Transpose %x perm=[1,0]\n%g = MatMul %t %h\n%v = Sub %w %g\nAssign %w %v\n"
      "Output \"h\" %h";
  const char *texts[] = {mixed_layers, training};
  const Ged__V1__BuildOptions *variants[] = {OPTIONS(.devices = 1), ASCEND(), OPTIONS(.devices = 3),
                                             ASCEND(.devices = 2)};
  for (size_t i = 0; i < GED_COUNT(texts) * GED_COUNT(variants); i++) {
    const char *text = texts[i % GED_COUNT(texts)];
    Ged__V1__BuildOptions options = *variants[i / GED_COUNT(texts)];
    ged_plan_t *plan = compile_text(text, &options);
    options.memory_limit = ged_plan_summary(plan).memory_bytes;
    ged_plan_release(plan);
    ged_plan_release(compile_text(text, &options));
    options.memory_limit--;
    EXPECT_ERROR(try_compile(text, &options, &plan), ", 1 more than memory_limit");
  }
}

Test(memory_limit, the_sum_does_not_overflow) {
  ged_device_memory_t memory = {UINT64_MAX, .arena_bytes = 1};
  for (int i = 0; i < 3; i++) ged_count_buffer(&memory, GED__V1__SPACE__SPACE_INPUT, INT64_MAX);
  cr_expect_eq(memory.io_bytes, INT64_MAX);
  cr_expect_eq(ged_device_memory_bytes(&memory), INT64_MAX);
}
