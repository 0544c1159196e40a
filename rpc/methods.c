#include "rpc/methods.h"

typedef struct {
  const char *name;
  const ged_method_t *method;
} route_t;

static const route_t graph_engine[] = {
    {"CreateSession", &ged_method_create_session},
    {"ListSessions", &ged_method_list_sessions},
    {"CloseSession", &ged_method_close_session},
    {"UnloadSession", &ged_method_unload_session},
    {"JoinGroup", &ged_method_join_group},
    {"FindMissingBlobs", &ged_method_find_missing_blobs},
    {"UploadBlobs", &ged_method_upload_blobs},
    {"RemoveBlobs", &ged_method_remove_blobs},
    {"AddGraph", &ged_method_add_graph},
    {"BindWeights", &ged_method_bind_weights},
    {"ListGraphs", &ged_method_list_graphs},
    {"RemoveGraph", &ged_method_remove_graph},
    {"BuildGraph", &ged_method_build_graph},
    {"StreamBuild", &ged_method_stream_build},
    {"FetchPlan", &ged_method_fetch_plan},
    {"RunGraph", &ged_method_run_graph},
    {"StreamRun", &ged_method_stream_run},
    {"RunLoop", &ged_method_run_loop},
    {"WriteVariables", &ged_method_write_variables},
    {"StreamWriteVariables", &ged_method_stream_write_variables},
    {"ReadVariables", &ged_method_read_variables},
    {"StreamReadVariables", &ged_method_stream_read_variables},
    {"ListVariables", &ged_method_list_variables},
    {"RemoveVariables", &ged_method_remove_variables},
    {"CheckpointVariables", &ged_method_checkpoint_variables},
    {"GetStats", &ged_method_get_stats},
    {0},
};
static const route_t health[] = {
    {"Check", &ged_method_health_check}, {"Watch", &ged_method_health_watch}, {0}};
static const route_t reflection[] = {{"ServerReflectionInfo", &ged_method_reflection}, {0}};

static const struct {
  const char *name;
  const route_t *routes;
} services[] = {
    {"ged.v1.GraphEngine", graph_engine},
    {"grpc.health.v1.Health", health},
    /* The two versions are the same on the wire. */
    {"grpc.reflection.v1.ServerReflection", reflection},
    {"grpc.reflection.v1alpha.ServerReflection", reflection},
};

const ged_method_t *ged_method_find(const char *path) {
  for (size_t i = 0; i < GED_COUNT(services) && path[0] == '/'; i++) {
    size_t length = strlen(services[i].name);
    if (strncmp(path + 1, services[i].name, length) != 0 || path[length + 1] != '/') continue;
    for (const route_t *route = services[i].routes; route->name; route++)
      if (strcmp(path + length + 2, route->name) == 0) return route->method;
  }
  return NULL;
}

const ged_method_t *ged_method_at(size_t index, const char **out_name) {
  for (size_t i = 0; i < GED_COUNT(services); i++)
    for (const route_t *route = services[i].routes; route->name; route++) {
      *out_name = route->name;
      if (!index--) return route->method;
    }
  return NULL;
}

const char *ged_service_name(size_t index) {
  return index < GED_COUNT(services) ? services[index].name : NULL;
}

ged_status_t ged_rpc_find_graph(ged_rpc_t *rpc, const char *session_id, const char *graph_id,
                                ged_held_graph_t **out) {
  ged_session_t *session;
  GED_TRY(ged_rpc_find_session(rpc, session_id, &session));
  return ged_session_find_graph(session, graph_id, out);
}

ged_status_t ged_rpc_check_size(size_t bytes, const char *what, const char *method) {
  if (bytes <= GED_MAX_MESSAGE_BYTES) return GED_OK;
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s take %zu bytes, and a message may take %d: use %s",
                   what, bytes, GED_MAX_MESSAGE_BYTES, method);
}

ged_status_t ged_rpc_reply_empty(ged_rpc_t *rpc, const ProtobufCMessageDescriptor *response) {
  return ged_rpc_reply(rpc, ged_message_new(&rpc->arena, response));
}
