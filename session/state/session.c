#include "session/state/session.h"

#include "core/base/alloc.h"
#include "session/state/build.h"
#include "session/state/durable/commit.h"
#include "session/state/group.h"

ged_session_tag_t ged_session_tag(const char *id) {
  ged_session_tag_t tag = {0};
  memcpy(tag.text, id, strnlen(id, GED_LOGGED_ID_DIGITS));
  return tag;
}

ged_status_t ged_session_create(ged_service_t *service, const char *owner, const char *name,
                                ged_session_t **out) {
  *out = NULL;
  if (strlen(name) > GED_MAX_LABEL_BYTES)
    return ged_invalid("a session's name may have %d bytes, not %zu", GED_MAX_LABEL_BYTES,
                       strlen(name));
  char id[GED_ID_BYTES];
  GED_TRY(ged_draw_id(id));
  GED_TRY(ged_budget_reserve(service->budget, sizeof **out, "a session"));
  *out = ged_session_open(service, id, owner, name);
  ged_budget_release(service->budget, sizeof **out); /* That was only to see whether it fits. */
  return GED_OK;
}

ged_session_t *ged_session_open(ged_service_t *service, const char *id, const char *owner,
                                const char *name) {
  ged_budget_charge(service->budget, sizeof(ged_session_t));
  ged_session_t *session = GED_CALLOC(ged_session_t);
  session->service = service;
  session->references = 1;
  snprintf(session->id, sizeof session->id, "%s", id);
  snprintf(session->name, sizeof session->name, "%s", name);
  session->account = ged_account_open(&service->accounts, owner);
  session->account->sessions++;
  session->owner = session->account->identity;
  session->quota = ged_quota_create(service->budget);
  session->created = time(NULL);
  ged_table_init(&session->graphs);
  ged_table_init(&session->blobs);
  session->variables =
      ged_variables_create(service->dispatcher, service->device, session->quota->budget);
  session->variables->store = service->store;
  memcpy(session->variables->session_id, session->id, sizeof session->id);
  ged_rw_lock_init(&session->rw_lock);
  ged_table_add(&service->sessions, &session->entry, session->id);
  return session;
}

static void destroy_blob(void *object) {
  ged_held_blob_t *held = object;
  ged_blob_release(held->content.blob);
  free(held);
}

static void destroy_session(void *object) {
  ged_session_t *session = object;
  for (ged_held_blob_t *held; (held = ged_table_oldest(&session->blobs));) {
    ged_table_remove(&session->blobs, &held->entry);
    destroy_blob(held);
  }
  ged_budget_release(session->service->budget, sizeof *session);
  free(session);
}

ged_session_t *ged_session_retain(ged_session_t *session) {
  session->references++;
  return session;
}

void ged_session_release(ged_session_t *session) {
  if (!session || --session->references) return;
  ged_variables_release(session->variables);
  ged_dispose(session->service->dispatcher, destroy_session, session);
}

void ged_session_end(ged_session_t *session) {
  session->closed = true;
  if (session->member) ged_member_lose(session->member, "has closed its session");
  ged_member_release(session->member);
  while (session->graphs.size)
    ged_session_remove_graph(session, ged_table_oldest(&session->graphs));
  session->variables->closed = true;
  ged_quota_release(session->quota);
  session->account->sessions--;
  ged_account_free_if_unused(&session->service->accounts, session->account);
  ged_table_remove(&session->service->sessions, &session->entry);
  ged_session_release(session);
}

void ged_session_discard(ged_session_t *session) {
  for (ged_held_graph_t *graph = ged_table_oldest(&session->graphs); graph;
       graph = ged_table_next(&graph->entry))
    for (ged_graph_user_t *run = LIST_FIRST(&graph->runs); run; run = LIST_NEXT(run, link))
      run->on_discard(run->context);
  ged_session_end(session);
}

void ged_session_close(ged_session_t *session) {
  const ged_service_t *service = session->service;
  if (service->store) ged_forget_session(service->store, service->dispatcher, session->id);
  ged_session_discard(session);
}

