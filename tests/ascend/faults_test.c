/* Whatever fails gives an error, leaks nothing, and leaves the next run whole. */
#include <time.h>

#include "runtime/collective/communicator.h"
#include "tests/ascend/job.h"

TestSuite(faults, .init = use_double, .fini = check_double);

enum { STEPS = 2 };

static void arm(const char *what, int number) {
  char setting[64];
  snprintf(setting, sizeof setting, "fail=%s:%d", what, number);
  cann_configure(setting);
}

/* Whether the fault has struck, and in what. */
static bool disarm(char *name, size_t size) {
  json_t *report = cann_report();
  const char *struck = json_string_value(json_array_get(json_object_get(report, "injected"), 0));
  snprintf(name, size, "%s", struck ? struck : "");
  json_decref(report);
  cann_configure("fail=nothing");
  return *name;
}

/* A call that gives something back has no one to fail, and others have a way round. */
static bool may_go_unreported(const char *call) {
  return strstr(call, "Destroy") || strstr(call, "Free") || strstr(call, "Repeatable") ||
         strcmp(call, "aclrtSetCurrentContext") == 0;
}

static void expect_each_fault_survived(const char *text, const Ged__V1__BuildOptions *options,
                                       const char *what, int stride) {
  job_t *wanted = job_on_host(text, STEPS);
  ged_device_t *device = open_device("ascend");
  int count = 0;
  for (bool struck = true; struck; count++) {
    job_t *job = job_open(device, text, options);
    char call[64];
    arm(what, 1 + count * stride);
    ged_status_t status = job_run(job, STEPS);
    struck = disarm(call, sizeof call);
    cr_assert(status || !struck || may_go_unreported(call), "a fault in %s went unreported", call);
    cr_assert(!status || struck, "%s", ged_status_message(status));
    if (!status || job->ended < STEPS) expect_same_job(wanted, job);
    ged_status_free(status);
    ASSERT_OK(job_run(job, STEPS));
    expect_same_job(wanted, job);
    job_close(job);
  }
  cr_expect_gt(count, 10);
  ged_device_close(device);
  close_job_on_host(wanted);
}

Test(faults, in_each_call_of_a_captured_loop) {
  expect_each_fault_survived(descent, NULL, "any", 1);
}

Test(faults, in_each_call_beside_the_host_engine) {
  expect_each_fault_survived(descent_with_host_op, NULL, "any", 1);
}

Test(faults, in_each_call_of_two_devices) {
  expect_each_fault_survived(descent, OPTIONS(.devices = 2), "any", 1);
}

Test(faults, in_each_task) {
  expect_each_fault_survived(descent, NULL, "task", 1);
  expect_each_fault_survived(descent, OPTIONS(.devices = 2), "task", 1);
}

Test(faults, in_the_tasks_and_sends_of_a_pipeline) {
  const Ged__V1__BuildOptions *options =
      OPTIONS(.devices = 4, .pipeline_stages = 2, .micro_batches = 2);
  expect_each_fault_survived(descent, options, "task", 7);
  expect_each_fault_survived(descent, options, "any", 41);
}

Test(faults, in_the_tasks_and_calls_of_several_groups) {
  const Ged__V1__BuildOptions *options = OPTIONS(.devices = 4, .tensor_parallel = 2);
  expect_each_fault_survived(descent, options, "task", 7);
  expect_each_fault_survived(descent, options, "any", 37);
}

Test(faults, in_each_call_of_the_start) {
  char call[64];
  for (int number = 1;; number++) {
    ged_device_t *device;
    arm("any", number);
    ged_status_t status = ged_device_open(&(ged_device_options_t){"ascend", 1}, &device);
    bool struck = disarm(call, sizeof call);
    if (struck) EXPECT_ERROR(status, call);
    ged_device_close(device);
    check_double();
    if (!struck) break;
  }
}

