/* Plans on a device mesh give the results of the graph as written. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/harness.h"

enum { MAX_DEVICES = 24 };

static uint32_t degree(uint64_t *state) {
  static const uint32_t degrees[] = {1, 1, 1, 2, 2, 2, 3, 4};
  return degrees[next_random(state) % GED_COUNT(degrees)];
}

static Ged__V1__BuildOptions random_mesh(uint64_t *state) {
  for (;;) {
    Ged__V1__BuildOptions o = {.cut = "n"};
    o.tensor_parallel = degree(state);
    o.context_parallel = degree(state);
    o.expert_parallel = degree(state);
    o.pipeline_stages = 1 + (next_random(state) % 4 == 0);
    o.micro_batches = 1 + (next_random(state) % 3 == 0);
    o.max_streams = 1 + next_random(state) % 3;
    uint32_t model = o.tensor_parallel * o.context_parallel * o.expert_parallel;
    o.devices = model * o.pipeline_stages * degree(state);
    if (model > 1 && o.devices <= MAX_DEVICES) return o;
  }
}

/* Whether the plan ran. A refusal must be for the sizes, and must name the option or the cut. */
static bool ran(ged_status_t status, const char *text, const Ged__V1__BuildOptions *o) {
  const char *message = status ? ged_status_message(status) : "";
  bool refused = strstr(message, "_parallel is") || strstr(message, "nothing to cut") ||
                 strstr(message, "micro_batches is") || strstr(message, "pipeline_stages is");
  cr_assert(!status || refused,
            "%s, with %u devices, degrees %u, %u and %u, %u stages and %u micro-batches, in\n%s",
            message, o->devices, o->tensor_parallel, o->context_parallel, o->expert_parallel,
            o->pipeline_stages, o->micro_batches, text);
  ged_status_free(status);
  return !status;
}

Test(mesh, random_models_give_the_same_results_on_random_meshes) {
  enum { MAX_TRIES = 8 };
  uint64_t models = seed_count() / 4, tensor = 0, context = 0, expert = 0;
  for (uint64_t seed = 0, state = 0; seed < models; seed++) {
    char *text = random_model(seed);
    for (int i = 0; i < MAX_TRIES; i++) {
      Ged__V1__BuildOptions o = random_mesh(&state);
      if (!ran(try_reference(text, &o, 1), text, &o)) continue;
      tensor += o.tensor_parallel > 1;
      context += o.context_parallel > 1;
      expert += o.expert_parallel > 1;
      break;
    }
    free(text);
  }
  cr_expect(tensor > models / 4 && context > models / 4 && expert > models / 8, "%lu, %lu and %lu",
            tensor, context, expert);
}

Test(mesh, random_graphs_give_the_same_results_at_known_and_unknown_sizes) {
  uint64_t known = 0, open = 0;
  for (uint64_t seed = 0; seed < seed_count(); seed++) {
    char *text = random_graph(seed, 24);
    uint32_t ranks = 2 + seed / 2 % 2;
    const Ged__V1__BuildOptions *o =
        OPTIONS(.devices = ranks * (1 + seed / 4 % 2), .cut = "n",
                .tensor_parallel = seed % 2 ? ranks : 1, .context_parallel = seed % 2 ? 1 : ranks);
    known += ran(try_reference(text, o, 1), text, o);
    open += ran(try_open_reference(text, seed, o, 1), text, o);
    free(text);
  }
  cr_expect(known > seed_count() / 50 && open > 0, "%lu and %lu", known, open);
}

static const char language_model[] =
    "%tokens = Input i64[2]\n%labels = Input i64[2]\n%table = Weight f32[4,1]\n%bias = Weight "
    "f32[4]\n"
    "%h = Gather %table %tokens axis=0\n%head = Transpose %table perm=[1,0]\n%z = MatMul %h %head\n"
    "%logits = Add %z %bias\n%loss, %sums = CrossEntropy %logits %labels ignore_index=-100\n"
    "Output \"loss\" %loss";

