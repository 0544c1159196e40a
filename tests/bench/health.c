/* bench_health ADDRESS: asks for the daemon's health about every 5 ms on one connection, until its
 * input ends, and prints each round trip in microseconds. It fails unless the answer is SERVING. */
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>

#include "core/base/clock.h"
#include "core/base/status.h"
#include "core/os/thread_priority.h"
#include "rpc/grpc_compat.h"

enum { PAUSE_MS = 5, DEADLINE_SECONDS = 60 };

static bool says_serving(grpc_byte_buffer *reply) {
  grpc_byte_buffer_reader reader;
  if (!reply || !grpc_byte_buffer_reader_init(&reader, reply)) return false;
  grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
  bool serving = grpc_slice_str_cmp(bytes, "\x08\x01") == 0;
  grpc_slice_unref(bytes);
  grpc_byte_buffer_reader_destroy(&reader);
  return serving;
}

static bool check(grpc_channel *channel, grpc_completion_queue *queue) {
  gpr_timespec deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                       gpr_time_from_seconds(DEADLINE_SECONDS, GPR_TIMESPAN));
  grpc_slice method = grpc_slice_from_static_string("/grpc.health.v1.Health/Check");
  grpc_call *call = grpc_channel_create_call(channel, NULL, 0, queue, method, NULL, deadline, NULL);
  grpc_slice nothing = grpc_empty_slice(), details;
  grpc_byte_buffer *request = grpc_raw_byte_buffer_create(&nothing, 1), *reply = NULL;
  grpc_metadata_array initial = {0}, trailing = {0};
  grpc_status_code code = GRPC_STATUS_UNKNOWN;
  grpc_op ops[] = {
      {GRPC_OP_SEND_INITIAL_METADATA},
      {GRPC_OP_SEND_MESSAGE, .data.send_message = {request}},
      {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
      {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&initial}},
      {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&reply}},
      {GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {&trailing, &code, &details}},
  };
  if (grpc_call_start_batch(call, ops, GED_COUNT(ops), call, NULL) != GRPC_CALL_OK) return false;
  grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
  bool serving = code == GRPC_STATUS_OK && says_serving(reply);
  grpc_slice_unref(details);
  grpc_metadata_array_destroy(&initial);
  grpc_metadata_array_destroy(&trailing);
  grpc_byte_buffer_destroy(request);
  grpc_byte_buffer_destroy(reply);
  grpc_call_unref(call);
  return serving;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  grpc_init();
  ged_raise_thread_priority(); /* It stands for a monitor on a machine of its own. */
  grpc_arg direct = {GRPC_ARG_INTEGER, GRPC_ARG_ENABLE_HTTP_PROXY, {.integer = 0}};
  grpc_channel *channel = grpc_channel_create(argv[1], grpc_insecure_credentials_create(),
                                              &(grpc_channel_args){1, &direct});
  grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
  bool serving = check(channel, queue); /* Which connects. */
  while (serving && poll(&(struct pollfd){0, POLLIN}, 1, PAUSE_MS) == 0) {
    int64_t started = ged_now_ns();
    serving = check(channel, queue);
    printf("%.1f\n", 1e-3 * (double)(ged_now_ns() - started));
  }
  return !serving;
}
