/* The table of gRPC methods that the server offers, and the helpers that their handlers share.
 * Each method is defined in the file of its subject (sessions.c, graphs.c, runs.c and so on) and
 * has a row in methods.c, by which the server routes a call from its path. */
#pragma once
#include "rpc/admission.h"

extern const ged_method_t ged_method_create_session, ged_method_list_sessions,
    ged_method_close_session, ged_method_unload_session, ged_method_join_group,
    ged_method_get_stats;
extern const ged_method_t ged_method_find_missing_blobs, ged_method_upload_blobs,
    ged_method_remove_blobs;
extern const ged_method_t ged_method_add_graph, ged_method_bind_weights, ged_method_list_graphs,
    ged_method_remove_graph;
extern const ged_method_t ged_method_build_graph, ged_method_stream_build, ged_method_fetch_plan;
extern const ged_method_t ged_method_run_graph, ged_method_stream_run, ged_method_run_loop;
extern const ged_method_t ged_method_write_variables, ged_method_stream_write_variables,
    ged_method_read_variables, ged_method_stream_read_variables, ged_method_list_variables,
    ged_method_remove_variables, ged_method_checkpoint_variables;
extern const ged_method_t ged_method_health_check, ged_method_health_watch, ged_method_reflection;

/* The method at `path`, which is "/package.Service/Method", or NULL if there is none. */
const ged_method_t *ged_method_find(const char *path);

/* The index-th method of all services, with its short name, or NULL past the last. */
const ged_method_t *ged_method_at(size_t index, const char **out_name);

/* The full name of the index-th service, or NULL past the last. */
const char *ged_service_name(size_t index);

/* The graph that a request's two ids name. */
GED_MUST_USE ged_status_t ged_rpc_find_graph(ged_rpc_t *rpc, const char *session_id,
                                             const char *graph_id, ged_held_graph_t **out);

/* Refuses a reply of so many bytes if no message can hold it, naming the method that streams it. */
GED_MUST_USE ged_status_t ged_rpc_check_size(size_t bytes, const char *what, const char *method);

/* Ends a call whose response has no fields. */
ged_status_t ged_rpc_reply_empty(ged_rpc_t *rpc, const ProtobufCMessageDescriptor *response);
