#include "daemon/pool.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/os/threads.h"
#include "daemon/disk.h"

enum {
  LONG_RUN_NS =
      50 * 1000 * 1000, /* Well over the time after which a run asks to be called again. */
  WATCH_MS = 10,
};

typedef struct worker {
  ged_pool_t *pool;
  pthread_cond_t wake;
  ged_context_t *context;
  ged_job_t *job; /* NULL while it is idle. */
  int64_t since_ns;
  bool replaced; /* Another has its place, and it ends with this call of its job. */
  LIST_ENTRY(worker) link;
} worker_t;

typedef STAILQ_HEAD(, ged_event) events_t;

/* Neither lock is taken while the other is held. */
struct ged_pool {
  ged_dispatcher_t dispatcher;
  ged_disk_t *disk;
  /* Not libuv's async handle, at which the loop spins and yields the CPU until a sender that it has
   * just displaced runs again. */
  int bell_fd;
  uv_poll_t bell;
  pthread_mutex_t mail_lock;
  events_t mail;
  size_t unfinished; /* Jobs whose `done` is not in the mail yet. */
  bool closing;      /* The loop's. */
  uv_timer_t watch;  /* The loop's. It looks for long runs while jobs wait. */
  ged_device_t *device;
  ged_threads_t threads;

  pthread_mutex_t lock;                   /* For all below, and each worker's job. */
  TAILQ_HEAD(, ged_job_queue) job_queues; /* Those with waiting jobs, the longest waiting first. */
  ged_job_queue_t own_job_queue;
  LIST_HEAD(, worker) idle;    /* The latest first: its caches are warm. */
  LIST_HEAD(, worker) running; /* Those that have a run, and have not been replaced. */
  size_t runs, all_but_one;    /* The first is how many those are. */
  size_t replaced;
  bool stopping;
};

static void mail(ged_pool_t *pool, ged_event_t *event, size_t jobs_finished) {
  pthread_mutex_lock(&pool->mail_lock);
  bool is_first = STAILQ_EMPTY(&pool->mail);
  STAILQ_INSERT_TAIL(&pool->mail, event, link);
  pool->unfinished -= jobs_finished;
  pthread_mutex_unlock(&pool->mail_lock);
  if (is_first) eventfd_write(pool->bell_fd, 1);
}

static void post(ged_dispatcher_t *dispatcher, ged_event_t *event) {
  mail((ged_pool_t *)dispatcher, event, 0);
}

static void deliver_mail(uv_poll_t *bell, int error, int ready) {
  (void)error, (void)ready;
  ged_pool_t *pool = bell->data;
  eventfd_read(pool->bell_fd, &(eventfd_t){0});
  events_t events = STAILQ_HEAD_INITIALIZER(events);
  pthread_mutex_lock(&pool->mail_lock);
  STAILQ_CONCAT(&events, &pool->mail);
  pthread_mutex_unlock(&pool->mail_lock);
  for (ged_event_t *event; (event = STAILQ_FIRST(&events));) {
    STAILQ_REMOVE_HEAD(&events, link);
    event->handle(event->data);
  }
  if (!pool->closing) return;
  pthread_mutex_lock(&pool->mail_lock);
  bool quiet = !pool->unfinished && STAILQ_EMPTY(&pool->mail);
  pthread_mutex_unlock(&pool->mail_lock);
  if (!quiet) return;
  uv_close((uv_handle_t *)bell, NULL);
  uv_close((uv_handle_t *)&pool->watch, NULL);
}

/* The caller of this function and the next five holds the lock. */
static ged_job_queue_t *job_queue_of(ged_pool_t *pool, const ged_job_t *job) {
  return job->job_queue ? job->job_queue : &pool->own_job_queue;
}

static void enqueue(ged_pool_t *pool, ged_job_t *job) {
  ged_job_queue_t *job_queue = job_queue_of(pool, job);
  if (TAILQ_EMPTY(&job_queue->waiting)) {
    TAILQ_INIT(&job_queue->waiting);
    TAILQ_INSERT_TAIL(&pool->job_queues, job_queue, link);
  }
  TAILQ_INSERT_TAIL(&job_queue->waiting, job, link);
}