/* A chain has one kernel running at a time, so the culprit is known exactly. */
Test(faults, a_task_of_a_replay_is_traced_to_its_node) {
  ged_plan_t *plan = compile_text(
      "%x = Input f32[4,4]\n%first = Softmax %x axis=1\n%second = Softmax %first axis=0\n"
      "%third = Softmax %second axis=1\nOutput \"y\" %third",
      NULL);
  rig_t rig = rig_load(plan, 1, NULL);
  float x[16] = {0}, y[16];
  static const char *const nodes[] = {"first", "second", "third"};
  size_t named = 0;
  char call[64], words[64];
  for (int number = 1;; number++) {
    /* This run captures the program and leaves all its marks, which the replay must clear. */
    ASSERT_OK(ged_model_run(rig.model, rig.context, (const void *[]){x}, (void *[]){y}, NULL));
    arm("task", number);
    ged_status_t status =
        ged_model_run(rig.model, rig.context, (const void *[]){x}, (void *[]){y}, NULL);
    if (!disarm(call, sizeof call)) break;
    cr_assert(strstr(ged_status_message(status), "injected fault"), "%s",
              ged_status_message(status));
    if (strstr(call, "Softmax")) {
      snprintf(words, sizeof words, "node \"%s\" (Softmax): aclrtSynchronizeStream",
               nodes[named++]);
      cr_expect(strstr(ged_status_message(status), words), "%s", ged_status_message(status));
    }
    ged_status_free(status);
  }
  cr_expect_eq(named, GED_COUNT(nodes));
  rig_close(&rig);
  ged_plan_release(plan);
}

/* Many steps are queued before one wait. */
Test(faults, a_step_that_did_not_finish_is_not_reported) {
  static const char text[] = "%x = GetNext \"data\" f32[8]\n%y = Tanh %x\n"
                             "%loss = ReduceSum %y axes=[0]\nOutput \"loss\" %loss";
  enum { MANY_STEPS = 40 };
  job_t *wanted = job_on_host(text, MANY_STEPS);
  ged_device_t *device = open_device("ascend");
  job_t *job = job_open(device, text, NULL);
  ASSERT_OK(job_run(job, 1));
  for (int task = 1; task < 100; task += 7) {
    arm("task", task);
    EXPECT_ERROR(job_run(job, MANY_STEPS), "injected fault");
    cr_assert_leq(job->ended, (uint64_t)task / 4);
    expect_same_job(wanted, job);
  }
  cr_expect_gt(job->ended, 0);
  job_close(job);
  ged_device_close(device);
  close_job_on_host(wanted);
}

static bool feed_a_stray_index_third(void *data, const void **feeds) {
  static const int64_t indices[] = {0, 1, 7, 1};
  feeds[0] = &indices[(*(size_t *)data)++];
  return true;
}

Test(faults, a_queued_step_with_a_stray_index_gives_no_result) {
  ged_plan_t *plan = compile_text("%i = GetNext \"data\" i64[1]\n%t = Const f32[2] [1,2]\n%embed = "
                                  "Gather %t %i axis=0\nOutput \"y\" %embed",
                                  NULL);
  rig_t rig = rig_load(plan, 1, NULL);
  float y;
  size_t fed = 0;
  uint64_t steps;
  ged_loop_t loop = {NULL, (void *[]){&y}, .iterations = 4, .before_step = feed_a_stray_index_third,
                     .data = &fed};
  EXPECT_ERROR(ged_model_loop(rig.model, rig.context, &loop, &steps), "node \"embed\"");
  cr_expect_leq(steps, 2);
  fed = 0;
  loop.iterations = 2;
  ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &steps));
  cr_expect_eq(y, 2);
  rig_close(&rig);
  ged_plan_release(plan);
}

static void expect_shortage(const char *limit, const char *words) {
  ged_device_t *device = open_device("ascend");
  job_t *job = job_open(device, descent_with_host_op, NULL);
  cann_configure(limit);
  EXPECT_ERROR(job_run(job, 1), words);
  cann_configure("soc=Ascend910B3");
  ASSERT_OK(job_run(job, 1));
  job_close(job);
  ged_device_close(device);
}

/* Three contexts have a default stream each. */
Test(faults, a_shortage_gives_what_was_needed_and_what_there_was) {
  expect_shortage("streams=4", " streams, and device 0 had 1 to give");
  expect_shortage("events=1", " events, and device 0 had 1 to give");
  expect_shortage("memory=200", " bytes, and device 0 has ");
}

Test(faults, too_few_devices_and_bad_lists_are_refused) {
  static const char *const lists[][2] = {{"8", "there is no device 8: CANN finds 8"},
                                         {"1,1", "listed twice"},
                                         {"0,", "commas"},
                                         {"-1", "commas"},
                                         {"0 1", "commas"}};
  ged_device_t *device;
  for (size_t i = 0; i < GED_COUNT(lists); i++)
    EXPECT_ERROR(
        ged_device_open(&(ged_device_options_t){"ascend", .device_ids = lists[i][0]}, &device),
        lists[i][1]);
  ASSERT_OK(ged_device_open(&(ged_device_options_t){"ascend", .device_ids = " 5, 3"}, &device));
  job_t *two = job_open(device, descent, OPTIONS(.devices = 2)),
        *three = job_open(device, descent, OPTIONS(.devices = 3));
  ASSERT_OK(job_run(two, 1));
  EXPECT_ERROR(job_run(three, 1),
               "3 ranks need a device each, and there are 2 (ascend: Ascend910B3, devices 5,3");
  job_close(two);
  job_close(three);
  ged_device_close(device);
}

