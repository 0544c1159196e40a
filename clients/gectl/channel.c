#include "clients/gectl/channel.h"

#include <assert.h>
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/support/time.h>
#include <signal.h>

#include "core/base/alloc.h"
#include "core/base/proto.h"
#include "core/base/sanitizer.h"
#include "core/base/wire.h"
#include "rpc/grpc_compat.h"

enum { SIGNAL_POLL_MS = 50, CLEAN_UP_MS = 5000 };

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static atomic_int caught_signal;

struct ged_channel {
  ged_address_t address;
  ged_client_tls_t tls;
  grpc_channel *handle;
  grpc_completion_queue *queue;
  struct sigaction former_actions[GED_COUNT(stop_signals)];
  bool cleaning_up, probing, has_answered, was_silent;
  ged_call_outcome_t outcome;
  grpc_call *call;
  const ProtobufCMessageDescriptor *response;
  /* Sends that wait for the next batch, so that a small call is one write to the socket. */
  bool owes_headers;
  grpc_byte_buffer *last_request;
};

static void note_signal(int number) { caught_signal = number; }

static ged_status_t connect_lazily(ged_channel_t *channel) {
  grpc_channel_credentials *credentials;
  GED_TRY(ged_client_tls_credentials(&channel->tls, &credentials));
  grpc_arg arguments[] = {
      {GRPC_ARG_INTEGER, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, {.integer = -1}},
      {GRPC_ARG_INTEGER, GRPC_ARG_ENABLE_HTTP_PROXY, {.integer = 0}},
      {GRPC_ARG_INTEGER, GRPC_ARG_ENABLE_RETRIES, {.integer = 0}},
      {GRPC_ARG_INTEGER, GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, {.integer = 1}}, /* For a probe. */
      {GRPC_ARG_INTEGER, GRPC_ARG_KEEPALIVE_TIME_MS, {.integer = GED_PING_SECONDS * 1000}},
      {GRPC_ARG_INTEGER,
       GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
       {.integer = GED_PING_ANSWER_SECONDS * 1000}},
      {GRPC_ARG_INTEGER, "grpc.http2.ping_timeout_ms", {.integer = GED_PING_ANSWER_SECONDS * 1000}},
      {GRPC_ARG_INTEGER, GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, {.integer = 0}},
      {GRPC_ARG_STRING, GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, {(char *)channel->tls.server_name}},
  };
  size_t count = GED_COUNT(arguments) - !channel->tls.server_name;
  if (channel->handle) grpc_channel_destroy(channel->handle);
  channel->handle = grpc_channel_create(channel->address.target, credentials,
                                        &(grpc_channel_args){count, arguments});
  grpc_channel_credentials_release(credentials);
  return GED_OK;
}

ged_status_t ged_channel_open(const ged_address_t *address, ged_client_tls_t tls,
                              ged_channel_t **out) {
  GED_TRY(ged_client_tls_complete(&tls, address));
  /* gRPC would print OpenSSL's codes before each message of gectl's about a handshake. */
  ged_grpc_silence();
  grpc_init();
  ged_channel_t *channel = GED_CALLOC(ged_channel_t);
  *channel = (ged_channel_t){*address, tls};
  ged_status_t status = connect_lazily(channel);
  if (status) {
    free(channel);
    return status;
  }
  channel->queue = grpc_completion_queue_create_for_next(NULL);
  struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
  for (size_t i = 0; i < GED_COUNT(stop_signals); i++) {
    sigaction(stop_signals[i], NULL, &channel->former_actions[i]);
    if (channel->former_actions[i].sa_handler != SIG_IGN) sigaction(stop_signals[i], &action, NULL);
  }
  *out = channel;
  return GED_OK;
}

void ged_channel_close(ged_channel_t *channel) {
  if (!channel) return;
  grpc_channel_destroy(channel->handle);
  grpc_completion_queue_destroy(channel->queue);
  /* Joining gRPC's threads takes milliseconds, and only a check for leaks gains by it. */
  if (GED_SANITIZED) grpc_shutdown_blocking();
  for (size_t i = 0; i < GED_COUNT(stop_signals); i++)
    sigaction(stop_signals[i], &channel->former_actions[i], NULL);
  free(channel);
  if (caught_signal) raise(caught_signal);
}

static gpr_timespec from_now(int64_t milliseconds) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_millis(milliseconds, GPR_TIMESPAN));
}

static bool perform_all(ged_channel_t *channel, const grpc_op *ops, size_t count) {
  grpc_call_error error = grpc_call_start_batch(channel->call, ops, count, channel, NULL);
  assert(error == GRPC_CALL_OK);
  (void)error;
  for (;;) {
    if (caught_signal && !channel->cleaning_up) grpc_call_cancel(channel->call, NULL);
    grpc_event event = grpc_completion_queue_next(channel->queue, from_now(SIGNAL_POLL_MS), NULL);
    if (event.type == GRPC_OP_COMPLETE) return event.success;
  }
}

