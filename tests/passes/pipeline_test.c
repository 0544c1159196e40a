/* Pipelines are compiled and run, and compared with the same graph on one device. */
#include <math.h>
#include <stdlib.h>

#include "core/plan/ranks.h"
#include "core/plan/route.h"
#include "core/plan/tensor_info.h"
#include "core/verify/verify.h"
#include "passes/distribute/pipeline/stage_assignment.h"
#include "tests/support/harness.h"

enum { LENGTH = 3, WIDTH = 8, WORDS = 5, STEPS = 3, MAX_TENSORS = 64, MAX_BYTES = 8192 };

typedef struct {
  int batch, layers;
  bool norms; /* Each layer takes batch statistics. */
  bool root;  /* The loss is the root of the mean, so the backward pass needs all of it. */
} model_t;

static void write_forward(FILE *f, model_t m) {
  int rows = m.batch * LENGTH;
  fprintf(f, "%%tokens, %%labels = GetNext \"data\" i64[%d,%d] i64[%d,%d]\n", m.batch, LENGTH,
          m.batch, LENGTH);
  fprintf(f, "%%words = Reshape %%tokens shape=[%d]\n%%targets = Reshape %%labels shape=[%d]\n",
          rows, rows);
  fprintf(f, "%%key = Const i64[2] [1,2]\n%%one = Const f32[] [1]\n%%rate = Const f32[] [0.5]\n");
  fprintf(f, "%%we = Variable f32[%d,%d]\n%%h0 = Gather %%we %%words axis=0\n", WORDS, WIDTH);
  for (int i = 0; i < m.layers; i++) {
    fprintf(f, "%%w%d = Variable f32[%d,%d]\n%%z%d = MatMul %%h%d %%w%d\n", i, WIDTH, WIDTH, i, i,
            i);
    if (m.norms)
      fprintf(f,
              "%%mean%d, %%same%d, %%spread%d = Covariance %%z%d %%z%d axes=[0]\n%%r%d = Variable "
              "f32[1,%d]\n"
              "Assign %%r%d %%mean%d\n",
              i, i, i, i, i, i, WIDTH, i, i);
    fprintf(f, "%%t%d = Tanh %%z%d\n%%noise%d = Random %%key shape=[%d,%d] stream=%d\n", i, i, i,
            rows, WIDTH, i);
    fprintf(f, "%%y%d = Mul %%t%d %%noise%d\n%%h%d = Add %%h%d %%y%d\n", i, i, i, i + 1, i, i);
  }
  fprintf(f,
          "%%top = Add %%h%d %%h0\n%%head = Transpose %%we perm=[1,0]\n%%logits = MatMul %%top "
          "%%head\n",
          m.layers);
  fprintf(f,
          "%%losses, %%sums = CrossEntropy %%logits %%targets ignore_index=0\n%%counts = Cast "
          "%%targets to=%d\n"
          "%%valid = Cast %%counts to=%d\n%%count = ReduceSum %%valid axes=[0]\n%%total = "
          "ReduceSum %%losses axes=[0]\n"
          "%%loss = Div %%total %%count\nOutput \"loss\" %%loss\nOutput \"losses\" %%losses\n",
          GED_BOOL, GED_F32);
  fprintf(f, m.root ? "%%root = Sqrt %%loss\n%%over = Mul %%count %%root\n"
                    : "%%over = Identity %%count\n");
}

