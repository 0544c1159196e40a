/* Every kind of plan gives on the double what its graph means. */
#include <stdlib.h>

#include "core/api/summary.h"
#include "tests/ascend/job.h"
#include "tests/support/flow.h"
#include "tests/support/mesh_plan.h"
#include "tests/support/train_step.h"

TestSuite(results, .init = use_double, .fini = check_double);

static uint64_t few_seeds(void) { return seed_count() / 10; }

static void expect_cut_or_refused(ged_status_t status) {
  cr_assert(!status || strstr(ged_status_message(status), "nothing to cut"), "%s",
            ged_status_message(status));
  ged_status_free(status);
}

Test(results, of_random_graphs_at_known_and_unknown_sizes) {
  for (uint64_t seed = 0; seed < few_seeds(); seed++) {
    char *text = random_graph(seed, 24);
    expect_reference(text, OPTIONS(.max_streams = 1 + seed % 4), 2);
    expect_open_reference(text, seed, NULL, 2);
    free(text);
  }
  cr_expect_gt(calls_of("aclmdlRIExecuteAsync"), 0);
  cr_expect_gt(calls_of("aclrtStreamWaitEvent"), 0);
}

Test(results, where_the_soc_cannot_capture) {
  cann_configure("soc=Ascend910A");
  for (uint64_t seed = 0; seed < few_seeds(); seed++) {
    char *text = random_graph(seed + 1000, 24);
    expect_reference(text, NULL, 2);
    free(text);
  }
  cr_expect_eq(calls_of("aclmdlRIExecuteAsync"), 0);
}

Test(results, of_control_flow_with_and_without_gears) {
  for (uint64_t seed = 0; seed < few_seeds(); seed++) {
    char *text = random_flow(seed);
    expect_unrolled(text, NULL);
    free(text);
  }
}

Test(results, of_random_graphs_over_several_devices) {
  for (uint64_t seed = 0; seed < few_seeds(); seed++) {
    char *text = random_graph(seed, 16);
    const Ged__V1__BuildOptions *options = OPTIONS(.devices = 2 + seed % 3, .cut = "n");
    expect_cut_or_refused(try_reference(text, options, 1));
    expect_cut_or_refused(try_open_reference(text, seed, options, 1));
    free(text);
  }
  cr_expect_gt(calls_of("HcclAllReduce"), 0);
  cr_expect_gt(calls_of("HcclAllGather"), 0);
  cr_expect_gt(calls_of("HcclSend"), 0);
}

/* Of its 10 steps, the first makes the comms of three groups, and the second is captured. */
Test(results, of_a_mesh_whose_groups_are_captured_together) {
  expect_mesh_plan_runs();
  cr_expect_eq(calls_of("HcclCommInitRootInfo"), 3 * 8);
  cr_expect_eq(calls_of("HcclAlltoAll"), 2 * 8);
}

Test(results, of_even_gathers_along_an_inner_axis) {
  expect_reference("%x = Input f32[2,3,6,5]\n%w = Weight f32[3,3,1,1]\n"
                   "%y = Conv %x %w strides=[1,1] dilations=[1,1] before=[0,0] after=[0,0] "
                   "groups=1\nOutput \"y\" %y",
                   OPTIONS(.devices = 3, .cut = "h"), 1);
  cr_expect(calls_of("HcclAllGather") > 0 && calls_of("HcclSend") == 0);
}

Test(results, of_halos) {
  static const char text[] =
      "%x = Input f32[2,3,11,4]\n%w = Weight f32[3,3,3,1]\n"
      "%y = Conv %x %w strides=[1,1] dilations=[1,1] before=[1,0] after=[1,0] groups=1\n"
      "%z = Conv %y %w strides=[2,1] dilations=[2,1] before=[2,0] after=[1,0] groups=1\nOutput "
      "\"z\" %z";
  for (uint32_t devices = 2; devices <= 4; devices++)
    expect_reference(text, OPTIONS(.devices = devices, .cut = "h"), 1);
  cr_expect_gt(calls_of("HcclRecv"), 0);
}

Test(results, of_sharded_and_pipelined_training) {
  char *text =
      train_step_text(&(train_step_t){.layers = 4, .width = 9, .batch = 12, ADAM, .clips = true});
  expect_same_training(text, OPTIONS(.devices = 3, .shard = "weight"));
  expect_same_training(
      text, OPTIONS(.devices = 4, .pipeline_stages = 2, .micro_batches = 3, .hcom_parallel = true));
  cr_expect_gt(calls_of("HcclReduceScatter"), 0);
  free(text);
}

Test(results, of_a_ring_of_virtual_stages) {
  train_step_t step = {.layers = 6, .width = 32, .batch = 448, ADAM, .clips = true};
  char *text = train_step_text(&step);
  Ged__V1__BuildOptions *options =
      OPTIONS(.soc_version = "Ascend910B3", .devices = 3, .pipeline_stages = 3, .virtual_stages = 2,
              .micro_batches = 7, .recompute = "none");
  expect_same_training(text, options);
  ged_plan_t *plan = compile_step(&step, options);
  options->memory_limit = ged_plan_message(plan)->deployment->classes[0]->memory_bytes * 3 / 4;
  options->swap = true;
  expect_same_training(text, options);
  ged_plan_release(plan);
  free(text);
}

Test(results, of_training_that_swaps) {
  train_step_t step = {.layers = 6, .width = 32, .batch = 64, ADAM};
  char *text = train_step_text(&step);
  ged_plan_t *roomy = compile_step(&step, OPTIONS(.enable_single_stream = true));
  Ged__V1__PlanSummary summary = ged_plan_summary(roomy);
  const Ged__V1__BuildOptions *options =
      OPTIONS(.swap = true, .memory_limit = summary.memory_bytes * 3 / 4);
  ged_plan_t *tight = compile_step(&step, options);
  cr_assert_gt(count_tasks(tight, "Transfer"), 0);
  expect_same_training(text, options);
  ged_plan_release(roomy);
  ged_plan_release(tight);
  free(text);
}

/* The last two run on the host's threads, and the variables move there and back. */
Test(results, of_one_set_of_variables_under_plans_for_any_target) {
  const Ged__V1__BuildOptions *all[] = {NULL,
                                        OPTIONS(.soc_version = "Ascend910B4"),
                                        OPTIONS(.devices = 2),
                                        OPTIONS(.placement = "host"),
                                        OPTIONS(.soc_version = "host", .devices = 2),
                                        NULL};
  job_t *wanted = job_on_host(descent_with_host_op, 3);
  ged_device_t *device = open_device("ascend");
  job_t *job = job_open(device, descent_with_host_op, NULL);
  cr_assert_gt(count_tasks(job->plan, "Transfer"), 0);
  for (size_t i = 0; i < GED_COUNT(all); i++) {
    ged_model_destroy(job->model);
    ged_plan_release(job->plan);
    job->model = NULL;
    job->plan = compile_text(descent_with_host_op, all[i]);
    ASSERT_OK(job_run(job, 3));
    expect_same_job(wanted, job);
  }
  job_close(job);
  ged_device_close(device);
  close_job_on_host(wanted);
}
