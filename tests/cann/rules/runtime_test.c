/* Rules 1, 2 and 8 to 10: libraries, lifetimes, limits, faults and host functions. */
#include <dlfcn.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cann/rules/program.h"

static bool exports(const char *library, const char *symbol) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", CANN_INSTALLS, library);
  void *handle = dlopen(path, RTLD_NOW);
  cr_assert(handle, "%s", dlerror());
  return dlsym(handle, symbol);
}

PROGRAM(runtime, each_library_has_its_own_symbols) {
  static const char *const cases[][3] = {
      {"current/lib64/libacl_rt.so", "aclmdlRICaptureBegin", "aclCreateTensor"},
      {"current/lib64/libnnopbase.so", "aclCreateTensor", "aclInit"},
      {"current/lib64/libopapi_math.so", "aclnnAdd", "aclnnMatmul"},
      {"current/lib64/libopapi_nn.so", "aclnnMatmulGetWorkspaceSize", "aclnnAdd"},
      {"current/lib64/libhccl.so", "HcclAllReduce", "HcclCommInitAll"},
      {"current/lib64/libhcomm.so", "HcclCommInitAll", "HcclAllReduce"},
      {"legacy/lib64/libascendcl.so", "aclInit", "aclnnAdd"},
      {"legacy/lib64/libopapi.so", "aclnnMatmul", "aclInit"},
      {"minimal/lib64/libacl_rt.so", "aclInit", "aclmdlRICaptureBegin"},
      {"minimal/lib64/libacl_rt.so", "aclrtMalloc", "aclrtLaunchHostFunc"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    cr_expect(exports(cases[i][0], cases[i][1]) && !exports(cases[i][0], cases[i][2]), "%zu", i);
}

PROGRAM(runtime, an_orderly_end_breaks_nothing) {
  cr_assert_eq(aclInit(NULL), E_INITIALISED_TWICE);
  OK(aclrtDestroyStream(stream_a));
  OK(aclrtDestroyStream(stream_b));
  OK(aclrtResetDevice(0));
  OK(aclFinalize());
  CLEAN();
  BREAKS(aclrtSetDevice(0), E_UNINITIALISED, 2, "aclInit");
}

static void *call_without_context(void *unused) {
  BREAKS(aclrtSynchronizeStream(stream_a), E_NO_CONTEXT, 2, "no context");
  return unused;
}

PROGRAM(runtime, contexts_are_per_thread_and_own_their_streams) {
  on_thread(call_without_context, NULL);
  void *context;
  OK(aclrtCreateContext(&context, 0));
  BREAKS(fill(device_block(BLOCK), 0, stream_a), E_OTHER_CONTEXT, 2, "another context");
  cr_assert_eq(aclrtSetDevice(8), E_DEVICE);
}

PROGRAM(runtime, stale_handles) {
  char *block = device_block(BLOCK);
  OK(aclrtDestroyStream(stream_a));
  BREAKS(fill(block, 0, stream_a), E_HANDLE, 2, "no live stream");
  BREAKS(aclrtDestroyEvent(stream_b), E_HANDLE, 2, "no live event");
  OK(aclrtFree(block));
  BREAKS(aclrtFree(block), E_PARAMETER, 2, "no live device memory");
  BREAKS(aclrtFree(NULL), E_PARAMETER, 2, "no live device memory");
}

PROGRAM(runtime, teardown_order_and_leaks) {
  void *context;
  OK(aclrtCreateContext(&context, 0));
  new_event(true, EVENT_SYNC);
  BREAKS(aclrtDestroyContext(context), E_PARAMETER, 2, "live event");
  BREAKS(aclrtResetDevice(0), E_PARAMETER, 2, "live context");
  pinned_block(1);
  BREAKS(aclFinalize(), 0, 2, "leaked: pinned memory x 1");
}

PROGRAM(runtime, visible_devices) {
  uint32_t count;
  setenv("ASCEND_RT_VISIBLE_DEVICES", "1,3", 1);
  OK(aclrtGetDeviceCount(&count));
  cr_assert_eq(count, 2);
  cr_assert_eq(aclrtSetDevice(2), E_DEVICE);
}

PROGRAM(runtime, limits_shrink) {
  cann_configure("streams=3 events=1 memory=1000");
  void *handle;
  cr_assert_eq(aclrtCreateStream(&handle), E_NO_STREAMS, "the default stream counts");
  new_event(true, 0);
  cr_assert_eq(aclrtCreateEventWithFlag(&handle, 0), E_NO_EVENTS);
  device_block(600);
  size_t available, total;
  OK(aclrtGetMemInfo(1, &available, &total));
  cr_assert(available == 400 && total == 1000);
  cr_assert_eq(aclrtMalloc(&handle, 401, 0), E_MEMORY);
}

PROGRAM(runtime, a_full_stream_blocks_until_tasks_have_run) {
  cann_configure("tasks=4");
  char *block = pinned_block(BLOCK), *source = device_block(BLOCK);
  OK(aclrtMemset(source, BLOCK, 7, BLOCK));
  for (int i = 0; i < 5; i++) {
    cr_assert_neq(*block, 7);
    OK(aclrtMemcpyAsync(block, 1, source, 1, DEVICE_TO_HOST, stream_a));
  }
  cr_assert_eq(*block, 7);
}

static void *expect_no_message(void *unused) {
  cr_assert_null(aclGetRecentErrMsg());
  return unused;
}

PROGRAM(runtime, a_fault_strikes_one_call_and_one_thread) {
  void *block;
  cann_configure("fail=aclrtMalloc:2");
  new_stream();
  device_block(1);
  cr_assert_eq(aclrtMalloc(&block, 1, 0), E_MEMORY);
  on_thread(expect_no_message, NULL);
  cr_assert(strstr(aclGetRecentErrMsg(), "aclrtMalloc: injected fault"));
  expect_no_message(NULL);
  cann_configure("fail=any:2");
  device_block(1);
  cr_assert_eq(aclrtSynchronizeStream(stream_a), E_CORE_FAULT);
  OK(aclrtSynchronizeStream(stream_a));
}

PROGRAM(runtime, a_stream_runs_on_after_a_failed_task) {
  char *first = device_block(BLOCK), *second = device_block(BLOCK);
  cann_configure("fail=task:1");
  OK(fill(first, 1, stream_a));
  OK(fill(second, 2, stream_a));
  cr_assert_eq(aclrtSynchronizeStream(stream_a), E_CORE_FAULT);
  cr_assert(first_byte(first) == 0xFF && first_byte(second) == 2);
  OK(aclrtSynchronizeStream(stream_a));
}

PROGRAM(runtime, stopping_on_failure_spreads_to_the_context) {
  char *first = device_block(BLOCK), *second = device_block(BLOCK);
  OK(aclrtSetStreamFailureMode(stream_a, 1));
  BREAKS(aclrtSetStreamFailureMode(stream_a, 1), E_PARAMETER, 2, "once");
  cann_configure("fail=task:1");
  OK(fill(first, 1, stream_a));
  OK(fill(second, 2, stream_a));
  cr_assert_eq(aclrtSynchronizeDevice(), E_CORE_FAULT);
  cr_assert_neq(first_byte(second), 2);
  cr_assert_eq(fill(second, 2, stream_b), E_CORE_FAULT);
}

static void call_the_runtime(void *result) { *(int *)result = aclrtSetDevice(0); }

PROGRAM(runtime, a_host_function_may_not_call_the_runtime) {
  int outcome = 0;
  OK(aclrtLaunchHostFunc(stream_a, call_the_runtime, &outcome));
  OK(aclrtSynchronizeStream(stream_a));
  BREAKS(outcome, E_UNSUPPORTED, 10, "host function");
}

static void post(void *semaphore) { sem_post(semaphore); }
static void await(void *semaphore) { sem_wait(semaphore); }

PROGRAM(runtime, a_host_function_needs_no_sync_and_holds_up_only_its_stream) {
  sem_t gate, done;
  sem_init(&gate, 0, 0);
  sem_init(&done, 0, 0);
  OK(aclrtLaunchHostFunc(stream_a, await, &gate));
  OK(aclrtLaunchHostFunc(stream_b, post, &done));
  sem_wait(&done);
  cr_assert_eq(aclrtSynchronizeStreamWithTimeout(stream_a, 5), E_TIMEOUT);
  sem_post(&gate);
  OK(aclrtSynchronizeDevice());
}
