/* Rule 15: collectives, on two devices. */
#include <pthread.h>
#include <string.h>

#include "tests/cann/rules/program.h"

enum { INT32 = 2, UINT8 = 7, INT16 = 1 };

static void *comms[2], *streams[2];
static char *in[2], *out[2];

static void as(int rank) { OK(aclrtSetDevice(rank)); }

static void equip(void) {
  for (int rank = 0; rank < 2; rank++) {
    as(rank);
    streams[rank] = new_stream();
    in[rank] = device_block(BLOCK);
    out[rank] = device_block(BLOCK);
    OK(aclrtMemcpy(in[rank], BLOCK, (int32_t[]){1 + rank, 10 + 10 * rank}, 8, HOST_TO_DEVICE));
  }
}

static void connect(void) {
  OK(HcclCommInitAll(2, (int32_t[]){0, 1}, comms));
  equip();
}

static int reduce(int rank, uint64_t count, int type, int op) {
  as(rank);
  return HcclAllReduce(in[rank], out[rank], count, type, op, comms[rank], streams[rank]);
}

static int finish(int rank) {
  as(rank);
  return aclrtSynchronizeStream(streams[rank]);
}

static HcclRootInfo root;

static void *join(void *comm) {
  int rank = comm != comms;
  as(rank);
  OK(HcclCommInitRootInfo(2, &root, rank, comm));
  return NULL;
}

PROGRAM(collectives, give_real_results) {
  pthread_t other;
  OK(HcclGetRootInfo(&root));
  pthread_create(&other, NULL, join, &comms[1]);
  join(&comms[0]);
  pthread_join(other, NULL);
  equip();
  for (int r = 0; r < 2; r++) {
    OK(reduce(r, 2, INT32, HCCL_SUM));
    OK(HcclAllGather(in[r], out[r] + 8, 1, INT32, comms[r], streams[r]));
    OK(HcclReduceScatter(in[r], out[r] + 16, 1, INT32, HCCL_MAX, comms[r], streams[r]));
    OK(HcclBroadcast(r ? in[r] : out[r] + 20, 1, INT32, 1, comms[r], streams[r]));
    OK(HcclAlltoAll(in[r], 1, INT32, out[r] + 24, 1, INT32, comms[r], streams[r]));
  }
  const int32_t expected[2][8] = {{3, 30, 1, 2, 2, 2, 1, 2}, {3, 30, 1, 2, 20, -1, 10, 20}};
  for (int r = 0; r < 2; r++) {
    int32_t actual[8];
    OK(finish(r));
    OK(aclrtMemcpy(actual, sizeof actual, out[r], sizeof actual, DEVICE_TO_HOST));
    cr_assert_arr_eq(actual, expected[r], sizeof actual);
  }
}

PROGRAM(collectives, all_ranks_join_with_the_whole_root) {
  cann_configure("patience_ms=10");
  OK(HcclGetRootInfo(&root));
  BREAKS(HcclCommInitRootInfo(2, &root, 0, comms), HCCL_TIMEOUT, 15, "did not all join");
  memset(root.bytes + 4096, 0, 12);
  BREAKS(HcclCommInitRootInfo(1, &root, 0, comms), HCCL_PARAMETER, 15, "not whole");
}

PROGRAM(collectives, ranks_agree_on_arguments) {
  connect();
  BREAKS(reduce(0, 1, UINT8, HCCL_SUM), HCCL_UNSUPPORTED, 15, "does not take");
  BREAKS(reduce(0, 1, INT16, HCCL_PRODUCT), HCCL_UNSUPPORTED, 15, "does not take");
  BREAKS(reduce(0, BLOCK, INT32, HCCL_SUM), HCCL_PARAMETER, 6, "overruns");
  for (int i = 0; i < 3; i++) {
    OK(reduce(0, 1, INT32, HCCL_SUM));
    BREAKS(reduce(1, 1 + (i == 0), INT32 + (i == 1), i == 2), HCCL_PARAMETER, 15, "AllReduce of 1");
  }
}