static bool perform(ged_channel_t *channel, const grpc_op *op) {
  return perform_all(channel, op, 1);
}

/* Sends a message unless it is NULL, after any headers that are owed, and frees it. */
static bool send_batch(ged_channel_t *channel, grpc_byte_buffer *message, bool ends_requests) {
  grpc_op ops[3];
  size_t count = 0;
  if (channel->owes_headers) ops[count++] = (grpc_op){GRPC_OP_SEND_INITIAL_METADATA};
  if (message) ops[count++] = (grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message = {message}};
  if (ends_requests) ops[count++] = (grpc_op){GRPC_OP_SEND_CLOSE_FROM_CLIENT};
  channel->owes_headers = false;
  bool sent = perform_all(channel, ops, count);
  if (message) grpc_byte_buffer_destroy(message);
  return sent;
}

void ged_channel_begin(ged_channel_t *channel, const char *method) {
  ged_channel_begin_timed(channel, method,
                          channel->cleaning_up || channel->probing ? CLEAN_UP_MS : 0);
}

void ged_channel_begin_timed(ged_channel_t *channel, const char *method, int64_t timeout_ms) {
  const ProtobufCServiceDescriptor *service = &ged__v1__graph_engine__descriptor;
  channel->response = protobuf_c_service_descriptor_get_method_by_name(service, method)->output;
  channel->outcome = GED_CALL_SETTLED;
  channel->was_silent = false;
  char path[128];
  snprintf(path, sizeof path, "/%s/%s", service->name, method);
  grpc_slice slice = grpc_slice_from_copied_string(path);
  gpr_timespec deadline = timeout_ms ? from_now(timeout_ms) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
  channel->call = grpc_channel_create_call(channel->handle, NULL, GRPC_PROPAGATE_DEFAULTS,
                                           channel->queue, slice, NULL, deadline, NULL);
  grpc_slice_unref(slice);
  channel->owes_headers = true;
}

static grpc_byte_buffer *serialize(const ProtobufCMessage *message) {
  grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
  protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
  grpc_byte_buffer *bytes = grpc_raw_byte_buffer_create(&slice, 1);
  grpc_slice_unref(slice);
  return bytes;
}

bool ged_channel_send(ged_channel_t *channel, const ProtobufCMessage *message) {
  return send_batch(channel, serialize(message), false);
}

void ged_channel_begin_with(ged_channel_t *channel, const char *method,
                            const ProtobufCMessage *request) {
  ged_channel_begin(channel, method);
  channel->last_request = serialize(request);
}

static ged_status_t deliver(const ged_channel_t *channel, grpc_byte_buffer *received,
                            ged_receiver_t *receive, void *context) {
  grpc_byte_buffer_reader reader;
  if (!grpc_byte_buffer_reader_init(&reader, received))
    return ged_error(GED_DATA_LOSS, "the daemon's answer cannot be read");
  grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
  grpc_byte_buffer_reader_destroy(&reader);
  ged_arena_t arena = {0};
  void *response;
  ged_status_t status = ged_wire_unpack(channel->response, GRPC_SLICE_START_PTR(bytes),
                                        GRPC_SLICE_LENGTH(bytes), &arena, &response);
  grpc_slice_unref(bytes);
  if (!status && receive) status = receive(context, response);
  ged_arena_clear(&arena);
  return status;
}

static ged_status_t receive_all(ged_channel_t *channel, ged_receiver_t *receive, void *context) {
  for (;;) {
    grpc_byte_buffer *received = NULL;
    perform(channel, &(grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message = {&received}});
    if (!received) return GED_OK;
    ged_status_t status = deliver(channel, received, receive, context);
    grpc_byte_buffer_destroy(received);
    if (status) return status;
  }
}

/* Consumes the status. */
static ged_status_t explain_silence(const ged_channel_t *channel, ged_status_t status) {
  bool unconnected = strstr(ged_status_message(status), "failed to connect");
  ged_status_t cause =
      unconnected ? ged_client_tls_diagnose(&channel->tls, &channel->address) : GED_OK;
  if (!cause)
    return ged_status_wrap(status, "the daemon at %s does not answer", channel->address.text);
  ged_status_free(status);
  return cause;
}

