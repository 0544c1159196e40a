/* The gRPC method RunLoop, which streams batches into a training loop on the device and its
 * results back. The next request is read only when the last has found room, so a fast client is
 * held back by gRPC's flow control. */
#include "rpc/methods.h"
#include "rpc/upload.h"
#include "session/run/run.h"
#include "session/state/build.h"

typedef struct {
  ged_held_graph_t *graph;
  ged_build_t build;
  ged_steps_t *steps; /* These two are the run's, once there is one. */
  ged_loop_io_t *loop_io;
  ged_run_t *run;

  const Ged__V1__RunLoopRequest *request; /* Until the next read. */
  size_t chunks_taken;
  ged_status_t refusal; /* Why a worker could not take the request. */
  bool blocked;         /* The rest of the request waits for room in its queue. */

  uint64_t iterations;
  ged_version_claim_t claim;
  bool opened, paced, wanted, ended;
  Ged__V1__LoopEndReason reason; /* Set if the loop was stopped. */
  ged_status_t failure;          /* Waits for the results of the steps before it. */
  size_t trace_sent;
} looping_t;

static ged_handler_t advance, take_batches;

static void note_failure(looping_t *state, ged_status_t status) {
  if (state->failure)
    ged_status_free(status);
  else
    state->failure = status;
}

static void run_stepped(void *context) { ged_rpc_fail(context, advance(context)); }

static void run_ended(void *context, ged_status_t status) {
  ged_rpc_t *rpc = context;
  looping_t *state = rpc->state;
  state->ended = true;
  note_failure(state, status);
  ged_rpc_fail(rpc, advance(rpc));
}

static ged_status_t start_run(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  if (state->run) return GED_OK;
  GED_TRY(ged_steps_check_inputs(state->steps));
  ged_run_start(state->graph, state->steps, state->loop_io,
                &(ged_run_owner_t){run_ended, run_stepped, rpc, state->claim}, &state->run);
  return GED_OK;
}

static void stop(looping_t *state, Ged__V1__LoopEndReason reason) {
  if (!state->reason) state->reason = reason;
  state->paced = false;
  ged_loop_io_stop(state->loop_io);
}

/* A bad request ends the call, but not before the client has learnt which steps have run. */
static ged_status_t refuse(ged_rpc_t *rpc, ged_status_t status) {
  looping_t *state = rpc->state;
  if (!status || !state->run) return status;
  note_failure(state, status);
  state->blocked = false;
  stop(state, GED__V1__LOOP_END_REASON__LOOP_END_REASON_STOPPED);
  ged_run_resume(state->run);
  return advance(rpc);
}

static ged_status_t send_last(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  if (state->failure) return ged_status_clone(state->failure);
  Ged__V1__RunLoopResponse response = GED__V1__RUN_LOOP_RESPONSE__INIT;
  ProtobufCBinaryData trace = ged_steps_response(state->steps)->trace;
  if (state->trace_sent < trace.len) {
    response.event_case = GED__V1__RUN_LOOP_RESPONSE__EVENT_TRACE;
    response.trace = ged_chunk(trace.data, trace.len, state->trace_sent);
    state->trace_sent += response.trace.len;
    ged_rpc_send(rpc, &response.base);
    return GED_OK;
  }
  Ged__V1__LoopEnd end = GED__V1__LOOP_END__INIT;
  end.variables_version = ged_run_version(state->run);
  end.steps = ged_loop_io_steps(state->loop_io);
  end.reason = ged_loop_io_stopped(state->loop_io)
                   ? GED__V1__LOOP_END_REASON__LOOP_END_REASON_STOPPED
                   : GED__V1__LOOP_END_REASON__LOOP_END_REASON_DATA;
  if (state->reason) end.reason = state->reason;
  if (ged_steps_finished(state->steps))
    end.reason = GED__V1__LOOP_END_REASON__LOOP_END_REASON_ITERATIONS;
  response.event_case = GED__V1__RUN_LOOP_RESPONSE__EVENT_END;
  response.end = &end;
  return ged_rpc_reply(rpc, &response.base);
}

