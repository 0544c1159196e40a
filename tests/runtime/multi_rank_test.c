/* Deployed plans, with all their ranks in one process. */
#include <stdlib.h>

#include "tests/support/flow.h"

/* 1 if the graph was deployed. */
static int count_cut(ged_status_t status, const char *text) {
  cr_assert(!status || strstr(ged_status_message(status), "nothing to cut"), "%s in\n%s",
            ged_status_message(status), text);
  int cut = !status;
  ged_status_free(status);
  return cut;
}

Test(multi_rank, random_graphs_give_the_same_results_under_cut_n) {
  uint64_t known = 0, open = 0;
  for (uint64_t seed = 0; seed < seed_count(); seed++) {
    char *text = random_graph(seed, 16);
    const Ged__V1__BuildOptions *options =
        OPTIONS(.devices = 2 + seed % 4, .cut = "n", .max_streams = 1 + seed / 4 % 3);
    known += count_cut(try_reference(text, options, 1 + (int)(seed % 3)), text);
    open += count_cut(try_open_reference(text, seed, options, 2), text);
    free(text);
  }
  cr_expect(known > seed_count() / 4 && open > seed_count() / 4, "%lu and %lu", known, open);
}

Test(multi_rank, control_flow_runs_on_every_rank) {
  for (uint64_t seed = 0; seed < seed_count() / 2; seed++) {
    char *text = random_flow(seed);
    const Ged__V1__BuildOptions *options = OPTIONS(.devices = 2 + seed % 3, .cut = "n");
    ged_plan_t *plan;
    if (count_cut(try_compile(text, options, &plan), text)) {
      ged_plan_release(plan);
      expect_unrolled(text, options);
    }
    free(text);
  }
}

/* A convolution and a pool, forward and backward. */
static const char *windows(char *text, int batch, int height, const int *n) {
  int size = 1 + n[0], stride = 1 + n[1], dilation = 1 + n[2], before = n[3], after = n[4];
  int room = height + before + after - (size - 1) * dilation - 1;
  if (room < stride) return NULL;
  char window[128];
  snprintf(window, sizeof window, "strides=[%d,1] dilations=[%d,1] before=[%d,0] after=[%d,0]",
           stride, dilation, before, after);
  sprintf(text,
          "%%x = Input f32[%d,3,%d,2]\n%%w = Weight f32[3,3,%d,1]\n%%y = Conv %%x %%w %s groups=1\n"
          "%%dw = ConvFilterGradient %%y %%x %s filter=[3,3,%d,1]\n"
          "%%p = AvgPool %%x %s kernel=[%d,1]\n%%sum = Add %%y %%p\n"
          "%%dx = MaxPoolGradient %%y %%x %s kernel=[%d,1]\n"
          "Output \"sum\" %%sum\nOutput \"dw\" %%dw\nOutput \"dx\" %%dx",
          batch, height, size, window, window, size, window, size, window, size);
  return text;
}

Test(multi_rank, windows_exchange_halos_at_known_and_unknown_sizes) {
  uint64_t open = 0;
  for (uint64_t seed = 0, state = 0; seed < seed_count() / 5; seed++) {
    static const uint64_t most[] = {4, 3, 2, 3, 3, 12};
    int n[GED_COUNT(most)];
    for (size_t i = 0; i < GED_COUNT(n); i++) n[i] = (int)(next_random(&state) % most[i]);
    char text[1024];
    if (!windows(text, 1 + (int)(seed % 2), 4 + n[5], n)) continue;
    const Ged__V1__BuildOptions *options = OPTIONS(.devices = 2 + seed % 3, .cut = "h");
    expect_reference(text, options, 2);
    open += count_cut(try_open_reference(text, seed, options, 2), text);
  }
  cr_expect_gt(open, seed_count() / 20);
}

static void note_halo(void *data, const ged_span_t *spans, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (spans[i].task->n_steps && strcmp(spans[i].task->steps[0]->op, "Halo") == 0)
      *(bool *)data = true;
}

