#include "clients/gectl/remote.h"

#include <libgen.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "clients/gectl/data.h"
#include "clients/gectl/output.h"
#include "clients/gectl/terminal.h"
#include "core/base/wire.h"

/* No private daemon has it, so the system's is waited for. */
static bool names_session(const ged_invocation_t *invocation) {
  return invocation->session || invocation->command == GED_COMMAND_CLOSE ||
         invocation->command == GED_COMMAND_CHECKPOINT || invocation->command == GED_COMMAND_UNLOAD;
}

static ged_status_t choose_address(ged_remote_t *remote, ged_address_t *out) {
  ged_invocation_t *invocation = remote->invocation;
  ged_arena_t *arena = &invocation->arena;
  const char *named = invocation->server ? invocation->server : getenv("GED_SERVER");
  bool chooses_device = invocation->backend || invocation->device_ids;
  if (named && *named) {
    if (chooses_device)
      return ged_invalid(
          "--backend and --device-ids cannot change a daemon that is already running");
    if (invocation->threads)
      fputs("gectl: --threads has no effect on a daemon that is already running\n", stderr);
    return ged_status_wrap(ged_address_parse(named, arena, out), "GED_SERVER");
  }
  GED_TRY(ged_status_wrap(ged_address_parse(ged_system_address(arena), arena, out),
                          "GED_SYSTEM_SOCKET"));
  if (!invocation->threads && !chooses_device &&
      (names_session(invocation) || ged_socket_is_live(&out->socket)))
    return GED_OK;
  GED_TRY(ged_status_wrap(ged_private_daemon_start(&remote->private_daemon, invocation),
                          "cannot start a private daemon"));
  return ged_address_parse(remote->private_daemon.address, arena, out);
}

ged_status_t ged_remote_open(ged_invocation_t *invocation, ged_remote_t *out) {
  *out = (ged_remote_t){invocation, .session_id = (char *)invocation->session,
                        .is_kept = invocation->session};
  ged_address_t address;
  GED_TRY(ged_retry_init(invocation->retry_seconds, &out->retry));
  GED_TRY(choose_address(out, &address));
  if (out->private_daemon.pid) out->retry.seconds = 0; /* Nobody restarts it. */
  return ged_channel_open(&address, invocation->tls, &out->channel);
}

static void leave_session(const ged_remote_t *remote) {
  if (remote->is_kept && remote->graph_id) {
    Ged__V1__RemoveGraphRequest request = GED__V1__REMOVE_GRAPH_REQUEST__INIT;
    request.session_id = remote->session_id;
    request.graph_id = remote->graph_id;
    ged_channel_clean_up(remote->channel, "RemoveGraph", &request.base);
  } else if (!remote->is_kept && remote->session_id) {
    Ged__V1__CloseSessionRequest request = GED__V1__CLOSE_SESSION_REQUEST__INIT;
    request.session_id = remote->session_id;
    ged_channel_clean_up(remote->channel, "CloseSession", &request.base);
  }
}

void ged_remote_leave(ged_remote_t *remote) {
  leave_session(remote);
  remote->session_id = (char *)remote->invocation->session;
  remote->graph_id = NULL;
  remote->is_unrepeatable = false;
}

bool ged_remote_retry(ged_remote_t *remote, ged_status_t *status) {
  if (!*status || !remote->channel) return false;
  if (remote->is_unrepeatable && ged_channel_outcome(remote->channel) == GED_CALL_LOST) {
    *status =
        ged_status_wrap(*status, "the call may have changed variables, so it is not repeated");
    return false;
  }
  if (!ged_retry_await(&remote->retry, remote->channel)) return false;
  ged_remote_leave(remote);
  ged_status_free(*status);
  *status = GED_OK;
  return true;
}

