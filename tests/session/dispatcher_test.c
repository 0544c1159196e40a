#include <criterion/criterion.h>

#include "tests/session/fixture.h"

TestSuite(disposals, .init = open_service, .fini = close_service);

static void count(void *counter) { ++*(int *)counter; }

Test(disposals, a_hastened_one_is_freed_once) {
  int freed = 0, done = 0;
  ged_dispose(service.dispatcher, count, &freed);
  cr_assert(ged_expedite_disposals(service.dispatcher, (ged_event_t){count, &done}));
  cr_expect_not(ged_expedite_disposals(service.dispatcher, (ged_event_t){count, &done}));
  run_jobs();
  cr_expect(freed == 1 && done == 1);
}

Test(disposals, one_that_a_worker_has_begun_is_waited_for) {
  int freed = 0, done = 0;
  ged_dispose(service.dispatcher, count, &freed);
  run_jobs_unannounced();
  cr_assert(ged_expedite_disposals(service.dispatcher, (ged_event_t){count, &done}));
  cr_expect_eq(done, 0);
  run_jobs();
  cr_expect(freed == 1 && done == 1);
  cr_expect_not(ged_expedite_disposals(service.dispatcher, (ged_event_t){count, &done}));
}
