#include "session/state/build.h"

#include "core/base/alloc.h"
#include "session/cache/search.h"

/* A finished pass, on its way from the worker and then kept for builds that join later. */
typedef struct pass {
  ged_event_t event;
  struct ged_flight *flight;
  Ged__V1__PassReport report;
  ged_blob_t *ir;
  STAILQ_ENTRY(pass) link;
} pass_t;

/* A search, and the builds that wait for it. One for a dump or for a cached plan serves a single
 * build, and is in no table. */
typedef struct ged_flight {
  ged_entry_t entry;
  ged_search_t search; /* Of the first graph that asked, which is retained. */
  bool compiling;
  LIST_HEAD(, ged_build) builds;
  STAILQ_HEAD(, pass) passes;
} flight_t;

static flight_t *flight_of(ged_search_t *search) {
  return (flight_t *)((char *)search - offsetof(flight_t, search));
}

static void report_pass(ged_build_t *build, const pass_t *pass) {
  if (build->on_pass) build->on_pass(build->context, &pass->report, pass->ir);
}

static void pass_arrived(void *data) {
  pass_t *pass = data;
  STAILQ_INSERT_TAIL(&pass->flight->passes, pass, link);
  for (ged_build_t *build = LIST_FIRST(&pass->flight->builds); build;
       build = LIST_NEXT(build, flight_link))
    report_pass(build, pass);
}

/* On the worker. */
static ged_status_t post_pass(ged_search_t *search, const ged_pass_report_t *report) {
  ged_service_t *service = search->graph->service;
  pass_t *pass = GED_CALLOC(pass_t);
  *pass = (pass_t){{pass_arrived, pass}, flight_of(search), GED__V1__PASS_REPORT__INIT};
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
static void reward(ged_build_t *build, const ged_search_t *search) {
  ged_held_graph_t *graph = build->graph;
  if (!graph->plan) give_plan(graph, ged_plan_retain(search->plan));
  build->origin = search->origin;
  count_hit(graph->service, search->origin);
  if (search->origin != GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_COMPILE)
    build->outcome = search->waited ? GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED
                                    : GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_HIT;
  if (!search->miss.len || strcmp(graph->name.text, search->graph->name.text) != 0) return;
  if (!graph->miss) graph->miss = ged__v1__miss__unpack(NULL, search->miss.len, search->miss.data);
  build->miss = graph->miss;
}

static void destroy_flight(void *object) {
  flight_t *flight = object;
  for (pass_t *pass; (pass = STAILQ_FIRST(&flight->passes));) {
    STAILQ_REMOVE_HEAD(&flight->passes, link);
    ged_blob_release(pass->ir);
    free(pass->report.name);
    free(pass);
  }
  ged_search_clear(&flight->search);
  free(flight);
}

static void search_ended(ged_search_t *search) {
  flight_t *flight = flight_of(search);
  ged_service_t *service = search->graph->service;
  if (search->plan) ged_cache_put(&service->cache, search->plan);
  if (search->plan && !flight->compiling &&
      search->origin != GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_SHARED)
    ged_shared_offer(service->shared, search->plan);
  for (ged_build_t *build; (build = LIST_FIRST(&flight->builds));) {
    if (!search->status) reward(build, search);
    ged_build_leave(build);
    build->on_done(build->context, ged_status_clone(search->status));
  }
  ged_held_graph_release(search->graph);
  ged_dispose(service->dispatcher, destroy_flight, flight);
}

static void await_compile(const ged_build_t *build) {
  ged_search_hasten(&build->flight->search, build->graph->quota);
  build->graph->service->stats.cache_joins +=
      build->outcome == GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED;
}

static void compile_started(ged_search_t *search) {
  flight_t *flight = flight_of(search);
  flight->compiling = true;
  for (ged_build_t *build = LIST_FIRST(&flight->builds); build;
       build = LIST_NEXT(build, flight_link))
    await_compile(build);
}

/* The outcome is what it will be if the flight has to compile. */
static void board(ged_build_t *build, flight_t *flight, Ged__V1__CacheOutcome outcome) {
  build->flight = flight;
  build->outcome = outcome;
  LIST_INSERT_HEAD(&build->graph->builds, build, graph_link);
  LIST_INSERT_HEAD(&flight->builds, build, flight_link);
  if (flight->compiling) await_compile(build);
  for (pass_t *pass = STAILQ_FIRST(&flight->passes); pass; pass = STAILQ_NEXT(pass, link))
    report_pass(build, pass);
}

/* Takes over `cached`, which may be NULL. */
static void start_flight(ged_build_t *build, ged_plan_t *cached) {
  ged_held_graph_t *graph = build->graph;
  flight_t *flight = GED_CALLOC(flight_t);
  flight->search = (ged_search_t){
      ged_held_graph_retain(graph), cached, build->dump, compile_started, post_pass, search_ended};
  LIST_INIT(&flight->builds);
  STAILQ_INIT(&flight->passes);
  if (!build->dump && !cached)
    ged_table_add(&graph->service->flights, &flight->entry, graph->source->key.text);
  board(build, flight, GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_MISS);
  ged_search_start(&flight->search);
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
  flight_t *flight = cached ? NULL : ged_table_find(&service->flights, key);
  if (cached && !service->store) {
    count_hit(service, GED__V1__PLAN_ORIGIN__PLAN_ORIGIN_MEMORY);
    ged_shared_offer(service->shared, cached);
    give_plan(build->graph, cached);
    report_hit(build);
  } else if (flight) {
    board(build, flight, GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED);
  } else {
    start_flight(build, cached);
  }
}

void ged_build_start(ged_build_t *build, ged_held_graph_t *graph) {
  build->graph = graph;
  if (build->dump)
    start_flight(build, NULL);
  else if (graph->plan)
    report_hit(build);
  else
    find_plan(build);
}

void ged_build_leave(ged_build_t *build) {
  flight_t *flight = build->flight;
  if (!flight) return;
  build->flight = NULL;
  LIST_REMOVE(build, graph_link);
  LIST_REMOVE(build, flight_link);
  if (!LIST_EMPTY(&flight->builds)) return;
  if (flight->entry.key) ged_table_remove(&build->graph->service->flights, &flight->entry);
  ged_search_cancel(&flight->search);
}

void ged_builds_abort(ged_held_graph_t *graph) {
  for (ged_build_t *build; (build = LIST_FIRST(&graph->builds));) {
    ged_build_leave(build);
    build->on_done(build->context, ged_held_graph_check(graph));
  }
}
