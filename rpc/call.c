#include <assert.h>
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>

#include "core/base/alloc.h"
#include "core/base/wire.h"
#include "rpc/admission.h"
#include "rpc/transport.h"

enum {
  LOOP_BYTES = 16 << 10,   /* Work on this little costs less than handing it to a worker. */
  MAX_STATUS_BYTES = 7000, /* Clients refuse 8 KiB of trailers. */
};

typedef struct outgoing {
  grpc_byte_buffer *bytes;
  STAILQ_ENTRY(outgoing) link;
} outgoing_t;

typedef struct {
  ged_rpc_t rpc;
  ged_server_t *server;
  grpc_call *handle;
  ged_timing_t timing;
  int pending; /* Operations and jobs that have yet to come back. The last frees the call. */

  ged_tag_t close_tag;
  int cancelled;      /* gRPC writes it. */
  atomic_bool closed; /* A worker reads it too. */

  ged_tag_t read_tag;
  grpc_byte_buffer *received;
  ged_arena_t message_arena;
  void *message;

  ged_tag_t write_tag;
  STAILQ_HEAD(, outgoing) queue;
  grpc_byte_buffer *leaving;
  bool writing, metadata_sent, finishing, status_sent, turned_away;
  ged_status_t status;
  grpc_slice details;
  grpc_metadata trailer;

  ged_job_t job;
  ged_handler_t *work, *then;
  ged_status_t work_status;
} call_t;

static bool is_over(const call_t *call) { return call->closed || call->finishing; }

static void start_batch(call_t *call, const grpc_op *ops, size_t count, ged_tag_t *tag) {
  call->pending++;
  grpc_call_error error = grpc_call_start_batch(call->handle, ops, count, tag, NULL);
  assert(error == GRPC_CALL_OK);
  (void)error;
}

static grpc_byte_buffer *dequeue(call_t *call) {
  outgoing_t *first = STAILQ_FIRST(&call->queue);
  STAILQ_REMOVE_HEAD(&call->queue, link);
  grpc_byte_buffer *bytes = first->bytes;
  free(first);
  return bytes;
}

/* Notes that something pending has come back. */
static void settle(call_t *call) {
  if (--call->pending) return;
  ged_rpc_t *rpc = &call->rpc;
  if (!call->finishing)
    ged_call_stats_end(&call->timing, GED_CANCELLED, "the client has left", rpc->identity);
  if (rpc->method && rpc->method->on_close) rpc->method->on_close(rpc);
  while (!STAILQ_EMPTY(&call->queue)) grpc_byte_buffer_destroy(dequeue(call));
  grpc_byte_buffer_destroy(call->received);
  if (call->status_sent) grpc_slice_unref(call->details);
  grpc_call_unref(call->handle);
  ged_status_free(call->status);
  ged_arena_clear(&call->message_arena);
  ged_arena_clear(&rpc->arena);
  ged_rpc_release_admission(rpc);
  ged_server_forget(call->server, rpc);
  free(call);
}

ged_rpc_t *ged_rpc_retain(ged_rpc_t *rpc) {
  ((call_t *)rpc)->pending++;
  return rpc;
}

void ged_rpc_release(ged_rpc_t *rpc) { settle((call_t *)rpc); }

/* As much of a message as fits in trailers, where every byte but printable ASCII takes three. */
static grpc_slice status_details(const char *message) {
  size_t length = 0;
  for (size_t cost = 0; message[length] && cost < MAX_STATUS_BYTES; length++)
    cost += message[length] >= ' ' && message[length] <= '~' && message[length] != '%' ? 1 : 3;
  if (!message[length]) return grpc_slice_from_copied_buffer(message, length);
  while ((message[length] & 0xc0) == 0x80) length--;
  char cut[MAX_STATUS_BYTES + sizeof "..."];
  snprintf(cut, sizeof cut, "%.*s...", (int)length, message);
  return grpc_slice_from_copied_string(cut);
}

/* gRPC gives two of the daemon's codes to a broken connection too. A trailer tells them apart, and
 * says whether the call can be made again without harm. Returns the number of trailers. */
