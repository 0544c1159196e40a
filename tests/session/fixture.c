#include "tests/session/fixture.h"

#include <criterion/criterion.h>

#include "session/state/build.h"

ged_service_t service;

static ged_budget_t budget = {.limit = 1 << 30};
static ged_device_t *device;
static ged_context_t *worker_context;
static STAILQ_HEAD(, ged_event) events = STAILQ_HEAD_INITIALIZER(events);
static TAILQ_HEAD(, ged_job) jobs = TAILQ_HEAD_INITIALIZER(jobs);

static void post(ged_dispatcher_t *dispatcher, ged_event_t *event) {
  (void)dispatcher;
  STAILQ_INSERT_TAIL(&events, event, link);
}

static void submit(ged_dispatcher_t *dispatcher, ged_job_t *job) {
  (void)dispatcher;
  TAILQ_INSERT_TAIL(&jobs, job, link);
}

static bool promote(ged_dispatcher_t *dispatcher, ged_job_t *job, ged_job_queue_t *job_queue) {
  (void)dispatcher;
  job->job_queue = job_queue;
  return true;
}

/* No time passes, so no alarm rings. */
static ged_alarm_t *set_alarm(ged_dispatcher_t *dispatcher, uint64_t ms, void (*ring)(void *data),
                              void *data) {
  (void)dispatcher, (void)ms, (void)ring, (void)data;
  return NULL;
}

void run_jobs_unannounced(void) {
  for (ged_job_t *job; (job = TAILQ_FIRST(&jobs));) {
    if (job->work(job->done.data, worker_context)) continue;
    TAILQ_REMOVE(&jobs, job, link);
    post(NULL, &job->done);
  }
}

void run_jobs(void) {
  run_jobs_unannounced();
  for (ged_event_t *event; (event = STAILQ_FIRST(&events)); run_jobs_unannounced()) {
    STAILQ_REMOVE_HEAD(&events, link);
    event->handle(event->data);
  }
}

void open_service(void) {
  static ged_dispatcher_t dispatcher = {post, submit, promote, set_alarm};
  cr_assert_null(ged_device_open(&(ged_device_options_t){"host", 1, &budget}, &device));
  cr_assert_null(ged_context_create(device, &worker_context));
  ged_service_init(&service, &dispatcher, device, &budget, 1 << 20);
}

void close_service(void) {
  ged_service_clear(&service);
  run_jobs();
  ged_service_destroy(&service);
  ged_context_destroy(worker_context);
  ged_device_close(device);
  cr_assert_eq(atomic_load(&budget.used), 0);
}

ged_held_graph_t *add_graph(const char *op, ged_session_t **out_session) {
  Ged__V1__TensorInfo input = GED__V1__TENSOR_INFO__INIT;
  input.name = "x";
  input.dtype = GED__V1__DATA_TYPE__FLOAT32;
  input.n_dims = 1;
  input.dims = (int64_t[]){2};
  Ged__V1__Node node = GED__V1__NODE__INIT;
  node.op = (char *)op;
  node.n_inputs = node.n_outputs = 1;
  node.inputs = (char *[]){"x"};
  node.outputs = (char *[]){"y"};
  Ged__V1__Graph graph = GED__V1__GRAPH__INIT;
  graph.n_inputs = graph.n_nodes = graph.n_outputs = 1;
  graph.inputs = (Ged__V1__TensorInfo *[]){&input};
  graph.nodes = (Ged__V1__Node *[]){&node};
  graph.outputs = node.outputs;
  Ged__V1__AddGraphRequest request = GED__V1__ADD_GRAPH_REQUEST__INIT;
  request.source_case = GED__V1__ADD_GRAPH_REQUEST__SOURCE_GRAPH;
  request.graph = &graph;

  ged_source_t *source;
  ged_session_t *session;
  ged_held_graph_t *held;
  cr_assert_null(ged_source_parse(&request, NULL, NULL, NULL, &budget, &source));
  cr_assert_null(ged_session_create(&service, GED_ANONYMOUS, "", &session));
  cr_assert_null(ged_session_add_graph(session, "g", source, &held));
  if (out_session) *out_session = session;
  return held;
}

void note_ending(void *context, ged_status_t status) {
  ending_t *ending = context;
  ending->endings++;
  ending->code = ged_status_code(status);
  ged_status_free(status);
}

ged_held_graph_t *add_built_graph(const char *op, ged_session_t **out_session) {
  ged_held_graph_t *graph = add_graph(op, out_session);
  ged_build_t build = {.on_done = note_ending, .context = &(ending_t){0}};
  ged_build_start(&build, graph);
  run_jobs();
  cr_assert_not_null(graph->plan);
  return graph;
}