static ged_job_t *first_startable(const ged_pool_t *pool, const ged_job_queue_t *job_queue) {
  bool takes_runs = pool->runs < pool->all_but_one && job_queue->working < pool->dispatcher.workers;
  for (ged_job_t *job = TAILQ_FIRST(&job_queue->waiting); job; job = TAILQ_NEXT(job, link))
    if ((takes_runs || !job->is_run) &&
        !(job->is_compile && job_queue->compiling == pool->all_but_one))
      return job;
  return NULL;
}

static ged_job_t *choose_job(const ged_pool_t *pool) {
  ged_job_t *chosen = NULL;
  size_t fewest = SIZE_MAX;
  for (ged_job_queue_t *job_queue = TAILQ_FIRST(&pool->job_queues); job_queue && fewest;
       job_queue = TAILQ_NEXT(job_queue, link)) {
    ged_job_t *job = job_queue->working < fewest ? first_startable(pool, job_queue) : NULL;
    if (!job) continue;
    chosen = job;
    fewest = job_queue->working;
  }
  return chosen;
}

/* A job queue's wait begins anew whenever it gets a worker or gives one back. */
static void send_to_back(ged_pool_t *pool, ged_job_queue_t *job_queue) {
  TAILQ_REMOVE(&pool->job_queues, job_queue, link);
  if (!TAILQ_EMPTY(&job_queue->waiting)) TAILQ_INSERT_TAIL(&pool->job_queues, job_queue, link);
}

/* Hands waiting jobs to idle workers. */
static void dispatch(ged_pool_t *pool) {
  for (ged_job_t *job; !LIST_EMPTY(&pool->idle) && (job = choose_job(pool));) {
    ged_job_queue_t *job_queue = job_queue_of(pool, job);
    TAILQ_REMOVE(&job_queue->waiting, job, link);
    send_to_back(pool, job_queue);
    job_queue->working++;
    job_queue->compiling += job->is_compile;
    pool->runs += job->is_run;
    worker_t *worker = LIST_FIRST(&pool->idle);
    LIST_REMOVE(worker, link);
    if (job->is_run) LIST_INSERT_HEAD(&pool->running, worker, link);
    worker->job = job;
    worker->since_ns = ged_now_ns();
    pthread_cond_signal(&worker->wake);
  }
}

static void work(void *data);

/* The caller holds the lock. */
static ged_status_t add_worker(ged_pool_t *pool) {
  worker_t *worker = GED_CALLOC(worker_t);
  *worker = (worker_t){pool, PTHREAD_COND_INITIALIZER};
  ged_status_t status = ged_context_create(pool->device, &worker->context);
  if (!status) status = ged_threads_start(&pool->threads, "ged-worker", work, worker);
  if (status) {
    ged_context_destroy(worker->context);
    free(worker);
    return status;
  }
  LIST_INSERT_HEAD(&pool->idle, worker, link);
  return GED_OK;
}

/* A worker whose run is within a long step only waits for the device, so another may take its
 * place. If none can be started now, it is tried again later. The caller holds the lock. */
static bool replace_a_long_run(ged_pool_t *pool) {
  worker_t *worker = LIST_FIRST(&pool->running);
  int64_t now_ns = ged_now_ns();
  while (worker && now_ns - worker->since_ns < LONG_RUN_NS) worker = LIST_NEXT(worker, link);
  if (!worker) return false;
  ged_status_t status = add_worker(pool);
  if (status) {
    ged_status_free(status);
    return false;
  }
  LIST_REMOVE(worker, link);
  worker->replaced = true;
  pool->runs--;
  pool->replaced++;
  return true;
}