void ged_remote_keep_if_cut_short(ged_remote_t *remote, ged_status_t status) {
  ged_code_t code = ged_status_code(status);
  if (code != GED_CANCELLED && code != GED_DEADLINE_EXCEEDED && code != GED_UNAVAILABLE) return;
  if (!remote->is_unrepeatable || !remote->is_stored) return;
  remote->is_kept = true;
  ged_progress_clear();
  const char *id = remote->session_id, *server = remote->invocation->server;
  fprintf(stderr,
          "gectl: the session is kept. Go on with --session %s, or delete it with: "
          "gectl close %s%s%s\n",
          id, id, server ? " --server " : "", server ? server : "");
  leave_session(remote);
  if (ged_channel_outcome(remote->channel) == GED_CALL_SETTLED) remote->graph_id = NULL;
  Ged__V1__UnloadSessionRequest request = GED__V1__UNLOAD_SESSION_REQUEST__INIT;
  request.session_id = remote->session_id;
  ged_channel_clean_up(remote->channel, "UnloadSession", &request.base);
}

void ged_remote_close(ged_remote_t *remote) {
  if (!remote->private_daemon.pid && remote->session_id && remote->channel) {
    leave_session(remote);
    if (ged_retry_await_briefly(&remote->retry, remote->channel)) leave_session(remote);
  }
  ged_progress_clear();
  ged_private_daemon_stop(&remote->private_daemon);
  ged_channel_close(remote->channel);
}

static ged_status_t call(const ged_remote_t *remote, const char *method,
                         const ProtobufCMessage *request, void *out) {
  return ged_channel_call(remote->channel, method, request, &remote->invocation->arena, out);
}

/* Even an empty blob takes one message, for its header. */
static bool send_blob(const ged_remote_t *remote, char *digest, ged_file_t blob) {
  Ged__V1__BlobHeader header = GED__V1__BLOB_HEADER__INIT;
  header.session_id = remote->session_id;
  header.size = blob.size;
  header.digest = digest;
  Ged__V1__UploadBlobsRequest request = GED__V1__UPLOAD_BLOBS_REQUEST__INIT;
  request.header = &header;
  for (size_t sent = 0; request.header || sent < blob.size; sent += request.data.len) {
    request.data = ged_chunk(blob.data, blob.size, sent);
    if (!ged_channel_send(remote->channel, &request.base)) return false;
    request.header = NULL;
  }
  return true;
}

/* Makes the session hold some blobs, and gives their digests. */
static ged_status_t upload(const ged_remote_t *remote, const char *what, const ged_file_t *blobs,
                           size_t count, char **out_digests) {
  ged_arena_t *arena = &remote->invocation->arena;
  ged_map_t unsent = {0};
  for (size_t i = 0; i < count; i++) {
    ged_progress_show(i, count, "hashing", what);
    ged_digest_t digest = ged_digest(blobs[i].data, blobs[i].size);
    out_digests[i] = ged_arena_strdup(arena, ged_digest_hex(&digest).text);
    ged_map_put(&unsent, arena, out_digests[i], (void *)&blobs[i]);
  }
  Ged__V1__FindMissingBlobsRequest request = GED__V1__FIND_MISSING_BLOBS_REQUEST__INIT;
  request.session_id = remote->session_id;
  request.n_digests = count;
  request.digests = out_digests;
  Ged__V1__FindMissingBlobsResponse *missing;
  GED_TRY(call(remote, "FindMissingBlobs", &request.base, &missing));
  if (!missing->n_digests) return GED_OK;
  ged_channel_begin(remote->channel, "UploadBlobs");
  for (size_t i = 0; i < missing->n_digests; i++) {
    ged_progress_show(i, missing->n_digests, "sending", what);
    const ged_file_t *blob = ged_map_get(&unsent, missing->digests[i]);
    if (blob && !send_blob(remote, missing->digests[i], *blob)) break;
    ged_map_put(&unsent, arena, missing->digests[i], NULL); /* Equal blobs travel once. */
  }
  return ged_channel_end(remote->channel, NULL, NULL);
}

static ged_status_t open_session(ged_remote_t *remote) {
  Ged__V1__CreateSessionRequest request = GED__V1__CREATE_SESSION_REQUEST__INIT;
  request.name = ged_arena_printf(&remote->invocation->arena, "gectl, process %d", getpid());
  Ged__V1__Session *session;
  GED_TRY(call(remote, "CreateSession", &request.base, &session));
  remote->session_id = session->session_id;
  ged_private_daemon_hide(&remote->private_daemon);
  return GED_OK;
}

/* Unlike its id, this is the same from one invocation to the next. The file itself may be a link
 * that is pointed at each new version, so only its folder is resolved. */