static void write_backward(FILE *f, model_t m) {
  int rows = m.batch * LENGTH;
  fprintf(f,
          "%%all = Iota count=%d\n%%column = Reshape %%targets shape=[%d,1]\n%%hit = Equal "
          "%%column %%all\n"
          "%%hot = Cast %%hit to=%d\n%%p = Softmax %%logits axis=1\n%%miss = Sub %%p %%hot\n%%each "
          "= Div %%valid %%over\n"
          "%%scale = Reshape %%each shape=[%d,1]\n%%dl = Mul %%miss %%scale\n%%dlt = Transpose "
          "%%dl perm=[1,0]\n"
          "%%tied = MatMul %%dlt %%top\n%%d%d = MatMul %%dl %%we\n",
          WORDS, rows, GED_F32, rows, m.layers);
  for (int i = m.layers; i-- > 0;) {
    fprintf(f,
            "%%s%d = Mul %%t%d %%t%d\n%%slope%d = Sub %%one %%s%d\n%%dy%d = Mul %%d%d %%noise%d\n",
            i, i, i, i, i, i, i + 1, i);
    fprintf(f,
            "%%dz%d = Mul %%dy%d %%slope%d\n%%ht%d = Transpose %%h%d perm=[1,0]\n%%g%d = MatMul "
            "%%ht%d %%dz%d\n",
            i, i, i, i, i, i, i, i);
    fprintf(f,
            "%%wt%d = Transpose %%w%d perm=[1,0]\n%%dh%d = MatMul %%dz%d %%wt%d\n%%d%d = Add %%d%d "
            "%%dh%d\n",
            i, i, i, i, i, i, i + 1, i);
  }
  fprintf(f,
          "%%din = Add %%d0 %%d%d\n%%places = Reshape %%words shape=[%d,1]\n%%ones = Expand %%one "
          "shape=[%d,%d]\n"
          "%%spread = ScatterND %%ones %%places %%din reduction=%d\n%%own = Sub %%spread "
          "%%one\n%%ge = Add %%own %%tied\n"
          "Output \"din\" %%din\n",
          m.layers, rows, WORDS, WIDTH, GED_SCATTER_ADD);
}

/* Momentum, with the gradients scaled by their joint norm. */
static void write_updates(FILE *f, model_t m) {
  char names[MAX_TENSORS][12] = {"e"};
  for (int i = 0; i < m.layers; i++) sprintf(names[i + 1], "%d", i);
  fprintf(f, "%%n0 = Identity %%one\n");
  for (int i = 0; i <= m.layers; i++)
    fprintf(
        f,
        "%%q%d = Mul %%g%s %%g%s\n%%qq%d = ReduceSum %%q%d axes=[0,1]\n%%n%d = Add %%n%d %%qq%d\n",
        i, names[i], names[i], i, i, i + 1, i, i);
  for (int i = 0; i <= m.layers; i++) {
    const char *n = names[i];
    fprintf(f, "%%m%s = Variable f32[%d,%d]\n%%c%d = Div %%g%s %%n%d\n%%old%d = Mul %%m%s %%rate\n",
            n, i ? WIDTH : WORDS, WIDTH, i, n, m.layers + 1, i, n);
    fprintf(f,
            "%%new%d = Add %%old%d %%c%d\n%%next%d = Sub %%w%s %%new%d\nAssign %%m%s "
            "%%new%d\nAssign %%w%s %%next%d\n",
            i, i, i, i, n, i, n, i, n, i);
  }
}

/* A language model with dropout, a tied embedding, a skip over all layers and ignored labels. */
static char *model_text(model_t m) {
  char *text;
  size_t size;
  FILE *f = open_memstream(&text, &size);
  write_forward(f, m);
  write_backward(f, m);
  write_updates(f, m);
  fclose(f);
  return text;
}

static ged_plan_t *compile_model(model_t m, const Ged__V1__BuildOptions *options) {
  char *text = model_text(m);
  ged_plan_t *plan = compile_text(text, options);
  free(text);
  return plan;
}

/* The outputs and the variables after some steps, by name. */
typedef struct {
  ged_arena_t arena;
  ged_map_t tensors;
  int64_t data[2][MAX_BYTES / sizeof(int64_t)];
  uint64_t state;
} outcome_t;

static bool feed(void *data, const void **feeds) {
  outcome_t *o = data;
  for (size_t i = 0; i < 2; i++) {
    for (size_t j = 0; j < GED_COUNT(o->data[i]); j++)
      o->data[i][j] = (int64_t)(next_random(&o->state) % WORDS);
    feeds[i] = o->data[i];
  }
  o->data[1][0] = 1;
  return true;
}