Test(multi_rank, cut_all_chooses_in_each_run) {
  static const char text[] =
      "%x = Input f32[n,1,h,1]\n%w = Const f32[1,1,3,1] [1,2,4]\n"
      "%y = Conv %x %w strides=[1,1] dilations=[1,1] before=[1,0] after=[1,0] groups=1\n"
      "Output \"y\" %y";
  ged_plan_t *plan = compile_text(text, OPTIONS(.devices = 3, .cut = "all"));
  rig_t rig = rig_load(plan, 2, NULL);
  static const struct {
    int64_t batch, height;
    bool halos;
  } runs[] = {{1, 12, true}, {6, 2, false}, {2, 6, true}, {3, 4, false}};
  float x[12], y[12];
  for (int i = 0; i < 12; i++) x[i] = (float)(i * i);
  for (size_t run = 0; run < GED_COUNT(runs); run++) {
    int64_t height = runs[run].height;
    bool halos = false;
    ged_loop_t loop = {(const void *[]){x},
                       (void *[]){NULL},
                       .iterations = 1,
                       .timed = true,
                       .after_step = note_halo,
                       .data = &halos,
                       .types = &(ged_type_t){GED_F32, 4, {runs[run].batch, 1, height, 1}}};
    ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &(uint64_t){0}));
    cr_expect_eq(halos, runs[run].halos, "run %zu", run);
    ASSERT_OK(ged_region_read(&ged_model_output(rig.model, 0)->memory, 0, y, sizeof y));
    for (int i = 0; i < 12; i++)
      cr_expect_eq(y[i],
                   (i % height ? x[i - 1] : 0) + 2 * x[i] + ((i + 1) % height ? 4 * x[i + 1] : 0));
  }
  rig_close(&rig);
  ged_plan_release(plan);
}

Test(multi_rank, a_rank_that_fails_ends_the_others_and_the_model_runs_again) {
  ged_plan_t *plan = compile_text("%x = Input i32[4]\n%c = Const i32[] [12]\n%q = Div %c %x\n"
                                  "%y = ReduceSum %q axes=[0]\nOutput \"y\" %y",
                                  OPTIONS(.devices = 4));
  rig_t rig = rig_load(plan, 2, NULL);
  int32_t y = 0;
  void *outputs[] = {&y};
  for (int bad = 0; bad < 4; bad++) {
    int32_t x[] = {1, 2, 3, 4};
    const void *inputs[] = {x};
    EXPECT_ERROR(ged_model_run(rig.model, rig.context, inputs, outputs, &(ged_cancel_t){true}),
                 "cancelled");
    ASSERT_OK(ged_model_run(rig.model, rig.context, inputs, outputs, NULL));
    cr_expect_eq(y, 25);
    x[bad] = 0;
    char words[32];
    snprintf(words, sizeof words, "rank %d: node \"q\"", bad);
    EXPECT_ERROR(ged_model_run(rig.model, rig.context, inputs, outputs, NULL), words);
  }
  rig_close(&rig);
  ged_plan_release(plan);
}

static ged_status_t load_within(ged_plan_t *plan, const void *weight, size_t limit) {
  ged_budget_t budget = {limit};
  rig_t rig = {0};
  ASSERT_OK(ged_device_open(&(ged_device_options_t){"host", 1, &budget}, &rig.device));
  ASSERT_OK(ged_context_create(rig.device, &rig.context));
  ged_status_t status = ged_model_load(rig.context, plan, &weight, NULL, &rig.model);
  rig_close(&rig);
  cr_expect_eq(budget.used, 0);
  return status;
}

Test(multi_rank, ranks_share_their_weights_and_must_all_fit) {
  static float weight[1 << 20];
  ged_plan_t *plan = compile_text("%x = Input f32[2048,1024]\n%w = Weight f32[1024,1024]\n"
                                  "%y = MatMul %x %w\n%z = Softmax %y axis=1\nOutput \"z\" %z",
                                  OPTIONS(.devices = 16));
  /* Each rank has a whole result of 8 MiB, and the weight is there plain and packed. */
  ASSERT_OK(load_within(plan, weight, (16 * 9 + 16) << 20));
  EXPECT_ERROR(load_within(plan, weight, 4 << 20), "16 ranks in one process");
  EXPECT_ERROR(load_within(plan, weight, 64 << 20), "needs");
  ged_plan_release(plan);
}