/* Pacing gives way when the request for more might be stuck behind batches, or never be read. */
static ged_status_t send_next(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  if (!ged_rpc_all_sent(rpc)) return GED_OK;
  if (state->paced && !state->wanted && !state->blocked && !state->ended) return GED_OK;
  Ged__V1__StepResults results;
  if (!ged_loop_io_peek(state->loop_io, &results)) {
    if (state->ended) return send_last(rpc);
    ged_run_watch(state->run);
    if (!ged_loop_io_peek(state->loop_io, &results)) return GED_OK;
  }
  Ged__V1__RunLoopResponse response = GED__V1__RUN_LOOP_RESPONSE__INIT;
  response.event_case = GED__V1__RUN_LOOP_RESPONSE__EVENT_RESULTS;
  response.results = &results;
  ged_rpc_send(rpc, &response.base);
  ged_loop_io_consume(state->loop_io, &results);
  if (results.steps) state->wanted = false;
  return GED_OK;
}

static ged_status_t copy_batches(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  for (; state->chunks_taken < state->request->n_batches; state->chunks_taken++) {
    Ged__V1__QueueChunk *chunk = state->request->batches[state->chunks_taken];
    state->refusal = ged_loop_io_feed(state->loop_io, chunk);
    if (state->refusal || chunk->data.len) break;
  }
  return GED_OK;
}

static ged_status_t take_flags(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  const Ged__V1__RunLoopRequest *request = state->request;
  if (request->stop) stop(state, GED__V1__LOOP_END_REASON__LOOP_END_REASON_STOPPED);
  state->wanted |= request->more;
  if (request->end_of_data) GED_TRY(ged_loop_io_end_data(state->loop_io));
  /* Whole inputs start the run. Until then, only inputs may come. */
  ged_status_t status = start_run(rpc);
  if (request->n_batches || request->end_of_data || request->stop) GED_TRY(status);
  ged_status_free(status);
  return ged_rpc_read(rpc);
}

static ged_status_t batches_copied(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  ged_status_t status = state->refusal;
  state->refusal = GED_OK;
  if (ged_status_code(status) == GED_RESOURCE_EXHAUSTED &&
      ged_rpc_upload_waits(rpc, take_batches)) {
    ged_status_free(status);
    return GED_OK;
  }
  if (!status && state->request->n_batches) ged_rpc_upload_advanced(rpc);
  state->blocked = !status && state->chunks_taken < state->request->n_batches;
  if (!status) status = state->blocked ? start_run(rpc) : take_flags(rpc);
  return status ? refuse(rpc, status) : advance(rpc);
}

static ged_status_t take_batches(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  size_t bytes = 0;
  for (size_t i = state->chunks_taken; i < state->request->n_batches; i++)
    bytes += sizeof(Ged__V1__QueueChunk) + state->request->batches[i]->data.len;
  state->blocked = false;
  return ged_rpc_offload(rpc, bytes, copy_batches, batches_copied);
}

/* Does whatever has become possible. Every event ends here. */
static ged_status_t advance(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  if (!state->run || ged_rpc_is_over(rpc)) return GED_OK;
  GED_TRY(send_next(rpc));
  ged_run_resume(state->run);
  if (!state->blocked || state->ended) return GED_OK;
  ged_run_watch(state->run);
  bool has_room = false;
  ged_status_t status =
      ged_loop_io_has_room(state->loop_io, state->request->batches[state->chunks_taken], &has_room);
  if (state->iterations && ged_loop_io_steps(state->loop_io) == state->iterations) {
    ged_status_free(status); /* No step is left to wait for a batch. */
    return GED_OK;
  }
  if (status) return refuse(rpc, status);
  return has_room ? take_batches(rpc) : GED_OK;
}

static ged_status_t copy_input(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  return ged_steps_append(state->steps, state->request->input);
}

