/* The methods that run a graph. A call builds it, takes the inputs, runs, and sends the outputs. */
#include "rpc/methods.h"
#include "rpc/upload.h"
#include "session/run/run.h"
#include "session/state/build.h"

typedef struct {
  bool streams;
  const Ged__V1__RunGraphRequest *request; /* Until the next read. */
  ged_version_claim_t claim;
  ged_held_graph_t *graph;
  ged_build_t build;
  ged_steps_t *steps; /* The run's, once there is one. */
  const Ged__V1__TensorChunk *chunk;
  ged_run_t *run;
  ged_chunker_t outputs; /* For a stream. */
  ProtobufCBinaryData trace;
  size_t trace_sent;
} running_t;

static ged_status_t check_size(size_t bytes) {
  return ged_rpc_check_size(bytes, "the outputs", "StreamRun");
}

static ged_status_t prepare_reply(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  Ged__V1__RunGraphResponse *response = ged_steps_response(state->steps);
  if (!state->request->options || !state->request->options->raw_outputs)
    for (size_t i = 0; i < response->n_outputs; i++)
      ged_tensor_to_numbers(response->outputs[i], &rpc->arena);
  return check_size(protobuf_c_message_get_packed_size(&response->base));
}

static ged_status_t reply(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  return ged_rpc_reply(rpc, &ged_steps_response(state->steps)->base);
}

static ged_status_t send_result(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  Ged__V1__StreamRunResponse response = GED__V1__STREAM_RUN_RESPONSE__INIT;
  response.part_case = GED__V1__STREAM_RUN_RESPONSE__PART_RESULT;
  Ged__V1__RunGraphResponse *result = response.result = ged_steps_response(state->steps);
  state->outputs = ged_take_values(result->outputs, result->n_outputs, &rpc->arena);
  state->trace = result->trace;
  result->trace = (ProtobufCBinaryData){0};
  ged_rpc_send(rpc, &response.base);
  return GED_OK;
}

static ged_status_t send_chunk(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  Ged__V1__StreamRunResponse response = GED__V1__STREAM_RUN_RESPONSE__INIT;
  Ged__V1__TensorChunk chunk;
  if (ged_next_chunk(&state->outputs, &chunk)) {
    response.part_case = GED__V1__STREAM_RUN_RESPONSE__PART_CHUNK;
    response.chunk = &chunk;
  } else if (state->trace_sent < state->trace.len) {
    response.part_case = GED__V1__STREAM_RUN_RESPONSE__PART_TRACE;
    response.trace = ged_chunk(state->trace.data, state->trace.len, state->trace_sent);
    state->trace_sent += response.trace.len;
  } else {
    ged_rpc_finish(rpc, GED_OK);
    return GED_OK;
  }
  ged_rpc_send(rpc, &response.base);
  return GED_OK;
}

static ged_status_t answer(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  Ged__V1__RunGraphResponse *response = ged_steps_response(state->steps);
  response->cache = state->build.outcome;
  response->origin = state->build.origin;
  response->miss = state->build.miss;
  response->variables_version = ged_run_version(state->run);
  if (state->streams) return send_result(rpc);
  size_t bytes = ged_steps_output_bytes(state->steps);
  GED_TRY(check_size(bytes));
  return ged_rpc_offload(rpc, bytes, prepare_reply, reply);
}

static void run_ended(void *context, ged_status_t status) {
  ged_rpc_fail(context, status ? status : answer(context));
}

static ged_status_t start_run(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  if (!state->steps) return ged_invalid("the stream has no start");
  GED_TRY(ged_steps_check_inputs(state->steps));
  if (!state->streams) GED_TRY(check_size(ged_steps_output_bytes(state->steps)));
  if (!state->streams) ged_steps_limit_outputs(state->steps, check_size);
  ged_run_start(state->graph, state->steps, NULL,
                &(ged_run_owner_t){run_ended, .context = rpc, .claim = state->claim}, &state->run);
  return GED_OK;
}

static ged_status_t create_steps(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  return ged_steps_create(state->graph->plan, state->request, rpc->quota->budget, &state->steps);
}

static void build_ended(void *context, ged_status_t status) {
  ged_rpc_t *rpc = context;
  running_t *state = rpc->state;
  const Ged__V1__RunGraphRequest *request = state->request;
  size_t bytes = ged_tensors_work(request->inputs, request->n_inputs) +
                 ged_tensors_work(request->batch, request->n_batch);
  if (!status)
    status = ged_rpc_offload(rpc, bytes, create_steps, state->streams ? ged_rpc_read : start_run);
  ged_rpc_fail(rpc, status);
}

static ged_status_t take_request(ged_rpc_t *rpc, void *message) {
  running_t *state = rpc->state;
  const Ged__V1__RunGraphRequest *request = state->request = message;
  state->claim = GED_CLAIM_OF(request);
  ged_held_graph_t *graph;
  GED_TRY(ged_rpc_find_graph(rpc, request->session_id, request->graph_id, &graph));
  state->graph = ged_held_graph_retain(graph);
  state->build = (ged_build_t){.on_done = build_ended, .context = rpc};
  ged_build_start(&state->build, graph);
  return GED_OK;
}

static void close_running(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  ged_build_leave(&state->build);
  if (state->run)
    ged_run_close(state->run);
  else
    ged_dispose_steps(rpc->service->dispatcher, state->steps, NULL);
  ged_held_graph_release(state->graph);
}

const ged_method_t ged_method_run_graph = {&ged__v1__run_graph_request__descriptor, take_request,
                                           sizeof(running_t), .on_close = close_running};

static ged_status_t append_chunk(ged_rpc_t *rpc) {
  running_t *state = rpc->state;
  return ged_steps_append(state->steps, state->chunk);
}

static ged_status_t take_part(ged_rpc_t *rpc, void *message) {
  const Ged__V1__StreamRunRequest *request = message;
  running_t *state = rpc->state;
  state->streams = true;
  if (request->part_case == GED__V1__STREAM_RUN_REQUEST__PART_START && !state->steps)
    return take_request(rpc, request->start);
  if (request->part_case != GED__V1__STREAM_RUN_REQUEST__PART_CHUNK || !state->steps)
    return ged_invalid("the stream must have one start, and after it only chunks");
  state->chunk = request->chunk;
  return ged_rpc_offload_upload(rpc, request->chunk->data.len, append_chunk, ged_rpc_read);
}

const ged_method_t ged_method_stream_run = {
    &ged__v1__stream_run_request__descriptor,
    take_part,
    sizeof(running_t),
    .on_end = start_run,
    .on_sent = send_chunk,
    .on_close = close_running,
};
