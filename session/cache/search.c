#include "session/cache/search.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "session/cache/plan_variables.h"
#include "session/loop/parallel_for.h"

/* After this many bad plans from Redis, a search compiles without the lease. */
enum { MAX_DOWNLOADS = 2 };

static const char *key_of(const ged_search_t *search) { return search->source->key.text; }

/* Until `done`, the worker has the results. */
static void submit(ged_search_t *search, bool (*work)(void *data, ged_context_t *context),
                   void (*done)(void *data)) {
  ged_dispatcher_t *dispatcher = search->env.dispatcher;
  search->job =
      (ged_job_t){work,
                  {done, search},
                  .job_queue = &search->quota->job_queue,
                  .is_compile = search->origin == GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_COMPILE};
  dispatcher->submit(dispatcher, &search->job);
}

static void finish(void *data) {
  ged_search_t *search = data;
  search->awaits_redis = false;
  ged_redis_operation_drop(search->upload);
  ged_redis_operation_drop(search->lookup);
  search->upload = search->lookup = NULL;
  search->env.stats->plans_damaged += search->damaged_plans;
  ged_quota_release(search->quota);
  search->quota = NULL;
  search->on_done(search);
}

/* On a worker. Makes the plan's summary, so that the loop's answer takes constant time. */
static void summarize(const ged_search_t *search) {
  if (search->plan) ged_plan_summary(search->plan);
}

/* On a worker. */
static bool store_plan(void *data, ged_context_t *context) {
  (void)context;
  ged_search_t *search = data;
  summarize(search);
  ged_store_t *store = search->env.store;
  if (store && search->plan && !search->status)
    search->status = ged_status_wrap(ged_store_put_plan(store, search->plan), "storing the plan");
  return false;
}

/* On a worker. Gives up a plan that exists, and takes over the reason why it cannot be used. */
static void pass_over(ged_search_t *search, const char *place, bool damaged, ged_status_t status) {
  ged_plan_release(search->plan);
  search->plan = NULL;
  search->damaged_plans += damaged;
  ged_log(GED_LOG_WARNING, damaged ? "plan_damaged" : "plan_unread",
          GED_FIELDS(GED_TEXT("key", key_of(search))), "a plan in %s is of no use: %s", place,
          ged_status_message(status));
  ged_status_free(status);
}

/* On a worker. Gives the graph's skeleton, to release, from the store if it is only there. */
static ged_status_t load_skeleton(const ged_search_t *search, ged_blob_t **out) {
  *out = ged_blob_retain(search->source->skeleton);
  return ged_status_wrap(
      ged_store_load(search->env.store, &search->source->skeleton_file, search->env.budget, out),
      "graph \"%s\"", search->graph_id);
}

/* On a worker. Holds a plan that this process did not compile to the variables of its graph.
 * *out_unread says that an error is the graph's, and no fault of the plan. */
static ged_status_t check_variables(const ged_search_t *search, bool *out_unread) {
  if (!ged_plan_message(search->plan)->n_variables) return GED_OK;
  ged_blob_t *skeleton = NULL;
  ged_status_t status = load_skeleton(search, &skeleton);
  *out_unread = status;
  if (!status)
    status =
        ged_check_plan_variables(skeleton->data, skeleton->size, search->plan, search->env.budget);
  ged_blob_release(skeleton);
  return status;
}

/* The last resort: a compile. */

static void share_work(void *context, size_t count, void (*run)(void *data, size_t index),
                       void *data) {
  const ged_search_t *search = context;
  ged_parallel_for(search->env.dispatcher, search->quota, count, run, data);
}

static void report_pass(void *context, const ged_pass_report_t *report) {
  ged_search_t *search = context;
  ged_status_t status = search->on_pass(search, report);
  if (search->status)
    ged_status_free(status);
  else
    search->status = status;
}

static ged_status_t compile_on_record(ged_search_t *search, const ged_blob_t *skeleton) {
  const ged_search_env_t *env = &search->env;
  const ged_source_t *source = search->source;
  ged_status_t status = env->store ? ged_store_begin_compile(env->store, key_of(search)) : GED_OK;
  search->refused = ged_status_code(status) == GED_FAILED_PRECONDITION;
  if (status) return status;
  ged_compile_hooks_t hooks = {
      .env = {env->budget, &search->cancel, ged_host_evaluate},
      .dump = search->dump,
      .on_pass = report_pass,
      .parallel = share_work,
      .context = search,
  };
  ged_skeleton_t input = {skeleton->data, skeleton->size, &source->graph_digest};
  input.parsed = ged_source_take_parsed(source, &input.arena);
  status = ged_compile(&input, &source->options, &hooks, &search->plan);
  if (env->store)
    ged_store_end_compile(env->store, key_of(search), ged_status_code(status) != GED_CANCELLED);
  return status;
}

static void explain(ged_search_t *search) {
  const ged_search_env_t *env = &search->env;
  Ged__V1__Miss *miss = ged_history_explain(env->history, env->store, search->history_name,
                                            search->source, search->damaged_plans, &search->arena);
  search->miss = ged_message_pack(&search->arena, &miss->base);
  ged_history_note(env->history, env->store, search->history_name, search->source,
                   miss->previous_key);
}

static bool compile_work(void *data, ged_context_t *context) {
  ged_search_t *search = data;
  ged_blob_t *skeleton = NULL;
  ged_status_t status = ged_cancel_check(&search->cancel);
  if (!status) status = load_skeleton(search, &skeleton);
  if (!status) status = compile_on_record(search, skeleton);
  ged_blob_release(skeleton);
  if (status) {
    ged_status_free(search->status);
    search->status = status;
  }
  store_plan(search, context);
  if (!search->status && !search->dump) explain(search);
  return false;
}

