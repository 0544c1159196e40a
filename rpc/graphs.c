/* The methods that add, change, list and remove a session's graphs. */
#include "rpc/change.h"
#include "rpc/methods.h"
#include "session/state/durable/save.h"

static Ged__V1__GraphState state_of(const ged_held_graph_t *graph) {
  if (graph->model) return GED__V1__GRAPH_STATE__GRAPH_STATE_LOADED;
  if (graph->plan || graph->has_stored_plan) return GED__V1__GRAPH_STATE__GRAPH_STATE_BUILT;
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
                                 const ged_content_t **out) {
  GED_TRY(ged_session_find_blob(session, digest, out));
  if (*out) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION, "the session has no blob %s; upload it first", digest);
}

/* A blob that a request names. It is retained, because the session may close while a worker
 * parses. */
typedef struct {
  const char *label;
  ged_content_t content;
} operand_t;

typedef struct {
  const Ged__V1__AddGraphRequest *request;
  GED_VEC(operand_t) operands; /* The files, and then the model if it is a blob. */
  ged_source_t *source;
  bool is_held;
} addition_t;

static ged_status_t parse_source(ged_rpc_t *rpc) {
  addition_t *addition = rpc->state;
  ged_blob_t **blobs = GED_NEW(&rpc->arena, ged_blob_t *, addition->request->n_files + 1);
  for (size_t i = 0; i < addition->operands.size; i++) {
    ged_content_t *content = &addition->operands.data[i].content;
    GED_TRY(ged_status_wrap(
        ged_store_load(rpc->service->store, &content->file, rpc->quota->budget, &content->blob),
        "%s", addition->operands.data[i].label));
    blobs[i] = content->blob;
  }
  return ged_source_parse(addition->request, blobs[addition->request->n_files], blobs,
                          &rpc->graph_limits, rpc->quota->budget, &addition->source);
}

static ged_status_t check_addition(ged_rpc_t *rpc, ged_session_t *session) {
  addition_t *addition = rpc->state;
  return ged_session_check_graph(session, addition->request->graph_id, addition->source,
                                 &addition->is_held);
}

static ged_status_t save_addition(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  const addition_t *addition = rpc->state;
  GED_TRY(ged_save_graph_files(txn, addition->source));
  if (!addition->is_held) ged_save_graph(txn, addition->request, addition->source);
  return GED_OK;
}

static ged_status_t apply_addition(ged_rpc_t *rpc, ged_session_t *session) {
  addition_t *addition = rpc->state;
  ged_source_t *source = addition->source;
  addition->source = NULL;
  ged_held_graph_t *graph;
  GED_TRY(ged_session_add_graph(session, addition->request->graph_id, source, &graph));
  return ged_rpc_reply(rpc, &describe(graph, &rpc->arena)->base);
}

static ged_status_t source_parsed(ged_rpc_t *rpc) {
  const addition_t *addition = rpc->state;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, addition->request->session_id, &session));
  static const ged_change_t change = {check_addition, save_addition, apply_addition};
  return ged_rpc_change(rpc, session, &change);
}

static ged_status_t take_operand(ged_rpc_t *rpc, const ged_session_t *session, const char *digest,
                                 const char *label) {
  addition_t *addition = rpc->state;
  const ged_content_t *held;
  GED_TRY(ged_status_wrap(require_blob(session, digest, &held), "%s", label));
  GED_PUSH(&rpc->arena, &addition->operands,
           (operand_t){label, {held->file, ged_blob_retain(held->blob)}});
  return GED_OK;
}

/* A graph that names no target is for the daemon's accelerator, just as if it had named that. */
static void choose_target(ged_rpc_t *rpc, Ged__V1__AddGraphRequest *request) {
  const ged_target_t *target = ged_device_target(rpc->service->device);
  if (!target->accelerator) return;
  if (!request->options)
    request->options = ged_message_new(&rpc->arena, &ged__v1__build_options__descriptor);
  char **soc = &request->options->soc_version;
  if (!(*soc)[strspn(*soc, " \t\n\v\f\r")] && !*request->options->target)
    *soc = (char *)target->name;
}

static ged_status_t add_graph(ged_rpc_t *rpc, void *message) {
  const Ged__V1__AddGraphRequest *request = ((addition_t *)rpc->state)->request = message;
  choose_target(rpc, message);
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  for (size_t i = 0; i < request->n_files; i++)
    GED_TRY(
        take_operand(rpc, session, request->files[i]->digest,
                     ged_arena_printf(&rpc->arena, "file \"%s\"", request->files[i]->location)));
  if (request->source_case == GED__V1__ADD_GRAPH_REQUEST__SOURCE_GRAPH_DIGEST)
    GED_TRY(take_operand(rpc, session, request->graph_digest, "graph_digest"));
  if (request->source_case == GED__V1__ADD_GRAPH_REQUEST__SOURCE_AIR_DIGEST)
    GED_TRY(take_operand(rpc, session, request->air_digest, "air_digest"));
  if (request->source_case == GED__V1__ADD_GRAPH_REQUEST__SOURCE_ONNX_DIGEST)
    GED_TRY(take_operand(rpc, session, request->onnx_digest, "onnx_digest"));
  return ged_rpc_offload(rpc, SIZE_MAX, parse_source, source_parsed);
}

