/* The methods on sessions, and the daemon's statistics. */
#include "core/base/log.h"
#include "rpc/change.h"
#include "rpc/methods.h"
#include "session/state/durable/autosave.h"
#include "session/state/durable/save.h"
#include "session/state/durable/unload.h"
#include "session/state/group.h"
#include "session/state/versions.h"

static Ged__V1__Session *describe(ged_session_t *session, ged_arena_t *arena) {
  Ged__V1__Session *info = ged_message_new(arena, &ged__v1__session__descriptor);
  info->session_id = session->id;
  info->name = session->name;
  info->created_unix_seconds = session->created;
  info->graph_count = (uint32_t)session->graphs.size;
  info->blob_count = (uint32_t)session->blobs.size;
  info->blob_bytes = session->blob_bytes;
  info->variable_count = (uint32_t)session->variables->table.size;
  info->variable_bytes = session->variables->bytes;
  info->variables_version = session->variables->version;
  info->rolled_back_count = ged_variables_count_rolled_back(session->variables);
  info->owner = (char *)session->owner;
  info->memory_bytes = atomic_load(&session->quota->budget->used);
  info->idle_seconds = ged_quota_idle_seconds(session->quota);
  info->stored = session->service->store != NULL;
  info->stored_bytes = ged_session_stored_bytes(session);
  info->unloaded = session->unloaded;
  if (!session->member) return info;
  info->group = session->member->group->name;
  info->rank = session->member->rank;
  return info;
}

static void log_session(const ged_rpc_t *rpc, const ged_session_t *session, const char *event,
                        const char *message) {
  ged_log(GED_LOG_INFO, event,
          GED_FIELDS(GED_TEXT("session", ged_session_tag(session->id).text),
                     GED_TEXT("name", session->name), GED_TEXT("identity", rpc->identity)),
          "%s", message);
}

typedef struct {
  ged_session_t *session;
} creation_t;

static ged_status_t save_creation(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  ged_save_session(txn, ((creation_t *)rpc->state)->session);
  return GED_OK;
}

static ged_status_t created(ged_rpc_t *rpc, ged_session_t *session) {
  log_session(rpc, session, "session_opened", "opened a session");
  return ged_rpc_reply(rpc, &describe(session, &rpc->arena)->base);
}

/* The session counts against the limits from the start. */
static ged_status_t create_session(ged_rpc_t *rpc, void *message) {
  const Ged__V1__CreateSessionRequest *request = message;
  ged_session_t *session;
  GED_TRY(GED_CHECK_LIMIT(rpc->service, "the caller's sessions would be",
                          rpc->account->sessions + UINT64_C(1), max_sessions));
  GED_TRY(ged_session_create(rpc->service, rpc->identity, request->name, &session));
  ((creation_t *)rpc->state)->session = session;
  static const ged_change_t creation = {NULL, save_creation, created, ged_session_end};
  return ged_rpc_change(rpc, session, &creation);
}

const ged_method_t ged_method_create_session = {&ged__v1__create_session_request__descriptor,
                                                create_session, sizeof(creation_t)};

static ged_status_t list_sessions(ged_rpc_t *rpc, void *message) {
  (void)message;
  const ged_table_t *sessions = &rpc->service->sessions;
  Ged__V1__ListSessionsResponse response = GED__V1__LIST_SESSIONS_RESPONSE__INIT;
  response.sessions = GED_NEW(&rpc->arena, Ged__V1__Session *, sessions->size);
  for (ged_session_t *each = ged_table_oldest(sessions); each; each = ged_table_next(&each->entry))
    if (ged_rpc_sees(rpc, each))
      response.sessions[response.n_sessions++] = describe(each, &rpc->arena);
  return ged_rpc_reply(rpc, &response.base);
}

const ged_method_t ged_method_list_sessions = {&ged__v1__list_sessions_request__descriptor,
                                               list_sessions, .is_light = true};

static ged_status_t save_closing(ged_rpc_t *rpc, ged_store_txn_t *txn) {
  (void)rpc;
  ged_txn_remove_all(txn);
  return GED_OK;
}

