/* Sessions. A session is one client's workspace in the daemon, which outlives its calls and
 * connections. It holds graphs (held_graph.h), variables (variables.h), and blobs: uploaded
 * files such as models and weights, named by their SHA-256.
 *
 * These functions change a session in memory only; rpc/change.h stores a change first. Only the
 * event loop uses sessions. A session or graph that a function gives is borrowed until control
 * returns to the event loop, so retain it to keep it longer. */
#pragma once
#include "session/state/held_graph.h"

enum { GED_LOGGED_ID_DIGITS = 8 }; /* Enough to tell sessions apart, and too few to use one. */

/* A session's id, for the log. */
typedef struct {
  char text[GED_LOGGED_ID_DIGITS + 1];
} ged_session_tag_t;

ged_session_tag_t ged_session_tag(const char *id);

/* The checkpoints that the daemon takes of a session by itself: see durable/autosave.h. */
typedef struct {
  size_t in_progress;
  int64_t duration_ns; /* How long the latest took. */
  int64_t estimate_ns; /* How long it was expected to take, from its size. */
  int64_t failed_ns;   /* When it failed, or 0. */
} ged_autosave_t;

typedef struct ged_session {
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
  /* Orders the changes that go through the state folder, other than those of variables. */
  ged_rw_lock_t rw_lock;
  ged_autosave_t autosave;
  /* Unloads in progress (durable/unload.h) whose memory durable/reclaim.h counts on. */
  size_t unloads;
  bool unloaded; /* No call has used it since it was unloaded, or since the start. */
  size_t references;
  bool closed; /* Then only its id, name, lock and variables are left. */
} ged_session_t;

/* An entry of a session's table of blobs. */
typedef struct {
  ged_entry_t entry;
  ged_content_t content;
} ged_held_blob_t;

/* Creates a session with a random id. A call finds it again through rpc/admission.h, which checks
 * who is asking. */
GED_MUST_USE ged_status_t ged_session_create(ged_service_t *service, const char *owner,
                                             const char *name, ged_session_t **out);

/* Creates a session whose id is known, such as one from the state folder. */
ged_session_t *ged_session_open(ged_service_t *service, const char *id, const char *owner,
                                const char *name);

/* Ending a session removes it from memory. Closing also has it removed from the state folder,
 * soon. */
void ged_session_end(ged_session_t *session);
void ged_session_close(ged_session_t *session);

/* Ends a session whose variables nobody wants any more, so its steps may stop half-way. */
void ged_session_discard(ged_session_t *session);

ged_session_t *ged_session_retain(ged_session_t *session);
void ged_session_release(ged_session_t *session); /* Accepts NULL. */

/* Adds an uploaded file, unless the session has it. Takes over content->blob, which may be NULL. */
void ged_session_add_blob(ged_session_t *session, const ged_content_t *content);

/* Finds a blob by its SHA-256. *out is borrowed, and NULL if the session lacks the blob. Only a
 * malformed digest fails. */
GED_MUST_USE ged_status_t ged_session_find_blob(const ged_session_t *session, const char *digest,
                                                const ged_content_t **out);
void ged_session_remove_blob(ged_session_t *session, const char *digest); /* If it has it. */

/* Checks that `source` may be added under `id`. Refuses a malformed id, or one in use for a
 * different graph. *out_held says whether the session has this same graph under it already. */
GED_MUST_USE ged_status_t ged_session_check_graph(const ged_session_t *session, const char *id,
                                                  const ged_source_t *source, bool *out_held);

/* Adds a graph under `id`. Takes over `source`, whatever the result. */
GED_MUST_USE ged_status_t ged_session_add_graph(ged_session_t *session, const char *id,
                                                ged_source_t *source, ged_held_graph_t **out);
GED_MUST_USE ged_status_t ged_session_find_graph(const ged_session_t *session, const char *id,
                                                 ged_held_graph_t **out);

/* Removes a graph, and ends its builds and runs with ged_held_graph_check's error. */
void ged_session_remove_graph(ged_session_t *session, ged_held_graph_t *graph);