/* Starts what jobs can be started. The job of a replaced worker may come to wait at any time. */
static void watch_queues(uv_timer_t *watch) {
  ged_pool_t *pool = watch->data;
  pthread_mutex_lock(&pool->lock);
  do dispatch(pool);
  while (!TAILQ_EMPTY(&pool->job_queues) && replace_a_long_run(pool));
  bool goes_on = !TAILQ_EMPTY(&pool->job_queues) || pool->replaced;
  pthread_mutex_unlock(&pool->lock);
  if (goes_on && !uv_is_active((uv_handle_t *)watch))
    uv_timer_start(watch, watch_queues, WATCH_MS, 0);
}

static void end_disk_work(void *pool, ged_job_t *job) { mail(pool, &job->done, 1); }

static void submit(ged_dispatcher_t *dispatcher, ged_job_t *job) {
  ged_pool_t *pool = (ged_pool_t *)dispatcher;
  pthread_mutex_lock(&pool->mail_lock);
  pool->unfinished++;
  pthread_mutex_unlock(&pool->mail_lock);
  if (job->is_disk_work) {
    ged_disk_submit(pool->disk, job);
    return;
  }
  pthread_mutex_lock(&pool->lock);
  enqueue(pool, job);
  pthread_mutex_unlock(&pool->lock);
  watch_queues(&pool->watch);
}

/* The jobs of a job queue that are running, or waiting before `job`. SIZE_MAX if that is not
 * waiting there; NULL is the end of the queue. The caller holds the lock. */
static size_t count_ahead(const ged_job_queue_t *job_queue, const ged_job_t *job) {
  size_t count = job_queue->working;
  const ged_job_t *each = TAILQ_FIRST(&job_queue->waiting);
  for (; each && each != job; each = TAILQ_NEXT(each, link)) count++;
  return each == job ? count : SIZE_MAX;
}

static bool promote(ged_dispatcher_t *dispatcher, ged_job_t *job, ged_job_queue_t *to) {
  ged_pool_t *pool = (ged_pool_t *)dispatcher;
  pthread_mutex_lock(&pool->lock);
  ged_job_queue_t *from = job_queue_of(pool, job);
  size_t ahead = count_ahead(from, job);
  bool moves = ahead != SIZE_MAX && count_ahead(to, NULL) < ahead;
  if (moves) {
    TAILQ_REMOVE(&from->waiting, job, link);
    if (TAILQ_EMPTY(&from->waiting)) TAILQ_REMOVE(&pool->job_queues, from, link);
    job->job_queue = to;
    enqueue(pool, job);
    dispatch(pool);
  }
  pthread_mutex_unlock(&pool->lock);
  return moves;
}

struct ged_alarm {
  uv_timer_t timer;
  void (*ring)(void *data);
};

static void free_alarm(uv_handle_t *timer) { free(timer); }

static void clear_alarm(ged_alarm_t *alarm) { uv_close((uv_handle_t *)&alarm->timer, free_alarm); }

static void ring_alarm(uv_timer_t *timer) {
  ged_alarm_t *alarm = (ged_alarm_t *)timer;
  clear_alarm(alarm);
  alarm->ring(timer->data);
}

static ged_alarm_t *set_alarm(ged_dispatcher_t *dispatcher, uint64_t ms, void (*ring)(void *data),
                              void *data) {
  ged_alarm_t *alarm = GED_CALLOC(ged_alarm_t);
  uv_timer_init(((ged_pool_t *)dispatcher)->bell.loop, &alarm->timer);
  alarm->ring = ring;
  alarm->timer.data = data;
  uv_timer_start(&alarm->timer, ring_alarm, ms, 0);
  return alarm;
}

/* NULL once the pool is stopping, or the worker has been replaced. */
static ged_job_t *await_job(worker_t *worker) {
  pthread_mutex_lock(&worker->pool->lock);
  while (!worker->job && !worker->replaced && !worker->pool->stopping)
    pthread_cond_wait(&worker->wake, &worker->pool->lock);
  ged_job_t *job = worker->job;
  pthread_mutex_unlock(&worker->pool->lock);
  return job;
}