static ged_status_t take_input(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  const Ged__V1__TensorChunk *input = state->request->input;
  if (!input) return take_batches(rpc);
  if (state->run) return refuse(rpc, ged_invalid("a chunk came after the inputs were whole"));
  return ged_rpc_offload_upload(rpc, input->data.len, copy_input, take_batches);
}

static ged_status_t create_loop(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  const Ged__V1__LoopStart *start = state->request->start;
  GED_TRY(ged_steps_create_loop(state->graph->plan, start, rpc->quota->budget, &state->steps));
  return ged_loop_io_create(state->graph->plan, start, rpc->quota->budget, &state->loop_io);
}

static ged_status_t open_loop(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  state->opened = state->wanted = true;
  state->paced = state->request->start->paced;
  state->iterations = state->request->start->iterations;
  state->claim = GED_CLAIM_OF(state->request->start);
  const Ged__V1__Plan *plan = ged_plan_message(state->graph->plan);
  Ged__V1__LoopOpened opened = GED__V1__LOOP_OPENED__INIT;
  opened.cache = state->build.outcome;
  opened.origin = state->build.origin;
  opened.miss = state->build.miss;
  opened.n_outputs = plan->n_outputs;
  opened.outputs = plan->outputs;
  opened.queue_capacity = (uint32_t)ged_loop_io_capacity(state->loop_io);
  Ged__V1__RunLoopResponse response = GED__V1__RUN_LOOP_RESPONSE__INIT;
  response.event_case = GED__V1__RUN_LOOP_RESPONSE__EVENT_OPENED;
  response.opened = &opened;
  ged_rpc_send(rpc, &response.base);
  return take_input(rpc);
}

static void build_ended(void *context, ged_status_t status) {
  ged_rpc_t *rpc = context;
  const Ged__V1__LoopStart *start = ((looping_t *)rpc->state)->request->start;
  if (!status)
    status = ged_rpc_offload(rpc, ged_tensors_work(start->inputs, start->n_inputs), create_loop,
                             open_loop);
  ged_rpc_fail(rpc, status);
}

static ged_status_t take_request(ged_rpc_t *rpc, void *message) {
  looping_t *state = rpc->state;
  const Ged__V1__RunLoopRequest *request = state->request = message;
  state->chunks_taken = 0;
  if (state->opened == (request->start != NULL))
    return refuse(rpc, ged_invalid("the first message must have a start, and no other may"));
  if (state->opened) return take_input(rpc);
  ged_held_graph_t *graph;
  GED_TRY(ged_rpc_find_graph(rpc, request->start->session_id, request->start->graph_id, &graph));
  state->graph = ged_held_graph_retain(graph);
  state->build = (ged_build_t){.on_done = build_ended, .context = rpc};
  ged_build_start(&state->build, graph);
  return GED_OK;
}

static ged_status_t end_requests(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  if (!state->opened) return ged_invalid("the stream has no start");
  state->paced = false;
  GED_TRY(start_run(rpc));
  ged_status_t status = ged_loop_io_end_data(state->loop_io);
  return status ? refuse(rpc, status) : advance(rpc);
}

/* A loop may never end by itself, so the daemon does not wait for it. */
static ged_status_t drain(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  if (!state->run) return ged_error(GED_UNAVAILABLE, "the daemon is shutting down");
  stop(state, GED__V1__LOOP_END_REASON__LOOP_END_REASON_SHUTDOWN);
  return advance(rpc);
}

static void close_looping(ged_rpc_t *rpc) {
  looping_t *state = rpc->state;
  ged_build_leave(&state->build);
  if (state->run)
    ged_run_close(state->run);
  else
    ged_dispose_steps(rpc->service->dispatcher, state->steps, state->loop_io);
  ged_held_graph_release(state->graph);
  ged_status_free(state->refusal);
  ged_status_free(state->failure);
}

const ged_method_t ged_method_run_loop = {
    &ged__v1__run_loop_request__descriptor,
    take_request,
    sizeof(looping_t),
    .on_end = end_requests,
    .on_sent = advance,
    .on_drain = drain,
    .on_close = close_looping,
};
