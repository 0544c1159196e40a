#include "session/shared/envoy.h"

#include <pthread.h>
#include <string.h>

#include "core/alloc.h"
#include "core/clock.h"
#include "core/log.h"

enum { MS = 1000000, PING_MS_WHILE_UP = 1000, PING_MS_WHILE_DOWN = 100 };

struct ged_envoy {
  ged_executor_t *executor;
  ged_arena_t arena;
  const char *address;
  pthread_t thread;
  atomic_bool up;
  atomic_size_t errand_count;
  _Atomic uint64_t failures;
  bool late; /* The loop's: the latest answer was not in time. */

  /* The thread's. */
  ged_redis_t redis;
  int64_t ping_due_ns;
  ged_status_t logged; /* The latest trouble, so that it is not logged over and over. */

  pthread_mutex_t lock; /* For all below, and for `dropped` against the posting of an answer. */
  pthread_cond_t wake;
  TAILQ_HEAD(, ged_errand) errands;
  int64_t stop_ns; /* 0 until it is to stop. */
};

static void release(ged_errand_t *errand) {
  if (atomic_fetch_sub(&errand->references, 1) == 1) errand->destroy(errand);
}

static void count_failure(ged_errand_t *errand) {
  if (!atomic_exchange(&errand->failed, true)) errand->envoy->failures++;
}

static void warn(const ged_envoy_t *envoy, const char *trouble) {
  ged_log(GED_LOG_WARNING, "redis_failed", GED_FIELDS(GED_TEXT("server", envoy->address)),
          "compiling without Redis: %s", trouble);
}

/* The loop's side. An errand has an alarm for as long as its answer is awaited. */

static bool stop_waiting(ged_errand_t *errand) {
  if (!errand->alarm) return false;
  errand->envoy->executor->clear_alarm(errand->alarm);
  errand->alarm = NULL;
  return true;
}

static void answer_arrived(void *data) {
  ged_errand_t *errand = data;
  if (stop_waiting(errand)) {
    errand->envoy->late = false;
    errand->on_answer(errand, true);
  }
  release(errand);
}

static void check_deadline(void *data);

static void set_alarm(ged_errand_t *errand, int64_t left_ns) {
  ged_executor_t *executor = errand->envoy->executor;
  errand->alarm = executor->set_alarm(executor, left_ns > 0 ? (uint64_t)left_ns / MS + 1 : 0,
                                      check_deadline, errand);
}

static void check_deadline(void *data) {
  ged_errand_t *errand = data;
  int64_t left_ns = errand->deadline_ns - ged_now_ns();
  if (left_ns > 0) {
    set_alarm(errand, left_ns);
    return;
  }
  errand->alarm = NULL;
  count_failure(errand);
  if (!errand->envoy->late) warn(errand->envoy, "it is slower than redis_timeout_ms allows");
  errand->envoy->late = true;
  errand->on_answer(errand, false);
}

void ged_envoy_send(ged_envoy_t *envoy, ged_errand_t *errand) {
  errand->envoy = envoy;
  errand->event = (ged_event_t){answer_arrived, errand};
  errand->references = 2;
  errand->due_ns = ged_now_ns();
  if (errand->on_answer) set_alarm(errand, errand->deadline_ns - errand->due_ns);
  envoy->errand_count++;
  pthread_mutex_lock(&envoy->lock);
  TAILQ_INSERT_TAIL(&envoy->errands, errand, link);
  pthread_cond_signal(&envoy->wake);
  pthread_mutex_unlock(&envoy->lock);
}

void ged_errand_drop(ged_errand_t *errand) {
  ged_envoy_t *envoy = errand->envoy;
  stop_waiting(errand);
  pthread_mutex_lock(&envoy->lock);
  errand->dropped = true;
  errand->due_ns = 0;
  pthread_cond_signal(&envoy->wake);
  pthread_mutex_unlock(&envoy->lock);
  release(errand);
}

ged_envoy_state_t ged_envoy_state(const ged_envoy_t *envoy) {
  return (ged_envoy_state_t){envoy->up, envoy->redis.stalled, envoy->errand_count, envoy->failures};
}

/* The thread's side. */

void ged_errand_answer(ged_errand_t *errand) {
  ged_envoy_t *envoy = errand->envoy;
  pthread_mutex_lock(&envoy->lock);
  if (errand->on_answer && !errand->answered && !errand->dropped) {
    errand->references++;
    envoy->executor->post(envoy->executor, &errand->event);
  }
  errand->answered = true;
  pthread_mutex_unlock(&envoy->lock);
}

/* Takes over the status. */
static void log_trouble(ged_envoy_t *envoy, ged_status_t status) {
  if (strcmp(ged_status_message(status), ged_status_message(envoy->logged)) != 0)
    warn(envoy, ged_status_message(status));
  ged_status_free(envoy->logged);
  envoy->logged = status;
}