static float *new_tensor(outcome_t *o, const char *name) {
  float *data = ged_arena_alloc(&o->arena, MAX_BYTES);
  ged_map_put(&o->tensors, &o->arena, ged_arena_strdup(&o->arena, name), data);
  return data;
}

static void train(ged_plan_t *plan, outcome_t *o) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  rig_t rig = rig_load(plan, 1, NULL);
  ged_region_t regions[MAX_TENSORS], *variables[MAX_TENSORS];
  void *outputs[MAX_TENSORS];
  for (size_t i = 0; i < message->n_outputs; i++)
    outputs[i] = new_tensor(o, message->outputs[i]->name);
  for (size_t i = 0; i < message->n_variables; i++) {
    const Ged__V1__TensorInfo *info = message->variables[i]->info;
    float *data = new_tensor(o, info->name);
    uint64_t state = ged_hash(0, info->name, strlen(info->name));
    for (size_t j = 0; *info->name == 'w' && j < ged_tensor_info_bytes(info) / sizeof *data; j++)
      data[j] = (float)(next_random(&state) % 101) / 100 - 0.5F;
    ASSERT_OK(ged_region_alloc(rig.device, ged_tensor_info_bytes(info), "a variable",
                               variables[i] = &regions[i]));
    ASSERT_OK(ged_region_write(variables[i], 0, data, ged_tensor_info_bytes(info)));
  }
  uint64_t steps;
  ASSERT_OK(ged_model_loop(
      rig.model, rig.context,
      &(ged_loop_t){NULL, outputs, variables, STEPS, .before_step = feed, .data = o}, &steps));
  for (size_t i = 0; i < message->n_variables; i++) {
    const Ged__V1__TensorInfo *info = message->variables[i]->info;
    ASSERT_OK(ged_region_read(variables[i], 0, ged_map_get(&o->tensors, info->name),
                              ged_tensor_info_bytes(info)));
    ged_region_free(rig.device, variables[i]);
  }
  rig_close(&rig);
}

static void expect_same(const outcome_t *wanted, const outcome_t *got, const char *name,
                        const Ged__V1__BuildOptions *options) {
  const float *a = ged_map_get(&wanted->tensors, name), *b = ged_map_get(&got->tensors, name);
  cr_assert(b, "%s is missing", name);
  if (strcmp(name, GED_GLOBAL_STEP) == 0) cr_expect_arr_eq(a, b, sizeof(uint64_t));
  for (size_t i = 0; i < MAX_BYTES / sizeof *a; i++)
    if (!(fabsf(a[i] - b[i]) <= 1e-4F * (1 + fabsf(a[i]))))
      cr_assert_fail("%s[%zu] is %g, not %g, with %u devices, %u stages and %u micro-batches", name,
                     i, (double)b[i], (double)a[i], options->devices, options->pipeline_stages,
                     options->micro_batches);
}

/* `warning` is NULL if there must be none. */
static void expect_training(model_t m, const Ged__V1__BuildOptions *options, const char *warning) {
  ged_plan_t *plans[] = {compile_model(m, NULL), compile_model(m, options)};
  const Ged__V1__Plan *single = ged_plan_message(plans[0]), *deployed = ged_plan_message(plans[1]);
  outcome_t wanted = {0}, got = {0};
  cr_assert_eq(deployed->n_warnings, warning != NULL, "%s",
               deployed->n_warnings ? *deployed->warnings : warning);
  if (warning) cr_expect(strstr(*deployed->warnings, warning), "%s", *deployed->warnings);
  train(plans[0], &wanted);
  train(plans[1], &got);
  for (size_t i = 0; i < single->n_outputs; i++)
    expect_same(&wanted, &got, single->outputs[i]->name, options);
  for (size_t i = 0; i < single->n_variables; i++)
    expect_same(&wanted, &got, single->variables[i]->info->name, options);
  ged_arena_clear(&wanted.arena);
  ged_arena_clear(&got.arena);
  for (size_t i = 0; i < GED_COUNT(plans); i++) ged_plan_release(plans[i]);
}