void ged_session_add_blob(ged_session_t *session, const ged_content_t *content) {
  ged_held_blob_t *held = ged_table_find(&session->blobs, content->file.digest.text);
  if (held) {
    ged_dispose_blob(session->service->dispatcher, content->blob);
    return;
  }
  held = GED_CALLOC(ged_held_blob_t);
  held->content = *content;
  ged_table_add(&session->blobs, &held->entry, held->content.file.digest.text);
  session->blob_bytes += content->file.size;
}

ged_status_t ged_session_find_blob(const ged_session_t *session, const char *digest,
                                   const ged_content_t **out) {
  *out = NULL;
  ged_digest_t parsed;
  GED_TRY(ged_digest_read(digest, &parsed));
  const ged_held_blob_t *held = ged_table_find(&session->blobs, ged_digest_hex(&parsed).text);
  if (held) *out = &held->content;
  return GED_OK;
}

void ged_session_remove_blob(ged_session_t *session, const char *digest) {
  ged_held_blob_t *held = ged_table_find(&session->blobs, digest);
  if (!held) return;
  ged_table_remove(&session->blobs, &held->entry);
  session->blob_bytes -= held->content.file.size;
  ged_dispose(session->service->dispatcher, destroy_blob, held);
}

ged_status_t ged_session_check_graph(const ged_session_t *session, const char *id,
                                     const ged_source_t *source, bool *out_held) {
  const ged_held_graph_t *held = ged_table_find(&session->graphs, id);
  *out_held = held;
  if (!*id || strlen(id) > GED_MAX_LABEL_BYTES)
    return ged_invalid("graph_id needs 1 to %d bytes, not %zu", GED_MAX_LABEL_BYTES, strlen(id));
  const char *difference = held ? ged_source_difference(held->source, source) : NULL;
  if (!difference) return GED_OK;
  return ged_error(GED_ALREADY_EXISTS, "graph id \"%s\" is already in use, with %s", id,
                   difference);
}

ged_status_t ged_session_add_graph(ged_session_t *session, const char *id, ged_source_t *source,
                                   ged_held_graph_t **out) {
  *out = ged_table_find(&session->graphs, id);
  bool held;
  ged_status_t status = ged_session_check_graph(session, id, source, &held);
  if (status || held) {
    ged_dispose_source(session->service->dispatcher, source);
    return status;
  }
  ged_held_graph_t *graph = *out = GED_CALLOC(ged_held_graph_t);
  *graph = (ged_held_graph_t){
      .service = session->service, .session = session, .source = source, .references = 1};
  snprintf(graph->id, sizeof graph->id, "%s", id);
  graph->name = ged_history_name(session->owner, source);
  LIST_INIT(&graph->builds);
  LIST_INIT(&graph->runs);
  ged_rw_lock_init(&graph->rw_lock);
  graph->variables = ged_variables_retain(session->variables);
  graph->quota = ged_quota_retain(session->quota);
  ged_table_add(&session->graphs, &graph->entry, graph->id);
  session->service->stats.graphs++;
  return GED_OK;
}

ged_status_t ged_session_find_graph(const ged_session_t *session, const char *id,
                                    ged_held_graph_t **out) {
  *out = ged_table_find(&session->graphs, id);
  return *out ? GED_OK : ged_error(GED_NOT_FOUND, "the session has no graph \"%s\"", id);
}

void ged_session_remove_graph(ged_session_t *session, ged_held_graph_t *graph) {
  ged_table_remove(&session->graphs, &graph->entry);
  session->service->stats.graphs--;
  graph->removed = true;
  graph->session = NULL;
  ged_builds_abort(graph);
  for (ged_graph_user_t *run = LIST_FIRST(&graph->runs), *next; run; run = next) {
    next = LIST_NEXT(run, link);
    run->on_remove(run->context);
  }
  ged_held_graph_release(graph);
}
