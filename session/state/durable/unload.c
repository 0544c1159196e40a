#include "session/state/durable/unload.h"

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "session/state/durable/autosave.h"
#include "session/state/durable/reclaim.h"

/* How long after a failed checkpoint the daemon does not try to unload that session by itself. */
static const int64_t retry_ns = INT64_C(5000000000);

typedef struct {
  ged_session_t *session;
  const char *reason;
  ged_unloaded_fn *on_done;
  void *context;
  bool is_awaited; /* The reclaimer counts on it, and on expected_bytes. */
  size_t expected_bytes;
  ged_status_t status; /* Of the checkpoint. */
  ged_job_t job;

  /* What the session has given up, for the job to free. */
  ged_arena_t arena;
  void *variables;
  GED_VEC(ged_blob_t *) blobs;
  GED_VEC(ged_model_t *) models;
  GED_VEC(ged_loading_t) loadings;
  GED_VEC(ged_plan_t *) plans;
} unload_t;

static void take_blob(unload_t *unload, ged_blob_t **blob) {
  if (*blob) GED_PUSH(&unload->arena, &unload->blobs, *blob);
  *blob = NULL;
}

/* Calls, builds and runs all retain their graph. */
static bool is_in_use(const ged_held_graph_t *graph) { return graph->references > 1; }

static void take_graph(unload_t *unload, ged_held_graph_t *graph) {
  ged_source_t *source = graph->source;
  take_blob(unload, &source->skeleton);
  for (size_t i = 0; i < source->weight_count; i++) take_blob(unload, &source->weights[i].blob);
  if (!graph->plan) return;
  GED_PUSH(&unload->arena, &unload->models, graph->model);
  GED_PUSH(&unload->arena, &unload->plans, graph->plan);
  ged_budget_disown(graph->quota->budget, graph->charge.bytes);
  graph->charge.bytes = 0;
  GED_PUSH(&unload->arena, &unload->loadings, graph->loading);
  graph->loading = (ged_loading_t){0};
  graph->model = NULL;
  graph->plan = NULL;
  graph->has_stored_plan = true;
}

/* False if a call is using some of it. A change that holds the session's lock borrows the session's
 * blobs. */
static bool take_memory(unload_t *unload) {
  ged_session_t *session = unload->session;
  unload->variables = ged_variables_evict(session->variables);
  if (session->rw_lock.holders) return false;
  for (ged_held_blob_t *each = ged_table_oldest(&session->blobs); each;
       each = ged_table_next(&each->entry))
    take_blob(unload, &each->content.blob);
  bool has_all = !session->quota->queued;
  for (ged_held_graph_t *each = ged_table_oldest(&session->graphs); each;
       each = ged_table_next(&each->entry)) {
    has_all &= !is_in_use(each);
    if (!is_in_use(each)) take_graph(unload, each);
  }
  return has_all;
}

static bool free_memory(void *data, ged_context_t *context) {
  (void)context;
  unload_t *unload = data;
  for (size_t i = 0; i < unload->models.size; i++) ged_model_destroy(unload->models.data[i]);
  for (size_t i = 0; i < unload->loadings.size; i++) ged_loading_clear(&unload->loadings.data[i]);
  for (size_t i = 0; i < unload->plans.size; i++) ged_plan_release(unload->plans.data[i]);
  for (size_t i = 0; i < unload->blobs.size; i++) ged_blob_release(unload->blobs.data[i]);
  if (unload->variables) ged_evicted_destroy(unload->variables);
  ged_arena_clear(&unload->arena);
  return false;
}

static void freed(void *data) {
  unload_t *unload = data;
  unload->session->unloads--;
  ged_reclaimer_end_unload(unload->session->service->reclaimer, unload->expected_bytes);
  if (unload->on_done)
    unload->on_done(unload->context, unload->session, unload->status);
  else
    ged_status_free(unload->status);
  ged_session_release(unload->session);
  free(unload);
}

