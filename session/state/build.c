#include "session/state/build.h"

#include "core/base/alloc.h"
#include "core/base/log.h"
#include "session/cache/search.h"

/* A finished pass, on its way from the worker and then kept for builds that join later. */
typedef struct pass {
  ged_event_t event;
  struct ged_shared_search *shared_search;
  Ged__V1__PassReport report;
  ged_blob_t *ir;
  STAILQ_ENTRY(pass) link;
} pass_t;

/* A search, and the builds that wait for it. One for a dump or for a cached plan serves a single
 * build, and is in no table. */
typedef struct ged_shared_search {
  ged_entry_t entry;
  ged_held_graph_t *graph; /* The first that asked. Retained. */
  ged_search_t search;
  bool compiling;
  LIST_HEAD(, ged_build) builds;
  STAILQ_HEAD(, pass) passes;
} shared_search_t;

static shared_search_t *shared_search_of(ged_search_t *search) {
  return (shared_search_t *)((char *)search - offsetof(shared_search_t, search));
}

static void report_pass(ged_build_t *build, const pass_t *pass) {
  if (build->on_pass) build->on_pass(build->context, &pass->report, pass->ir);
}

static void pass_arrived(void *data) {
  pass_t *pass = data;
  STAILQ_INSERT_TAIL(&pass->shared_search->passes, pass, link);
  for (ged_build_t *build = LIST_FIRST(&pass->shared_search->builds); build;
       build = LIST_NEXT(build, search_link))
    report_pass(build, pass);
}

/* On the worker. */
static ged_status_t post_pass(ged_search_t *search, const ged_pass_report_t *report) {
  ged_service_t *service = shared_search_of(search)->graph->service;
  pass_t *pass = GED_CALLOC(pass_t);
  *pass = (pass_t){{pass_arrived, pass}, shared_search_of(search), GED__V1__PASS_REPORT__INIT};
  pass->report.name = ged_allocated(strdup(report->name));
  pass->report.index = report->index;
  pass->report.count = report->count;
  pass->report.ms = (float)(report->seconds * 1e3);
  pass->report.nodes = report->nodes;
  ged_status_t status = GED_OK;
  if (report->ir)
    status = ged_blob_copy(report->ir, strlen(report->ir), service->budget, "the dump", &pass->ir);
  service->dispatcher->post(service->dispatcher, &pass->event);
  return status;
}

/* No call waits for the history to learn of a hit. */
typedef struct {
  ged_job_t job;
  ged_held_graph_t *graph;
  ged_history_item_t item;
} noting_t;

static bool note_build(void *data, ged_context_t *context) {
  (void)context;
  const ged_held_graph_t *graph = ((noting_t *)data)->graph;
  ged_history_catch_up(graph->service->history, graph->service->store);
  return false;
}

static void build_noted(void *data) {
  ged_held_graph_release(((noting_t *)data)->graph);
  free(data);
}

/* Takes over a reference to the plan. */
static void give_plan(ged_held_graph_t *graph, ged_plan_t *plan) {
  ged_service_t *service = graph->service;
  graph->plan = plan;
  ged_source_drop_parsed(graph->source, service->dispatcher);
  if (ged_history_has(service->history, graph->name.text, graph->source->key.text)) return;
  noting_t *noting = GED_CALLOC(noting_t);
  *noting = (noting_t){{note_build, {build_noted, noting}},
                       ged_held_graph_retain(graph),
                       {graph->name.text, graph->source}};
  ged_history_defer(service->history, &noting->item);
  service->dispatcher->submit(service->dispatcher, &noting->job);
}

static void count_hit(ged_service_t *service, Ged__V1__PlanOrigin origin) {
  service->stats.cache_hits += origin == GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_MEMORY;
  service->stats.store_hits += origin == GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_STORE;
  service->stats.shared_hits += origin == GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_SHARED;
}

/* Gives a build the results of a search that has succeeded. */
static void deliver_plan(ged_build_t *build, const ged_search_t *search) {
  ged_held_graph_t *graph = build->graph;
  if (!graph->plan) give_plan(graph, ged_plan_retain(search->plan));
  build->origin = search->origin;
  count_hit(graph->service, search->origin);
  if (search->origin != GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_COMPILE)
    build->outcome = search->waited ? GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED
                                    : GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_HIT;
  if (!search->miss.len || strcmp(graph->name.text, search->history_name) != 0) return;
  if (!graph->miss) graph->miss = ged__v1__miss__unpack(NULL, search->miss.len, search->miss.data);
  build->miss = graph->miss;
}

static void destroy_search(void *object) {
  shared_search_t *shared_search = object;
  for (pass_t *pass; (pass = STAILQ_FIRST(&shared_search->passes));) {
    STAILQ_REMOVE_HEAD(&shared_search->passes, link);
    ged_blob_release(pass->ir);
    free(pass->report.name);
    free(pass);
  }
  ged_search_clear(&shared_search->search);
  free(shared_search);
}

