#include "session/cache/redis/redis_thread.h"

#include <pthread.h>
#include <string.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/base/log.h"

enum { MS = 1000000, PING_MS_WHILE_UP = 1000, PING_MS_WHILE_DOWN = 100 };

struct ged_redis_thread {
  ged_dispatcher_t *dispatcher;
  ged_arena_t arena;
  const char *address;
  pthread_t thread;
  atomic_bool up;
  atomic_size_t request_count;
  _Atomic uint64_t failures;
  bool late; /* The loop's: the latest answer was not in time. */

  /* The thread's. */
  ged_redis_t redis;
  int64_t ping_due_ns;
  ged_status_t logged; /* The latest trouble, so that it is not logged over and over. */

  pthread_mutex_t lock; /* For all below, and for `dropped` against the posting of an answer. */
  pthread_cond_t wake;
  TAILQ_HEAD(, ged_redis_request) requests;
  int64_t stop_ns; /* 0 until it is to stop. */
};

static void release(ged_redis_request_t *request) {
  if (atomic_fetch_sub(&request->references, 1) == 1) request->destroy(request);
}

static void count_failure(ged_redis_request_t *request) {
  if (!atomic_exchange(&request->failed, true)) request->redis_thread->failures++;
}

static void warn(const ged_redis_thread_t *redis_thread, const char *trouble) {
  ged_log(GED_LOG_WARNING, "redis_failed", GED_FIELDS(GED_TEXT("server", redis_thread->address)),
          "compiling without Redis: %s", trouble);
}

/* The loop's side. A request has an alarm for as long as its answer is awaited. */

static bool stop_waiting(ged_redis_request_t *request) {
  if (!request->alarm) return false;
  request->redis_thread->dispatcher->clear_alarm(request->alarm);
  request->alarm = NULL;
  return true;
}

static void answer_arrived(void *data) {
  ged_redis_request_t *request = data;
  if (stop_waiting(request)) {
    request->redis_thread->late = false;
    request->on_answer(request, true);
  }
  release(request);
}

static void check_deadline(void *data);

static void set_alarm(ged_redis_request_t *request, int64_t left_ns) {
  ged_dispatcher_t *dispatcher = request->redis_thread->dispatcher;
  request->alarm = dispatcher->set_alarm(dispatcher, left_ns > 0 ? (uint64_t)left_ns / MS + 1 : 0,
                                         check_deadline, request);
}

static void check_deadline(void *data) {
  ged_redis_request_t *request = data;
  int64_t left_ns = request->deadline_ns - ged_now_ns();
  if (left_ns > 0) {
    set_alarm(request, left_ns);
    return;
  }
  request->alarm = NULL;
  count_failure(request);
  if (!request->redis_thread->late)
    warn(request->redis_thread, "it is slower than redis_timeout_ms allows");
  request->redis_thread->late = true;
  request->on_answer(request, false);
}

void ged_redis_thread_send(ged_redis_thread_t *redis_thread, ged_redis_request_t *request) {
  request->redis_thread = redis_thread;
  request->event = (ged_event_t){answer_arrived, request};
  request->references = 2;
  request->due_ns = ged_now_ns();
  if (request->on_answer) set_alarm(request, request->deadline_ns - request->due_ns);
  redis_thread->request_count++;
  pthread_mutex_lock(&redis_thread->lock);
  TAILQ_INSERT_TAIL(&redis_thread->requests, request, link);
  pthread_cond_signal(&redis_thread->wake);
  pthread_mutex_unlock(&redis_thread->lock);
}

void ged_redis_request_drop(ged_redis_request_t *request) {
  ged_redis_thread_t *redis_thread = request->redis_thread;
  stop_waiting(request);
  pthread_mutex_lock(&redis_thread->lock);
  request->dropped = true;
  request->due_ns = 0;
  pthread_cond_signal(&redis_thread->wake);
  pthread_mutex_unlock(&redis_thread->lock);
  release(request);
}

ged_redis_thread_state_t ged_redis_thread_state(const ged_redis_thread_t *redis_thread) {
  return (ged_redis_thread_state_t){redis_thread->up, redis_thread->redis.stalled,
                                    redis_thread->request_count, redis_thread->failures};
}

/* The thread's side. */

void ged_redis_request_answer(ged_redis_request_t *request) {
  ged_redis_thread_t *redis_thread = request->redis_thread;
  pthread_mutex_lock(&redis_thread->lock);
  if (request->on_answer && !request->answered && !request->dropped) {
    request->references++;
    redis_thread->dispatcher->post(redis_thread->dispatcher, &request->event);
  }
  request->answered = true;
  pthread_mutex_unlock(&redis_thread->lock);
}

/* Takes over the status. */
static void log_trouble(ged_redis_thread_t *redis_thread, ged_status_t status) {
  if (strcmp(ged_status_message(status), ged_status_message(redis_thread->logged)) != 0)
    warn(redis_thread, ged_status_message(status));
  ged_status_free(redis_thread->logged);
  redis_thread->logged = status;
}

