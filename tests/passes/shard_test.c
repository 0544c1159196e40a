#include <stdlib.h>

#include "tests/support/train_step.h"

static char *const levels[] = {"none", "state", "gradient", "weight"};

static train_step_t random_step(uint64_t *state) {
  train_step_t step = {1 + (int)(next_random(state) % 7), 1 + (int)(next_random(state) % 9),
                       (int)(next_random(state) % 9), next_random(state) % OPTIMISERS};
  step.width++;
  step.batch += step.batch > 0;
  uint64_t flags = next_random(state);
  step.clips = flags & 1;
  step.tied = flags & 2;
  step.statistics = flags & 4;
  return step;
}

static void expect_random_training(uint64_t seed, uint32_t stages) {
  uint64_t state = seed << 8;
  train_step_t step = random_step(&state);
  size_t level = seed % 4;
  if (level == GED_SHARD_STATE && step.optimiser == PLAIN_SGD) step.optimiser = ADAM;
  if (stages > 1) step.layers += 3, step.batch += 5;
  char *text = train_step_text(&step);
  expect_same_training(text, OPTIONS(.devices = stages * (2 + (uint32_t)(next_random(&state) % 4)),
                                     .shard = levels[level], .pipeline_stages = stages,
                                     .hcom_parallel = next_random(&state) % 2));
  free(text);
}

Test(shard, random_steps_train_as_on_one_device) {
  for (uint64_t seed = 0; seed < seed_count() / 4; seed++) expect_random_training(seed, 1);
}

Test(shard, a_pipelines_stages_train_as_on_one_device) {
  for (uint64_t seed = 0; seed < seed_count() / 16; seed++) expect_random_training(seed, 2);
}

static const Ged__V1__Plan *rank_plan(const ged_plan_t *plan) {
  return ged_plan_message(plan)->deployment->classes[0]->plan;
}

/* The sharded variables, each with the size of its piece. */
static void expect_pieces(const char *text, char *level, const char *wanted) {
  ged_plan_t *plan = compile_text(text, OPTIONS(.devices = 4, .shard = level));
  size_t count = 0;
  for (size_t i = 0; i < rank_plan(plan)->n_variables; i++) {
    const Ged__V1__PlanVariable *variable = rank_plan(plan)->variables[i];
    if (!variable->sharded) continue;
    char entry[64];
    snprintf(entry, sizeof entry, " %s:%ld ", variable->info->name, *variable->info->dims);
    cr_expect(strstr(wanted, entry), "%s shards%s", level, entry);
    count++;
  }
  for (; *wanted; wanted++) count -= *wanted == ':';
  cr_expect_eq(count, 0, "%s shards too little", level);
  ged_plan_release(plan);
}

Test(shard, weights_are_told_from_state_and_statistics_stay_whole) {
  char *text = train_step_text(&(train_step_t){1, 5, 8, ADAM, .clips = true, .statistics = true});
  expect_pieces(text, "state", " m_w0:7 v_w0:7 m_b0:2 v_b0:2 ");
  expect_pieces(text, "gradient", " m_w0:7 v_w0:7 m_b0:2 v_b0:2 ");
  expect_pieces(text, "weight", " m_w0:7 v_w0:7 m_b0:2 v_b0:2 w0:7 b0:2 ");
  free(text);
}

Test(shard, only_the_higher_levels_scatter_gradients) {
  for (size_t level = 0; level < GED_COUNT(levels); level++) {
    ged_plan_t *plan = compile_step(&(train_step_t){3, 8, 8, MOMENTUM, .clips = true},
                                    OPTIONS(.devices = 4, .shard = levels[level]));
    cr_expect_eq(count_tasks(plan, "ReduceScatter"), level >= GED_SHARD_GRADIENT);
    cr_expect_eq(count_tasks(plan, "AllGather"), level >= GED_SHARD_STATE);
    ged_plan_release(plan);
  }
}

#define GRADIENT                                                                                   \
  "%x = Input f32[6,3]\n%w = Variable f32[3,3]\n%m = Variable f32[3,3]\n%y = MatMul %x %w\n"       \
  "%xt = Transpose %x perm=[1,0]\n%g = MatMul %xt %y\n%m1 = Add %m %g\nAssign %m %m1\n"

