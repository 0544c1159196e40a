#include <criterion/criterion.h>

#include "session/state/build.h"
#include "tests/session/fixture.h"

TestSuite(build, .init = open_service, .fini = close_service);

typedef struct {
  ending_t ending;
  ged_build_t build;
} waiter_t;

static void start(waiter_t *waiter, ged_held_graph_t *graph) {
  *waiter = (waiter_t){.build = {.on_done = note_ending, .context = &waiter->ending}};
  ged_build_start(&waiter->build, graph);
}

static bool ended_with(const waiter_t *waiter, ged_code_t code) {
  return waiter->ending.endings == 1 && waiter->ending.code == code;
}

Test(build, builds_of_one_key_share_one_compile) {
  ged_held_graph_t *graphs[32];
  waiter_t waiters[GED_COUNT(graphs)];
  for (size_t i = 0; i < GED_COUNT(graphs); i++)
    start(&waiters[i], graphs[i] = add_graph("Neg", NULL));
  run_jobs();
  cr_expect_eq(service.stats.compiles, 1);
  for (size_t i = 0; i < GED_COUNT(graphs); i++) {
    cr_expect(ended_with(&waiters[i], GED_CODE_OK));
    cr_expect_eq(waiters[i].build.outcome, i ? GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_JOINED
                                             : GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_MISS);
    cr_expect_eq(graphs[i]->plan, graphs[0]->plan);
  }
}

Test(build, a_hit_needs_no_worker) {
  add_built_graph("Neg", NULL);
  waiter_t waiter;
  start(&waiter, add_graph("Neg", NULL));
  cr_expect(ended_with(&waiter, GED_CODE_OK));
  cr_expect_eq(waiter.build.outcome, GED__V1__CACHE_OUTCOME__CACHE_OUTCOME_HIT);
}

Test(build, a_compile_outlives_the_session_that_started_it) {
  ged_session_t *session;
  waiter_t first, second;
  start(&first, add_graph("Neg", &session));
  start(&second, add_graph("Neg", NULL));
  ged_session_close(session);
  cr_expect(ended_with(&first, GED_ABORTED));
  run_jobs();
  cr_expect(ended_with(&second, GED_CODE_OK));
}

Test(build, a_cancelled_compile_cannot_be_joined) {
  ged_held_graph_t *graph = add_graph("Neg", NULL);
  waiter_t first, second;
  start(&first, graph);
  ged_build_leave(&first.build);
  start(&second, graph);
  run_jobs();
  cr_expect_eq(first.ending.endings, 0);
  cr_expect(ended_with(&second, GED_CODE_OK));
  cr_expect_eq(service.stats.compiles, 2);
  cr_expect_eq(service.stats.compiles_cancelled, 1);
}

Test(build, a_plan_that_was_ready_when_its_waiter_left_is_cached_once) {
  ged_held_graph_t *graph = add_graph("Neg", NULL);
  waiter_t first, second;
  start(&first, graph);
  run_jobs_unannounced();
  ged_build_leave(&first.build);
  start(&second, graph);
  run_jobs();
  cr_expect(ended_with(&second, GED_CODE_OK));
  cr_expect_eq(service.cache.plans.size, 1);
  cr_expect_eq(service.cache.bytes, ged_plan_footprint(graph->plan));
}

Test(build, a_plan_that_arrives_during_shutdown_is_not_cached) {
  waiter_t waiter;
  start(&waiter, add_graph("Neg", NULL));
  run_jobs_unannounced();
  ged_service_clear(&service);
  run_jobs();
  cr_expect(ended_with(&waiter, GED_ABORTED));
  cr_expect_eq(service.cache.plans.size, 0);
}

Test(build, a_failure_reaches_every_waiter_and_is_not_cached) {
  waiter_t waiters[2];
  for (int round = 1; round <= 2; round++) {
    for (size_t i = 0; i < GED_COUNT(waiters); i++) start(&waiters[i], add_graph("Frob", NULL));
    run_jobs();
    for (size_t i = 0; i < GED_COUNT(waiters); i++)
      cr_expect(ended_with(&waiters[i], GED_UNIMPLEMENTED));
    cr_expect_eq(service.stats.compiles_failed, (uint64_t)round);
  }
}
