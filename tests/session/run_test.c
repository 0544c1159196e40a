#include <criterion/criterion.h>

#include "session/run/run.h"
#include "tests/session/fixture.h"

TestSuite(run, .init = open_service, .fini = close_service);

typedef struct {
  ending_t ending;
  ged_steps_t *steps;
  ged_run_t *run;
} caller_t;

static void start(caller_t *caller, ged_held_graph_t *graph, float value) {
  Ged__V1__Tensor input = GED__V1__TENSOR__INIT;
  input.n_dims = 1;
  input.dims = (int64_t[]){2};
  input.n_floats = 2;
  input.floats = (float[]){value, value};
  Ged__V1__RunGraphRequest request = GED__V1__RUN_GRAPH_REQUEST__INIT;
  request.n_inputs = 1;
  request.inputs = (Ged__V1__Tensor *[]){&input};
  *caller = (caller_t){0};
  cr_assert_null(ged_steps_create(graph->plan, &request, service.budget, &caller->steps));
  ged_run_start(graph, caller->steps, NULL,
                &(ged_run_owner_t){note_ending, .context = &caller->ending}, &caller->run);
}

static void expect_result(caller_t *caller, float value) {
  cr_assert(caller->ending.endings == 1 && caller->ending.code == GED_CODE_OK);
  cr_expect_eq(ged_get_real(GED_F32, ged_steps_response(caller->steps)->outputs[0]->data.data, 1),
               value);
  ged_run_close(caller->run);
}

Test(run, runs_of_a_graph_wait_on_the_loop) {
  ged_held_graph_t *graph = add_built_graph("Neg", NULL);
  caller_t first, second;
  start(&first, graph, 1);
  start(&second, graph, 2);
  run_jobs_unannounced();
  cr_expect(ged_steps_finished(first.steps));
  cr_expect_not(ged_steps_finished(second.steps));
  run_jobs();
  expect_result(&first, -1);
  expect_result(&second, -2);
}

Test(run, closing_the_loading_run_or_a_waiting_one_spares_the_rest) {
  ged_held_graph_t *graph = add_built_graph("Neg", NULL);
  caller_t callers[3];
  for (size_t i = 0; i < GED_COUNT(callers); i++) start(&callers[i], graph, (float)i);
  ged_run_close(callers[1].run);
  ged_run_close(callers[0].run);
  run_jobs();
  cr_expect_eq(callers[0].ending.endings + callers[1].ending.endings, 0);
  expect_result(&callers[2], -2);
  cr_expect_eq(service.stats.runs_cancelled, 2);
  cr_expect_eq(service.stats.runs_active, 0);
}

Test(run, a_removed_graph_aborts_runs_before_and_after) {
  ged_session_t *session;
  ged_held_graph_t *graph = add_built_graph("Neg", &session);
  caller_t callers[3];
  start(&callers[0], graph, 0);
  start(&callers[1], graph, 0);
  ged_session_close(session);
  run_jobs();
  start(&callers[2], graph, 0);
  for (size_t i = 0; i < GED_COUNT(callers); i++) {
    cr_expect(callers[i].ending.endings == 1 && callers[i].ending.code == GED_ABORTED);
    ged_run_close(callers[i].run);
  }
}