/* An attempt that is costly, as a TLS handshake is, is repeated less often. */
static void ping(ged_envoy_t *envoy) {
  int64_t start = ged_now_ns();
  ged_status_t status = ged_redis_ping(&envoy->redis);
  bool was_up = atomic_exchange(&envoy->up, !status);
  int64_t now = ged_now_ns(), retry_ms = PING_MS_WHILE_DOWN + 20 * (now - start) / MS;
  envoy->ping_due_ns =
      now + MS * (status && retry_ms < PING_MS_WHILE_UP ? retry_ms : PING_MS_WHILE_UP);
  if (status) {
    log_trouble(envoy, status);
  } else if (!was_up) {
    ged_log(GED_LOG_INFO, "redis_up", GED_FIELDS(GED_TEXT("server", envoy->address)),
            "sharing plans through Redis");
    ged_status_free(envoy->logged);
    envoy->logged = GED_OK;
  }
}

/* False once the errand has ended. */
static bool take_step(ged_envoy_t *envoy, ged_errand_t *errand) {
  errand->pause_ms = 0;
  ged_status_t status = errand->step(errand, &envoy->redis);
  if (status) {
    if (!envoy->redis.context) envoy->up = false; /* Until the next ping. */
    count_failure(errand);
    log_trouble(envoy, status);
  }
  if (!status && errand->step) return true;
  ged_errand_answer(errand);
  envoy->errand_count--;
  release(errand);
  return false;
}

/* The caller holds the lock, here and in serve. */
static ged_errand_t *most_due(const ged_envoy_t *envoy) {
  ged_errand_t *first = TAILQ_FIRST(&envoy->errands);
  for (ged_errand_t *errand = first; errand; errand = TAILQ_NEXT(errand, link))
    if (errand->due_ns < first->due_ns) first = errand;
  return first;
}

static void serve(ged_envoy_t *envoy, ged_errand_t *errand) {
  bool was_dropped = errand && errand->dropped;
  if (errand) TAILQ_REMOVE(&envoy->errands, errand, link);
  pthread_mutex_unlock(&envoy->lock);
  if (!errand) ping(envoy);
  bool goes_on = errand && take_step(envoy, errand);
  pthread_mutex_lock(&envoy->lock);
  if (!goes_on) return;
  errand->due_ns = ged_now_ns();
  if (errand->dropped == was_dropped) errand->due_ns += (int64_t)MS * errand->pause_ms;
  TAILQ_INSERT_TAIL(&envoy->errands, errand, link);
}

static void *run(void *data) {
  ged_envoy_t *envoy = data;
  pthread_mutex_lock(&envoy->lock);
  for (;;) {
    int64_t now = ged_now_ns();
    ged_errand_t *errand = most_due(envoy);
    if (envoy->stop_ns && (!errand || now > envoy->stop_ns)) break;
    if (errand && !envoy->stop_ns && envoy->ping_due_ns < errand->due_ns) errand = NULL;
    int64_t due = errand ? errand->due_ns : envoy->ping_due_ns;
    if (due <= now)
      serve(envoy, errand);
    else
      pthread_cond_clockwait(&envoy->wake, &envoy->lock, CLOCK_MONOTONIC,
                             &(struct timespec){due / 1000000000, due % 1000000000});
  }
  pthread_mutex_unlock(&envoy->lock);
  return NULL;
}

static void free_envoy(ged_envoy_t *envoy) {
  for (ged_errand_t *errand; (errand = TAILQ_FIRST(&envoy->errands));) {
    TAILQ_REMOVE(&envoy->errands, errand, link);
    release(errand);
  }
  ged_redis_disconnect(&envoy->redis);
  ged_status_free(envoy->logged);
  ged_arena_clear(&envoy->arena);
  free(envoy);
}

ged_status_t ged_envoy_create(const ged_endpoint_t *endpoint, uint32_t timeout_ms,
                              ged_executor_t *executor, ged_envoy_t **out) {
  ged_envoy_t *envoy = GED_CALLOC(ged_envoy_t);
  ged_arena_t *arena = &envoy->arena;
  envoy->executor = executor;
  envoy->address = ged_endpoint_text(endpoint, arena);
  envoy->redis.endpoint = ged_endpoint_copy(endpoint, arena);
  envoy->redis.timeout_ms = timeout_ms;
  pthread_mutex_init(&envoy->lock, NULL);
  pthread_cond_init(&envoy->wake, NULL);
  TAILQ_INIT(&envoy->errands);
  int error = pthread_create(&envoy->thread, NULL, run, envoy);
  if (error) free_envoy(envoy);
  *out = error ? NULL : envoy;
  return error ? ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error))
               : GED_OK;
}

void ged_envoy_destroy(ged_envoy_t *envoy) {
  if (!envoy) return;
  pthread_mutex_lock(&envoy->lock);
  envoy->stop_ns = ged_now_ns() + (int64_t)MS * envoy->redis.timeout_ms;
  pthread_cond_signal(&envoy->wake);
  pthread_mutex_unlock(&envoy->lock);
  pthread_join(envoy->thread, NULL);
  free_envoy(envoy);
}