/* An attempt that is costly, as a TLS handshake is, is repeated less often. */
static void ping(ged_redis_thread_t *redis_thread) {
  int64_t start = ged_now_ns();
  ged_status_t status = ged_redis_ping(&redis_thread->redis);
  bool was_up = atomic_exchange(&redis_thread->up, !status);
  int64_t now = ged_now_ns(), retry_ms = PING_MS_WHILE_DOWN + 20 * (now - start) / MS;
  redis_thread->ping_due_ns =
      now + MS * (status && retry_ms < PING_MS_WHILE_UP ? retry_ms : PING_MS_WHILE_UP);
  if (status) {
    log_trouble(redis_thread, status);
  } else if (!was_up) {
    ged_log(GED_LOG_INFO, "redis_up", GED_FIELDS(GED_TEXT("server", redis_thread->address)),
            "sharing plans through Redis");
    ged_status_free(redis_thread->logged);
    redis_thread->logged = GED_OK;
  }
}

/* False once the request has ended. */
static bool take_step(ged_redis_thread_t *redis_thread, ged_redis_request_t *request) {
  request->pause_ms = 0;
  ged_status_t status = request->step(request, &redis_thread->redis);
  if (status) {
    if (!redis_thread->redis.context) redis_thread->up = false; /* Until the next ping. */
    count_failure(request);
    log_trouble(redis_thread, status);
  }
  if (!status && request->step) return true;
  ged_redis_request_answer(request);
  redis_thread->request_count--;
  release(request);
  return false;
}

/* The caller holds the lock, here and in serve. */
static ged_redis_request_t *most_due(const ged_redis_thread_t *redis_thread) {
  ged_redis_request_t *first = TAILQ_FIRST(&redis_thread->requests);
  for (ged_redis_request_t *request = first; request; request = TAILQ_NEXT(request, link))
    if (request->due_ns < first->due_ns) first = request;
  return first;
}

static void serve(ged_redis_thread_t *redis_thread, ged_redis_request_t *request) {
  bool was_dropped = request && request->dropped;
  if (request) TAILQ_REMOVE(&redis_thread->requests, request, link);
  pthread_mutex_unlock(&redis_thread->lock);
  if (!request) ping(redis_thread);
  bool goes_on = request && take_step(redis_thread, request);
  pthread_mutex_lock(&redis_thread->lock);
  if (!goes_on) return;
  request->due_ns = ged_now_ns();
  if (request->dropped == was_dropped) request->due_ns += (int64_t)MS * request->pause_ms;
  TAILQ_INSERT_TAIL(&redis_thread->requests, request, link);
}

static void *run(void *data) {
  ged_redis_thread_t *redis_thread = data;
  pthread_mutex_lock(&redis_thread->lock);
  for (;;) {
    int64_t now = ged_now_ns();
    ged_redis_request_t *request = most_due(redis_thread);
    if (redis_thread->stop_ns && (!request || now > redis_thread->stop_ns)) break;
    if (request && !redis_thread->stop_ns && redis_thread->ping_due_ns < request->due_ns)
      request = NULL;
    int64_t due = request ? request->due_ns : redis_thread->ping_due_ns;
    if (due <= now)
      serve(redis_thread, request);
    else
      pthread_cond_clockwait(&redis_thread->wake, &redis_thread->lock, CLOCK_MONOTONIC,
                             &(struct timespec){due / 1000000000, due % 1000000000});
  }
  pthread_mutex_unlock(&redis_thread->lock);
  return NULL;
}

static void free_redis_thread(ged_redis_thread_t *redis_thread) {
  for (ged_redis_request_t *request; (request = TAILQ_FIRST(&redis_thread->requests));) {
    TAILQ_REMOVE(&redis_thread->requests, request, link);
    release(request);
  }
  ged_redis_disconnect(&redis_thread->redis);
  ged_status_free(redis_thread->logged);
  ged_arena_clear(&redis_thread->arena);
  free(redis_thread);
}

ged_status_t ged_redis_thread_create(const ged_endpoint_t *endpoint, uint32_t timeout_ms,
                                     ged_dispatcher_t *dispatcher, ged_redis_thread_t **out) {
  ged_redis_thread_t *redis_thread = GED_CALLOC(ged_redis_thread_t);
  ged_arena_t *arena = &redis_thread->arena;
  redis_thread->dispatcher = dispatcher;
  redis_thread->address = ged_endpoint_text(endpoint, arena);
  redis_thread->redis.endpoint = ged_endpoint_copy(endpoint, arena);
  redis_thread->redis.timeout_ms = timeout_ms;
  pthread_mutex_init(&redis_thread->lock, NULL);
  pthread_cond_init(&redis_thread->wake, NULL);
  TAILQ_INIT(&redis_thread->requests);
  int error = pthread_create(&redis_thread->thread, NULL, run, redis_thread);
  if (error) free_redis_thread(redis_thread);
  *out = error ? NULL : redis_thread;
  return error ? ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error))
               : GED_OK;
}

void ged_redis_thread_destroy(ged_redis_thread_t *redis_thread) {
  if (!redis_thread) return;
  pthread_mutex_lock(&redis_thread->lock);
  redis_thread->stop_ns = ged_now_ns() + (int64_t)MS * redis_thread->redis.timeout_ms;
  pthread_cond_signal(&redis_thread->wake);
  pthread_mutex_unlock(&redis_thread->lock);
  pthread_join(redis_thread->thread, NULL);
  free_redis_thread(redis_thread);
}
