/* Results where CANN's defaults would give others: determinism, sums among ranks, and operators
 * past their limits. */
#include <stdlib.h>

#include "core/ir/dtype.h"
#include "tests/ascend/job.h"

TestSuite(numbers, .init = use_double, .fini = check_double);

enum { COUNT = 256, RUNS = 16 };

/* The graph's inputs and its output have COUNT floats at most. */
static void expect_same_bits(const char *text, const Ged__V1__BuildOptions *options) {
  float x[COUNT], results[2][COUNT] = {{0}};
  uint64_t state = 0;
  for (size_t i = 0; i < COUNT; i++) x[i] = (float)(next_random(&state) % 10007) / 1009;
  ged_plan_t *plan = compile_text(text, options);
  rig_t rig = rig_load(plan, 1, NULL);
  for (int run = 0; run < RUNS; run++) {
    ASSERT_OK(ged_model_run(rig.model, rig.context, (const void *[]){x, x},
                            (void *[]){results[run > 0]}, NULL));
    if (run) cr_assert_arr_eq(results[0], results[1], sizeof x, "run %d differs", run);
  }
  rig_close(&rig);
  ged_plan_release(plan);
}

#define WINDOW "strides=[1,1] dilations=[1,1] before=[0,0] after=[0,0]"
#define Y "\nOutput \"y\" %y"

static const char filter_gradient[] = "%d = Input f32[2,2,4,4]\n%x = Input f32[2,2,6,6]\n"
                                      "%y = ConvFilterGradient %d %x " WINDOW " filter=[2,2,3,3]" Y;

Test(numbers, a_gradient_has_the_same_bits_in_each_run) { expect_same_bits(filter_gradient, NULL); }

Test(numbers, so_it_has_where_aclnn_reads_the_contexts_option) {
  cann_configure("release=8");
  expect_same_bits(filter_gradient, NULL);
}

/* A call that outgrew its workspace would allocate another in the first run. */
Test(numbers, workspaces_are_sized_under_the_options_of_the_run) {
  for (int seed = 1; seed <= 8; seed++) {
    int64_t allocations[2];
    for (int release = 8; release <= 9; release++) {
      char settings[64];
      snprintf(settings, sizeof settings, "seed=%d release=%d", seed, release);
      cann_configure(settings);
      int64_t before = calls_of("aclrtMalloc");
      expect_reference(filter_gradient, NULL, 1);
      allocations[release - 8] = calls_of("aclrtMalloc") - before;
    }
    cr_expect_eq(allocations[0], allocations[1]);
  }
}

static const char summed[] = "%x = Input f32[4,64]\n%y = ReduceSum %x axes=[0]" Y;

Test(numbers, a_sum_among_ranks_has_the_same_bits_in_each_run) {
  expect_same_bits(summed, OPTIONS(.devices = 4, .cut = "n"));
  cr_expect_gt(calls_of("HcclAllReduce"), 0);
}

Test(numbers, an_environment_that_turns_that_off_is_refused) {
  ged_device_t *device = open_device("ascend");
  job_t *alone = job_open(device, descent, NULL),
        *two = job_open(device, descent, OPTIONS(.devices = 2));
  setenv("HCCL_DETERMINISTIC", "false", true);
  ASSERT_OK(job_run(alone, 1));
  EXPECT_ERROR(job_run(two, 1), "HCCL_DETERMINISTIC is \"false\"");
  setenv("HCCL_DETERMINISTIC", "TRUE", true);
  ASSERT_OK(job_run(two, 1));
  job_close(alone);
  job_close(two);
  ged_device_close(device);
}

/* In 16 bits, each small term would be lost against the large one, and 2 * 60000 overflow. */
Test(numbers, ranks_sum_16_bit_floats_in_f32) {
  static const struct {
    const char *dtype;
    float terms[4], sum;
  } cases[] = {{"bf16", {256, 1, 1, 0}, 258},
               {"f16", {2048, 1, 1, 0}, 2050},
               {"f16", {60000, 60000, -60000, -60000}, 0}};
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    uint16_t (*narrow)(float) = *cases[i].dtype == 'b' ? ged_float_to_bf16 : ged_float_to_f16;
    uint16_t x[4][3], y[3];
    for (size_t j = 0; j < 12; j++) x[j / 3][j % 3] = narrow(cases[i].terms[j / 3]);
    char text[128];
    snprintf(text, sizeof text, "%%x = Input %s[4,3]\n%%y = ReduceSum %%x axes=[0]%s",
             cases[i].dtype, Y);
    ged_plan_t *plan = compile_text(text, OPTIONS(.devices = 4, .cut = "n"));
    rig_t rig = rig_load(plan, 1, NULL);
    ASSERT_OK(ged_model_run(rig.model, rig.context, (const void *[]){x}, (void *[]){y}, NULL));
    for (size_t j = 0; j < 3; j++) cr_expect_eq(y[j], narrow(cases[i].sum), "case %zu", i);
    rig_close(&rig);
    ged_plan_release(plan);
  }
  cr_expect_gt(calls_of("HcclAllReduce"), 0);
}

/* Whether aclnn took part. */
static bool expect_convolution(const char *x, const char *w, const char *op, const char *attrs) {
  char text[512];
  snprintf(text, sizeof text, "%%x = Input f32[%s]\n%%w = Input f32[%s]\n%%y = %s %%x %%w %s%s", x,
           w, op, attrs, Y);
  int64_t before = calls_of("aclnnConvolution") + calls_of("aclnnConvolutionBackward");
  expect_reference(text, NULL, 1);
  return calls_of("aclnnConvolution") + calls_of("aclnnConvolutionBackward") > before;
}

#define LINE(dilation, pad)                                                                        \
  "strides=[1] dilations=[" #dilation "] before=[" #pad "] after=[" #pad "] "

Test(numbers, long_pads_are_written_out) {
  cr_expect(expect_convolution("1,2,9", "2,2,300", "Conv", LINE(1, 256) "groups=1"));
  cr_expect(expect_convolution("1,2,600", "2,2,3", "ConvTranspose", LINE(255, 256) "groups=1"));
  cr_expect(
      expect_convolution("1,2,519", "1,2,9", "ConvFilterGradient", LINE(1, 256) "filter=[2,2,3]"));
}

Test(numbers, convolutions_past_aclnns_other_limits_run_on_the_host) {
  cr_expect_not(expect_convolution("1,2,600", "2,2,3", "Conv", LINE(256, 0) "groups=1"));
  cr_expect_not(expect_convolution("1,65536,1", "65536,1,1", "Conv", LINE(1, 0) "groups=65536"));
  cr_expect_not(expect_convolution("1,2,4", "2,2,256", "ConvTranspose", LINE(1, 0) "groups=1"));
  cr_expect_not(
      expect_convolution("1,2,4", "1,2,259", "ConvFilterGradient", LINE(1, 0) "filter=[2,2,256]"));
  cr_expect_not(expect_convolution("1,65536,1", "1,65536,1", "ConvFilterGradient",
                                   LINE(1, 0) "filter=[65536,1,1]"));
  cr_expect_not(expect_convolution("1,1,1000000", "1,1,2", "ConvTranspose", LINE(1, 0) "groups=1"));
}