/* All that the session counts, but for the records that stay. */
static size_t count_loaded_bytes(const ged_session_t *session) {
  size_t used = atomic_load(&session->quota->budget->used);
  size_t records = ged_variables_record_bytes(session->variables);
  for (const ged_held_graph_t *each = ged_table_oldest(&session->graphs); each;
       each = ged_table_next(&each->entry))
    records += each->source->arena.bytes;
  return used > records ? used - records : 0;
}

/* Lets the reclaimer count on the unload, once that waits for nothing but the disk. */
static void announce(unload_t *unload) {
  ged_session_t *session = unload->session;
  unload->is_awaited = true;
  unload->expected_bytes = ged_session_is_unloadable(session) ? count_loaded_bytes(session) : 0;
  session->unloads++;
  ged_reclaimer_begin_unload(session->service->reclaimer, unload->expected_bytes);
}

/* The memory is freed on a disk thread, because every worker may be waiting for it. */
static void checkpointed(void *context, ged_status_t status) {
  unload_t *unload = context;
  ged_session_t *session = unload->session;
  unload->status = status;
  if (!unload->is_awaited) announce(unload);
  if (!session->closed && take_memory(unload) && !status && !session->unloaded) {
    session->unloaded = true;
    session->service->stats.sessions_unloaded++;
    ged_log(GED_LOG_INFO, "session_unloaded",
            GED_FIELDS(GED_TEXT("session", ged_session_tag(session->id).text),
                       GED_TEXT("name", session->name), GED_TEXT("reason", unload->reason)),
            "unloaded a session, which stays stored");
  }
  unload->job = (ged_job_t){free_memory, {freed, unload}, .is_disk_work = true};
  session->service->dispatcher->submit(session->service->dispatcher, &unload->job);
}

void ged_session_unload(ged_session_t *session, const char *reason, ged_unloaded_fn *on_done,
                        void *context) {
  unload_t *unload = GED_CALLOC(unload_t);
  *unload = (unload_t){ged_session_retain(session), reason, on_done, context};
  if (ged_session_is_unloadable(session)) announce(unload);
  ged_autosave_start(session, checkpointed, unload);
}

bool ged_session_has_graph_in_use(const ged_session_t *session) {
  for (const ged_held_graph_t *each = ged_table_oldest(&session->graphs); each;
       each = ged_table_next(&each->entry))
    if (is_in_use(each)) return true;
  return false;
}

/* A cancelled run outlasts its call. It retains its graph, and that the quota, even once removed.
 */
bool ged_session_is_unloadable(const ged_session_t *session) {
  if (!session->service->store || session->closed || session->unloaded || session->unloads ||
      session->quota->calls || session->rw_lock.holders)
    return false;
  if (session->autosave.failed_ns && ged_now_ns() - session->autosave.failed_ns < retry_ns)
    return false;
  return !ged_session_has_graph_in_use(session) &&
         session->quota->references == 1 + session->graphs.size && ged_autosave_can_start(session);
}

typedef struct {
  ged_arena_t arena;
  ged_map_t seen; /* By digest. */
  uint64_t bytes;
} file_sum_t;

static void add_file(file_sum_t *sum, const ged_stored_t *file) {
  if (ged_map_get(&sum->seen, file->digest.text)) return;
  ged_map_put(&sum->seen, &sum->arena, file->digest.text, sum);
  sum->bytes += file->size;
}

uint64_t ged_session_stored_bytes(const ged_session_t *session) {
  if (!session->service->store) return 0;
  file_sum_t sum = {0};
  for (const ged_variable_t *each = ged_table_oldest(&session->variables->table); each;
       each = ged_table_next(&each->entry))
    add_file(&sum, &each->file);
  for (const ged_held_blob_t *each = ged_table_oldest(&session->blobs); each;
       each = ged_table_next(&each->entry))
    add_file(&sum, &each->content.file);
  for (const ged_held_graph_t *each = ged_table_oldest(&session->graphs); each;
       each = ged_table_next(&each->entry)) {
    add_file(&sum, &each->source->skeleton_file);
    for (size_t i = 0; i < each->source->weight_count; i++)
      add_file(&sum, &each->source->weights[i].file);
  }
  ged_arena_clear(&sum.arena);
  return sum.bytes;
}
