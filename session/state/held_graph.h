/* A graph as a session holds it, under the id that the client gave it.
 *
 * It starts as a parsed source (session/cache/source.h): the graph, its options and its weights. A
 * build (build.h) gives it a plan, and its first run loads that plan and its weights onto the
 * device as a model (loading.h). It is reference-counted, because a client may remove it while
 * workers still use it. Only the event loop calls these functions. */
#pragma once
#include "session/cache/source.h"
#include "session/state/loading.h"
#include "session/state/service.h"
#include "session/state/variables.h"

enum { GED_MAX_LABEL_BYTES = 256 }; /* Of a session's name and a graph's id. */

/* Work in progress on a graph, such as a run, which must hear when the graph goes away. */
typedef struct ged_graph_user {
  /* The graph has been removed. The callback may take this user, and no other, off the list. */
  void (*on_remove)(void *context);
  /* Comes before on_remove if the session's variables are being deleted too. */
  void (*on_discard)(void *context);
  void *context;
  LIST_ENTRY(ged_graph_user) link;
} ged_graph_user_t;

/* A session's graph. Builds and runs retain it, so it may outlive its session. */
typedef struct ged_held_graph {
  ged_entry_t entry;
  ged_service_t *service;
  struct ged_session *session; /* Valid until the graph is removed. */
  char id[GED_MAX_LABEL_BYTES + 1];
  ged_digest_hex_t name; /* Its name in session/cache/history.h. */
  ged_source_t *source;
  Ged__V1__Miss *miss;   /* Why it was compiled, or NULL. */
  ged_plan_t *plan;      /* NULL until it is built. */
  ged_model_t *model;    /* NULL until it has run. */
  ged_loading_t loading; /* Empty unless a load of it has begun and not ended. */
  /* Whether the state folder had its plan when the daemon started, or when it was unloaded. */
  bool has_stored_plan;
  LIST_HEAD(, ged_build) builds;
  LIST_HEAD(, ged_graph_user) runs;
  ged_rw_lock_t rw_lock;      /* Guards the model. */
  ged_variables_t *variables; /* Its session's. */
  ged_quota_t *quota;         /* Its session's. */
  ged_model_charge_t charge;  /* What the quota counts for the model. */
  size_t references;
  bool removed;
} ged_held_graph_t;

ged_held_graph_t *ged_held_graph_retain(ged_held_graph_t *graph);
void ged_held_graph_release(ged_held_graph_t *graph); /* Accepts NULL. */

/* GED_ABORTED once the graph has been removed. */
GED_MUST_USE ged_status_t ged_held_graph_check(const ged_held_graph_t *graph);