/* With nothing else waiting, a job that has more to do comes straight back to this worker. */
static void put_down(worker_t *worker, bool has_more) {
  ged_pool_t *pool = worker->pool;
  pthread_mutex_lock(&pool->lock);
  ged_job_t *job = worker->job;
  ged_job_queue_t *job_queue = job_queue_of(pool, job);
  job_queue->working--;
  job_queue->compiling -= job->is_compile;
  if (job->is_run && !worker->replaced) {
    LIST_REMOVE(worker, link);
    pool->runs--;
  }
  pool->replaced -= worker->replaced;
  if (!TAILQ_EMPTY(&job_queue->waiting)) send_to_back(pool, job_queue);
  if (has_more) enqueue(pool, job);
  worker->job = NULL;
  if (!worker->replaced) LIST_INSERT_HEAD(&pool->idle, worker, link);
  dispatch(pool);
  pthread_mutex_unlock(&pool->lock);
}

static void work(void *data) {
  worker_t *worker = data;
  for (ged_job_t *job; (job = await_job(worker));) {
    bool has_more = job->work(job->done.data, worker->context);
    put_down(worker, has_more);
    if (!has_more) mail(worker->pool, &job->done, 1);
  }
  ged_context_destroy(worker->context);
  free(worker);
}

static ged_status_t hang_bell(ged_pool_t *pool, uv_loop_t *loop) {
  pool->bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  int error = pool->bell_fd < 0 ? -errno : uv_poll_init(loop, &pool->bell, pool->bell_fd);
  if (error) return ged_error(GED_RESOURCE_EXHAUSTED, "libuv: %s", uv_strerror(error));
  uv_timer_init(loop, &pool->watch);
  pool->bell.data = pool->watch.data = pool;
  uv_poll_start(&pool->bell, UV_READABLE, deliver_mail);
  return GED_OK;
}

ged_status_t ged_pool_create(uv_loop_t *loop, ged_device_t *device, size_t workers,
                             ged_pool_t **out) {
  ged_pool_t *pool = GED_CALLOC(ged_pool_t);
  pool->dispatcher = (ged_dispatcher_t){post, submit, promote, set_alarm, clear_alarm, workers};
  pool->bell_fd = -1;
  pool->device = device;
  pool->threads = (ged_threads_t)GED_THREADS_INIT;
  pthread_mutex_init(&pool->mail_lock, NULL);
  pthread_mutex_init(&pool->lock, NULL);
  STAILQ_INIT(&pool->mail);
  TAILQ_INIT(&pool->job_queues);
  pool->all_but_one = workers > 1 ? workers - 1 : 1;
  ged_status_t status = ged_disk_create(end_disk_work, pool, &pool->disk);
  pthread_mutex_lock(&pool->lock);
  for (size_t i = 0; i < workers && !status; i++)
    status = ged_status_wrap(add_worker(pool), "worker %zu of %zu", i + 1, workers);
  pthread_mutex_unlock(&pool->lock);
  if (!status) status = hang_bell(pool, loop);
  if (status) ged_pool_destroy(pool);
  *out = status ? NULL : pool;
  return status;
}

ged_dispatcher_t *ged_pool_dispatcher(ged_pool_t *pool) { return &pool->dispatcher; }

void ged_pool_close(ged_pool_t *pool) {
  pool->closing = true;
  eventfd_write(pool->bell_fd, 1);
}

void ged_pool_destroy(ged_pool_t *pool) {
  if (!pool) return;
  pthread_mutex_lock(&pool->lock);
  pool->stopping = true;
  for (worker_t *worker = LIST_FIRST(&pool->idle); worker; worker = LIST_NEXT(worker, link))
    pthread_cond_signal(&worker->wake);
  pthread_mutex_unlock(&pool->lock);
  ged_threads_join(&pool->threads);
  ged_disk_destroy(pool->disk);
  if (pool->bell_fd >= 0) close(pool->bell_fd);
  free(pool);
}