static ged_call_outcome_t judge(ged_channel_t *channel, ged_status_t status,
                                const grpc_metadata_array *trailers) {
  for (const grpc_metadata *each = trailers->metadata; each < trailers->metadata + trailers->count;
       each++)
    if (grpc_slice_str_cmp(each->key, "ged-started") == 0) {
      channel->has_answered = true;
      return grpc_slice_str_cmp(each->value, "false") == 0 ? GED_CALL_UNSTARTED : GED_CALL_SETTLED;
    }
  ged_code_t code = ged_status_code(status);
  if (code == GED_DEADLINE_EXCEEDED && channel->probing) return GED_CALL_LOST;
  if (code != GED_UNAVAILABLE && code != GED_CANCELLED) {
    channel->has_answered = true;
    return GED_CALL_SETTLED;
  }
  const char *message = ged_status_message(status);
  if (!strstr(message, "failed to connect")) {
    channel->was_silent = strstr(message, "keepalive") || strstr(message, "ping timeout") ||
                          strstr(message, "timed out");
    return GED_CALL_LOST;
  }
  bool is_absent = strstr(message, "No such file") || strstr(message, "Connection refused");
  return is_absent || channel->has_answered ? GED_CALL_UNSTARTED : GED_CALL_SETTLED;
}

/* The daemon's gRPC cancels such a call, or closes its connection, and names no setting. */
static bool is_cut_off_by_buffers(ged_status_t status) {
  ged_code_t code = ged_status_code(status);
  const char *message = ged_status_message(status);
  return (code == GED_RESOURCE_EXHAUSTED && strstr(message, "RST_STREAM")) ||
         (code == GED_UNAVAILABLE && strstr(message, "Buffers full"));
}

static ged_status_t receive_status(ged_channel_t *channel) {
  grpc_metadata_array trailers = {0};
  grpc_status_code code;
  grpc_slice details;
  perform(channel, &(grpc_op){GRPC_OP_RECV_STATUS_ON_CLIENT,
                              .data.recv_status_on_client = {&trailers, &code, &details}});
  ged_status_t status = code ? ged_error((ged_code_t)code, "%.*s", (int)GRPC_SLICE_LENGTH(details),
                                         GRPC_SLICE_START_PTR(details))
                             : GED_OK;
  channel->outcome = judge(channel, status, &trailers);
  grpc_slice_unref(details);
  grpc_metadata_array_destroy(&trailers);
  if (is_cut_off_by_buffers(status))
    return ged_status_wrap(status, "requests have filled the daemon's max_buffer_bytes");
  return code == GRPC_STATUS_UNAVAILABLE ? explain_silence(channel, status) : status;
}

ged_status_t ged_channel_end(ged_channel_t *channel, ged_receiver_t *receive, void *context) {
  grpc_metadata_array headers = {0};
  send_batch(channel, channel->last_request, true);
  channel->last_request = NULL;
  perform(channel,
          &(grpc_op){GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}});
  ged_status_t status = receive_all(channel, receive, context);
  if (!status) status = receive_status(channel);
  grpc_metadata_array_destroy(&headers);
  grpc_call_unref(channel->call); /* This cancels a call that has not ended. */
  return status;
}

typedef struct {
  ged_arena_t *arena;
  void *response;
} kept_t;

static ged_status_t keep(void *context, void *response) {
  kept_t *kept = context;
  kept->response = ged_message_copy(kept->arena, response);
  return GED_OK;
}

ged_status_t ged_channel_call(ged_channel_t *channel, const char *method,
                              const ProtobufCMessage *request, ged_arena_t *arena, void **out) {
  kept_t kept = {arena};
  ged_channel_begin_with(channel, method, request);
  GED_TRY(ged_channel_end(channel, out ? keep : NULL, &kept));
  if (!out) return GED_OK;
  *out = kept.response;
  return *out ? GED_OK : ged_error(GED_INTERNAL, "the daemon gave no answer to %s", method);
}

void ged_channel_clean_up(ged_channel_t *channel, const char *method,
                          const ProtobufCMessage *request) {
  channel->cleaning_up = true;
  ged_status_free(ged_channel_call(channel, method, request, NULL, NULL));
  channel->cleaning_up = false;
}

ged_call_outcome_t ged_channel_outcome(const ged_channel_t *channel) {
  return caught_signal ? GED_CALL_SETTLED : channel->outcome;
}

bool ged_channel_was_silent(const ged_channel_t *channel) { return channel->was_silent; }

bool ged_channel_has_answered(const ged_channel_t *channel) { return channel->has_answered; }

bool ged_channel_probe(ged_channel_t *channel) {
  Ged__V1__GetStatsRequest request = GED__V1__GET_STATS_REQUEST__INIT;
  ged_status_t status = connect_lazily(channel);
  channel->probing = true;
  if (!status) status = ged_channel_call(channel, "GetStats", &request.base, NULL, NULL);
  channel->probing = false;
  bool answers = !status;
  ged_status_free(status);
  return answers;
}
