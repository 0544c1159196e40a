/* The methods that build a graph, and the one that sends its plan. */
#include "rpc/methods.h"
#include "session/state/build.h"

typedef struct {
  ged_build_t build;
  ged_held_graph_t *graph;
  bool built;
  ged_status_t failure;
  GED_VEC(Ged__V1__PassReport *) passes;
  GED_VEC(ged_blob_t *) dumps; /* One for each pass, or NULL. */
  size_t passes_sent;
  size_t bytes_sent; /* Of the latest pass's dump, or of the plan file. */
} building_t;

/* Each method's on_sent sends whatever is next; a pass or the build's end may have added to it. */
static void resume(ged_rpc_t *rpc) {
  if (ged_rpc_all_sent(rpc)) ged_rpc_fail(rpc, rpc->method->on_sent(rpc));
}

static void pass_ended(void *context, const Ged__V1__PassReport *report, ged_blob_t *ir) {
  ged_rpc_t *rpc = context;
  building_t *state = rpc->state;
  Ged__V1__PassReport *copy = ged_arena_copy(&rpc->arena, report, sizeof *report);
  copy->name = ged_arena_strdup(&rpc->arena, report->name);
  GED_PUSH(&rpc->arena, &state->passes, copy);
  GED_PUSH(&rpc->arena, &state->dumps, ged_blob_retain(ir));
  resume(rpc);
}

static void build_ended(void *context, ged_status_t status) {
  ged_rpc_t *rpc = context;
  building_t *state = rpc->state;
  if (!status && rpc->method != &ged_method_fetch_plan)
    status = ged_variables_check_plan(state->graph->variables, state->graph->plan);
  state->built = !status;
  state->failure = status;
  resume(rpc);
}

static ged_status_t start(ged_rpc_t *rpc, const char *session_id, const char *graph_id, bool dump) {
  building_t *state = rpc->state;
  ged_held_graph_t *graph;
  GED_TRY(ged_rpc_find_graph(rpc, session_id, graph_id, &graph));
  state->graph = ged_held_graph_retain(graph);
  state->build = (ged_build_t){dump, pass_ended, build_ended, rpc};
  ged_build_start(&state->build, graph);
  return GED_OK;
}

static void close_building(ged_rpc_t *rpc) {
  building_t *state = rpc->state;
  ged_build_leave(&state->build);
  ged_held_graph_release(state->graph);
  ged_status_free(state->failure);
  for (size_t i = 0; i < state->dumps.size; i++)
    ged_dispose_blob(rpc->service->dispatcher, state->dumps.data[i]);
}

static Ged__V1__BuildGraphResponse *result(ged_rpc_t *rpc) {
  const building_t *state = rpc->state;
  Ged__V1__PlanSummary plan = ged_plan_summary(state->graph->plan);
  Ged__V1__BuildGraphResponse *response =
      ged_message_new(&rpc->arena, &ged__v1__build_graph_response__descriptor);
  response->cache = state->build.outcome;
  response->origin = state->build.origin;
  response->miss = state->build.miss;
  response->plan = ged_arena_copy(&rpc->arena, &plan, sizeof plan);
  response->n_passes = state->passes.size;
  response->passes = state->passes.data;
  return response;
}

static ged_status_t send_result(ged_rpc_t *rpc) {
  const building_t *state = rpc->state;
  return state->built ? ged_rpc_reply(rpc, &result(rpc)->base) : ged_status_clone(state->failure);
}

static ged_status_t build_graph(ged_rpc_t *rpc, void *message) {
  const Ged__V1__BuildGraphRequest *request = message;
  return start(rpc, request->session_id, request->graph_id, false);
}

const ged_method_t ged_method_build_graph = {&ged__v1__build_graph_request__descriptor, build_graph,
                                             sizeof(building_t), .on_sent = send_result,
                                             .on_close = close_building};

/* A failure waits its turn, since the dumps before it are what explains it. */
static ged_status_t send_event(ged_rpc_t *rpc) {
  building_t *state = rpc->state;
  const ged_blob_t *dump = state->passes_sent ? state->dumps.data[state->passes_sent - 1] : NULL;
  Ged__V1__StreamBuildResponse response = GED__V1__STREAM_BUILD_RESPONSE__INIT;
  if (dump && state->bytes_sent < dump->size) {
    response.event_case = GED__V1__STREAM_BUILD_RESPONSE__EVENT_IR;
    response.ir = ged_chunk(dump->data, dump->size, state->bytes_sent);
    state->bytes_sent += response.ir.len;
  } else if (state->passes_sent < state->passes.size) {
    response.event_case = GED__V1__STREAM_BUILD_RESPONSE__EVENT_PASS_REPORT;
    response.pass_report = state->passes.data[state->passes_sent++];
    state->bytes_sent = 0;
  } else if (state->built) {
    response.event_case = GED__V1__STREAM_BUILD_RESPONSE__EVENT_RESULT;
    response.result = result(rpc);
    return ged_rpc_reply(rpc, &response.base);
  } else {
    return ged_status_clone(state->failure);
  }
  ged_rpc_send(rpc, &response.base);
  return GED_OK;
}

static ged_status_t stream_build(ged_rpc_t *rpc, void *message) {
  const Ged__V1__StreamBuildRequest *request = message;
  return start(rpc, request->session_id, request->graph_id, request->dump);
}

const ged_method_t ged_method_stream_build = {&ged__v1__stream_build_request__descriptor,
                                              stream_build, sizeof(building_t),
                                              .on_sent = send_event, .on_close = close_building};

static ged_status_t send_plan_chunk(ged_rpc_t *rpc) {
  building_t *state = rpc->state;
  if (!state->built) return ged_status_clone(state->failure);
  size_t size;
  const uint8_t *file = ged_plan_file(state->graph->plan, &size);
  Ged__V1__FetchPlanResponse response = GED__V1__FETCH_PLAN_RESPONSE__INIT;
  response.data = ged_chunk(file, size, state->bytes_sent);
  state->bytes_sent += response.data.len;
  if (state->bytes_sent == size) return ged_rpc_reply(rpc, &response.base);
  ged_rpc_send(rpc, &response.base);
  return GED_OK;
}

static ged_status_t fetch_plan(ged_rpc_t *rpc, void *message) {
  const Ged__V1__FetchPlanRequest *request = message;
  return start(rpc, request->session_id, request->graph_id, false);
}

const ged_method_t ged_method_fetch_plan = {&ged__v1__fetch_plan_request__descriptor, fetch_plan,
                                            sizeof(building_t), .on_sent = send_plan_chunk,
                                            .on_close = close_building};