/* Runs that model with its vocabulary split in two, and the first half of it masked. */
static ged_status_t run_split_vocabulary(int64_t token, int64_t label, float *losses) {
  static const float table[] = {1, 2, 3, 4}, bias[] = {-INFINITY, -INFINITY, 0, 0};
  ged_plan_t *plan = compile_text(language_model, OPTIONS(.devices = 2, .tensor_parallel = 2));
  cr_assert_eq(ged_plan_message(plan)->deployment->n_split_weights, 2);
  rig_t rig = rig_load(plan, 1, (const void *[]){table, bias});
  const void *inputs[] = {(int64_t[]){0, token}, (int64_t[]){2, label}};
  ged_status_t status = ged_model_run(rig.model, rig.context, inputs, (void *[]){losses}, NULL);
  rig_close(&rig);
  ged_plan_release(plan);
  return status;
}

Test(mesh, a_share_of_the_vocabulary_may_be_wholly_masked) {
  float losses[2];
  ASSERT_OK(run_split_vocabulary(-3, 3, losses));
  cr_expect_float_eq(losses[0], log1p(exp(1)), 1e-6);
  cr_expect_float_eq(losses[1], log1p(exp(-2)), 1e-6);
  ASSERT_OK(run_split_vocabulary(1, 0, losses));
  cr_expect_eq(losses[1], INFINITY);
  ASSERT_OK(run_split_vocabulary(1, -100, losses));
  cr_expect_eq(losses[1], 0);
}

Test(mesh, a_token_or_a_label_outside_a_split_vocabulary_fails_the_run) {
  float losses[2];
  EXPECT_ERROR(run_split_vocabulary(4, 2, losses), "node \"h\"");
  EXPECT_ERROR(run_split_vocabulary(-5, 2, losses), "node \"h\"");
  EXPECT_ERROR(run_split_vocabulary(1, 4, losses), "node \"loss\"");
  EXPECT_ERROR(run_split_vocabulary(1, -1, losses), "node \"loss\"");
}

Test(mesh, a_bias_that_several_layers_share_leaves_each_its_own_split) {
  static const char text[] =
      "%x = Input f32[2,4]\n%b = Weight f32[4]\n%u = Weight f32[4,4]\n%v = Weight f32[4,4]\n"
      "%p = MatMul %x %u\n%h = Add %p %b\n%q = MatMul %h %v\n%z = Add %q %b\n"
      "%y = Softmax %z axis=1\nOutput \"y\" %y";
  const Ged__V1__BuildOptions *options = OPTIONS(.devices = 2, .tensor_parallel = 2);
  ged_plan_t *plan = compile_text(text, options);
  cr_expect_eq(ged_plan_message(plan)->deployment->n_split_weights, 2);
  ged_plan_release(plan);
  expect_reference(text, options, 1);
}

Test(mesh, degrees_that_do_not_divide_are_refused_with_the_sizes) {
  static const char tokens[] = "%x = Input f32[2,5,4]\n%w = Weight f32[1,4,4]\n%y = MatMul %x %w\n"
                               "Output \"y\" %y";
  static const char experts[] = "%x = Input f32[6,2]\n%e = Input i64[6]\n%w = Weight f32[4,2,2]\n"
                                "%y = GroupedMatMul %x %w %e\nOutput \"y\" %y";
  ged_plan_t *plan;
  ged_arena_t arena = {0};
  EXPECT_ERROR(
      parse_options(OPTIONS(.devices = 3, .tensor_parallel = 2), &arena, &(ged_options_t){0}),
      "must divide the 3 devices");
  EXPECT_ERROR(
      parse_options(OPTIONS(.devices = 2, .virtual_stages = 2), &arena, &(ged_options_t){0}),
      "needs at least 2 pipeline_stages");
  ged_arena_clear(&arena);
  EXPECT_ERROR(try_compile(tokens, OPTIONS(.devices = 3, .tensor_parallel = 3), &plan),
               "tensor_parallel is 3, and no matrix product");
  EXPECT_ERROR(try_compile(tokens, OPTIONS(.devices = 2, .context_parallel = 2), &plan),
               "must divide the sequence's length, 5");
  EXPECT_ERROR(try_compile(tokens, OPTIONS(.devices = 2, .expert_parallel = 2), &plan),
               "no grouped product");
  EXPECT_ERROR(try_compile(experts, OPTIONS(.devices = 3, .expert_parallel = 3), &plan),
               "must divide the 4 experts");
  EXPECT_ERROR(try_compile(experts, OPTIONS(.devices = 4, .expert_parallel = 4), &plan),
               "must divide the batch of 6");
}
