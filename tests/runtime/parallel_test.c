#include "runtime/host/parallel.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "runtime/host/openmp.h"
#include "tests/support/expect.h"

enum { PARTS = 5, ROUNDS = 30 };

static ged_helpers_t *helpers;

static void start_helpers(void) {
  helpers = ged_helpers_create();
  ASSERT_OK(ged_helpers_add(helpers, PARTS - 1));
  ged_helpers_use(helpers);
}

static void stop_helpers(void) { ged_helpers_destroy(helpers); }

/* A lost offer makes its test hang. */
TestSuite(parallel, .init = start_helpers, .fini = stop_helpers, .timeout = 120);

static void count_call(void *calls, int part) { ((int *)calls)[part]++; }

Test(parallel, each_part_runs_once_with_any_number_of_helpers) {
  for (int count = PARTS - 1; count >= 0; count--, ged_helpers_remove(helpers, 1)) {
    int calls[PARTS] = {0};
    for (int i = 0; i < 2000; i++) ged_parallel(PARTS, count_call, calls);
    for (int part = 0; part < PARTS; part++) cr_expect_eq(calls[part], 2000);
  }
}

static void await_all(void *arrived, int part) {
  (void)part;
  ++*(atomic_int *)arrived;
  while (*(atomic_int *)arrived < PARTS) sched_yield();
}

/* The pauses are around the time at which helpers fall asleep. */
Test(parallel, parts_may_wait_for_one_another_unannounced) {
  for (unsigned i = 0; i < ROUNDS; i++) {
    atomic_int arrived = 0;
    usleep(1500 + 30 * i);
    ged_parallel(PARTS, await_all, &arrived);
    cr_assert_eq(arrived, PARTS);
  }
}

typedef struct {
  int round[PARTS];
  atomic_int wrong;
} rounds_t;

static void expect_one_thread(void *data) {
  GOMP_barrier();
  ((rounds_t *)data)->wrong += omp_get_num_threads() != 1 || omp_get_thread_num() != 0;
}

static void keep_in_step(void *data) {
  rounds_t *rounds = data;
  GOMP_parallel(expect_one_thread, data, 0, 0);
  rounds->wrong += !omp_in_parallel() || omp_get_max_threads() != PARTS;
  for (int i = 1; i <= ROUNDS; i++) {
    rounds->round[omp_get_thread_num()] = i;
    GOMP_barrier();
    for (int part = 0; part < PARTS; part++) rounds->wrong += rounds->round[part] != i;
    GOMP_barrier();
  }
}

Test(parallel, an_openmp_team_is_whole_and_meets_at_barriers) {
  rounds_t rounds = {0};
  omp_set_num_threads(PARTS);
  GOMP_parallel(keep_in_step, &rounds, 0, 0);
  cr_expect_eq(rounds.wrong, 0);
  cr_expect_eq(rounds.round[PARTS - 1], ROUNDS);
  cr_expect_not(omp_in_parallel());
}
