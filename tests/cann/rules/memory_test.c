/* Rules 3 to 7: memory, late streams, races and events. */
#include <errno.h>
#include <unistd.h>

#include "tests/cann/rules/program.h"

PROGRAM(memory, the_host_cannot_read_it_and_it_starts_poisoned) {
  char *block = device_block(BLOCK);
  int ends[2];
  OK(pipe(ends));
  cr_assert(write(ends[1], block, 1) < 0 && errno == EFAULT);
  cr_assert_eq(first_byte(block), 0xFF);
  cr_assert_eq((uintptr_t)block % 128, 64);
}

PROGRAM(memory, a_copy_reads_pinned_memory_late_and_other_memory_at_once) {
  char *block = device_block(BLOCK), *pinned = pinned_block(1), pageable = 3;
  *pinned = 1;
  OK(aclrtMemcpyAsync(block, 1, pinned, 1, HOST_TO_DEVICE, stream_a));
  *pinned = 2;
  OK(aclrtSynchronizeStream(stream_a));
  cr_assert_eq(first_byte(block), 2);
  OK(aclrtMemcpyAsync(block, 1, &pageable, 1, HOST_TO_DEVICE, stream_a));
  cr_assert_eq(first_byte(block), 3);
}

PROGRAM(memory, streams_interleave_both_ways) {
  char *block = device_block(BLOCK);
  int winners = 0;
  for (int round = 0; round < 32; round++) {
    OK(fill(block, 1, stream_a));
    OK(fill(block, 2, stream_b));
    order(stream_b, stream_a);
    OK(aclrtSynchronizeStream(stream_a));
    winners |= first_byte(block);
    BROKE(5, "not ordered with the write");
  }
  cr_assert_eq(winners, 3);
}

PROGRAM(memory, events_and_syncs_order_accesses) {
  char *block = device_block(BLOCK);
  OK(fill(block, 1, stream_a));
  order(stream_a, stream_b);
  OK(fill(block, 2, stream_b));
  OK(aclrtSynchronizeStream(stream_b));
  OK(fill(block, 3, NULL));
  OK(aclrtSynchronizeStream(NULL));
  cr_assert_eq(first_byte(block), 3);
}

PROGRAM(memory, blocking_calls_wait_for_no_stream) {
  char *block = device_block(BLOCK);
  OK(fill(block, 1, stream_a));
  cr_assert_neq(first_byte(block), 1);
  OK(aclrtSynchronizeStream(stream_a));
  BROKE(5, "by aclrtMemcpy");
  OK(fill(block, 1, stream_a));
  OK(aclrtFree(block));
  BREAKS(aclrtSynchronizeStream(stream_a), E_CORE_FAULT, 5, "freed before it ran");
}

static void *column(char *block, int64_t offset) {
  return aclCreateTensor(DIMS(8), F32, (int64_t[]){2}, offset, ND, DIMS(16), block);
}

PROGRAM(memory, interleaved_slices_do_not_race) {
  char *block = device_block(BLOCK);
  RUN(Neg, stream_a, FLOATS(8), column(block, 0));
  RUN(Neg, stream_b, FLOATS(8), column(block, 1));
  OK(aclrtSynchronizeDevice());
  CLEAN();
  RUN(Neg, stream_a, FLOATS(8), column(block, 1));
  RUN(Neg, stream_b, column(block, 1), FLOATS(8));
  BREAKS(aclrtSynchronizeDevice(), 0, 5, "not ordered");
}

PROGRAM(memory, ranges_and_kinds) {
  char *block = device_block(BLOCK), *pinned = pinned_block(BLOCK), pageable[BLOCK];
  void *none;
  BREAKS(aclrtMalloc(&none, 0, 0), E_PARAMETER, 6, "size is 0");
  BREAKS(fill(block + 1, 0, stream_a), E_PARAMETER, 6, "overruns");
  BREAKS(fill(pageable, 0, stream_a), E_PARAMETER, 6, "no live allocation");
  BREAKS(aclrtMemcpy(block, 1, pinned, 2, 0), E_PARAMETER, 6, "do not fit");
  BREAKS(aclrtMemcpy(block, 9, block + 8, 9, 0), E_PARAMETER, 6, "overlap");
  BREAKS(aclrtMemcpyAsync(block, 1, pinned, 1, DEVICE_TO_HOST, stream_a), E_PARAMETER, 6, "kind");
  BREAKS(aclrtMemcpyAsync(pinned, 1, pageable, 1, 0, stream_a), E_UNSUPPORTED, 6, "on the host");
  OK(aclrtMemcpyAsync(NULL, 0, NULL, 0, 0, stream_a));
  OK(aclrtSetDevice(1));
  BREAKS(fill(block, 0, NULL), E_PARAMETER, 6, "on device 0");
}

PROGRAM(memory, tensors_are_aligned_and_inside_their_storage) {
  char *block = device_block(BLOCK);
  BREAKS(!tensor_at(block + 16, F32, ND, DIMS(4)), true, 6, "32-byte");
  BREAKS(!column(block, 2), true, 6, "outside its storage");
  OK(PLAN(Neg, tensor_at(pinned_block(BLOCK), F32, ND, DIMS(4)), FLOATS(4)));
  BREAKS(LAUNCH(Neg, stream_a), E_PARAMETER, 6, "not device memory");
}

