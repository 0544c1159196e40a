#include "session/state/durable/reclaim.h"

#include "core/base/alloc.h"
#include "session/state/durable/unload.h"

/* After this a thread goes on as the loop would, in case it holds what an unload needs. */
enum { MAX_WAIT_SECONDS = 30 };

struct ged_reclaimer {
  ged_service_t *service;
  pthread_t loop;
  ged_event_t request;

  pthread_mutex_t lock; /* For all below. */
  pthread_cond_t changed;
  size_t wanted_bytes;  /* By the threads that wait. */
  size_t freeing_bytes; /* By the unloads in progress. */
  size_t unloads;
  uint64_t empty_rounds; /* How often the loop has needed room, and found nothing to free. */
  bool has_new_waiter;
  bool is_requested, is_stopped;
};

static bool needs_room(ged_reclaimer_t *reclaimer, size_t bytes) {
  const ged_budget_t *budget = reclaimer->service->budget;
  pthread_mutex_lock(&reclaimer->lock);
  bool needs =
      !reclaimer->is_stopped && atomic_load(&budget->used) + reclaimer->wanted_bytes + bytes >
                                    budget->limit + reclaimer->freeing_bytes;
  pthread_mutex_unlock(&reclaimer->lock);
  return needs;
}

static int compare_last_use(const void *a, const void *b) {
  int64_t first = (*(ged_session_t *const *)a)->quota->used_ns;
  int64_t second = (*(ged_session_t *const *)b)->quota->used_ns;
  return (first > second) - (first < second);
}

/* On the loop: begins unloads until they cover `bytes` and all that other threads wait for. */
static void make_room(ged_reclaimer_t *reclaimer, size_t bytes) {
  if (!needs_room(reclaimer, bytes)) return;
  const ged_table_t *sessions = &reclaimer->service->sessions;
  ged_session_t **idle = ged_allocated(calloc(sessions->size + 1, sizeof(ged_session_t *)));
  size_t count = 0;
  for (ged_session_t *each = ged_table_oldest(sessions); each; each = ged_table_next(&each->entry))
    if (ged_session_is_unloadable(each)) idle[count++] = each;
  qsort(idle, count, sizeof(ged_session_t *), compare_last_use);
  for (size_t i = 0; i < count && needs_room(reclaimer, bytes); i++)
    ged_session_unload(idle[i], "memory", NULL, NULL);
  free(idle);
}

static void disposals_ended(void *reclaimer) { ged_reclaimer_end_unload(reclaimer, 0); }

/* Memory that has been let go of may be queued for the very workers that wait. Looking for it only
 * when a thread arrives keeps other calls' garbage from prolonging a hopeless wait. */
static void serve_request(void *data) {
  ged_reclaimer_t *reclaimer = data;
  pthread_mutex_lock(&reclaimer->lock);
  bool has_new_waiter = reclaimer->has_new_waiter;
  reclaimer->has_new_waiter = false;
  pthread_mutex_unlock(&reclaimer->lock);
  if (has_new_waiter && ged_expedite_disposals(reclaimer->service->dispatcher,
                                               (ged_event_t){disposals_ended, reclaimer}))
    ged_reclaimer_begin_unload(reclaimer, 0);
  make_room(reclaimer, 0);
  bool is_short = needs_room(reclaimer, 0);
  pthread_mutex_lock(&reclaimer->lock);
  reclaimer->is_requested = false;
  reclaimer->empty_rounds += is_short && !reclaimer->unloads;
  pthread_cond_broadcast(&reclaimer->changed);
  pthread_mutex_unlock(&reclaimer->lock);
}

/* The caller has the lock, in this function and the next. */
static void request_round(ged_reclaimer_t *reclaimer) {
  ged_dispatcher_t *dispatcher = reclaimer->service->dispatcher;
  if (!reclaimer->is_requested) dispatcher->post(dispatcher, &reclaimer->request);
  reclaimer->is_requested = true;
}

/* A round that is under way may have missed this thread, so it gives up after the second. */
static bool await_room(ged_reclaimer_t *reclaimer, size_t bytes) {
  struct timespec deadline;
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_sec += MAX_WAIT_SECONDS;
  uint64_t last_round = reclaimer->empty_rounds + 2;
  reclaimer->has_new_waiter = true;
  request_round(reclaimer);
  while (
      !pthread_cond_clockwait(&reclaimer->changed, &reclaimer->lock, CLOCK_MONOTONIC, &deadline)) {
    if (ged_budget_take(reclaimer->service->budget, bytes, 0)) return true;
    if (reclaimer->is_stopped || reclaimer->empty_rounds >= last_round) break;
    if (!reclaimer->unloads) request_round(reclaimer);
  }
  return false;
}

static bool reclaim(void *context, size_t bytes) {
  ged_reclaimer_t *reclaimer = context;
  bool is_loop = pthread_equal(pthread_self(), reclaimer->loop), taken = false;
  if (is_loop) make_room(reclaimer, bytes);
  pthread_mutex_lock(&reclaimer->lock);
  if (!is_loop && !reclaimer->is_stopped) {
    reclaimer->wanted_bytes += bytes;
    taken = await_room(reclaimer, bytes);
    reclaimer->wanted_bytes -= bytes;
  }
  taken = taken || ged_budget_take(reclaimer->service->budget, bytes, reclaimer->freeing_bytes);
  pthread_mutex_unlock(&reclaimer->lock);
  return taken;
}

void ged_reclaimer_start(ged_service_t *service) {
  ged_reclaimer_t *reclaimer = service->reclaimer = GED_CALLOC(ged_reclaimer_t);
  *reclaimer = (ged_reclaimer_t){service,
                                 pthread_self(),
                                 {serve_request, reclaimer},
                                 PTHREAD_MUTEX_INITIALIZER,
                                 PTHREAD_COND_INITIALIZER};
  service->budget->reclaim_context = reclaimer;
  service->budget->reclaim = reclaim;
}

void ged_reclaimer_stop(ged_reclaimer_t *reclaimer) {
  if (!reclaimer) return;
  pthread_mutex_lock(&reclaimer->lock);
  reclaimer->is_stopped = true;
  pthread_cond_broadcast(&reclaimer->changed);
  pthread_mutex_unlock(&reclaimer->lock);
}

void ged_reclaimer_destroy(ged_reclaimer_t *reclaimer) {
  if (reclaimer) reclaimer->service->budget->reclaim = NULL;
  free(reclaimer);
}

void ged_reclaimer_begin_unload(ged_reclaimer_t *reclaimer, size_t bytes) {
  pthread_mutex_lock(&reclaimer->lock);
  reclaimer->freeing_bytes += bytes;
  reclaimer->unloads++;
  pthread_mutex_unlock(&reclaimer->lock);
}

/* It may have freed less than it was expected to, so the loop looks again. */
void ged_reclaimer_end_unload(ged_reclaimer_t *reclaimer, size_t bytes) {
  pthread_mutex_lock(&reclaimer->lock);
  reclaimer->freeing_bytes -= bytes;
  reclaimer->unloads--;
  request_round(reclaimer);
  pthread_mutex_unlock(&reclaimer->lock);
}
