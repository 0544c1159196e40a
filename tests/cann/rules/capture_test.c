/* Rule 14: captured models. */
#include "tests/cann/rules/program.h"

static void *model;

static void begin(int mode) { OK(aclmdlRICaptureBegin(stream_a, mode)); }
static int end(void) { return aclmdlRICaptureEnd(stream_a, &model); }

PROGRAM(capture, stores_tasks_and_replays_them_in_order) {
  char *block = device_block(BLOCK), *in = pinned_block(1), *out = pinned_block(1);
  *out = 0;
  begin(CAPTURE_GLOBAL);
  OK(aclrtMemcpyAsync(block, 1, in, 1, HOST_TO_DEVICE, stream_a));
  order(stream_a, stream_b);
  OK(aclrtMemcpyAsync(out, 1, block, 1, DEVICE_TO_HOST, stream_b));
  order(stream_b, stream_a);
  OK(end());
  OK(aclrtSynchronizeDevice());
  cr_assert_eq(*out, 0);
  for (*in = 1; *in < 20; ++*in) {
    OK(aclmdlRIExecuteAsync(model, stream_b));
    OK(aclmdlRIExecuteAsync(model, stream_b));
    OK(aclrtSynchronizeStream(stream_b));
    cr_assert_eq(*out, *in);
  }
  cann_configure("fail=task:2");
  OK(aclmdlRIExecuteAsync(model, stream_a));
  cr_assert_eq(aclrtSynchronizeStream(stream_a), E_MODEL);
  OK(aclmdlRIDestroy(model));
  OK(aclrtFree(block));
}

PROGRAM(capture, freezes_arguments) {
  char *first = device_block(BLOCK), *second = device_block(BLOCK), value = 5;
  void *x = tensor_at(first, I8, ND, DIMS(1));
  OK(PLAN(InplaceFillScalar, x, aclCreateScalar(&value, I8)));
  OK(aclSetAclOpExecutorRepeatable(executor));
  begin(CAPTURE_GLOBAL);
  OK(LAUNCH(InplaceFillScalar, stream_a));
  OK(end());
  OK(aclSetOutputTensorAddr(executor, 0, x, second));
  OK(aclmdlRIExecuteAsync(model, stream_a));
  OK(aclrtSynchronizeStream(stream_a));
  cr_assert(first_byte(first) == 5 && first_byte(second) != 5);
}

PROGRAM(capture, finds_races_inside_a_model_and_between_replays) {
  char *block = device_block(BLOCK);
  begin(CAPTURE_GLOBAL);
  order(stream_a, stream_b);
  OK(fill(block, 1, stream_a));
  OK(fill(block, 2, stream_b));
  order(stream_b, stream_a);
  OK(end());
  OK(aclmdlRIExecuteAsync(model, stream_a));
  BREAKS(aclrtSynchronizeDevice(), 0, 5, "not ordered");
  OK(aclmdlRIExecuteAsync(model, stream_a));
  OK(aclmdlRIExecuteAsync(model, stream_b));
  BREAKS(aclrtSynchronizeDevice(), 0, 14, "two replays");
}

PROGRAM(capture, streams_lead_back_and_take_nothing_after) {
  begin(CAPTURE_GLOBAL);
  order(stream_a, stream_b);
  BREAKS(aclmdlRICaptureEnd(stream_b, &model), E_WRONG_STREAM, 14, "another stream");
  order(stream_b, stream_a);
  OK(fill(device_block(BLOCK), 1, stream_b));
  BREAKS(end(), E_NOT_JOINED, 14, "lead back");
  BREAKS(end(), E_NOT_CAPTURING, 14, "not capturing");
  BREAKS(aclmdlRICaptureBegin(NULL, 0), E_DEFAULT_STREAM, 14, "default stream");
}