static size_t set_trailer(call_t *call) {
  ged_code_t code = ged_status_code(call->status);
  if (code != GED_UNAVAILABLE && code != GED_CANCELLED) return 0;
  call->trailer =
      (grpc_metadata){grpc_slice_from_static_string("ged-started"),
                      grpc_slice_from_static_string(call->turned_away ? "false" : "true")};
  return 1;
}

/* Starts the next write, with the status too if nothing comes after. */
static void flush(call_t *call) {
  if (call->writing || call->closed || call->status_sent) return;
  if (STAILQ_EMPTY(&call->queue) && !call->finishing) return;
  grpc_op ops[3];
  size_t count = 0;
  if (!call->metadata_sent) ops[count++] = (grpc_op){GRPC_OP_SEND_INITIAL_METADATA};
  if (!STAILQ_EMPTY(&call->queue)) {
    call->leaving = dequeue(call);
    ops[count++] = (grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message = {call->leaving}};
  }
  if (STAILQ_EMPTY(&call->queue) && call->finishing) {
    call->details = status_details(call->status ? ged_status_message(call->status) : "");
    call->status_sent = true;
    ops[count++] = (grpc_op){
        GRPC_OP_SEND_STATUS_FROM_SERVER,
        .data.send_status_from_server = {set_trailer(call), &call->trailer,
                                         .status = (grpc_status_code)ged_status_code(call->status),
                                         .status_details = &call->details}};
  }
  call->metadata_sent = call->writing = true;
  start_batch(call, ops, count, &call->write_tag);
}

static void write_ended(void *data) {
  call_t *call = data;
  grpc_byte_buffer_destroy(call->leaving);
  call->leaving = NULL;
  call->writing = false;
  if (!call->write_tag.succeeded) call->closed = true;
  flush(call);
  if (!is_over(call) && !call->writing && call->rpc.method->on_sent)
    ged_rpc_fail(&call->rpc, call->rpc.method->on_sent(&call->rpc));
  settle(call);
}

static void enqueue(call_t *call, const ProtobufCMessage *message) {
  if (is_over(call)) return;
  grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
  protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
  outgoing_t *outgoing = GED_CALLOC(outgoing_t);
  outgoing->bytes = grpc_raw_byte_buffer_create(&slice, 1);
  grpc_slice_unref(slice);
  STAILQ_INSERT_TAIL(&call->queue, outgoing, link);
}

void ged_rpc_send(ged_rpc_t *rpc, const ProtobufCMessage *message) {
  enqueue((call_t *)rpc, message);
  flush((call_t *)rpc);
}

bool ged_rpc_all_sent(const ged_rpc_t *rpc) { return !((const call_t *)rpc)->writing; }

bool ged_rpc_is_over(const ged_rpc_t *rpc) { return is_over((const call_t *)rpc); }

void ged_rpc_finish(ged_rpc_t *rpc, ged_status_t status) {
  call_t *call = (call_t *)rpc;
  if (is_over(call)) {
    ged_status_free(status);
    return;
  }
  ged_rpc_leave_queue(rpc);
  rpc->service->stats.limit_refusals += rpc->graph_limits.exceeded;
  call->finishing = true;
  call->status = status;
  ged_call_stats_end(&call->timing, ged_status_code(status), ged_status_message(status),
                     rpc->identity);
  flush(call);
}

void ged_rpc_reject(ged_rpc_t *rpc, ged_status_t status) {
  ((call_t *)rpc)->turned_away = true;
  ged_rpc_finish(rpc, status);
}

void ged_rpc_fail(ged_rpc_t *rpc, ged_status_t status) {
  if (status) ged_rpc_finish(rpc, status);
}

ged_status_t ged_rpc_reply(ged_rpc_t *rpc, const ProtobufCMessage *message) {
  enqueue((call_t *)rpc, message);
  ged_rpc_finish(rpc, GED_OK);
  return GED_OK;
}

static bool offloaded_work(void *data, ged_context_t *context) {
  (void)context;
  call_t *call = data;
  call->work_status = call->closed ? GED_OK : call->work(&call->rpc);
  return false;
}

static void offload_ended(void *data) {
  call_t *call = data;
  ged_rpc_fail(&call->rpc, call->work_status);
  if (!is_over(call)) ged_rpc_fail(&call->rpc, call->then(&call->rpc));
  settle(call);
}