static void log_compile(const shared_search_t *shared_search) {
  const ged_held_graph_t *graph = shared_search->graph;
  ged_log(GED_LOG_INFO, "compiled",
          GED_FIELDS(GED_TEXT("key", graph->source->key.text), GED_TEXT("graph", graph->id),
                     GED_NUMBER("nodes", graph->source->node_count),
                     GED_NUMBER("ms", shared_search->search.compile_ns / 1000000),
                     GED_TEXT("identity", graph->session ? graph->session->owner : NULL)),
          "compiled a graph");
}

static void search_ended(ged_search_t *search) {
  shared_search_t *shared_search = shared_search_of(search);
  ged_service_t *service = shared_search->graph->service;
  if (shared_search->compiling && !search->status) log_compile(shared_search);
  if (search->plan) ged_cache_put(&service->cache, search->plan);
  if (search->plan && !shared_search->compiling &&
      search->origin != GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_SHARED)
    ged_redis_cache_offer(service->shared, search->plan);
  for (ged_build_t *build; (build = LIST_FIRST(&shared_search->builds));) {
    if (!search->status) deliver_plan(build, search);
    ged_build_leave(build);
    build->on_done(build->context, ged_status_clone(search->status));
  }
  ged_held_graph_release(shared_search->graph);
  ged_dispose(service->dispatcher, destroy_search, shared_search);
}

static void await_compile(const ged_build_t *build) {
  ged_search_promote(&build->shared_search->search, build->graph->quota);
  build->graph->service->stats.cache_joins +=
      build->outcome == GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED;
}

static void compile_started(ged_search_t *search) {
  shared_search_t *shared_search = shared_search_of(search);
  shared_search->compiling = true;
  for (ged_build_t *build = LIST_FIRST(&shared_search->builds); build;
       build = LIST_NEXT(build, search_link))
    await_compile(build);
}

/* The outcome is what it will be if the shared_search has to compile. */
static void join_search(ged_build_t *build, shared_search_t *shared_search,
                        Ged__V1__CacheOutcome outcome) {
  build->shared_search = shared_search;
  build->outcome = outcome;
  LIST_INSERT_HEAD(&build->graph->builds, build, graph_link);
  LIST_INSERT_HEAD(&shared_search->builds, build, search_link);
  if (shared_search->compiling) await_compile(build);
  for (pass_t *pass = STAILQ_FIRST(&shared_search->passes); pass; pass = STAILQ_NEXT(pass, link))
    report_pass(build, pass);
}

/* Takes over `cached`, which may be NULL. */
static void start_search(ged_build_t *build, ged_plan_t *cached) {
  ged_held_graph_t *graph = build->graph;
  shared_search_t *shared_search = GED_CALLOC(shared_search_t);
  ged_service_t *service = graph->service;
  ged_search_env_t env = {service->dispatcher, service->budget,  service->store,
                          service->shared,     service->history, &service->stats};
  shared_search->graph = ged_held_graph_retain(graph);
  shared_search->search =
      (ged_search_t){env,         graph->source,   graph->id, graph->name.text, cached,
                     build->dump, compile_started, post_pass, search_ended};
  LIST_INIT(&shared_search->builds);
  STAILQ_INIT(&shared_search->passes);
  if (!build->dump && !cached)
    ged_table_add(&graph->service->searches, &shared_search->entry, graph->source->key.text);
  join_search(build, shared_search, GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_MISS);
  ged_search_start(&shared_search->search, graph->quota);
}

static void report_hit(ged_build_t *build) {
  build->outcome = GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_HIT;
  build->origin = GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_MEMORY;
  build->on_done(build->context, GED_OK);
}

/* The store may have evicted what the cache still has, so with a store even a hit is a search. */
static void find_plan(ged_build_t *build) {
  ged_service_t *service = build->graph->service;
  const char *key = build->graph->source->key.text;
  ged_plan_t *cached = ged_cache_find(&service->cache, key);
  shared_search_t *shared_search = cached ? NULL : ged_table_find(&service->searches, key);
  if (cached && !service->store) {
    count_hit(service, GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_MEMORY);
    ged_redis_cache_offer(service->shared, cached);
    give_plan(build->graph, cached);
    report_hit(build);
  } else if (shared_search) {
    join_search(build, shared_search, GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED);
  } else {
    start_search(build, cached);
  }
}

void ged_build_start(ged_build_t *build, ged_held_graph_t *graph) {
  build->graph = graph;
  if (build->dump)
    start_search(build, NULL);
  else if (graph->plan)
    report_hit(build);
  else
    find_plan(build);
}

void ged_build_leave(ged_build_t *build) {
  shared_search_t *shared_search = build->shared_search;
  if (!shared_search) return;
  build->shared_search = NULL;
  LIST_REMOVE(build, graph_link);
  LIST_REMOVE(build, search_link);
  if (!LIST_EMPTY(&shared_search->builds)) return;
  if (shared_search->entry.key)
    ged_table_remove(&build->graph->service->searches, &shared_search->entry);
  ged_search_cancel(&shared_search->search);
}

void ged_builds_abort(ged_held_graph_t *graph) {
  for (ged_build_t *build; (build = LIST_FIRST(&graph->builds));) {
    ged_build_leave(build);
    build->on_done(build->context, ged_held_graph_check(graph));
  }
}