#define PIPELINE(stages, replicas, count, ...)                                                     \
  OPTIONS(.devices = (stages) * (replicas), .pipeline_stages = (stages), .micro_batches = (count), \
          __VA_ARGS__)

Test(pipeline, training_follows_one_device) {
  for (uint32_t stages = 1; stages <= 4; stages++)
    for (uint32_t replicas = 1; replicas <= 2; replicas++)
      for (uint32_t count = 0; count <= 3; count++)
        expect_training((model_t){12, 6}, PIPELINE(stages, replicas, count, ), NULL);
}

Test(pipeline, virtual_stages_take_any_number_of_micro_batches) {
  for (uint32_t count = 0; count <= 7; count++)
    expect_training((model_t){14, 6}, PIPELINE(2, 1 + count % 2, count, .virtual_stages = 3), NULL);
  expect_training((model_t){20, 6}, PIPELINE(3, 1, 20, .virtual_stages = 2), NULL);
  expect_training((model_t){24, 8}, PIPELINE(4, 1, 24, .virtual_stages = 2), NULL);
  expect_training((model_t){12, 6}, PIPELINE(3, 2, 3, .virtual_stages = 2, .recompute = "full"),
                  NULL);
}

Test(pipeline, shares_and_micro_batches_need_not_divide) {
  expect_training((model_t){7, 4}, PIPELINE(3, 1, 3, ), NULL);
  expect_training((model_t){11, 4}, PIPELINE(2, 2, 3, ), NULL);
  expect_training((model_t){13, 4}, PIPELINE(2, 3, 4, ), NULL);
  expect_training((model_t){11, 4}, PIPELINE(2, 2, 2, ), NULL);
  expect_training((model_t){2, 4}, PIPELINE(2, 3, 0, ), NULL);
  expect_training((model_t){1, 4}, PIPELINE(3, 1, 0, ), NULL);
  expect_training((model_t){7, 4}, PIPELINE(1, 1, 3, ), NULL);
  expect_training((model_t){13, 4}, PIPELINE(1, 3, 3, ), NULL);
}

Test(pipeline, stages_may_be_sharded) {
  static char *const levels[] = {"state", "gradient", "weight"};
  for (size_t i = 0; i < GED_COUNT(levels); i++) {
    expect_training((model_t){12, 4}, PIPELINE(2, 2, 3, .shard = levels[i]), NULL);
    expect_training((model_t){17, 4}, PIPELINE(2, 3, 3, .shard = levels[i], .virtual_stages = 2),
                    NULL);
    expect_training((model_t){13, 4}, PIPELINE(1, 3, 3, .shard = levels[i]), NULL);
  }
}

Test(pipeline, an_accelerator_and_profiling_change_nothing) {
  expect_training((model_t){12, 4},
                  PIPELINE(3, 2, 3, .soc_version = "Ascend910B3", .hcom_parallel = true), NULL);
  expect_training((model_t){12, 4}, PIPELINE(3, 2, 3, .profiling = true), NULL);
  expect_training((model_t){12, 6},
                  PIPELINE(3, 1, 12, .virtual_stages = 2, .soc_version = "Ascend910B3"), NULL);
  expect_training((model_t){12, 4},
                  PIPELINE(1, 2, 3, .soc_version = "Ascend910B3", .hcom_parallel = true,
                           .profiling = true, .shard = "weight"),
                  NULL);
}

Test(pipeline, what_needs_all_micro_batches_follows_the_loop) {
  expect_training((model_t){8, 4, .root = true}, PIPELINE(3, 1, 4, ), "needs all micro-batches");
  expect_training((model_t){9, 4, .root = true}, PIPELINE(2, 2, 2, ), "needs all micro-batches");
  expect_training((model_t){9, 4, .root = true}, PIPELINE(1, 1, 2, ), "saves no memory");
}

