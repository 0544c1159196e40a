#include <criterion/criterion.h>
#include <sched.h>
#include <string.h>

#include "daemon/pool.h"
#include "session/loop/parallel_for.h"

static uv_loop_t loop;
static ged_device_t *device;
static ged_pool_t *pool;
static ged_dispatcher_t *dispatcher;
static int jobs_done;
static ged_quota_t quota = {.references = 1};

static void open_pool(size_t workers) {
  cr_assert_eq(uv_loop_init(&loop), 0);
  cr_assert_null(ged_device_open(&(ged_device_options_t){"host", 1}, &device));
  cr_assert_null(ged_pool_create(&loop, device, workers, &pool));
  dispatcher = ged_pool_dispatcher(pool);
}

/* Returns when every job is done. */
static void close_pool(void) {
  ged_pool_close(pool);
  uv_run(&loop, UV_RUN_DEFAULT);
  ged_pool_destroy(pool);
  ged_device_close(device);
  cr_assert_eq(uv_loop_close(&loop), 0);
}

/* A pool that lets a job starve makes its test hang. */
TestSuite(pool, .timeout = 60);

static void count_done(void *data) {
  (void)data;
  jobs_done++;
}

static bool set_flag(void *flag, ged_context_t *context) {
  atomic_store((atomic_bool *)flag, context != NULL);
  return false;
}

static bool repeat_until_flag(void *flag, ged_context_t *context) {
  (void)context;
  return !atomic_load((atomic_bool *)flag);
}

static bool block_until_flag(void *flag, ged_context_t *context) {
  while (repeat_until_flag(flag, context)) sched_yield();
  return false;
}

static void run_behind_two_runs(size_t workers, bool (*run)(void *, ged_context_t *)) {
  atomic_bool flag = false;
  ged_job_t jobs[] = {{run, {count_done, &flag}, .is_run = true},
                      {run, {count_done, &flag}, .is_run = true},
                      {set_flag, {count_done, &flag}}};
  open_pool(workers);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) dispatcher->submit(dispatcher, &jobs[i]);
  close_pool();
  cr_expect_eq(jobs_done, 3);
}

Test(pool, runs_leave_a_worker_free) { run_behind_two_runs(2, block_until_flag); }

Test(pool, a_single_worker_takes_turns) { run_behind_two_runs(1, repeat_until_flag); }

/* Each job queue has more runs than there are workers, and none ends before the last job queue's
 * has run. */
Test(pool, long_runs_do_not_keep_other_job_queues_from_running) {
  enum { JOB_QUEUES = 4, EACH = 3 };
  atomic_bool flag = false;
  ged_job_queue_t job_queues[JOB_QUEUES + 1] = {0};
  ged_job_t jobs[JOB_QUEUES * EACH + 1];
  open_pool(2);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    jobs[i] = (ged_job_t){i / EACH < JOB_QUEUES ? block_until_flag : set_flag,
                          {count_done, &flag},
                          .is_run = true,
                          .job_queue = &job_queues[i / EACH]};
    dispatcher->submit(dispatcher, &jobs[i]);
  }
  close_pool();
  cr_expect_eq(jobs_done, JOB_QUEUES * EACH + 1);
}

static void submit_again(void *job) {
  if (++jobs_done < 1000) dispatcher->submit(dispatcher, job);
}

static bool do_nothing(void *data, ged_context_t *context) {
  (void)data, (void)context;
  return false;
}

Test(pool, closing_waits_for_jobs_that_jobs_submit) {
  ged_job_t job = {do_nothing, {submit_again, &job}};
  open_pool(3);
  dispatcher->submit(dispatcher, &job);
  close_pool();
  cr_expect_eq(jobs_done, 1000);
}

static atomic_bool opened;
static char order[16];

static bool note_job_queue(void *letter, ged_context_t *context) {
  (void)context;
  order[strlen(order)] = *(char *)letter;
  return false;
}

Test(pool, job_queues_take_turns) {
  static char letters[] = "aaaaabbc";
  ged_job_queue_t job_queues[3] = {0};
  ged_job_t gate = {block_until_flag, {count_done, &opened}, .job_queue = &job_queues[0]};
  ged_job_t jobs[sizeof letters - 1];
  open_pool(1);
  dispatcher->submit(dispatcher, &gate);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    jobs[i] = (ged_job_t){
        note_job_queue, {count_done, &letters[i]}, .job_queue = &job_queues[letters[i] - 'a']};
    dispatcher->submit(dispatcher, &jobs[i]);
  }
  opened = true;
  close_pool();
  cr_expect_str_eq(order, "bcabaaaa");
}