PROGRAM(memory, the_arena_rule) {
  char *arena = device_block(BLOCK);
  void *first = tensor_at(arena, F32, ND, DIMS(16));
  OK(PLAN(Neg, FLOATS(16), tensor_at(arena + 192, F32, ND, DIMS(16))));
  BREAKS(LAUNCH(Neg, stream_a), E_PARAMETER, 6, "overruns its allocation");
  OK(PLAN(Neg, tensor_at(arena + 64, F32, ND, DIMS(16)), first));
  BREAKS(LAUNCH(Neg, stream_a), E_PARAMETER, 6, "another's padding");
  for (int is_950 = 0; is_950 < 2; is_950++) {
    OK(fill(arena, 0, stream_a));
    RUN(Neg, stream_a, FLOATS(16), first);
    OK(aclrtSynchronizeStream(stream_a));
    cr_assert(first_byte(arena + 95) == (is_950 ? 0 : 0xFF) && !first_byte(arena + 96));
    cann_configure("soc=Ascend950");
  }
}

PROGRAM(events, an_ex_wait_binds_to_the_record_before_it) {
  char *block = device_block(BLOCK);
  void *event = new_event(true, EVENT_SYNC);
  BREAKS(aclrtStreamWaitEvent(stream_b, event), 0, 7, "orders nothing");
  OK(aclrtRecordEvent(event, stream_a));
  OK(aclrtStreamWaitEvent(stream_b, event));
  OK(fill(block, 1, stream_a));
  OK(aclrtRecordEvent(event, stream_a));
  OK(fill(block, 2, stream_b));
  BREAKS(aclrtSynchronizeDevice(), 0, 5, "not ordered");
  BREAKS(aclrtResetEvent(event, stream_b), E_UNSUPPORTED, 7, "cannot be reset");
}

PROGRAM(events, a_plain_wait_stalls_until_a_record_and_needs_a_reset) {
  char *block = device_block(BLOCK);
  void *event = new_event(false, EVENT_SYNC);
  for (int round = 0; round < 2; round++) {
    OK(aclrtStreamWaitEvent(stream_b, event));
    OK(fill(block, 2, stream_b));
    cr_assert_eq(aclrtSynchronizeStreamWithTimeout(stream_b, 2), E_TIMEOUT);
    if (round) OK(aclrtResetEvent(event, stream_b));
    OK(fill(block, 1, stream_a));
    OK(aclrtRecordEvent(event, stream_a));
    OK(aclrtSynchronizeStream(stream_b));
    cr_assert_eq(first_byte(block), 2);
    if (round) break;
    BREAKS(aclrtRecordEvent(event, stream_a), E_PARAMETER, 7, "without a reset");
    BREAKS(aclrtResetEvent(event, stream_a), E_PARAMETER, 7, "waiting stream");
    OK(aclrtResetEvent(event, stream_b));
    OK(aclrtSynchronizeStream(stream_b));
  }
  OK(aclrtResetEvent(event, stream_b));
  OK(aclrtRecordEvent(event, stream_a));
  BREAKS(aclrtSynchronizeDevice(), 0, 7, "not ordered with its reset");
}

PROGRAM(events, a_reset_takes_one_waiter) {
  void *event = new_event(false, EVENT_SYNC);
  OK(aclrtStreamWaitEvent(stream_a, event));
  OK(aclrtStreamWaitEvent(stream_b, event));
  BREAKS(aclrtResetEvent(event, stream_b), E_PARAMETER, 7, "several waiters");
}

PROGRAM(events, flags_and_timing) {
  void *timed = new_event(true, EVENT_TIME_LINE), *untimed = new_event(true, EVENT_SYNC);
  void *other = new_event(true, EVENT_TIME_LINE);
  float ms;
  int status;
  OK(aclrtRecordEvent(timed, stream_a));
  OK(aclrtRecordEvent(other, stream_b));
  BREAKS(aclrtStreamWaitEvent(stream_b, timed), E_PARAMETER, 7, "SYNC");
  BREAKS(aclrtEventElapsedTime(&ms, timed, timed), E_PARAMETER, 7, "not waited");
  OK(aclrtQueryEventStatus(timed, &status));
  cr_assert_eq(status, 0);
  while (!status) OK(aclrtQueryEventStatus(timed, &status));
  OK(aclrtSynchronizeEvent(other));
  BREAKS(aclrtEventElapsedTime(&ms, timed, untimed), E_PARAMETER, 7, "TIME_LINE");
  BREAKS(aclrtEventElapsedTime(&ms, timed, other), E_PARAMETER, 7, "different streams");
  OK(aclrtRecordEvent(other, stream_a));
  OK(aclrtSynchronizeEvent(other));
  OK(aclrtEventElapsedTime(&ms, timed, other));
  cr_assert_gt(ms, 0);
}

PROGRAM(events, deadlock) {
  cann_configure("patience_ms=10");
  OK(aclrtStreamWaitEvent(stream_a, new_event(false, EVENT_SYNC)));
  BREAKS(aclrtSynchronizeStream(stream_a), E_TIMEOUT, 7, "deadlock");
}