Test(shard, what_is_needed_whole_stays_right) {
  static const char *const texts[] = {
      /* The gradient and the old weight are outputs. */
      GRADIENT "%w1 = Sub %w %m1\nAssign %w %w1\nOutput \"g\" %g\nOutput \"old\" %w",
      /* An average of the weights is state too, and a frozen factor is broadcast. */
      GRADIENT "%f = Variable f32[3]\n%step = Mul %g %f\n%w0 = Sub %w %step\n%w1 = Sub %w0 %m1\n"
               "Assign %w %w1\n%e = Variable f32[3,3]\n%e1 = Add %e %w1\nAssign %e %e1",
      /* The step is scaled by its own sum, and the state takes the gradient as it is. */
      GRADIENT "%sum = ReduceSum %m1 axes=[0,1]\n%scale = Tanh %sum\n%step = Mul %m1 %scale\n"
               "%w1 = Sub %w %step\nAssign %w %w1\n%last = Variable f32[3,3]\nAssign %last %g",
      /* Control flow names the weight itself. */
      GRADIENT
      "%w1 = Sub %w %m1\nAssign %w %w1\n"
      "%n = Input i32[]\n%r = Case %n {\n%w = Variable f32[3,3]\n%r = Neg %w\nOutput \"r\" %r\n} "
      "{\n"
      "%m = Variable f32[3,3]\nOutput \"r\" %m\n}\n%e = Variable f32[3,3]\n%v = Variable f32[3,3]\n"
      "%v1 = Add %v %r\n%e1 = Sub %e %v1\nAssign %v %v1\nAssign %e %e1\nOutput \"e\" %e"};
  for (size_t i = 0; i < GED_COUNT(texts); i++)
    for (size_t level = GED_SHARD_STATE; level < GED_COUNT(levels); level++)
      expect_same_training(texts[i], OPTIONS(.devices = 4, .shard = levels[level]));
}

Test(shard, a_filter_is_sharded_under_cut_h_and_cut_all) {
  const char *window = "strides=[1,1] dilations=[1,1] before=[1,0] after=[1,0]";
  char text[512];
  snprintf(
      text, sizeof text,
      "%%x = Input f32[2,2,7,2]\n%%w = Variable f32[2,2,3,1]\n%%y = Conv %%x %%w %s groups=1\n"
      "%%e = Tanh %%y\n%%g = ConvFilterGradient %%e %%x %s filter=[2,2,3,1]\n%%m = Variable "
      "f32[2,2,3,1]\n"
      "%%m1 = Add %%m %%g\nAssign %%m %%m1\n%%w1 = Sub %%w %%m1\nAssign %%w %%w1\nOutput \"e\" %%e",
      window, window);
  for (size_t level = GED_SHARD_STATE; level < GED_COUNT(levels); level++) {
    expect_same_training(text, OPTIONS(.devices = 5, .cut = "h", .shard = levels[level]));
    expect_same_training(text, OPTIONS(.devices = 5, .cut = "all", .shard = levels[level]));
  }
}

Test(shard, a_weight_travels_in_the_type_that_it_is_cast_to) {
  train_step_t step = {7, 6, 4, ADAM, .halves = true};
  char *text = train_step_text(&step);
  expect_same_training(text, OPTIONS(.devices = 2, .shard = "weight"));
  free(text);
  ged_plan_t *plan = compile_step(&step, OPTIONS(.devices = 2, .shard = "weight"));
  int64_t halves = 0;
  for (size_t i = 0; i < step_of(plan)->n_tasks; i++) {
    const Ged__V1__Task *task = step_of(plan)->tasks[i];
    if (task->n_steps && strcmp(task->steps[0]->op, "AllGather") == 0 &&
        (ged_dtype_t)task->inputs[0]->dtype == GED_BF16)
      halves += task->inputs[0]->dims[2];
  }
  cr_expect_eq(halves, 7 * 6 * 6 / 2);
  ged_plan_release(plan);
}

Test(shard, whole_weights_and_gradients_do_not_stay_alive) {
  enum { LAYERS = 96, WIDTH = 1024 };
  for (int i = 0; i < 4; i++) {
    ged_plan_t *plan =
        compile_step(&(train_step_t){LAYERS, WIDTH, 64, ADAM, .clips = true, .halves = i & 1},
                     OPTIONS(.devices = 64, .shard = "weight", .hcom_parallel = i & 2,
                             .soc_version = "Ascend910B3"));
    cr_expect_lt(step_of(plan)->arena_bytes, sizeof(float) * LAYERS * WIDTH * WIDTH / 3);
    ged_plan_release(plan);
  }
}

static void expect_refusal(const char *text, const Ged__V1__BuildOptions *options,
                           const char *why) {
  ged_plan_t *plan;
  EXPECT_ERROR(try_compile(text, options, &plan), why);
}

Test(shard, a_request_with_nothing_to_shard_is_refused) {
  char *text = train_step_text(&(train_step_t){1, 4, 4, PLAIN_SGD, .statistics = true});
  expect_refusal(text, OPTIONS(.devices = 2, .shard = "state"), "no optimiser keeps state");
  expect_refusal(text, OPTIONS(.shard = "weight"), "at least 2 devices");
  free(text);
  expect_refusal("%x = Input f32[4]\n%y = Neg %x\nOutput \"y\" %y",
                 OPTIONS(.devices = 2, .shard = "weight"), "has no variables");
  expect_refusal("%x = Input f32[4,2]\n%y = ReduceSum %x axes=[0]\n%v = Variable f32[1,2]\n"
                 "%sum = Add %v %y\nAssign %v %sum",
                 OPTIONS(.devices = 2, .shard = "gradient"), "no weight is updated");
}
