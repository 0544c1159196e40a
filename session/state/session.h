/* Sessions, and the graphs, blobs and variables that they hold. Only the loop uses them. A session
 * or a graph that a function gives is borrowed until the loop turns. */
#pragma once
#include <time.h>

#include "session/cache/cache.h"
#include "session/cache/history.h"
#include "session/cache/redis/shared_plans.h"
#include "session/cache/source.h"
#include "session/loop/limits.h"
#include "session/loop/quota.h"
#include "session/run/loading.h"
#include "session/state/variables.h"
#include "session/store/store.h"

enum { GED_MAX_LABEL_BYTES = 256 }; /* Of a session's name and a graph's id. */
enum { GED_LOGGED_ID_DIGITS = 8 };  /* Enough to tell sessions apart, and too few to use one. */

/* A session's id, for the log. */
typedef struct {
  char text[GED_LOGGED_ID_DIGITS + 1];
} ged_session_tag_t;

ged_session_tag_t ged_session_tag(const char *id);

typedef struct ged_reclaimer ged_reclaimer_t;

/* What all sessions share. */
typedef struct {
  ged_dispatcher_t *dispatcher;
  ged_device_t *device;
  ged_budget_t *budget;
  ged_cache_t cache;
  ged_table_t sessions; /* By id. */
  ged_table_t flights;  /* Searches for plans that a build may join, by key. */
  ged_table_t groups;   /* Those that are whole, by owner and name. */
  ged_table_t accounts; /* By identity. */
  ged_limits_t limits;
  const char *const *operators; /* Identities, and then NULL. Borrowed, and may be NULL. */
  Ged__V1__Stats stats;         /* The counters, and what the daemon says of itself. */
  time_t started;
  int64_t upload_refused_ns;  /* When memory last ran out for one: see rpc/upload.h. */
  ged_store_t *store;         /* NULL without a state folder. */
  ged_reclaimer_t *reclaimer; /* NULL until the daemon starts it. */
  ged_shared_t *shared;       /* NULL without Redis. */
  ged_history_t *history;
  size_t failed_checkpoints; /* Of those that clearing it began. */
} ged_service_t;

/* The checkpoints that the daemon takes of a session by itself: see durable/autosave.h. */
typedef struct {
  size_t in_progress;
  int64_t duration_ns; /* Of the latest. */
  int64_t estimate_ns; /* Of that duration, from what it was to write. */
  int64_t failed_ns;   /* When it failed, or 0. */
} ged_autosave_t;

typedef struct {
  ged_entry_t entry;
  ged_service_t *service;
  char id[GED_ID_BYTES], name[GED_MAX_LABEL_BYTES + 1];
  const char *owner;      /* The identity that made it. */
  ged_account_t *account; /* The owner's. */
  ged_quota_t *quota;
  time_t created;
  ged_table_t graphs; /* By id. */
  ged_table_t blobs;  /* By digest. */
  size_t blob_bytes;
  ged_variables_t *variables;
  struct ged_group_member *member; /* NULL unless it has joined a group. */
  ged_rw_lock_t rw_lock; /* For changes that go through the store, but for those of variables. */
  ged_autosave_t autosave;
  size_t unloads; /* Those in progress that the reclaimer counts on. */
  bool unloaded;  /* No call has used it since it was unloaded, or since the start. */
  size_t references;
  bool closed; /* Then only its id, name, lock and variables are left. */
} ged_session_t;

/* An entry of a session's table of blobs. */
typedef struct {
  ged_entry_t entry;
  ged_content_t content;
} ged_held_blob_t;