PROGRAM(capture, what_it_bars_invalidates_it) {
  void *outside = new_event(true, EVENT_SYNC), *inside = new_event(true, EVENT_SYNC);
  char *block = device_block(BLOCK), pageable = 0;
  int status;
  OK(aclrtRecordEvent(outside, stream_b));
  begin(CAPTURE_RELAXED);
  OK(aclrtRecordEvent(inside, stream_a));
  BREAKS(aclrtStreamWaitEvent(stream_a, outside), E_UNCAPTURED_WORK, 14, "outside");
  OK(aclmdlRICaptureGetInfo(stream_a, &status, &model));
  cr_assert_eq(status, 2);
  BREAKS(aclrtSynchronizeStream(stream_a), E_STREAM_CAPTURING, 14, "capturing");
  BREAKS(aclrtSynchronizeDevice(), E_STREAM_CAPTURING, 14, "capturing");
  BREAKS(aclrtQueryEventStatus(inside, &status), E_EVENT_CAPTURED, 14, "in a capture");
  BREAKS(aclrtRecordEvent(new_event(false, EVENT_SYNC), stream_a), E_UNSUPPORTED, 14, "plain");
  BREAKS(aclrtMemcpyAsync(block, 1, &pageable, 1, HOST_TO_DEVICE, stream_a), E_COPY_WOULD_BLOCK, 14,
         "pinned");
  cr_assert_eq(end(), E_INVALIDATED);
  BREAKS(aclrtStreamWaitEvent(stream_b, inside), E_EVENT_CAPTURED, 14, "past capture");
}

static void *block_elsewhere(void *result) {
  OK(aclrtSetDevice(0));
  *(int *)result = aclrtMemset(device_block(1), 1, 0, 1);
  return NULL;
}

static void *end_elsewhere(void *unused) {
  OK(aclrtSetDevice(0));
  BREAKS(end(), E_WRONG_THREAD, 14, "another thread");
  return unused;
}

PROGRAM(capture, modes_bar_blocking_calls) {
  for (int mode = CAPTURE_GLOBAL; mode <= CAPTURE_RELAXED; mode++) {
    int other, own;
    begin(mode);
    on_thread(block_elsewhere, &other);
    block_elsewhere(&own);
    cr_assert_eq(other, mode == CAPTURE_GLOBAL ? E_CAPTURE_MODE : 0);
    cr_assert_eq(own, mode == CAPTURE_RELAXED ? 0 : E_CAPTURE_MODE);
    cr_assert_eq(broke(14, "bars"), mode != CAPTURE_RELAXED);
    if (mode != CAPTURE_RELAXED) on_thread(end_elsewhere, NULL);
    cr_assert_eq(end(), mode == CAPTURE_RELAXED ? 0 : E_INVALIDATED);
  }
}

PROGRAM(capture, what_a_model_uses_outlives_it) {
  char *block = device_block(BLOCK);
  void *event = new_event(true, EVENT_SYNC);
  begin(CAPTURE_GLOBAL);
  OK(fill(block, 1, stream_a));
  OK(aclrtRecordEvent(event, stream_a));
  OK(end());
  OK(aclmdlRIExecuteAsync(model, stream_a));
  BREAKS(aclmdlRIDestroy(model), E_PARAMETER, 14, "not waited");
  OK(aclrtSynchronizeStream(stream_a));
  BREAKS(aclrtFree(block), 0, 14, "memory must outlive");
  BREAKS(aclrtDestroyEvent(event), 0, 14, "event must outlive");
}

PROGRAM(capture, depends_on_the_soc) {
  cann_configure("soc=Ascend310P3");
  cr_assert_eq(aclmdlRICaptureBegin(stream_a, 0), E_UNSUPPORTED);
}

/* The default stream and the program's two leave one more. */
PROGRAM(capture, a_full_stream_continues_in_a_new_one_while_there_is_any) {
  cann_configure("soc=Ascend910_9391 tasks=30 streams=4");
  begin(CAPTURE_GLOBAL);
  int64_t stored = 0;
  for (;; stored++) {
    OK(PLAN(Relu, FLOATS(stored + 1), FLOATS(stored + 1)));
    int error = LAUNCH(Relu, stream_a);
    if (error == E_NO_STREAMS) break;
    OK(error);
  }
  cr_assert(stored >= 20 && stored < 60, "some operators cost several tasks");
  cr_assert_eq(end(), E_INVALIDATED);
}

PROGRAM(capture, leaves_out_a_fill_of_host_memory_which_acts_at_once) {
  char *byte = pinned_block(BLOCK);
  OK(fill(byte, 1, stream_a));
  cr_assert_eq(*byte, 1);
  begin(CAPTURE_GLOBAL);
  OK(fill(byte, 2, stream_a));
  OK(end());
  cr_assert_eq(*byte, 2);
  *byte = 3;
  OK(aclmdlRIExecuteAsync(model, stream_a));
  OK(aclrtSynchronizeStream(stream_a));
  cr_assert_eq(*byte, 3);
}