/* Here the statistics are only recorded, and the mean of the means is the mean. */
Test(pipeline, batch_statistics_are_warned_of) {
  expect_training((model_t){11, 4, .norms = true}, PIPELINE(2, 2, 3, ), "the result differs");
  expect_training((model_t){7, 4, .norms = true}, PIPELINE(2, 1, 3, ), "the result differs");
  expect_training((model_t){7, 4, .norms = true}, PIPELINE(1, 1, 3, ), "the result differs");
  expect_training((model_t){8, 4, .norms = true}, PIPELINE(2, 2, 0, ), "the batch stays whole");
}

Test(pipeline, random_graphs_give_the_results_of_one_device) {
  uint64_t ran = 0;
  for (uint64_t seed = 0; seed < seed_count(); seed++) {
    char *text = random_graph(seed, 25);
    const Ged__V1__BuildOptions *options =
        PIPELINE(1 + seed % 4, 1 + seed / 4 % 2, seed % 4 ? seed / 8 % 3 : 2,
                 .virtual_stages = seed % 4 && seed % 5 < 2 ? 2 : 1);
    ged_plan_t *plan;
    ged_status_t status = try_compile(text, options, &plan);
    const char *message = ged_status_message(status);
    cr_assert(!status || strstr(message, "nothing to cut") ||
                  strstr(message, "has work for only") || strstr(message, "micro_batches is"),
              "seed %lu: %s in\n%s", seed, message, text);
    bool differs = plan && ged_plan_message(plan)->n_warnings &&
                   strstr(*ged_plan_message(plan)->warnings, "differs");
    if (plan && !differs) expect_reference(text, options, 1), ran++;
    ged_status_free(status);
    ged_plan_release(plan);
    free(text);
  }
  cr_expect_gt(ran, seed_count() / 4);
}

static size_t count_steps(const Ged__V1__Program *program, const char *op) {
  size_t count = 0;
  for (size_t i = 0; i < program->n_tasks; i++)
    for (size_t j = 0; j < program->tasks[i]->n_steps; j++)
      count += strcmp(program->tasks[i]->steps[j]->op, op) == 0;
  return count;
}

/* F and B for each pass of a step, and + for its all-reduces. Only backward passes subtract. */
static void expect_schedule(const Ged__V1__Plan *whole, size_t stage, const char *wanted) {
  Ged__V1__Plan plan = ged_class_plan(whole, stage);
  ged_arena_t arena = {0};
  ged_route_t route;
  char got[64] = "", *at = got;
  cr_assert(ged_plan_route(&plan, 0, &arena, &route));
  for (size_t i = 0; i < route.size; i++) {
    const Ged__V1__Program *program = plan.programs[route.data[i]];
    if (count_steps(program, "Tanh")) *at++ = 'F';
    if (count_steps(program, "MatMul") && count_steps(program, "Sub")) *at++ = 'B';
    if (count_steps(program, "AllReduce") && (at == got || at[-1] != '+')) *at++ = '+';
  }
  cr_expect_str_eq(got, wanted);
  ged_arena_clear(&arena);
}

Test(pipeline, passes_alternate_and_gradients_are_reduced_once) {
  ged_plan_t *plan = compile_model((model_t){10, 9}, PIPELINE(3, 2, 5, ));
  expect_schedule(ged_plan_message(plan), 0, "FFFBFBFBBB+");
  expect_schedule(ged_plan_message(plan), 1, "FFBFBFBFBB+");
  expect_schedule(ged_plan_message(plan), 2, "+FBFBFBFBFB+"); /* First the count of labels. */
  ged_plan_release(plan);
}

/* Megatron's order: (v - 1) p + 2 (p - 1 - stage) forward passes warm up. */
Test(pipeline, virtual_stages_are_interleaved) {
  ged_plan_t *plan = compile_model((model_t){6, 17}, PIPELINE(3, 1, 6, .virtual_stages = 2));
  expect_schedule(ged_plan_message(plan), 0,
                  "FFFFFFF"
                  "FBFBFBFBFB"
                  "BBBBBBB");
  expect_schedule(ged_plan_message(plan), 1,
                  "FFFFF"
                  "FBFBFBFBFBFBFB"
                  "BBBBB");
  expect_schedule(ged_plan_message(plan), 2,
                  "FFF"
                  "FBFBFBFBFBFBFBFBFB"
                  "BBB");
  ged_plan_release(plan);
}

