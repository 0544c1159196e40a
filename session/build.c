#include "session/build.h"

#include "core/alloc.h"
#include "session/share.h"
#include "taskgen/compile.h"

/* A finished pass, on its way from the worker and then kept for builds that join later. */
typedef struct pass {
  ged_event_t event;
  struct ged_compile *compile;
  Ged__V1__PassReport report;
  ged_blob_t *ir;
  STAILQ_ENTRY(pass) link;
} pass_t;

typedef struct ged_compile {
  ged_entry_t entry;
  ged_held_graph_t *graph; /* The first that asked, retained for its source. */
  bool dump;               /* Such a compile serves one build, and is in no table. */
  LIST_HEAD(, ged_build) builds;
  STAILQ_HEAD(, pass) passes;
  ged_cancel_t cancel;
  ged_job_t job;
  /* The worker's, until the job is done. */
  ged_plan_t *plan;
  ged_status_t status;
} compile_t;

static void report_pass(ged_build_t *build, const pass_t *pass) {
  if (build->on_pass) build->on_pass(build->context, &pass->report, pass->ir);
}

static void pass_arrived(void *data) {
  pass_t *pass = data;
  STAILQ_INSERT_TAIL(&pass->compile->passes, pass, link);
  for (ged_build_t *build = LIST_FIRST(&pass->compile->builds); build;
       build = LIST_NEXT(build, compile_link))
    report_pass(build, pass);
}

/* On the worker. */
static void post_pass(void *context, const ged_pass_report_t *report) {
  compile_t *compile = context;
  ged_service_t *service = compile->graph->service;
  pass_t *pass = GED_CALLOC(pass_t);
  *pass = (pass_t){{pass_arrived, pass}, compile, GED__V1__PASS_REPORT__INIT};
  pass->report.name = ged_allocated(strdup(report->name));
  pass->report.index = report->index;
  pass->report.count = report->count;
  pass->report.ms = (float)(report->seconds * 1e3);
  pass->report.nodes = report->nodes;
  if (report->ir && !compile->status)
    compile->status =
        ged_blob_copy(report->ir, strlen(report->ir), service->budget, "the dump", &pass->ir);
  service->executor->post(service->executor, &pass->event);
}

static void share_work(void *context, size_t count, void (*run)(void *data, size_t index),
                       void *data) {
  compile_t *compile = context;
  ged_share(compile->graph->service->executor, count, run, data);
}

static bool compile_work(void *data, ged_context_t *context) {
  (void)context;
  compile_t *compile = data;
  const ged_source_t *source = compile->graph->source;
  ged_compile_hooks_t hooks = {
      .env = {compile->graph->service->budget, &compile->cancel, ged_host_evaluate},
      .dump = compile->dump,
      .on_pass = post_pass,
      .parallel = share_work,
      .context = compile,
  };
  ged_status_t status = ged_cancel_check(&compile->cancel);
  if (!status)
    status = ged_compile(source->skeleton->data, source->skeleton->size, &source->options, &hooks,
                         &compile->plan);
  if (status) {
    ged_status_free(compile->status);
    compile->status = status;
  }
  return false;
}

static void destroy_compile(void *object) {
  compile_t *compile = object;
  for (pass_t *pass; (pass = STAILQ_FIRST(&compile->passes));) {
    STAILQ_REMOVE_HEAD(&compile->passes, link);
    ged_blob_release(pass->ir);
    free(pass->report.name);
    free(pass);
  }
  ged_status_free(compile->status);
  ged_plan_release(compile->plan);
  free(compile);
}

static void compile_done(void *data) {
  compile_t *compile = data;
  ged_service_t *service = compile->graph->service;
  service->stats.compiles_active--;
  if (!compile->status)
    ged_cache_put(&service->cache, compile->plan);
  else if (ged_status_code(compile->status) == GED_CANCELLED)
    service->stats.compiles_cancelled++;
  else
    service->stats.compiles_failed++;
  for (ged_build_t *build; (build = LIST_FIRST(&compile->builds));) {
    if (!compile->status && !build->graph->plan)
      build->graph->plan = ged_plan_retain(compile->plan);
    ged_build_leave(build);
    build->on_done(build->context, ged_status_clone(compile->status));
  }
  ged_held_graph_release(compile->graph);
  ged_dispose(service->executor, destroy_compile, compile);
}

static compile_t *start_compile(ged_held_graph_t *graph, bool dump) {
  ged_service_t *service = graph->service;
  compile_t *compile = GED_CALLOC(compile_t);
  compile->graph = ged_held_graph_retain(graph);
  compile->dump = dump;
  LIST_INIT(&compile->builds);
  STAILQ_INIT(&compile->passes);
  compile->job = (ged_job_t){
      compile_work, {compile_done, compile}, .is_compile = true, .lane = &graph->quota->lane};
  if (!dump) ged_table_add(&service->compiles, &compile->entry, graph->source->key.text);
  service->stats.compiles++;
  service->stats.compiles_active++;
  service->executor->submit(service->executor, &compile->job);
  return compile;
}

void ged_build_start(ged_build_t *build, ged_held_graph_t *graph) {
  ged_service_t *service = graph->service;
  const char *key = graph->source->key.text;
  if (!graph->plan && !build->dump) {
    graph->plan = ged_cache_find(&service->cache, key);
    service->stats.cache_hits += graph->plan != NULL;
  }
  if (graph->plan && !build->dump) {
    build->outcome = GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_HIT;
    build->on_done(build->context, GED_OK);
    return;
  }
  compile_t *joined = build->dump ? NULL : ged_table_find(&service->compiles, key);
  service->stats.cache_joins += joined != NULL;
  build->outcome = joined ? GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED
                          : GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_MISS;
  build->graph = graph;
  build->compile = joined ? joined : start_compile(graph, build->dump);
  LIST_INSERT_HEAD(&graph->builds, build, graph_link);
  LIST_INSERT_HEAD(&build->compile->builds, build, compile_link);
  for (pass_t *pass = STAILQ_FIRST(&build->compile->passes); pass; pass = STAILQ_NEXT(pass, link))
    report_pass(build, pass);
}

void ged_build_leave(ged_build_t *build) {
  compile_t *compile = build->compile;
  if (!compile) return;
  build->compile = NULL;
  LIST_REMOVE(build, graph_link);
  LIST_REMOVE(build, compile_link);
  if (!LIST_EMPTY(&compile->builds)) return;
  ged_cancel(&compile->cancel);
  if (!compile->dump) ged_table_remove(&compile->graph->service->compiles, &compile->entry);
}

void ged_builds_abort(ged_held_graph_t *graph) {
  for (ged_build_t *build; (build = LIST_FIRST(&graph->builds));) {
    ged_build_leave(build);
    build->on_done(build->context, ged_held_graph_check(graph));
  }
}
