/* The kernels that training adds. */
#include <math.h>
#include <stdlib.h>

#include "runtime/host/simd/simd.h"
#include "tests/support/harness.h"

#define INPUTS(...) ((const void *[]){__VA_ARGS__})
#define OUTPUTS(...) ((void *[]){__VA_ARGS__})

static const char *const instruction_sets[] = {"portable", "avx2", "avx512"};

/* Makes devices opened from now on use an instruction set. False if the CPU lacks it. */
static bool use_instruction_set(const char *name) {
  const ged_simd_t *simd;
  ged_status_t missing = ged_simd_choose(name, &simd);
  bool usable = !missing;
  ged_status_free(missing);
  return usable && setenv("GED_SIMD", name, 1) == 0;
}

static void expect_reference_everywhere(const char *text) {
  for (size_t i = 0; i < GED_COUNT(instruction_sets); i++)
    if (use_instruction_set(instruction_sets[i])) expect_reference(text, NULL, 1 + (int)i);
}

/* The words are Random123's known answers for a zero key and counter. */
Test(random, is_philox_in_every_instruction_set) {
  static const uint32_t words[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  enum { COUNT = 20001 };
  static float first[COUNT], numbers[COUNT];
  for (size_t i = 0; i < GED_COUNT(instruction_sets); i++) {
    if (!use_instruction_set(instruction_sets[i])) continue;
    ASSERT_OK(run_text("%k = Input i64[2]\n%r = Random %k shape=[3,6667] stream=0\nOutput \"r\" %r",
                       INPUTS((int64_t[]){0, 0}), OUTPUTS(i ? numbers : first)));
    if (i) cr_expect_arr_eq(numbers, first, sizeof first);
  }
  for (size_t i = 0; i < GED_COUNT(words); i++)
    cr_expect_eq(first[i], (float)(words[i] >> 8) * 0x1p-24F);
}

Test(random, is_neither_folded_nor_computed_at_load) {
  ged_plan_t *plan = compile_text(
      "%k = Const i64[2] [1,2]\n%r = Random %k shape=[3] stream=0\nOutput \"r\" %r", NULL);
  cr_expect_str_eq(step_of(plan)->tasks[0]->steps[0]->op, "Random");
  ged_plan_release(plan);
}

Test(covariance, does_not_cancel_far_from_zero) {
  enum { ROWS = 5000, COLUMNS = 2 };
  static float x[ROWS * COLUMNS];
  for (int i = 0; i < ROWS * COLUMNS; i++) x[i] = 1e7F + (float)(i / COLUMNS % 2);
  float mean[COLUMNS], variance[COLUMNS], whole;
  ASSERT_OK(run_text("%x = Input f32[5000,2]\n%a, %b, %c = Covariance %x %x axes=[0]\n"
                     "%d, %e, %f = Covariance %x %x axes=[0,1]\n"
                     "Output \"a\" %a\nOutput \"c\" %c\nOutput \"f\" %f",
                     INPUTS(x), OUTPUTS(mean, variance, &whole)));
  cr_expect_float_eq(mean[1], 1e7F, 1);
  cr_expect(variance[0] == 0.25F && variance[1] == 0.25F && whole == 0.25F);
}

Test(covariance, at_any_layout_on_a_team) {
  expect_reference_everywhere(
      "%x = Input f32[3,70,600]\n%y = Input f32[600,70,3]\n%t = Transpose %y perm=[2,1,0]\n"
      "%n = Abs %x\n%a, %b, %c = Covariance %x %n axes=[0,1]\n%d, %e, %f = Covariance %x %t "
      "axes=[1]\n"
      "%g, %h, %i = Covariance %n %x axes=[0,2]\n"
      "Output \"b\" %b\nOutput \"c\" %c\nOutput \"d\" %d\nOutput \"f\" %f\nOutput \"i\" %i");
}

Test(cross_entropy, keeps_a_small_loss_beside_large_logits) {
  float logits[] = {1000, 995, -INFINITY, 1, 2, 3}, loss[2], log_sum[2];
  const char *text =
      "%x = Input f32[2,3]\n%l = Input i32[2]\n%a, %b = CrossEntropy %x %l ignore_index=7\n"
      "Output \"a\" %a\nOutput \"b\" %b";
  ASSERT_OK(run_text(text, INPUTS(logits, (int32_t[]){0, 7}), OUTPUTS(loss, log_sum)));
  cr_expect_float_eq(loss[0], log1p(exp(-5)), 1e-7);
  cr_expect_eq(loss[1], 0);
  cr_expect_float_eq(log_sum[1], log(exp(1) + exp(2) + exp(3)), 1e-6);
  EXPECT_ERROR(run_text(text, INPUTS(logits, (int32_t[]){0, -1}), OUTPUTS(loss, log_sum)),
               "label -1 of row 1");
}

Test(pool_gradient, goes_to_the_first_maximum_or_to_a_nan) {
  float x[] = {5, 5, 1, 1, -INFINITY, -INFINITY, 7, NAN}, dy[] = {1, 2, 3, 4}, dx[8];
  ASSERT_OK(run_text("%dy = Input f32[1,2,2]\n%x = Input f32[1,2,4]\n%dx = MaxPoolGradient %dy %x "
                     "strides=[2] dilations=[1] before=[0] after=[0] kernel=[2]\nOutput \"dx\" %dx",
                     INPUTS(dy, x), OUTPUTS(dx)));
  cr_expect_arr_eq(dx, ((float[]){1, 0, 2, 0, 3, 0, 0, 4}), sizeof dx);
}

Test(window_gradients, agree_with_their_definitions_on_a_team) {
  expect_reference_everywhere(
      "%dy = Input f32[3,150,5,4]\n%x = Input f32[3,150,9,8]\n"
      "%p = MaxPoolGradient %dy %x strides=[2,2] dilations=[1,1] before=[1,1] after=[1,1] "
      "kernel=[3,3]\n"
      "%f = ConvFilterGradient %dy %x strides=[2,2] dilations=[1,1] before=[1,1] after=[1,1] "
      "filter=[150,50,3,3]\nOutput \"p\" %p\nOutput \"f\" %f");
}

/* Few tiles and many, which hold the image and the filter whole; odd sides and uneven pads. */
Test(winograd, agrees_with_the_definitions) {
  static const int cases[][5] = {{2, 32, 64, 5, 6}, {1, 64, 32, 23, 18}};
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    int n = cases[i][0], c = cases[i][1], m = cases[i][2], h = cases[i][3], w = cases[i][4];
    const char *window = "strides=[1,1] dilations=[1,1] before=[1,0] after=[1,3]";
    char text[1024];
    snprintf(
        text, sizeof text,
        "%%x = Input f32[%d,%d,%d,%d]\n%%w = Input f32[%d,%d,3,3]\n"
        "%%c = Conv %%x %%w %s groups=1\n%%y = Sign %%c\n%%dx = ConvTranspose %%y %%w %s groups=1\n"
        "%%dw = ConvFilterGradient %%y %%x %s filter=[%d,%d,3,3]\n"
        "Output \"c\" %%c\nOutput \"dx\" %%dx\nOutput \"dw\" %%dw",
        n, c, h, w, m, c, window, window, window, m, c);
    expect_reference_everywhere(text);
  }
}