ged_status_t ged_rpc_offload(ged_rpc_t *rpc, size_t bytes, ged_handler_t *work,
                             ged_handler_t *then) {
  call_t *call = (call_t *)rpc;
  if (is_over(call)) return GED_OK;
  if (bytes <= LOOP_BYTES) {
    GED_TRY(work(rpc));
    return then(rpc);
  }
  call->work = work;
  call->then = then;
  call->job =
      (ged_job_t){offloaded_work,
                  {offload_ended, call},
                  .is_compile = bytes == SIZE_MAX,
                  .job_queue = rpc->quota ? &rpc->quota->job_queue : &rpc->account->job_queue};
  call->pending++;
  rpc->service->dispatcher->submit(rpc->service->dispatcher, &call->job);
  return GED_OK;
}

static ged_status_t parse_message(ged_rpc_t *rpc) {
  call_t *call = (call_t *)rpc;
  ged_arena_clear(&call->message_arena);
  /* Small requests must get through a full budget, since they are what frees memory. */
  bool is_small = grpc_byte_buffer_length(call->received) <= LOOP_BYTES;
  call->message_arena.budget = is_small ? NULL : rpc->service->budget;
  grpc_byte_buffer_reader reader;
  if (!grpc_byte_buffer_reader_init(&reader, call->received))
    return ged_invalid("the request cannot be read");
  grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
  grpc_byte_buffer_reader_destroy(&reader);
  grpc_byte_buffer_destroy(call->received);
  call->received = NULL;
  ged_status_t status = ged_wire_unpack_within(
      rpc->method->request, GRPC_SLICE_START_PTR(bytes), GRPC_SLICE_LENGTH(bytes),
      (ged_wire_options_t){&rpc->graph_limits}, &call->message_arena, &call->message);
  grpc_slice_unref(bytes);
  return status;
}

static ged_status_t deliver_message(ged_rpc_t *rpc) {
  return rpc->method->on_message(rpc, ((call_t *)rpc)->message);
}

static ged_status_t take_message(call_t *call) {
  ged_rpc_t *rpc = &call->rpc;
  if (!call->received)
    return rpc->method->on_end ? rpc->method->on_end(rpc) : ged_invalid("the call has no request");
  size_t bytes = grpc_byte_buffer_length(call->received);
  GED_TRY(GED_CHECK_LIMIT(rpc->service, "the message's bytes are", bytes, max_message_bytes));
  return ged_rpc_offload(rpc, bytes, parse_message, deliver_message);
}

static void read_ended(void *data) {
  call_t *call = data;
  if (!call->read_tag.succeeded)
    ged_rpc_finish(&call->rpc, ged_error(GED_CANCELLED, "the request did not arrive"));
  if (!is_over(call)) ged_rpc_fail(&call->rpc, take_message(call));
  settle(call);
}

ged_status_t ged_rpc_read(ged_rpc_t *rpc) {
  call_t *call = (call_t *)rpc;
  if (is_over(call)) return GED_OK;
  start_batch(call, &(grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->received}}, 1,
              &call->read_tag);
  return GED_OK;
}

/* The status has left, or the client has cancelled, run out of time or gone. */
static void call_closed(void *data) {
  call_t *call = data;
  call->closed = true;
  settle(call);
}

ged_rpc_t *ged_rpc_open(ged_server_t *server, ged_service_t *service, grpc_call *handle,
                        const ged_method_t *method) {
  const ged_limits_t *limits = &service->limits;
  call_t *call = GED_CALLOC(call_t);
  *call = (call_t){
      .rpc = {service, method, .arena.budget = service->budget,
              .graph_limits = {limits->max_graph_bytes, limits->max_graph_nodes,
                               limits->max_nesting}},
      .server = server,
      .handle = handle,
      .timing = ged_call_stats_start(ged_server_call_stats(server), method),
      .close_tag = {{call_closed, call}},
      .read_tag = {{read_ended, call}},
      .write_tag = {{write_ended, call}},
  };
  STAILQ_INIT(&call->queue);
  start_batch(
      call,
      &(grpc_op){GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&call->cancelled}}, 1,
      &call->close_tag);
  if (method) call->rpc.state = ged_arena_alloc(&call->rpc.arena, method->state_bytes);
  return &call->rpc;
}