/* The lease lasts until the plan is in Redis. So does the wait of this daemon's callers, who may
 * count on a hit in any daemon from then on. But none waits twice for a slow server. */
static void compiled(void *data) {
  ged_search_t *search = data;
  const ged_search_env_t *env = &search->env;
  env->stats->compiles_active--;
  env->stats->compiles_refused += search->refused;
  if (ged_status_code(search->status) == GED_CANCELLED)
    env->stats->compiles_cancelled++;
  else if (search->status)
    env->stats->compiles_failed++;
  search->compile_ns = ged_now_ns() - search->compile_start_ns;
  if (search->plan && ged_redis_operation_was_late(search->lookup))
    ged_redis_cache_offer(env->shared, search->plan);
  else if (search->plan)
    search->upload = ged_redis_cache_publish(env->shared, search->plan, finish, search);
  search->awaits_redis = search->upload && !ged_cancelled(&search->cancel);
  if (!search->awaits_redis) finish(search);
}

static void compile(ged_search_t *search) {
  const ged_search_env_t *env = &search->env;
  search->compile_start_ns = ged_now_ns();
  env->stats->compiles++;
  env->stats->compiles_active++;
  search->origin = GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_COMPILE;
  submit(search, compile_work, compiled);
  search->on_compile(search);
}

void ged_search_promote(ged_search_t *search, ged_quota_t *quota) {
  ged_dispatcher_t *dispatcher = search->env.dispatcher;
  if (quota == search->quota || !dispatcher->promote(dispatcher, &search->job, &quota->job_queue))
    return;
  ged_quota_release(search->quota);
  search->quota = ged_quota_retain(quota);
}

/* Redis. */

static bool check_download(void *data, ged_context_t *context) {
  ged_search_t *search = data;
  ged_status_t status =
      ged_redis_cache_open_plan(search->env.shared, key_of(search), search->file, &search->plan);
  if (!status && strcmp(ged_plan_message(search->plan)->key, key_of(search)) != 0)
    status = ged_error(GED_DATA_LOSS, "it is the plan of another key");
  bool graph_unread = false;
  if (!status) status = check_variables(search, &graph_unread);
  ged_blob_release(search->file);
  search->file = NULL;
  bool unchecked = graph_unread || ged_status_code(status) == GED_RESOURCE_EXHAUSTED;
  search->downloads = unchecked ? MAX_DOWNLOADS : search->downloads + 1;
  if (status) pass_over(search, "Redis", !unchecked, status);
  return store_plan(search, context);
}

static void look_further(void *data);

static void redis_answered(void *context, ged_blob_t *file, bool waited) {
  ged_search_t *search = context;
  search->awaits_redis = false;
  if (!file) {
    compile(search);
    return;
  }
  ged_redis_operation_drop(search->lookup);
  search->lookup = NULL;
  search->file = file;
  search->waited = waited;
  search->origin = GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_SHARED;
  submit(search, check_download, look_further);
}

/* Follows each place that may have had the plan. */
static void look_further(void *data) {
  ged_search_t *search = data;
  if (!search->plan) search->status = ged_cancel_check(&search->cancel);
  if (search->plan || search->status) {
    finish(search);
    return;
  }
  if (search->downloads < MAX_DOWNLOADS)
    search->lookup = ged_redis_cache_find(search->env.shared, key_of(search), search->downloads > 0,
                                          redis_answered, search);
  search->awaits_redis = search->lookup;
  if (!search->lookup) compile(search);
}

/* The store. */

/* A plan was compiled or checked before it was stored, so it stays in use if its graph's own file
 * has been damaged since. */
static ged_status_t check_stored(const ged_search_t *search) {
  bool graph_unread = false;
  ged_status_t status = check_variables(search, &graph_unread);
  if (ged_status_code(status) != GED_DATA_LOSS) return status;
  if (graph_unread) {
    ged_status_free(status);
    return GED_OK;
  }
  ged_store_set_plan_aside(search->env.store, key_of(search));
  return status;
}

static bool find_stored(void *data, ged_context_t *context) {
  (void)context;
  ged_search_t *search = data;
  const ged_search_env_t *env = &search->env;
  ged_status_t status = ged_store_find_plan(env->store, key_of(search), env->budget, &search->plan);
  if (search->plan) status = check_stored(search);
  if (status) pass_over(search, "the store", ged_status_code(status) == GED_DATA_LOSS, status);
  summarize(search);
  return false;
}

void ged_search_start(ged_search_t *search, ged_quota_t *quota) {
  search->quota = ged_quota_retain(quota);
  if (search->plan) {
    search->origin = GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_MEMORY;
    submit(search, store_plan, finish);
  } else if (search->dump) {
    compile(search);
  } else if (search->env.store) {
    search->origin = GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_STORE;
    submit(search, find_stored, look_further);
  } else {
    look_further(search);
  }
}

void ged_search_cancel(ged_search_t *search) {
  ged_cancel(&search->cancel);
  if (!search->awaits_redis) return;
  if (!search->plan) search->status = ged_cancel_check(&search->cancel);
  finish(search);
}

void ged_search_clear(ged_search_t *search) {
  ged_status_free(search->status);
  ged_plan_release(search->plan);
  ged_arena_clear(&search->arena);
}
