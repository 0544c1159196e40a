/* Mapped kernels on the double of CANN, against the host's. */
#include <pthread.h>
#include <stdlib.h>

#include "core/plan/task.h"
#include "tests/aclnn/fixture.h"
#include "tests/cann/control.h"

#define ASCEND OPTIONS(.soc_version = "Ascend910B3")

TestSuite(aclnn, .init = fixture_open, .fini = fixture_close);

/* The second run moves every address, and the third changes their alignment too. */
static void expect_kernel(const ged_kernel_t *kernel, const char *text, bool extreme) {
  const trial_options_t settings[] = {{0}, {.in_place = true, .extreme = extreme}, {.offset = 3}};
  ged_aclnn_operator_t *op = trial_prepare(kernel);
  trial_t *trials[GED_COUNT(settings)];
  for (size_t i = 0; i < GED_COUNT(settings); i++) {
    trials[i] = trial_create(kernel, settings[i], i << 32);
    trial_expect(trials[i], op, text);
  }
  for (size_t i = 0; i < GED_COUNT(settings); i++) trial_destroy(trials[i]);
  ged_aclnn_destroy(op);
}

/* Tries each kernel of the plan that has a mapping, and gives how many have none. */
static size_t expect_plan(const char *text, const Ged__V1__BuildOptions *options, bool extreme) {
  ged_plan_t *plan = compile_text(text, options);
  ged_arena_t arena = {0};
  size_t unmapped = 0;
  for (size_t i = 0; i < step_of(plan)->n_tasks; i++) {
    const Ged__V1__Task *task = step_of(plan)->tasks[i];
    ged_kernel_t kernel;
    if (!task->n_steps) continue;
    ASSERT_OK(ged_task_decode(task, &arena, &kernel));
    if (ged_aclnn_maps(&kernel))
      expect_kernel(&kernel, ged_arena_printf(&arena, "%s of\n%s", task->node, text), extreme);
    else
      unmapped++;
  }
  ged_arena_clear(&arena);
  ged_plan_release(plan);
  return unmapped;
}

GED_PRINTF(1, 2) static void expect_mapped(const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  cr_expect_eq(expect_plan(text, ASCEND, true), 0, "%s", text);
}

#define Y "\nOutput \"y\" %%y"

/* A plan for the host has the layouts that earlier releases gave Ascend's. */
Test(aclnn, random_graphs_match_the_host_at_any_layout) {
  for (uint64_t seed = 0; seed < seed_count() / 2; seed++) {
    char *text = random_graph(seed, 20);
    expect_plan(text, seed % 3 ? ASCEND : NULL, false);
    free(text);
  }
}

Test(aclnn, pools_keep_nan_infinities_and_ties_in_any_window) {
  uint64_t state = 0;
  for (uint64_t round = 0; round < seed_count(); round++) {
    int n[10], extents[2];
    for (size_t i = 0; i < GED_COUNT(n); i++) n[i] = (int)(next_random(&state) % (i < 4 ? 3 : 4));
    for (int i = 0; i < 2; i++)
      extents[i] = (10 + n[4 + i] + n[6 + i] - n[8 + i] * (n[2 + i] + 1) - 1) / (n[i] + 1) + 1;
    char window[128];
    snprintf(window, sizeof window,
             "strides=[%d,%d] dilations=[%d,%d] before=[%d,%d] after=[%d,%d] kernel=[%d,%d]",
             n[0] + 1, n[1] + 1, n[2] + 1, n[3] + 1, n[4], n[5], n[6], n[7], n[8] + 1, n[9] + 1);
    expect_mapped("%%x = Input f32[2,2,10,10]\n%%d = Input f32[2,2,%d,%d]\n%%m = MaxPool %%x %s\n"
                  "%%a = AvgPool %%x %s\n%%y = MaxPoolGradient %%d %%x %s\n"
                  "Output \"m\" %%m\nOutput \"a\" %%a" Y,
                  extents[0], extents[1], window, window, window);
  }
}