static char *graph_name(ged_invocation_t *invocation) {
  ged_arena_t *arena = &invocation->arena;
  const char *name = invocation->name;
  if (!name || !*name) {
    char *folder = realpath(dirname(ged_arena_strdup(arena, invocation->path)), NULL);
    name = ged_arena_printf(arena, "%s/%s", folder ? folder : "",
                            basename(ged_arena_strdup(arena, invocation->path)));
    free(folder);
  }
  if (ged_is_text(name, strlen(name))) return (char *)name;
  ged_digest_t digest = ged_digest(name, strlen(name));
  return ged_arena_strdup(arena, ged_digest_hex(&digest).text);
}

static ged_status_t add_graph(ged_remote_t *remote, const ged_model_file_t *model) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  remote->graph_id = ged_arena_printf(&remote->invocation->arena, "gectl-%d-%lld.%ld", getpid(),
                                      (long long)now.tv_sec, now.tv_nsec);
  Ged__V1__AddGraphRequest request = GED__V1__ADD_GRAPH_REQUEST__INIT;
  request.session_id = remote->session_id;
  request.graph_id = remote->graph_id;
  request.name = graph_name(remote->invocation);
  request.options = &remote->invocation->options;
  ged_file_t skeleton = {model->onnx.skeleton, model->onnx.skeleton_size};
  if (skeleton.size <= GED_CHUNK_BYTES) {
    request.source_case = GED__V1__ADD_GRAPH_REQUEST__SOURCE_ONNX;
    request.onnx = ged_chunk(skeleton.data, skeleton.size, 0);
  } else {
    request.source_case = GED__V1__ADD_GRAPH_REQUEST__SOURCE_ONNX_DIGEST;
    GED_TRY(upload(remote, "the graph", &skeleton, 1, &request.onnx_digest));
  }
  return call(remote, "AddGraph", &request.base, NULL);
}

typedef struct {
  ged_invocation_t *invocation;
  const char *dump_path; /* For the latest pass. */
  ged_output_t dump;     /* Open once that pass's text has begun. */
  Ged__V1__BuildGraphResponse *result;
} building_t;

static ged_status_t begin_pass(building_t *building, Ged__V1__PassReport *pass) {
  ged_progress_show(pass->index + 1, pass->count, "compiling:", pass->name);
  if (!building->invocation->dump) return GED_OK;
  for (char *at = pass->name; (at = strpbrk(at, "/ "));) *at = '_';
  building->dump_path = ged_arena_printf(&building->invocation->arena, "%s/%02u-%s.ir",
                                         building->invocation->dump, pass->index, pass->name);
  return ged_output_commit(&building->dump);
}

static ged_status_t write_dump(building_t *building, ProtobufCBinaryData text) {
  if (!building->dump_path) return GED_OK;
  if (!building->dump.stream)
    GED_TRY(ged_output_open(building->dump_path, &building->invocation->arena, &building->dump));
  if (text.len) fwrite(text.data, 1, text.len, building->dump.stream);
  return GED_OK;
}

/* The last dump of a compile that has failed is whole, and that of a call that was cut off is not.
 */
static ged_status_t end_dump(building_t *building, ged_status_t status) {
  ged_code_t code = ged_status_code(status);
  if (code == GED_CANCELLED || code == GED_UNAVAILABLE) ged_output_discard(&building->dump);
  ged_status_t written = ged_output_commit(&building->dump);
  if (!status) return written;
  ged_status_free(written);
  return status;
}

static ged_status_t take_build_event(void *context, void *message) {
  building_t *building = context;
  const Ged__V1__StreamBuildResponse *event = message;
  switch (event->event_case) {
  case GED__V1__STREAM_BUILD_RESPONSE__EVENT_PASS_REPORT:
    return begin_pass(building, event->pass_report);
  case GED__V1__STREAM_BUILD_RESPONSE__EVENT_IR: return write_dump(building, event->ir);
  case GED__V1__STREAM_BUILD_RESPONSE__EVENT_RESULT:
    building->result = ged_message_copy(&building->invocation->arena, &event->result->base);
    return GED_OK;
  default: return GED_OK;
  }
}

static ged_status_t incomplete(const char *what) {
  return ged_error(GED_DATA_LOSS, "the daemon's answer does not hold the whole %s", what);
}