/* How many of the two failed. The second starts `delay_ms` late. If one cannot load, both fail. */
static int run_group(ged_communicator_t *communicator, job_t *const *jobs, long delay_ms) {
  ged_group_loop_t ranks[2];
  jobs[1]->delay_ms = delay_ms;
  for (size_t i = 0; i < 2; i++) {
    ged_status_t status = job_prepare(jobs[i], STEPS);
    ranks[i] = (ged_group_loop_t){jobs[i]->model, &jobs[i]->loop};
    if (!status) continue;
    ged_status_free(status);
    return 2;
  }
  ged_models_loop(communicator, ranks, 2);
  ged_communicator_reset(communicator);
  int failed = 0;
  for (size_t i = 0; i < 2; i++) {
    cr_expect_eq(ranks[i].steps, jobs[i]->ended);
    failed += ranks[i].status != GED_OK;
    ged_status_free(ranks[i].status);
  }
  return failed;
}

/* The first rank waits for the second, while its device has work for many polls. */
Test(faults, a_waiting_rank_makes_cann_log_no_timeout) {
  ged_device_t *device = open_device("ascend");
  ged_communicator_t *communicator = ged_communicator_create(device, 1, 2);
  job_t *jobs[2];
  for (uint32_t rank = 0; rank < 2; rank++) {
    jobs[rank] = job_open(device,
                          "%x = GetNext \"data\" f32[512,1]\n%t = Transpose %x perm=[1,0]\n"
                          "%a = Mul %x %t\n%b = Softmax %a axis=0\n%c = Softmax %b axis=1\n"
                          "%s = ReduceSum %c axes=[0,1]\n%g = AllReduce %s\nOutput \"loss\" %g",
                          NULL);
    jobs[rank]->rank = rank;
  }
  for (int round = 0; round < 2; round++) cr_assert_eq(run_group(communicator, jobs, 100), 0);
  json_t *report = cann_report();
  cr_expect_eq(json_integer_value(json_object_get(report, "timeouts")), 0);
  json_decref(report);
  ged_communicator_destroy(communicator);
  for (size_t rank = 0; rank < 2; rank++) job_close(jobs[rank]);
  ged_device_close(device);
}

#define SUMMING(sum)                                                                               \
  "%x = GetNext \"data\" f32[8]\n%w = Variable f32[8]\n%y = Mul %x %w\n%g = " sum "\n"             \
  "%w2 = Sub %w %g\nAssign %w %w2\n%loss = ReduceSum %g axes=[0]\nOutput \"loss\" %loss"

/* Both get the same batches, so their sum is twice one's. */
Test(faults, in_each_call_and_task_of_a_group) {
  job_t *wanted = job_on_host(SUMMING("Add %y %y"), STEPS), *jobs[2];
  ged_device_t *device = open_device("ascend");
  ged_communicator_t *communicator = ged_communicator_create(device, 1, 2);
  for (uint32_t rank = 0; rank < 2; rank++) {
    jobs[rank] = job_open(device, SUMMING("AllReduce %y"), NULL);
    jobs[rank]->rank = rank;
  }
  static const char *const kinds[] = {"HcclAllReduce", "task", "any"};
  char call[64];
  arm("HcclCommInitRootInfo", 2);
  cr_expect_eq(run_group(communicator, jobs, 0), 2);
  for (size_t kind = 0; kind < GED_COUNT(kinds); kind++) {
    for (int number = 1;; number++) {
      arm(kinds[kind], number);
      int failed = run_group(communicator, jobs, 0);
      if (!disarm(call, sizeof call)) break;
      cr_assert(failed || may_go_unreported(call), "a fault in %s went unreported", call);
      cr_assert_eq(run_group(communicator, jobs, 0), 0, "after a fault in %s", call);
      for (size_t rank = 0; rank < 2; rank++) expect_same_job(wanted, jobs[rank]);
    }
  }
  ged_communicator_destroy(communicator);
  for (size_t rank = 0; rank < 2; rank++) job_close(jobs[rank]);
  ged_device_close(device);
  close_job_on_host(wanted);
}