Test(softmax_gradient, at_any_layout_and_with_an_epilogue) {
  expect_reference_everywhere(
      "%dy = Input f32[40,600]\n%x = Input f32[600,40]\n%t = Transpose %x perm=[1,0]\n"
      "%y = Softmax %t axis=1\n%a = SoftmaxGradient %dy %y axis=1\n%b = Mul %a %dy\n"
      "%c = SoftmaxGradient %dy %t axis=0\nOutput \"b\" %b\nOutput \"c\" %c");
}

static void expect_mixed_products(void) {
  const char *text = "%a = Input bf16[2,37,51]\n%b = Input bf16[1,70,51]\n%bias = Input f32[70]\n"
                     "%t = Transpose %b perm=[0,2,1]\n%p = MatMul %a %t\n"
                     "%u = Transpose %a perm=[0,2,1]\n%wu = Cast %u to=1\n%wp = Cast %p to=1\n"
                     "%q = MatMul %wu %wp\n%r = Add %q %bias\nOutput \"p\" %p\nOutput \"r\" %r";
  ged_plan_t *plan = compile_text(text, NULL);
  int mixed = 0;
  for (size_t i = 0; i < step_of(plan)->n_tasks; i++) {
    const Ged__V1__Task *task = step_of(plan)->tasks[i];
    mixed += task->n_steps && strcmp(task->steps[0]->op, "MixedMatMul") == 0;
  }
  cr_expect_eq(mixed, 2);
  ged_plan_release(plan);
  expect_reference(text, NULL, 2);
}

Test(mixed_matmul, takes_bf16_factors_as_they_are) { expect_mixed_products(); }

Test(mixed_matmul, widens_them_where_the_cpu_cannot) {
  cr_assert_eq(setenv("ONEDNN_MAX_CPU_ISA", "AVX2", 1), 0);
  expect_mixed_products();
}

Test(filter_gradient, a_strided_pointwise_one_of_few_channels_stays_within_its_scratch) {
  expect_reference("%dy = Input f32[1,1,131072]\n%x = Input f32[1,1,262144]\n"
                   "%dw = ConvFilterGradient %dy %x strides=[2] dilations=[1] before=[0] after=[0] "
                   "filter=[1,1,1]\nOutput \"dw\" %dw",
                   NULL, 1);
}