Test(aclnn, tuples_of_any_length_gather_and_scatter) {
  for (int length = 0; length <= 3; length++) {
    static const char *const updates[] = {"6,3,4,5", "6,4,5", "6,5", "6"};
    for (int batch = 0; batch < 3 && batch + length <= 4; batch++)
      expect_mapped("%%x = Input i8[2,3,4,5]\n%%i = Input i32[2,3,%d]\n"
                    "%%y = GatherND %%x %%i batch_dims=%d" Y,
                    length, batch);
    for (int reduction = GED_SCATTER_ASSIGN; reduction <= GED_SCATTER_ADD; reduction++)
      expect_mapped("%%x = Input f16[3,4,5]\n%%i = Input i64[6,%d]\n%%u = Input f16[%s]\n"
                    "%%y = ScatterND %%x %%i %%u reduction=%d" Y,
                    length, updates[length], reduction);
  }
}

Test(aclnn, casts_saturate_and_wrap_as_the_hosts_do) {
  static const int types[] = {GED_F32, GED_F16, GED_BF16, GED_F64, GED_I8,
                              GED_U8,  GED_I16, GED_I32,  GED_I64, GED_BOOL};
  for (size_t i = 0; i < GED_COUNT(types); i++)
    for (size_t j = 0; j < GED_COUNT(types); j++)
      expect_mapped("%%x = Input %s[40]\n%%y = Cast %%x to=%d" Y, ged_dtype_name(types[i]),
                    types[j]);
}

Test(aclnn, sums_over_nothing_are_the_hosts) {
  static const char *const ops[] = {"ReduceSum", "ReduceMax", "ReduceMin"};
  for (size_t i = 0; i < GED_COUNT(ops); i++) {
    expect_mapped("%%x = Input f32[3,0]\n%%y = %s %%x axes=[1]" Y, ops[i]);
    expect_mapped("%%x = Input i32[3,0]\n%%y = %s %%x axes=[1]" Y, ops[i]);
  }
  expect_mapped("%%x = Input f32[3,0]\n%%y = ReduceMean %%x axes=[1]" Y);
  expect_mapped("%%x = Input f32[3,0]\n%%a, %%b, %%y = Covariance %%x %%x axes=[1]" Y);
  expect_mapped("%%a = Input f32[3,0]\n%%b = Input f32[0,2]\n%%y = MatMul %%a %%b" Y);
}

Test(aclnn, a_copy_takes_any_rank_backwards) {
  expect_mapped(
      "%%x = Input u16[2,2,2,2,2,2,2,2,2,3]\n%%t = Transpose %%x perm=[9,8,7,6,5,4,3,2,1,0]\n"
      "%%y = Slice %%t starts=[2,0,0,0,0,0,0,0,0,1] steps=[-1,1,1,1,1,1,1,1,1,-1] "
      "shape=[3,2,2,2,2,2,2,2,2,2]" Y);
}

Test(aclnn, outputs_may_take_the_places_of_inputs_that_are_still_needed) {
  expect_mapped("%%a = Input f32[40]\n%%b = Input f32[40]\n%%s = Add %%a %%b\n%%d = Sub %%s %%a\n"
                "%%y = Mul %%d %%b\nOutput \"s\" %%s" Y);
}

/* The one kernel of a graph, prepared. */
static struct {
  ged_plan_t *plan;
  ged_arena_t arena;
  ged_kernel_t kernel;
  ged_aclnn_operator_t *op;
  trial_t *trial;
} one;

static void open_one(const char *text) {
  one.plan = compile_text(text, ASCEND);
  ASSERT_OK(ged_task_decode(step_of(one.plan)->tasks[0], &one.arena, &one.kernel));
  one.op = trial_prepare(&one.kernel);
  one.trial = trial_create(&one.kernel, (trial_options_t){0}, 0);
}

static void close_one(void) {
  trial_destroy(one.trial);
  ged_aclnn_destroy(one.op);
  ged_arena_clear(&one.arena);
  ged_plan_release(one.plan);
}

static void *expect_one(void *text) {
  trial_expect(one.trial, one.op, text);
  return NULL;
}