PROGRAM(collectives, an_all_to_all_receives_what_it_sends_into_other_memory) {
  connect();
  void *comm = comms[1], *on = streams[1];
  BREAKS(HcclAlltoAll(in[1], 1, INT32, out[1], 2, INT32, comm, on), HCCL_PARAMETER, 15, "count");
  BREAKS(HcclAlltoAll(in[1], 1, INT32, out[1], 1, INT16, comm, on), HCCL_PARAMETER, 15, "type");
  BREAKS(HcclAlltoAll(in[1], 1, INT32, in[1] + 4, 1, INT32, comm, on), HCCL_PARAMETER, 15,
         "overlap");
  BREAKS(HcclAlltoAll(in[1], 1, INT32, out[1] + BLOCK - 4, 1, INT32, comm, on), HCCL_PARAMETER, 6,
         "overruns");
}

PROGRAM(collectives, the_order_holds_across_communicators) {
  connect();
  OK(reduce(0, 1, INT32, HCCL_SUM));
  OK(HcclCommInitAll(2, (int32_t[]){0, 1}, comms));
  BREAKS(reduce(1, 1, INT32, HCCL_SUM), HCCL_PARAMETER, 15, "another communicator");
}

PROGRAM(collectives, a_communicator_keeps_to_one_context_and_one_operation) {
  connect();
  for (int rank = 0; rank < 2; rank++) OK(reduce(rank, 1, INT32, HCCL_SUM));
  OK(finish(0));
  as(1);
  streams[1] = new_stream();
  out[1] = device_block(BLOCK);
  for (int rank = 0; rank < 2; rank++) OK(reduce(rank, 1, INT32, HCCL_SUM));
  BREAKS(finish(1), 0, 15, "overlap");
  void *context;
  OK(aclrtCreateContext(&context, 1));
  BREAKS(HcclSend(in[1], 1, INT32, 0, comms[1], NULL), HCCL_PARAMETER, 15, "another context");
}

PROGRAM(collectives, a_send_waits_for_its_receive) {
  connect();
  OK(HcclSend(in[1], 1, INT32, 0, comms[1], streams[1]));
  cr_assert_eq(aclrtSynchronizeStreamWithTimeout(streams[1], 5), E_TIMEOUT);
  as(0);
  OK(HcclRecv(out[0], 1, INT32, 1, comms[0], streams[0]));
  OK(finish(0));
  cr_assert_eq(first_byte(out[0]), 2);
  OK(HcclSend(in[0], 1, INT32, 1, comms[0], streams[0]));
  as(1);
  BREAKS(HcclSend(in[1], 1, INT32, 0, comms[1], streams[1]), HCCL_PARAMETER, 15, "issued Send");
  cann_configure("patience_ms=10");
  BREAKS(finish(0), E_TIMEOUT, 15, "deadlock");
}

PROGRAM(collectives, a_rank_that_leaves_fails_the_others) {
  connect();
  OK(reduce(0, 1, INT32, HCCL_SUM));
  OK(HcclCommDestroy(comms[1]));
  cr_assert_eq(finish(0), E_TIMEOUT);
}

PROGRAM(collectives, ranks_replay_the_same_capture) {
  void *models[2][2];
  connect();
  for (int i = 0; i < 4; i++) {
    as(i % 2);
    OK(aclmdlRICaptureBegin(streams[i % 2], CAPTURE_GLOBAL));
    OK(reduce(i % 2, 1, INT32, HCCL_SUM));
    OK(aclmdlRICaptureEnd(streams[i % 2], &models[i % 2][i / 2]));
  }
  for (int differ = 0; differ < 2; differ++) {
    for (int rank = 0; rank < 2; rank++) {
      as(rank);
      OK(aclmdlRIExecuteAsync(models[rank][rank && differ], streams[rank]));
    }
    cann_configure("patience_ms=10");
    cr_assert_eq(finish(0), differ ? E_MODEL : 0);
    cr_assert_eq(broke(15, "deadlock"), differ);
  }
}

static _Atomic bool collided;

static void *call_until_refused(void *comm) {
  as(0);
  void *stream = new_stream(), *buffer = device_block(BLOCK);
  while (!collided)
    if (HcclBroadcast(buffer, 1, INT32, 0, comm, stream)) collided = true;
  return NULL;
}

PROGRAM(collectives, a_device_takes_one_call_at_a_time) {
  pthread_t other;
  for (int i = 0; i < 2; i++) OK(HcclCommInitAll(1, (int32_t[]){0}, &comms[i]));
  pthread_create(&other, NULL, call_until_refused, comms[1]);
  call_until_refused(comms[0]);
  pthread_join(other, NULL);
  BROKE(15, "two calls at once");
}
