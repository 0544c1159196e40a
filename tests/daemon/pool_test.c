#include <criterion/criterion.h>
#include <sched.h>
#include <string.h>

#include "daemon/pool.h"
#include "session/share.h"

static uv_loop_t loop;
static ged_device_t *device;
static ged_pool_t *pool;
static ged_executor_t *executor;
static int jobs_done;
static ged_quota_t quota = {.references = 1};

static void open_pool(size_t workers) {
  cr_assert_eq(uv_loop_init(&loop), 0);
  cr_assert_null(ged_device_open(&(ged_device_options_t){"host", 1}, &device));
  cr_assert_null(ged_pool_create(&loop, device, workers, &pool));
  executor = ged_pool_executor(pool);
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
  for (size_t i = 0; i < GED_COUNT(jobs); i++) executor->submit(executor, &jobs[i]);
  close_pool();
  cr_expect_eq(jobs_done, 3);
}

Test(pool, runs_leave_a_worker_free) { run_behind_two_runs(2, block_until_flag); }

Test(pool, a_single_worker_takes_turns) { run_behind_two_runs(1, repeat_until_flag); }

/* Each lane has more runs than there are workers, and none ends before the last lane's has run. */
Test(pool, long_runs_do_not_keep_other_lanes_from_running) {
  enum { LANES = 4, EACH = 3 };
  atomic_bool flag = false;
  ged_lane_t lanes[LANES + 1] = {0};
  ged_job_t jobs[LANES * EACH + 1];
  open_pool(2);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    jobs[i] = (ged_job_t){i / EACH < LANES ? block_until_flag : set_flag,
                          {count_done, &flag},
                          .is_run = true,
                          .lane = &lanes[i / EACH]};
    executor->submit(executor, &jobs[i]);
  }
  close_pool();
  cr_expect_eq(jobs_done, LANES * EACH + 1);
}

static void submit_again(void *job) {
  if (++jobs_done < 1000) executor->submit(executor, job);
}

static bool do_nothing(void *data, ged_context_t *context) {
  (void)data, (void)context;
  return false;
}

Test(pool, closing_waits_for_jobs_that_jobs_submit) {
  ged_job_t job = {do_nothing, {submit_again, &job}};
  open_pool(3);
  executor->submit(executor, &job);
  close_pool();
  cr_expect_eq(jobs_done, 1000);
}

static atomic_bool opened;
static char order[16];

static bool note_lane(void *letter, ged_context_t *context) {
  (void)context;
  order[strlen(order)] = *(char *)letter;
  return false;
}

Test(pool, lanes_take_turns) {
  static char letters[] = "aaaaabbc";
  ged_lane_t lanes[3] = {0};
  ged_job_t gate = {block_until_flag, {count_done, &opened}, .lane = &lanes[0]};
  ged_job_t jobs[sizeof letters - 1];
  open_pool(1);
  executor->submit(executor, &gate);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    jobs[i] = (ged_job_t){note_lane, {count_done, &letters[i]}, .lane = &lanes[letters[i] - 'a']};
    executor->submit(executor, &jobs[i]);
  }
  opened = true;
  close_pool();
  cr_expect_str_eq(order, "bcabaaaa");
}

Test(pool, one_lanes_compiles_leave_a_worker_free) {
  ged_lane_t busy = {0}, other = {0};
  ged_job_t jobs[5];
  open_pool(3);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    bool is_last = i + 1 == GED_COUNT(jobs);
    jobs[i] = (ged_job_t){is_last ? set_flag : block_until_flag,
                          {count_done, &opened},
                          .is_compile = true,
                          .lane = is_last ? &other : &busy};
    executor->submit(executor, &jobs[i]);
  }
  close_pool();
  cr_expect_eq(jobs_done, 5);
}

/* The busy lane has waited longer, and its next job would never give the worker back. */
Test(pool, a_free_worker_serves_the_lane_that_has_fewest) {
  atomic_bool submitted = false;
  ged_lane_t busy = {0}, other = {0};
  ged_job_t jobs[] = {{block_until_flag, {count_done, &opened}, .lane = &busy},
                      {block_until_flag, {count_done, &submitted}},
                      {block_until_flag, {count_done, &opened}, .lane = &busy},
                      {set_flag, {count_done, &opened}, .lane = &other}};
  open_pool(2);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) executor->submit(executor, &jobs[i]);
  submitted = true;
  close_pool();
  cr_expect_eq(jobs_done, 4);
}

Test(pool, a_waiting_job_moves_only_to_a_shorter_queue) {
  static char letters[] = "abcxy";
  ged_lane_t busy = {0}, other = {0}, idle = {0};
  ged_job_t gate = {block_until_flag, {count_done, &opened}, .lane = &busy};
  ged_job_t jobs[sizeof letters - 1];
  open_pool(1);
  executor->submit(executor, &gate);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) {
    jobs[i] = (ged_job_t){note_lane, {count_done, &letters[i]}, .lane = i < 3 ? &busy : &other};
    executor->submit(executor, &jobs[i]);
  }
  cr_expect_not(executor->hasten(executor, &gate, &idle), "it is running");
  cr_expect_not(executor->hasten(executor, &jobs[0], &other));
  cr_expect(executor->hasten(executor, &jobs[2], &idle));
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
  ged_share(executor, &quota, ITEMS, run_item, items);
  for (size_t i = 0; i < ITEMS; i++) cr_expect_eq(items->calls[i], 1);
  return set_flag(&items->finished, context);
}

Test(pool, idle_workers_help_with_shared_items) {
  items_t items = {.together = 3};
  ged_job_t job = {share_items, {count_done, &items}};
  open_pool(3);
  executor->submit(executor, &job);
  close_pool();
  cr_expect(items.finished);
}

static void submit_job(void *job) { executor->submit(executor, job); }

/* The first item's event follows the invitation to the helpers. */
static void await_other_lane(void *arrival, size_t index) {
  if (!index) executor->post(executor, arrival);
  block_until_flag(&opened, NULL);
}

static bool share_long_items(void *arrival, ged_context_t *context) {
  (void)context;
  ged_share(executor, &quota, ITEMS, await_other_lane, arrival);
  return false;
}

Test(pool, a_compile_and_its_helpers_leave_a_worker_free) {
  ged_lane_t other = {0};
  ged_job_t others = {set_flag, {count_done, &opened}, .lane = &other};
  ged_event_t arrival = {submit_job, &others};
  ged_job_t job = {
      share_long_items, {count_done, &arrival}, .is_compile = true, .lane = &quota.lane};
  open_pool(3);
  executor->submit(executor, &job);
  close_pool();
  cr_expect_eq(jobs_done, 2);
  cr_expect_eq(quota.references, 1);
}

Test(pool, a_job_does_its_own_items_if_no_worker_is_idle) {
  items_t items = {0};
  ged_job_t jobs[] = {{block_until_flag, {count_done, &items.finished}},
                      {share_items, {count_done, &items}}};
  open_pool(2);
  for (size_t i = 0; i < GED_COUNT(jobs); i++) executor->submit(executor, &jobs[i]);
  close_pool();
  cr_expect_eq(jobs_done, 2);
}