/* StreamBuild reports each pass as it ends. */
static ged_status_t build_with_events(ged_remote_t *remote, Ged__V1__BuildGraphResponse **out) {
  Ged__V1__StreamBuildRequest request = GED__V1__STREAM_BUILD_REQUEST__INIT;
  request.session_id = remote->session_id;
  request.graph_id = remote->graph_id;
  request.dump = remote->invocation->dump != NULL;
  building_t building = {remote->invocation};
  ged_progress_show(0, 1, "compiling", "");
  ged_channel_begin_with(remote->channel, "StreamBuild", &request.base);
  GED_TRY(end_dump(&building, ged_channel_end(remote->channel, take_build_event, &building)));
  *out = building.result;
  return GED_OK;
}

static ged_status_t build_quietly(ged_remote_t *remote, Ged__V1__BuildGraphResponse **out) {
  Ged__V1__BuildGraphRequest request = GED__V1__BUILD_GRAPH_REQUEST__INIT;
  request.session_id = remote->session_id;
  request.graph_id = remote->graph_id;
  return call(remote, "BuildGraph", &request.base, out);
}

ged_status_t ged_remote_build(ged_remote_t *remote, const ged_model_file_t *model,
                              Ged__V1__BuildGraphResponse **out) {
  if (!remote->session_id) GED_TRY(open_session(remote));
  GED_TRY(add_graph(remote, model));
  GED_TRY(ged_progress_is_shown() || remote->invocation->dump ? build_with_events(remote, out)
                                                              : build_quietly(remote, out));
  return *out && (*out)->plan ? GED_OK : incomplete("result");
}

/* Bytes of a known size that arrive in chunks. */
typedef struct {
  uint8_t *data;
  size_t size, filled;
} arrival_t;

static ged_status_t expect(size_t size, const char *what, ged_arena_t *arena, arrival_t *out) {
  *out = (arrival_t){.size = size};
  return ged_arena_try_alloc(arena, size, what, (void **)&out->data);
}

static ged_status_t append(arrival_t *arrival, ProtobufCBinaryData chunk) {
  if (chunk.len > arrival->size - arrival->filled)
    return ged_error(GED_DATA_LOSS, "the daemon sent more bytes than it announced");
  if (chunk.len) memcpy(arrival->data + arrival->filled, chunk.data, chunk.len);
  arrival->filled += chunk.len;
  return GED_OK;
}

static ged_status_t take_plan_chunk(void *context, void *message) {
  return append(context, ((const Ged__V1__FetchPlanResponse *)message)->data);
}

ged_status_t ged_remote_fetch_plan(ged_remote_t *remote, const Ged__V1__PlanSummary *plan,
                                   ged_file_t *out) {
  arrival_t file;
  GED_TRY(expect(plan->file_bytes, "the plan", &remote->invocation->arena, &file));
  Ged__V1__FetchPlanRequest request = GED__V1__FETCH_PLAN_REQUEST__INIT;
  request.session_id = remote->session_id;
  request.graph_id = remote->graph_id;
  ged_channel_begin_with(remote->channel, "FetchPlan", &request.base);
  GED_TRY(ged_channel_end(remote->channel, take_plan_chunk, &file));
  *out = (ged_file_t){file.data, file.size};
  return file.filled == file.size ? GED_OK : incomplete("plan");
}

static ged_status_t bind_batch(const ged_remote_t *remote, Ged__V1__TensorInfo *const *infos,
                               const ged_file_t *weights, size_t count) {
  ged_arena_t *arena = &remote->invocation->arena;
  char **digests = GED_NEW(arena, char *, count);
  GED_TRY(upload(remote, "weights", weights, count, digests));
  Ged__V1__BindWeightsRequest request = GED__V1__BIND_WEIGHTS_REQUEST__INIT;
  request.session_id = remote->session_id;
  request.graph_id = remote->graph_id;
  request.n_weights = count;
  request.weights = GED_NEW(arena, Ged__V1__WeightBinding *, count);
  for (size_t i = 0; i < count; i++) {
    request.weights[i] = ged_message_new(arena, &ged__v1__weight_binding__descriptor);
    request.weights[i]->name = infos[i]->name;
    request.weights[i]->digest = digests[i];
  }
  GED_TRY(call(remote, "BindWeights", &request.base, NULL));
  if (remote->is_kept) return GED_OK; /* Its next command need not send them again. */
  Ged__V1__RemoveBlobsRequest removal = GED__V1__REMOVE_BLOBS_REQUEST__INIT;
  removal.session_id = remote->session_id;
  removal.n_digests = count;
  removal.digests = digests;
  return call(remote, "RemoveBlobs", &removal.base, NULL);
}