Test(pool, one_job_queues_compiles_leave_a_worker_free) {
  ged_job_queue_t busy = {0}, other = {0};
  ged_job_t jobs[5];
  open_pool(3);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    bool is_last = i + 1 == GED_COUNT(jobs);
    jobs[i] = (ged_job_t){is_last ? set_flag : block_until_flag,
                          {count_done, &opened},
                          .is_compile = true,
                          .job_queue = is_last ? &other : &busy};
    dispatcher->submit(dispatcher, &jobs[i]);
  }
  close_pool();
  cr_expect_eq(jobs_done, 5);
}

/* The busy job queue has waited longer, and its next job would never give the worker back. */
Test(pool, a_free_worker_serves_the_job_queue_that_has_fewest) {
  atomic_bool submitted = false;
  ged_job_queue_t busy = {0}, other = {0};
  ged_job_t jobs[] = {{block_until_flag, {count_done, &opened}, .job_queue = &busy},
                      {block_until_flag, {count_done, &submitted}},
                      {block_until_flag, {count_done, &opened}, .job_queue = &busy},
                      {set_flag, {count_done, &opened}, .job_queue = &other}};
  open_pool(2);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) dispatcher->submit(dispatcher, &jobs[i]);
  submitted = true;
  close_pool();
  cr_expect_eq(jobs_done, 4);
}

Test(pool, a_waiting_job_moves_only_to_a_shorter_queue) {
  static char letters[] = "abcxy";
  ged_job_queue_t busy = {0}, other = {0}, idle = {0};
  ged_job_t gate = {block_until_flag, {count_done, &opened}, .job_queue = &busy};
  ged_job_t jobs[sizeof letters - 1];
  open_pool(1);
  dispatcher->submit(dispatcher, &gate);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    jobs[i] =
        (ged_job_t){note_job_queue, {count_done, &letters[i]}, .job_queue = i < 3 ? &busy : &other};
    dispatcher->submit(dispatcher, &jobs[i]);
  }
  cr_expect_not(dispatcher->promote(dispatcher, &gate, &idle), "it is running");
  cr_expect_not(dispatcher->promote(dispatcher, &jobs[0], &other));
  cr_expect(dispatcher->promote(dispatcher, &jobs[2], &idle));
  opened = true;
  close_pool();
  cr_expect_str_eq(order, "xcayb");
}

enum { ITEMS = 50 };

typedef struct {
  int together; /* So many items must run at once before any ends. */
  atomic_int started, calls[ITEMS];
  atomic_bool finished;
} items_t;

static void run_item(void *data, size_t index) {
  items_t *items = data;
  items->started++;
  while (items->started < items->together) sched_yield();
  items->calls[index]++;
}

static bool share_items(void *data, ged_context_t *context) {
  items_t *items = data;
  ged_parallel_for(dispatcher, &quota, ITEMS, run_item, items);
  for (size_t i = 0; i < ITEMS; i++) cr_expect_eq(items->calls[i], 1);
  return set_flag(&items->finished, context);
}

Test(pool, idle_workers_help_with_shared_items) {
  items_t items = {.together = 3};
  ged_job_t job = {share_items, {count_done, &items}};
  open_pool(3);
  dispatcher->submit(dispatcher, &job);
  close_pool();
  cr_expect(items.finished);
}

static void submit_job(void *job) { dispatcher->submit(dispatcher, job); }

/* The first item's event follows the invitation to the helpers. */
static void await_other_job_queue(void *arrival, size_t index) {
  if (!index) dispatcher->post(dispatcher, arrival);
  block_until_flag(&opened, NULL);
}

static bool share_long_items(void *arrival, ged_context_t *context) {
  (void)context;
  ged_parallel_for(dispatcher, &quota, ITEMS, await_other_job_queue, arrival);
  return false;
}

Test(pool, a_compile_and_its_helpers_leave_a_worker_free) {
  ged_job_queue_t other = {0};
  ged_job_t others = {set_flag, {count_done, &opened}, .job_queue = &other};
  ged_event_t arrival = {submit_job, &others};
  ged_job_t job = {
      share_long_items, {count_done, &arrival}, .is_compile = true, .job_queue = &quota.job_queue};
  open_pool(3);
  dispatcher->submit(dispatcher, &job);
  close_pool();
  cr_expect_eq(jobs_done, 2);
  cr_expect_eq(quota.references, 1);
}

Test(pool, a_job_does_its_own_items_if_no_worker_is_idle) {
  items_t items = {0};
  ged_job_t jobs[] = {{block_until_flag, {count_done, &items.finished}},
                      {share_items, {count_done, &items}}};
  open_pool(2);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) dispatcher->submit(dispatcher, &jobs[i]);
  close_pool();
  cr_expect_eq(jobs_done, 2);
}