Test(pipeline, one_stage_reduces_its_gradients_once) {
  ged_plan_t *plan = compile_model((model_t){12, 4}, PIPELINE(1, 2, 3, ));
  expect_schedule(ged_plan_message(plan), 0, "+FBFBFB+");
  ged_plan_release(plan);
}

/* How many of the first rank's slots have that many elements. */
static int64_t count_sums(const Ged__V1__BuildOptions *options, int layers, int64_t elements) {
  ged_plan_t *plan = compile_model((model_t){14, layers}, options);
  Ged__V1__Plan own =
      options->devices > 1 ? ged_class_plan(ged_plan_message(plan), 0) : *ged_plan_message(plan);
  int64_t count = 0;
  for (size_t i = 0; i < own.n_slots; i++)
    count += ged_tensor_info_bytes(own.slots[i]) == (size_t)elements * sizeof(float);
  ged_plan_release(plan);
  return count;
}

Test(pipeline, each_gradient_has_one_sum) {
  enum { LAYERS = 6, WHOLE = WIDTH * WIDTH };
  cr_expect_eq(count_sums(PIPELINE(1, 1, 7, ), LAYERS, WHOLE), LAYERS);
  cr_expect_eq(count_sums(PIPELINE(1, 1, 4, ), LAYERS, WHOLE), LAYERS, "two loops share them");
  cr_expect_eq(count_sums(PIPELINE(1, 2, 3, .shard = "weight"), LAYERS, WHOLE), 0);
  cr_expect_eq(count_sums(PIPELINE(1, 2, 3, .shard = "weight"), LAYERS, WHOLE / 2), LAYERS);
  cr_expect_leq(count_sums(PIPELINE(2, 1, 4, ), LAYERS, WHOLE), LAYERS / 2 + 1);
  cr_expect_eq(count_sums(PIPELINE(2, 2, 3, .shard = "weight"), LAYERS, WHOLE), 0);
  cr_expect_eq(count_sums(PIPELINE(2, 2, 3, .shard = "gradient"), LAYERS, WHOLE), 0);
  cr_expect_geq(count_sums(PIPELINE(2, 2, 3, .shard = "gradient"), LAYERS, WHOLE / 2), 2);
}

static size_t count_activations(const Ged__V1__Plan *plan, int64_t rows) {
  size_t count = 0;
  for (size_t i = 0; i < plan->n_stashes; i++) {
    const Ged__V1__TensorInfo *slot = plan->slots[plan->stashes[i]->slot];
    if (slot->n_dims == 2 && slot->dims[0] == rows && slot->dims[1] == WIDTH)
      count += plan->stashes[i]->depth;
  }
  return count;
}

Test(pipeline, virtual_stages_share_the_room_for_activations) {
  enum { STAGES = 3, CHUNKS = 4 };
  ged_plan_t *plan =
      compile_model((model_t){300, 35}, PIPELINE(STAGES, 1, 300, .virtual_stages = CHUNKS));
  for (uint32_t stage = 0; stage < STAGES - 1; stage++) {
    Ged__V1__Plan own = ged_class_plan(ged_plan_message(plan), stage);
    uint32_t deepest = 0;
    for (size_t i = 0; i < own.n_stashes; i++)
      if (own.stashes[i]->depth > deepest) deepest = own.stashes[i]->depth;
    cr_expect_eq(deepest, (CHUNKS - 1) * STAGES + 2 * (STAGES - 1 - stage) + 1);
    cr_expect_leq(count_activations(&own, LENGTH), deepest * (3 * 2 + 1) + 10, "%zu",
                  count_activations(&own, LENGTH));
    cr_expect_lt(own.constants.len, 300 * CHUNKS * sizeof(int64_t),
                 "the schedule's table is folded");
  }
  ged_plan_release(plan);
}