ged_status_t ged_remote_bind(ged_remote_t *remote, const Ged__V1__PlanSummary *plan,
                             const ged_file_t *weights) {
  enum { BATCH = 4096 }; /* So that a list of names and digests fits in a message. */
  for (size_t first = 0; first < plan->n_weights; first += BATCH) {
    size_t left = plan->n_weights - first;
    GED_TRY(
        bind_batch(remote, plan->weights + first, weights + first, left < BATCH ? left : BATCH));
  }
  return GED_OK;
}

/* Copies of some tensors, whose values are to follow in chunks. */
typedef struct {
  Ged__V1__Tensor **tensors;
  ged_chunker_t values;
} departure_t;

static departure_t depart(Ged__V1__Tensor *const *tensors, size_t count, ged_arena_t *arena) {
  Ged__V1__Tensor **copies = GED_NEW(arena, Ged__V1__Tensor *, count);
  for (size_t i = 0; i < count; i++)
    copies[i] = ged_arena_copy(arena, tensors[i], sizeof **tensors);
  return (departure_t){copies, ged_take_values(copies, count, arena)};
}

static ged_status_t write_variables(const ged_remote_t *remote, Ged__V1__Tensor **tensors,
                                    size_t count) {
  ged_chunker_t values = ged_take_values(tensors, count, &remote->invocation->arena);
  Ged__V1__WriteVariablesRequest start = GED__V1__WRITE_VARIABLES_REQUEST__INIT;
  start.session_id = remote->session_id;
  start.n_variables = count;
  start.variables = tensors;
  Ged__V1__StreamWriteVariablesRequest part = GED__V1__STREAM_WRITE_VARIABLES_REQUEST__INIT;
  part.part_case = GED__V1__STREAM_WRITE_VARIABLES_REQUEST__PART_START;
  part.start = &start;
  Ged__V1__TensorChunk chunk;
  ged_channel_begin(remote->channel, "StreamWriteVariables");
  while (ged_channel_send(remote->channel, &part.base) && ged_next_chunk(&values, &chunk)) {
    ged_progress_show(chunk.index, count, "sending", "variables");
    part.part_case = GED__V1__STREAM_WRITE_VARIABLES_REQUEST__PART_CHUNK;
    part.chunk = &chunk;
  }
  return ged_channel_end(remote->channel, NULL, NULL);
}

ged_status_t ged_remote_seed(ged_remote_t *remote, const Ged__V1__PlanSummary *plan) {
  if (!plan->n_variables) return GED_OK;
  ged_arena_t *arena = &remote->invocation->arena;
  Ged__V1__ListVariablesRequest request = GED__V1__LIST_VARIABLES_REQUEST__INIT;
  request.session_id = remote->session_id;
  Ged__V1__ListVariablesResponse *list;
  GED_TRY(call(remote, "ListVariables", &request.base, &list));
  remote->is_stored = list->stored;
  ged_map_t held = {0};
  for (size_t i = 0; i < list->n_variables; i++)
    ged_map_put(&held, arena, list->variables[i]->name, list->variables[i]);
  Ged__V1__Tensor **missing = GED_NEW(arena, Ged__V1__Tensor *, plan->n_variables);
  size_t count = 0;
  for (size_t i = 0; i < plan->n_variables; i++)
    if (!ged_map_get(&held, plan->variables[i]->info->name))
      GED_TRY(ged_data_generate_variable(plan, i, arena, &missing[count++]));
  return write_variables(remote, missing, count);
}

/* `first` is the number that chunks give the first of the tensors. */
static bool send_values(const ged_remote_t *remote, ged_chunker_t *values, size_t first) {
  Ged__V1__TensorChunk chunk;
  Ged__V1__StreamRunRequest part = GED__V1__STREAM_RUN_REQUEST__INIT;
  part.part_case = GED__V1__STREAM_RUN_REQUEST__PART_CHUNK;
  part.chunk = &chunk;
  while (ged_next_chunk(values, &chunk)) {
    ged_progress_show(chunk.index, values->count, "sending", "inputs");
    chunk.index += first;
    if (!ged_channel_send(remote->channel, &part.base)) return false;
  }
  return true;
}