Test(aclnn, an_index_out_of_range_fails_that_run_alone) {
  open_one("%x = Input f32[4,3]\n%i = Input i64[5]\n%y = Gather %x %i axis=0\nOutput \"y\" %y");
  const int64_t strays[] = {4, -5, INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < GED_COUNT(strays); i++) {
    trial_set(one.trial, 1, 2, strays[i]);
    EXPECT_ERROR(trial_run(one.trial, one.op), "an index is outside axis 0, of extent 4");
    trial_set(one.trial, 1, 2, i % 2 ? 3 : -4);
    expect_one("Gather");
  }
  close_one();
}

Test(aclnn, a_label_is_a_class_or_ignored) {
  open_one("%x = Input f32[6,3]\n%l = Input i32[6]\n%y, %s = CrossEntropy %x %l ignore_index=-1\n"
           "Output \"y\" %y\nOutput \"s\" %s");
  expect_one("CrossEntropy");
  trial_set(one.trial, 1, 4, -2);
  EXPECT_ERROR(trial_run(one.trial, one.op), "a label is outside the 3 classes");
  close_one();
}

Test(aclnn, a_cast_to_i8_wraps_beyond_aclnns_exact_range) {
  open_one(ged_arena_printf(&one.arena, "%%x = Input i32[4]\n%%y = Cast %%x to=%d" Y, GED_I8));
  const int64_t values[] = {1925, -2050, 100000, INT32_MIN + 5};
  for (size_t i = 0; i < GED_COUNT(values); i++) trial_set(one.trial, 0, (int64_t)i, values[i]);
  expect_one("Cast");
  close_one();
}

Test(aclnn, a_filter_gradient_takes_no_room_for_the_images) {
  open_one(
      "%d = Input f32[4,1,256,256]\n%x = Input f32[4,1,256,256]\n%y = ConvFilterGradient %d %x "
      "strides=[1,1] dilations=[1,1] before=[0,0] after=[0,0] filter=[1,1,1,1]\n"
      "Output \"y\" %y");
  cr_expect_lt(ged_aclnn_scratch_bytes(one.op), 1 << 20);
  close_one();
}

static const char product[] = "%a = Input f32[4,4]\n%y = MatMul %a %a\nOutput \"y\" %y";

Test(aclnn, a_repeatable_executor_is_rebound_and_made_once_for_each_thread) {
  cann_configure("refusals=0");
  open_one(product);
  int64_t at_load = calls_of("aclnnMatmulGetWorkspaceSize");
  for (int round = 0; round < 3; round++) {
    trial_t *last = one.trial;
    one.trial = trial_create(&one.kernel, (trial_options_t){0}, (uint64_t)round);
    trial_destroy(last);
    expect_one("MatMul");
  }
  cr_expect_eq(calls_of("aclnnMatmulGetWorkspaceSize"), at_load + 1);
  cr_expect_eq(calls_of("aclSetOutputTensorAddr"), 2);
  pthread_t other;
  cr_assert_eq(pthread_create(&other, NULL, expect_one, "MatMul"), 0);
  pthread_join(other, NULL);
  expect_one("MatMul");
  cr_expect_eq(calls_of("aclnnMatmulGetWorkspaceSize"), at_load + 2);
  close_one();
}

Test(aclnn, phase_one_is_redone_where_an_executor_cannot_be_repeated) {
  cann_configure("refusals=100");
  open_one(product);
  int64_t at_load = calls_of("aclnnMatmulGetWorkspaceSize");
  for (int round = 0; round < 3; round++) expect_one("MatMul");
  cr_expect_eq(calls_of("aclnnMatmulGetWorkspaceSize"), at_load + 3);
  close_one();
}

Test(aclnn, a_failed_call_is_named_and_the_next_launch_succeeds) {
  static const char *const names[] = {"aclCreateTensor", "aclnnMatmulGetWorkspaceSize",
                                      "aclnnMatmul"};
  for (size_t i = 0; i < GED_COUNT(names); i++) {
    open_one(product);
    cann_configure(ged_arena_printf(&one.arena, "fail=%s:1", names[i]));
    EXPECT_ERROR(trial_run(one.trial, one.op), names[i]);
    expect_one("MatMul");
    close_one();
  }
}