static ged_status_t closed(ged_rpc_t *rpc, ged_session_t *session) {
  log_session(rpc, session, "session_closed", "closed a session");
  ged_session_discard(session);
  return ged_rpc_reply_empty(rpc, &ged__v1__close_session_response__descriptor);
}

static ged_status_t close_session(ged_rpc_t *rpc, void *message) {
  const Ged__V1__CloseSessionRequest *request = message;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_visible(rpc, request->session_id, &session));
  static const ged_change_t closing = {NULL, save_closing, closed};
  return ged_rpc_change(rpc, session, &closing);
}

const ged_method_t ged_method_close_session = {&ged__v1__close_session_request__descriptor,
                                               close_session, .is_light = true};

static void unloaded(void *context, ged_session_t *session, ged_status_t status) {
  ged_rpc_t *rpc = context;
  if (!status && session->closed) status = ged_error(GED_NOT_FOUND, "the session was closed");
  if (!status) status = ged_rpc_reply(rpc, &describe(session, &rpc->arena)->base);
  ged_rpc_fail(rpc, status);
  ged_rpc_release(rpc);
}

/* A call that has answered or was cancelled keeps its graph a little longer, and is waited for. */
enum { UNLOAD_RETRY_MS = 5, MAX_WAITS_FOR_GRAPHS = 200 };

typedef struct {
  const char *session_id;
  int waits;
} unloading_t;

static ged_handler_t try_unload;

static void retry_unload(void *rpc) {
  if (!ged_rpc_is_over(rpc)) ged_rpc_fail(rpc, try_unload(rpc));
  ged_rpc_release(rpc);
}

static ged_status_t try_unload(ged_rpc_t *rpc) {
  ged_dispatcher_t *dispatcher = rpc->service->dispatcher;
  unloading_t *state = rpc->state;
  ged_session_t *session;
  GED_TRY(ged_rpc_find_visible(rpc, state->session_id, &session));
  if (!rpc->service->store)
    return ged_error(GED_FAILED_PRECONDITION, "the daemon has no state_dir to keep the session in");
  bool waits = !session->quota->queued && ged_session_has_graph_in_use(session) &&
               state->waits++ < MAX_WAITS_FOR_GRAPHS;
  if (!waits && ged_autosave_can_start(session))
    ged_session_unload(session, "request", unloaded, ged_rpc_retain(rpc));
  else
    dispatcher->set_alarm(dispatcher, UNLOAD_RETRY_MS, retry_unload, ged_rpc_retain(rpc));
  return GED_OK;
}

static ged_status_t unload_session(ged_rpc_t *rpc, void *message) {
  ((unloading_t *)rpc->state)->session_id = ((Ged__V1__UnloadSessionRequest *)message)->session_id;
  return try_unload(rpc);
}

const ged_method_t ged_method_unload_session = {&ged__v1__unload_session_request__descriptor,
                                                unload_session, sizeof(unloading_t),
                                                .is_light = true};

static void count_own_sessions(const ged_rpc_t *rpc, Ged__V1__Stats *stats) {
  stats->sessions = rpc->account->sessions;
  stats->graphs = 0;
  for (const ged_session_t *each = ged_table_oldest(&rpc->service->sessions); each;
       each = ged_table_next(&each->entry))
    if (each->account == rpc->account) stats->graphs += (uint32_t)each->graphs.size;
}

static ged_status_t get_stats(ged_rpc_t *rpc, void *message) {
  (void)message;
  Ged__V1__Stats stats = ged_service_stats(rpc->service);
  stats.identity = (char *)rpc->identity;
  stats.is_operator = ged_rpc_is_operator(rpc);
  if (!stats.is_operator) count_own_sessions(rpc, &stats);
  return ged_rpc_reply(rpc, &stats.base);
}

const ged_method_t ged_method_get_stats = {&ged__v1__get_stats_request__descriptor, get_stats,
                                           .is_light = true};
