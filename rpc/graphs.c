/* The methods that add, change, list and remove a session's graphs. */
#include "rpc/methods.h"

static Ged__V1__GraphState state_of(const ged_held_graph_t *graph) {
  if (graph->model) return GED__V1__GRAPH_STATE__GRAPH_STATE_LOADED;
  if (graph->plan) return GED__V1__GRAPH_STATE__GRAPH_STATE_BUILT;
  return LIST_EMPTY(&graph->builds) ? GED__V1__GRAPH_STATE__GRAPH_STATE_ADDED
                                    : GED__V1__GRAPH_STATE__GRAPH_STATE_BUILDING;
}

static Ged__V1__GraphInfo *describe(ged_held_graph_t *graph, ged_arena_t *arena) {
  Ged__V1__GraphInfo *info = ged_message_new(arena, &ged__v1__graph_info__descriptor);
  info->graph_id = graph->id;
  info->key = graph->source->key.text;
  info->state = state_of(graph);
  return info;
}

static ged_status_t require_blob(const ged_session_t *session, const char *digest,
                                 ged_blob_t **out) {
  GED_TRY(ged_session_find_blob(session, digest, out));
  if (*out) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION, "the session has no blob %s; upload it first", digest);
}

/* The blobs are retained, because the session may close while a worker parses. */
typedef struct {
  const Ged__V1__AddGraphRequest *request;
  ged_blob_t *model;
  GED_VEC(ged_blob_t *) files;
  ged_source_t *source;
} addition_t;

static ged_status_t parse_source(ged_rpc_t *rpc) {
  addition_t *addition = rpc->state;
  return ged_source_parse(addition->request, addition->model, addition->files.data,
                          rpc->quota->budget, &addition->source);
}

static ged_status_t source_parsed(ged_rpc_t *rpc) {
  addition_t *addition = rpc->state;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, addition->request->session_id, &session));
  GED_TRY(ged_rpc_check_source(rpc, addition->source));
  ged_source_t *source = addition->source;
  addition->source = NULL;
  ged_held_graph_t *graph;
  GED_TRY(ged_session_add_graph(session, addition->request->graph_id, source, &graph));
  return ged_rpc_reply(rpc, &describe(graph, &rpc->arena)->base);
}

/* A graph that names no target is for the daemon's accelerator, just as if it had named that. */
static void choose_target(ged_rpc_t *rpc, Ged__V1__AddGraphRequest *request) {
  const ged_target_t *target = ged_device_target(rpc->service->device);
  if (!target->accelerator) return;
  if (!request->options)
    request->options = ged_message_new(&rpc->arena, &ged__v1__build_options__descriptor);
  char **soc = &request->options->soc_version;
  if (!(*soc)[strspn(*soc, " \t\n\v\f\r")]) *soc = (char *)target->name;
}

static ged_status_t add_graph(ged_rpc_t *rpc, void *message) {
  addition_t *addition = rpc->state;
  const Ged__V1__AddGraphRequest *request = addition->request = message;
  choose_target(rpc, message);
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  ged_blob_t *blob;
  bool air = request->source_case == GED__V1__ADD_GRAPH_REQUEST__SOURCE_AIR_DIGEST;
  if (air || request->source_case == GED__V1__ADD_GRAPH_REQUEST__SOURCE_ONNX_DIGEST) {
    GED_TRY(ged_status_wrap(
        require_blob(session, air ? request->air_digest : request->onnx_digest, &blob),
        air ? "air_digest" : "onnx_digest"));
    addition->model = ged_blob_retain(blob);
  }
  for (size_t i = 0; i < request->n_files; i++) {
    GED_TRY(ged_status_wrap(require_blob(session, request->files[i]->digest, &blob), "file \"%s\"",
                            request->files[i]->location));
    GED_PUSH(&rpc->arena, &addition->files, ged_blob_retain(blob));
  }
  return ged_rpc_offload(rpc, SIZE_MAX, parse_source, source_parsed);
}

static void close_addition(ged_rpc_t *rpc) {
  addition_t *addition = rpc->state;
  ged_executor_t *executor = rpc->service->executor;
  ged_dispose_source(executor, addition->source);
  ged_dispose_blob(executor, addition->model);
  for (size_t i = 0; i < addition->files.size; i++)
    ged_dispose_blob(executor, addition->files.data[i]);
}

const ged_method_t ged_method_add_graph = {&ged__v1__add_graph_request__descriptor, add_graph,
                                           sizeof(addition_t), .on_close = close_addition};

static ged_status_t bind_weights(ged_rpc_t *rpc, void *message) {
  const Ged__V1__BindWeightsRequest *request = message;
  ged_session_t *session;
  ged_held_graph_t *graph;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  GED_TRY(ged_session_find_graph(session, request->graph_id, &graph));
  ged_blob_t **blobs = GED_NEW(&rpc->arena, ged_blob_t *, request->n_weights);
  for (size_t i = 0; i < request->n_weights; i++)
    GED_TRY(ged_status_wrap(require_blob(session, request->weights[i]->digest, &blobs[i]),
                            "weight \"%s\"", request->weights[i]->name));
  GED_TRY(ged_source_bind(graph->source, request, blobs));
  return ged_rpc_reply_empty(rpc, &ged__v1__bind_weights_response__descriptor);
}

const ged_method_t ged_method_bind_weights = {&ged__v1__bind_weights_request__descriptor,
                                              bind_weights};

static ged_status_t list_graphs(ged_rpc_t *rpc, void *message) {
  const Ged__V1__ListGraphsRequest *request = message;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  Ged__V1__ListGraphsResponse response = GED__V1__LIST_GRAPHS_RESPONSE__INIT;
  response.graphs = GED_NEW(&rpc->arena, Ged__V1__GraphInfo *, session->graphs.size);
  for (ged_held_graph_t *each = ged_table_oldest(&session->graphs); each;
       each = ged_table_next(&each->entry))
    response.graphs[response.n_graphs++] = describe(each, &rpc->arena);
  return ged_rpc_reply(rpc, &response.base);
}

const ged_method_t ged_method_list_graphs = {&ged__v1__list_graphs_request__descriptor, list_graphs,
                                             .is_light = true};

static ged_status_t remove_graph(ged_rpc_t *rpc, void *message) {
  const Ged__V1__RemoveGraphRequest *request = message;
  ged_session_t *session;
  ged_held_graph_t *graph;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  GED_TRY(ged_session_find_graph(session, request->graph_id, &graph));
  ged_session_remove_graph(session, graph);
  return ged_rpc_reply_empty(rpc, &ged__v1__remove_graph_response__descriptor);
}

const ged_method_t ged_method_remove_graph = {&ged__v1__remove_graph_request__descriptor,
                                              remove_graph, .is_light = true};