/* A graph under an id. Builds and runs retain it, so it may outlive its session. */
typedef struct ged_held_graph {
  ged_entry_t entry;
  ged_service_t *service;
  ged_session_t *session; /* Until it is removed. */
  char id[GED_MAX_LABEL_BYTES + 1];
  ged_digest_hex_t name; /* In the history. */
  ged_source_t *source;
  Ged__V1__Miss *miss;   /* Why it was compiled, or NULL. */
  ged_plan_t *plan;      /* NULL until it is built. */
  ged_model_t *model;    /* NULL until it has run. */
  ged_loading_t loading; /* Empty unless a load of it has begun and not ended. */
  bool has_stored_plan;  /* As the store had it at the start, or when it was unloaded. */
  LIST_HEAD(, ged_build) builds;
  LIST_HEAD(, ged_run) runs;
  ged_rw_lock_t rw_lock;      /* To the model. */
  ged_variables_t *variables; /* Its session's. */
  ged_quota_t *quota;         /* Its session's. */
  size_t model_bytes;         /* What the quota counts for the model. */
  size_t references;
  bool removed;
} ged_held_graph_t;

void ged_service_init(ged_service_t *service, ged_dispatcher_t *dispatcher, ged_device_t *device,
                      ged_budget_t *budget, size_t cache_bytes);

/* Ends every session, with a checkpoint if there is a store, and empties the cache. The workers
 * must outlast the jobs that this makes. */
void ged_service_clear(ged_service_t *service);

/* Frees the rest, after those jobs. Accepts a zeroed service. */
void ged_service_destroy(ged_service_t *service);

/* Before the first call, and at any time after. They hold for what is asked from then on. */
void ged_service_set_limits(ged_service_t *service, const ged_limits_t *limits);

Ged__V1__Stats ged_service_stats(const ged_service_t *service);

/* Random hexadecimal digits. */
GED_MUST_USE ged_status_t ged_draw_id(char out[static GED_ID_BYTES]);

/* A call finds it again through rpc/admission.h, which checks who is asking. */
GED_MUST_USE ged_status_t ged_session_create(ged_service_t *service, const char *owner,
                                             const char *name, ged_session_t **out);

/* The same for one that has its id already. */
ged_session_t *ged_session_open(ged_service_t *service, const char *id, const char *owner,
                                const char *name);

/* Ending a session removes it from memory. Closing also has it removed from the store, soon. */
void ged_session_end(ged_session_t *session);
void ged_session_close(ged_session_t *session);

/* Ends a session whose variables nobody wants any more, so its steps may stop half-way. */
void ged_session_discard(ged_session_t *session);

ged_session_t *ged_session_retain(ged_session_t *session);
void ged_session_release(ged_session_t *session); /* Accepts NULL. */

/* Takes over the reference to the blob, if there is one. */
void ged_session_add_blob(ged_session_t *session, const ged_content_t *content);

/* *out is borrowed, and NULL if the session lacks the blob. Only a malformed digest fails. */
GED_MUST_USE ged_status_t ged_session_find_blob(const ged_session_t *session, const char *digest,
                                                const ged_content_t **out);
void ged_session_remove_blob(ged_session_t *session, const char *digest); /* If it has it. */

/* Refuses a bad id, or one that other content has. *out_held says whether this content has it. */
GED_MUST_USE ged_status_t ged_session_check_graph(const ged_session_t *session, const char *id,
                                                  const ged_source_t *source, bool *out_held);

/* Takes over `source`, whatever the result. */
GED_MUST_USE ged_status_t ged_session_add_graph(ged_session_t *session, const char *id,
                                                ged_source_t *source, ged_held_graph_t **out);
GED_MUST_USE ged_status_t ged_session_find_graph(const ged_session_t *session, const char *id,
                                                 ged_held_graph_t **out);

/* Ends the graph's builds and runs with ged_held_graph_check's error. */
void ged_session_remove_graph(ged_session_t *session, ged_held_graph_t *graph);

ged_held_graph_t *ged_held_graph_retain(ged_held_graph_t *graph);
void ged_held_graph_release(ged_held_graph_t *graph); /* Accepts NULL. */

/* GED_ABORTED once the graph has been removed. */
GED_MUST_USE ged_status_t ged_held_graph_check(const ged_held_graph_t *graph);

/* On a worker: gives its skeleton, to release, from the store if it is only there. */
GED_MUST_USE ged_status_t ged_held_graph_load(const ged_held_graph_t *graph, ged_blob_t **out);