Test(pipeline, stages_are_even_and_hold_only_their_own) {
  enum { STAGES = 4, LAYERS = 23, KEPT = 2, TRAVELLING = 10 };
  ged_plan_t *few = compile_model((model_t){8, LAYERS}, PIPELINE(STAGES, 1, 8, ));
  ged_plan_t *many = compile_model((model_t){64, LAYERS}, PIPELINE(STAGES, 1, 64, ));
  size_t variables = 0;
  for (size_t stage = 0; stage < STAGES; stage++) {
    Ged__V1__Plan plan = ged_class_plan(ged_plan_message(many), stage),
                  other = ged_class_plan(ged_plan_message(few), stage);
    size_t layers = 0, tasks[2] = {0};
    for (size_t i = 0; i < plan.n_programs; i++) {
      layers += count_steps(plan.programs[i], "Tanh");
      tasks[0] += plan.programs[i]->n_tasks;
    }
    for (size_t i = 0; i < other.n_programs; i++) tasks[1] += other.programs[i]->n_tasks;
    cr_expect(layers == 6 || (layers >= 4 && stage % (STAGES - 1) == 0 && layers < 7),
              "stage %zu has %zu layers", stage, layers);
    cr_expect_leq(tasks[0], tasks[1], "the body is rolled");
    size_t waiting = stage + 1 < STAGES ? (STAGES - stage) * layers * KEPT : 0,
           slots = count_activations(&plan, LENGTH);
    cr_expect(waiting <= slots && slots <= waiting + TRAVELLING, "stage %zu has %zu activations",
              stage, slots);
    variables += plan.n_variables - 1; /* All count steps. */
  }
  cr_expect_eq(variables, 2 * (LAYERS + 1));
  ged_plan_release(few);
  ged_plan_release(many);
}

static void expect_balance(const ged_layer_t *given, int64_t count, int64_t stages,
                           double seconds_per_byte, const char *wanted) {
  ged_arena_t arena = {0};
  ged_layer_t *layers = ged_arena_copy(&arena, given, (size_t)count * sizeof *given);
  char got[16] = "";
  ged_balance_stages(layers, count, stages, seconds_per_byte, &arena);
  for (int64_t i = 0; i < count; i++) got[i] = (char)('0' + layers[i].stage);
  cr_expect_str_eq(got, wanted);
  ged_arena_clear(&arena);
}

Test(pipeline, the_balance_counts_what_a_boundary_sends) {
  const ged_layer_t layers[] = {{4}, {1, 9}, {1, 1}, {1, 9}, {1, 9}, {4, 1}};
  expect_balance(layers, 6, 2, 0, "000111");
  expect_balance(layers, 6, 2, 1, "001111");
  expect_balance(layers, 6, 3, 0, "011112");
  expect_balance(layers, 6, 3, 1, "001112");
  expect_balance(layers, 6, 6, 1, "012345");
}

Test(pipeline, a_great_many_layers_are_balanced_too) {
  enum { COUNT = 200000, STAGES = 8 };
  ged_arena_t arena = {0};
  ged_layer_t *layers = GED_NEW(&arena, ged_layer_t, COUNT);
  int64_t sizes[STAGES] = {0};
  for (int64_t i = 0; i < COUNT; i++) layers[i] = (ged_layer_t){1, i % 100 ? 1e6 : 1};
  ged_balance_stages(layers, COUNT, STAGES, 1, &arena);
  for (int64_t i = 0; i < COUNT; i++) sizes[layers[i].stage]++;
  for (int i = 0; i < STAGES; i++)
    cr_expect(sizes[i] % 100 == 0 && sizes[i] < COUNT / STAGES + 300, "%ld", sizes[i]);
  ged_arena_clear(&arena);
}

static void expect_refusal(const char *text, const Ged__V1__BuildOptions *options,
                           const char *words) {
  ged_plan_t *plan;
  EXPECT_ERROR(try_compile(text, options, &plan), words);
}