static void send_request(const ged_remote_t *remote, const Ged__V1__RunGraphRequest *request) {
  ged_arena_t *arena = &remote->invocation->arena;
  departure_t inputs = depart(request->inputs, request->n_inputs, arena);
  departure_t batch = depart(request->batch, request->n_batch, arena);
  Ged__V1__RunGraphRequest start = *request;
  start.session_id = remote->session_id;
  start.graph_id = remote->graph_id;
  start.inputs = inputs.tensors;
  start.batch = batch.tensors;
  Ged__V1__StreamRunRequest part = GED__V1__STREAM_RUN_REQUEST__INIT;
  part.part_case = GED__V1__STREAM_RUN_REQUEST__PART_START;
  part.start = &start;
  if (ged_channel_send(remote->channel, &part.base) && send_values(remote, &inputs.values, 0))
    send_values(remote, &batch.values, start.n_inputs);
}

typedef struct {
  ged_arena_t *arena;
  Ged__V1__RunGraphResponse *result;
  arrival_t *outputs;
  GED_VEC(uint8_t) trace;
} running_t;

static ged_status_t take_result(running_t *running, const Ged__V1__RunGraphResponse *result) {
  running->result = ged_message_copy(running->arena, &result->base);
  running->outputs = GED_NEW(running->arena, arrival_t, result->n_outputs);
  for (size_t i = 0; i < result->n_outputs; i++) {
    Ged__V1__Tensor *output = running->result->outputs[i];
    ged_type_t type;
    GED_TRY(ged_type_make(output->dtype, output->dims, output->n_dims, &type));
    GED_TRY(
        expect((size_t)ged_type_bytes(&type), output->name, running->arena, &running->outputs[i]));
    output->data = (ProtobufCBinaryData){running->outputs[i].size, running->outputs[i].data};
  }
  return GED_OK;
}

static ged_status_t take_run_part(void *context, void *message) {
  running_t *running = context;
  const Ged__V1__StreamRunResponse *part = message;
  if (part->part_case == GED__V1__STREAM_RUN_RESPONSE__PART_RESULT)
    return take_result(running, part->result);
  if (part->part_case == GED__V1__STREAM_RUN_RESPONSE__PART_TRACE)
    for (size_t i = 0; i < part->trace.len; i++)
      GED_PUSH(running->arena, &running->trace, part->trace.data[i]);
  if (part->part_case != GED__V1__STREAM_RUN_RESPONSE__PART_CHUNK) return GED_OK;
  if (!running->result || part->chunk->index >= running->result->n_outputs)
    return incomplete("list of outputs");
  ged_progress_show(part->chunk->index, running->result->n_outputs, "receiving", "outputs");
  return append(&running->outputs[part->chunk->index], part->chunk->data);
}

ged_status_t ged_remote_run(ged_remote_t *remote, const Ged__V1__PlanSummary *plan,
                            const Ged__V1__RunGraphRequest *request,
                            Ged__V1__RunGraphResponse **out) {
  running_t running = {&remote->invocation->arena};
  remote->is_unrepeatable = plan->n_variables;
  ged_channel_begin_timed(remote->channel, "StreamRun", remote->invocation->timeout_ms);
  send_request(remote, request);
  ged_progress_show(0, 1, "running", "");
  ged_status_t status = ged_channel_end(remote->channel, take_run_part, &running);
  if (ged_status_code(status) == GED_DEADLINE_EXCEEDED) {
    ged_status_free(status);
    return ged_invocation_timed_out(remote->invocation);
  }
  GED_TRY(status);
  *out = running.result;
  if (!*out || !(*out)->n_step_ms) return incomplete("result");
  (*out)->trace = (ProtobufCBinaryData){running.trace.size, running.trace.data};
  for (size_t i = 0; i < (*out)->n_outputs; i++)
    if (running.outputs[i].filled < running.outputs[i].size) return incomplete("output");
  return GED_OK;
}