static void close_addition(ged_rpc_t *rpc) {
  addition_t *addition = rpc->state;
  ged_dispatcher_t *dispatcher = rpc->service->dispatcher;
  ged_dispose_source(dispatcher, addition->source);
  for (size_t i = 0; i < addition->operands.size; i++)
    ged_dispose_blob(dispatcher, addition->operands.data[i].content.blob);
}

const ged_method_t ged_method_add_graph = {&ged__v1__add_graph_request__descriptor, add_graph,
                                           sizeof(addition_t), .on_close = close_addition};

/* No other change comes between the check and the end, so the graph and the blobs stay. */
typedef struct {
  const Ged__V1__BindWeightsRequest *request;
  ged_source_t *source;
  ged_content_t *values;
} binding_t;

static ged_status_t check_bindings(ged_rpc_t *rpc, ged_session_t *session) {
  binding_t *binding = rpc->state;
  const Ged__V1__BindWeightsRequest *request = binding->request;
  ged_held_graph_t *graph;
  GED_TRY(ged_session_find_graph(session, request->graph_id, &graph));
  binding->source = graph->source;
  binding->values = GED_NEW(&rpc->arena, ged_content_t, request->n_weights);
  ged_map_t seen = {0};
  for (size_t i = 0; i < request->n_weights; i++) {
    char *name = request->weights[i]->name;
    const ged_content_t *held;
    GED_TRY(ged_status_wrap(require_blob(session, request->weights[i]->digest, &held),
                            "weight \"%s\"", name));
    if (ged_map_get(&seen, name)) return ged_invalid("weight \"%s\" is given twice", name);
    ged_map_put(&seen, &rpc->arena, name, name);
    GED_TRY(ged_source_check_binding(graph->source, name, &held->file));
    binding->values[i] = *held;
  }
  return GED_OK;
}

static ged_status_t save_bindings(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  const binding_t *binding = rpc->state;
  for (size_t i = 0; i < binding->request->n_weights; i++)
    ged_save_binding(txn, binding->request->graph_id, binding->request->weights[i]->name,
                     &binding->values[i].file);
  return GED_OK;
}

static ged_status_t apply_bindings(ged_rpc_t *rpc, ged_session_t *session) {
  (void)session;
  const binding_t *binding = rpc->state;
  for (size_t i = 0; i < binding->request->n_weights; i++)
    ged_source_bind(binding->source, binding->request->weights[i]->name, &binding->values[i]);
  return ged_rpc_reply_empty(rpc, &ged__v1__bind_weights_response__descriptor);
}

static ged_status_t bind_weights(ged_rpc_t *rpc, void *message) {
  const Ged__V1__BindWeightsRequest *request = ((binding_t *)rpc->state)->request = message;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  static const ged_change_t change = {check_bindings, save_bindings, apply_bindings};
  return ged_rpc_change(rpc, session, &change);
}

const ged_method_t ged_method_bind_weights = {&ged__v1__bind_weights_request__descriptor,
                                              bind_weights, sizeof(binding_t)};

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

typedef struct {
  const char *graph_id;
  ged_held_graph_t *graph;
} removal_t;

static ged_status_t check_removal(ged_rpc_t *rpc, ged_session_t *session) {
  removal_t *removal = rpc->state;
  return ged_session_find_graph(session, removal->graph_id, &removal->graph);
}

static ged_status_t save_removal(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  ged_save_graph_removal(txn, ((removal_t *)rpc->state)->graph_id);
  return GED_OK;
}

static ged_status_t apply_removal(ged_rpc_t *rpc, ged_session_t *session) {
  ged_session_remove_graph(session, ((removal_t *)rpc->state)->graph);
  return ged_rpc_reply_empty(rpc, &ged__v1__remove_graph_response__descriptor);
}

static ged_status_t remove_graph(ged_rpc_t *rpc, void *message) {
  const Ged__V1__RemoveGraphRequest *request = message;
  ((removal_t *)rpc->state)->graph_id = request->graph_id;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, request->session_id, &session));
  static const ged_change_t change = {check_removal, save_removal, apply_removal};
  return ged_rpc_change(rpc, session, &change);
}

const ged_method_t ged_method_remove_graph = {&ged__v1__remove_graph_request__descriptor,
                                              remove_graph, sizeof(removal_t), .is_light = true};