Test(pipeline, what_cannot_be_met_is_refused) {
  char *text = model_text((model_t){6, 2});
  expect_refusal(text, PIPELINE(4, 1, 2, ),
                 "pipeline_stages is 4, and the graph has work for only 3");
  expect_refusal(text, PIPELINE(2, 1, 2, .virtual_stages = 2),
                 "pipeline_stages times virtual_stages is 4, and the graph has work for only 3");
  expect_refusal(text, PIPELINE(2, 2, 4, ), "a batch of 6 gives a replica only 3 rows");
  expect_refusal(text, PIPELINE(2, 2, 2, .cut = "h"), "cut must be n or auto");
  expect_refusal("%x = Input f32[n,2]\n%y = Neg %x\nOutput \"y\" %y", PIPELINE(2, 1, 0, ),
                 "only a run knows");
  expect_refusal("%x = Input f32[2,3]\n%y = Reshape %x shape=[2,3,1]\nOutput \"y\" %y",
                 PIPELINE(2, 1, 1, ), "has work for only 1");
  free(text);
}

static Ged__V1__StepAttribute **first_exchange(const Ged__V1__Program *program) {
  for (size_t i = 0; i < program->n_tasks; i++)
    if (program->tasks[i]->n_steps && strcmp(program->tasks[i]->steps[0]->op, "SendReceive") == 0)
      return program->tasks[i]->steps[0]->attributes;
  return NULL;
}

Test(pipeline, the_verifier_finds_exchanges_that_do_not_pair) {
  ged_plan_t *plan = compile_model((model_t){7, 6}, PIPELINE(3, 1, 7, ));
  const Ged__V1__Plan *whole = ged_plan_message(plan);
  for (size_t i = 0; i < whole->n_programs; i++) {
    Ged__V1__StepAttribute **attrs = first_exchange(whole->programs[i]);
    if (!attrs) continue;
    int64_t *peer = attrs[*attrs[GED_SEND_TO]->ints ? GED_SEND_TO : GED_RECEIVE_FROM]->ints;
    *peer = -*peer;
    EXPECT_ERROR(ged_plan_verify(whole, NULL), "sends and receives");
    *peer = -*peer;
  }
  ASSERT_OK(ged_plan_verify(whole, NULL));
  ged_plan_release(plan);
}

static void expect_fault(const Ged__V1__Plan *whole, uint32_t *field, uint32_t wrong,
                         const char *words) {
  uint32_t right = *field;
  *field = wrong;
  EXPECT_ERROR(ged_plan_verify(whole, NULL), words);
  *field = right;
}

Test(pipeline, the_verifier_finds_stashes_that_overflow_or_are_empty) {
  ged_plan_t *plan = compile_model((model_t){8, 6}, PIPELINE(2, 1, 8, .virtual_stages = 2));
  const Ged__V1__Plan *whole = ged_plan_message(plan);
  Ged__V1__Plan own = ged_class_plan(whole, 0);
  cr_assert_gt(own.n_stashes, 2);
  for (size_t i = 0; i < own.n_stashes; i++) {
    Ged__V1__Stash *stash = own.stashes[i];
    expect_fault(whole, &stash->depth, stash->depth - 1, stash->depth > 1 ? "full" : "depth of 0");
    expect_fault(whole, &stash->slot, own.stashes[!i]->slot, "a slot of its own");
  }
  expect_fault(whole, &own.stashes[own.n_stashes - 1]->loop, 1, "two loops' stashes");
  for (size_t i = 0; i < own.n_programs; i++)
    for (size_t j = 0; j < own.programs[i]->n_moves; j++) {
      Ged__V1__Move *move = own.programs[i]->moves[j];
      if (move->kind != GED__V1__MOVE_KIND__MOVE_KIND_UNSTASH) continue;
      expect_fault(whole, &move->queue, 7, "empty");
      move->kind = GED__V1__MOVE_KIND__MOVE_KIND_STASH;
      EXPECT_ERROR(ged_plan_verify(whole, NULL), "against its moves");
      move->kind = GED__V1__MOVE_KIND__MOVE_KIND_UNSTASH;
    }
  ASSERT_OK(ged_plan_verify(whole, NULL));
  ged_plan_release(plan);
}
