/* The threads, called stream threads, that serve the streams of all contexts.
 *
 * A stream thread takes only a kernel whose waits have passed, and leaves a collective parked until
 * the other ranks have come. So any number of streams runs on any number of stream threads without
 * deadlock. The kernels running at once never use more cores than the device has.
 *
 * Contexts share the cores by start-time fair queueing. Each has a virtual time, which grows by the
 * time of cores that it uses, and the ready one whose time is least goes first. One that has been
 * away starts from the time of the one served last, so it neither waits nor has anything saved up.
 * A long kernel gives way at a preemption point. Its threads then sleep where they are, and spare
 * ones stand in for them until it has ended. One that is long overdue at a preemption point loses
 * its cores all the same, and its threads share them with others until they get there. */
#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "core/os/threads.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/host/parallel.h"
#include "runtime/host/preempt.h"
#include "runtime/host/streams.h"
#include "runtime/host/subnormals.h"

enum {
  TIME_SLICE_NS = 8 * 1000 * 1000, /* What a kernel gets before it has to give way. */
  OVERDUE_NS = 100 * 1000 * 1000,  /* Past the end of a slice. */
  CHECK_NS = 50 * 1000 * 1000,     /* Between looks for cancelled or overdue kernels. */
  REFILL_NS = 1000,                /* The least that asking for work is charged. */
};

struct ged_stream_threads {
  pthread_mutex_t mutex;
  pthread_cond_t work;
  pthread_cond_t resumed;                 /* For the threads of suspended kernels. */
  TAILQ_HEAD(contexts, context) contexts; /* By virtual time. */
  int64_t virtual_ns;                     /* That of the context served last. */
  int idle_cores; /* Negative for the moment that a cancelled kernel takes to end. */
  LIST_HEAD(, ged_running_kernel) running;
  int64_t next_check_ns; /* Of those. */
  bool stopping;
  ged_threads_t threads;
  ged_helpers_t *helpers;
};

/* A kernel that has started. The stream threads' mutex guards all but the first member. */
typedef struct ged_running_kernel {
  ged_preemption_t preemption;
  context_t *context;
  stream_t *stream;
  int width;
  int64_t charged_until_ns;
  bool has_spares;
  pthread_t stream_thread;
  LIST_ENTRY(ged_running_kernel) link;
} running_t;

/* Set on a stream thread for which a spare one has been started. */
static _Thread_local bool replaced;

/* When this thread's last kernel ended, or 0 if the thread has slept since. The next kernel counts
 * from then, which spares a reading of the clock. */
static _Thread_local int64_t last_kernel_end_ns;

/* The mutex is held in all the static functions below, unless they say otherwise. */

static void enqueue(struct ged_stream_threads *stream_threads, context_t *context) {
  context_t *before = TAILQ_LAST(&stream_threads->contexts, contexts);
  while (before && before->virtual_ns > context->virtual_ns)
    before = TAILQ_PREV(before, contexts, link);
  if (before)
    TAILQ_INSERT_AFTER(&stream_threads->contexts, before, context, link);
  else
    TAILQ_INSERT_HEAD(&stream_threads->contexts, context, link);
}

/* Charges a kernel's context up to now. The clock is coarse, so a context whose kernels are brief
 * keeps its place, and its data in the cache, until a tick falls within one of them. */
static void charge(struct ged_stream_threads *stream_threads, running_t *kernel) {
  context_t *context = kernel->context;
  int64_t elapsed_ns = ged_coarse_now_ns() - kernel->charged_until_ns;
  if (elapsed_ns == 0) return;
  kernel->charged_until_ns += elapsed_ns;
  stream_threads->virtual_ns = ged_max(stream_threads->virtual_ns, context->virtual_ns);
  context->virtual_ns = stream_threads->virtual_ns + elapsed_ns * kernel->width;
  TAILQ_REMOVE(&stream_threads->contexts, context, link);
  enqueue(stream_threads, context);
}

/* Gets the next work of a context that has none, or ends its run. Asking from a stream thread saves
 * the two thread switches that would otherwise separate short steps. */
static void refill(struct ged_stream_threads *stream_threads, context_t *context) {
  pthread_mutex_unlock(&stream_threads->mutex);
  bool done = false;
  while (!context->status && !done && context->unfinished == 0)
    context->status = context->issue(context->data, false, &done);
  pthread_mutex_lock(&stream_threads->mutex);
  context->virtual_ns = ged_max(context->virtual_ns, stream_threads->virtual_ns) + REFILL_NS;
  context->done = context->unfinished == 0;
  if (!context->done)
    enqueue(stream_threads, context);
  else if (context->watch)
    pthread_cond_signal(&context->watch->changed);
}

static void finish_command(struct ged_stream_threads *stream_threads, context_t *context,
                           stream_t *stream) {
  context->tickets_served += STAILQ_FIRST(&stream->commands)->ticket != 0;
  STAILQ_REMOVE_HEAD(&stream->commands, link);
  stream->finished++;
  if (--context->unfinished > 0) return;
  TAILQ_REMOVE(&stream_threads->contexts, context, link);
  refill(stream_threads, context);
}

static bool can_start(const context_t *context, const stream_t *stream) {
  const command_t *next = STAILQ_FIRST(&stream->commands);
  if (!next || stream->running) return stream->suspended;
  if (stream == context->parked)
    return ged_communicator_released(context->common.communicator, context->common.rank);
  if (next->ticket) return next->ticket == context->tickets_served + 1;
  return next->kernel || context->streams[next->awaited.stream].finished >= next->awaited.count;
}

/* Whether only another rank can make it go on. */
static bool stalled(const context_t *context) {
  if (!context->parked) return false;
  for (size_t i = 0; i < context->stream_count; i++)
    if (context->streams[i].running || can_start(context, &context->streams[i])) return false;
  return true;
}

static context_t *watched(const watch_t *watch, size_t index) {
  return (context_t *)watch->contexts[index];
}

static bool all_stalled(const watch_t *watch) {
  for (size_t i = 0; i < watch->count; i++)
    if (watched(watch, i)->started && !stalled(watched(watch, i))) return false;
  return true;
}

/* A stream whose first command can start, or NULL. */
static stream_t *ready_stream(context_t *context) {
  /* Under stress the first choice moves every few commands, so that streams also run far ahead. */
  uint64_t seed = context->device->stress_seed, phase = context->unfinished >> seed % 5;
  size_t first = seed ? ged_hash(seed, &phase, sizeof phase) % context->stream_count : 0;
  for (size_t i = first; i < first + context->stream_count; i++) {
    stream_t *s = &context->streams[i < context->stream_count ? i : i - context->stream_count];
    if (can_start(context, s)) return s;
  }
  return NULL;
}

/* The stream that is to be served next, or NULL. Nothing overtakes the first context that is ready,
 * so narrow kernels cannot starve a wide one. */
static stream_t *next_stream(struct ged_stream_threads *stream_threads, context_t **out_context) {
  TAILQ_FOREACH (*out_context, &stream_threads->contexts, link) {
    stream_t *stream = ready_stream(*out_context);
    if (stream) return stream;
  }
  return NULL;
}

static int cores_needed(const stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  return command->kernel ? ged_kernel_width(command->kernel) : 0;
}

static void start_time_slice(running_t *kernel) {
  kernel->charged_until_ns = ged_coarse_now_ns();
  kernel->preemption.due_ns = kernel->charged_until_ns + TIME_SLICE_NS;
}

static void resume(struct ged_stream_threads *stream_threads, running_t *kernel) {
  kernel->stream->suspended = NULL;
  stream_threads->idle_cores -= kernel->width;
  start_time_slice(kernel);
  pthread_cond_broadcast(&stream_threads->resumed);
}

static void stream_thread_main(void *data);

/* Starts a stream thread and helpers for a kernel of that width, or nothing. */
static ged_status_t add_threads(struct ged_stream_threads *stream_threads, int width) {
  GED_TRY(ged_helpers_add(stream_threads->helpers, width - 1));
  ged_status_t status = ged_threads_start(&stream_threads->threads, "ged-kernels",
                                          stream_thread_main, stream_threads);
  if (status) ged_helpers_remove(stream_threads->helpers, width - 1);
  return status;
}

/* Suspends a kernel if another context is to go first and lacks the cores. Where no thread can be
 * started the kernel goes on, and tries again after its next slice. */
static void end_time_slice(struct ged_stream_threads *stream_threads, running_t *kernel) {
  charge(stream_threads, kernel);
  start_time_slice(kernel);
  context_t *first;
  const stream_t *next = next_stream(stream_threads, &first);
  if (!next || first->virtual_ns >= kernel->context->virtual_ns ||
      ged_max(cores_needed(next), 1) <= stream_threads->idle_cores)
    return;
  ged_status_t status = kernel->has_spares ? GED_OK : add_threads(stream_threads, kernel->width);
  if (status) {
    ged_status_free(status);
    return;
  }
  kernel->has_spares = true;
  kernel->stream->suspended = kernel;
  kernel->preemption.due_ns = 0; /* Its other threads stop at their next preemption point. */
  stream_threads->idle_cores += kernel->width;
  pthread_cond_signal(&stream_threads->work);
}

/* Gives false if CHECK_NS have passed without a signal. */
static bool wait_briefly(struct ged_stream_threads *stream_threads, pthread_cond_t *condition) {
  int64_t until_ns = ged_now_ns() + CHECK_NS;
  return !pthread_cond_clockwait(condition, &stream_threads->mutex, CLOCK_MONOTONIC,
                                 &(struct timespec){until_ns / 1000000000, until_ns % 1000000000});
}

/* Waits for a run, and meanwhile deals with the kernels that come to no preemption point. It may
 * return early. A collective's results go to other ranks, so it is never made to flush. */
static void wait_and_supervise(struct ged_stream_threads *stream_threads,
                               pthread_cond_t *condition) {
  if (wait_briefly(stream_threads, condition) || ged_now_ns() < stream_threads->next_check_ns)
    return;
  stream_threads->next_check_ns = ged_now_ns() + CHECK_NS;
  running_t *kernel;
  LIST_FOREACH(kernel, &stream_threads->running, link) {
    const stream_t *stream = kernel->stream;
    if (ged_cancelled(kernel->preemption.cancel) && !STAILQ_FIRST(&stream->commands)->ticket)
      ged_subnormals_flush(kernel->stream_thread);
    if (!stream->suspended && ged_coarse_now_ns() >= kernel->preemption.due_ns + OVERDUE_NS)
      end_time_slice(stream_threads, kernel);
  }
}

/* Called without the mutex, by any thread of the kernel. */
static void yield_cores(ged_preemption_t *preemption) {
  running_t *kernel = (running_t *)preemption;
  struct ged_stream_threads *stream_threads = kernel->context->device->stream_threads;
  pthread_mutex_lock(&stream_threads->mutex);
  if (!kernel->stream->suspended && ged_coarse_now_ns() >= preemption->due_ns)
    end_time_slice(stream_threads, kernel);
  while (kernel->stream->suspended && !ged_cancelled(preemption->cancel))
    wait_briefly(stream_threads, &stream_threads->resumed);
  if (kernel->stream->suspended) resume(stream_threads, kernel);
  pthread_mutex_unlock(&stream_threads->mutex);
}

/* Called without the mutex. */
static ged_status_t launch(context_t *context, const command_t *command, int width) {
  if (!command->ticket)
    return ged_kernel_run(command->kernel, command->addresses, command->scratch);
  const ged_collective_t *collective = ged_kernel_collective(command->kernel);
  ged_party_t party = {collective, command->addresses[0],
                       command->addresses[collective->op != GED_OP_RANK], &context->common};
  ged_communicator_enter(context->common.communicator, context->common.rank, &party, width);
  return GED_OK;
}

static void note_failure(context_t *context, ged_status_t status) {
  if (context->status)
    ged_status_free(status);
  else
    context->status = status;
}

/* Member by member, since zeroing the whole would be a twentieth of a tiny step. */
static void start_kernel(running_t *kernel, context_t *context, stream_t *stream) {
  kernel->charged_until_ns = last_kernel_end_ns ? last_kernel_end_ns : ged_coarse_now_ns();
  kernel->preemption.cancel = context->cancel;
  kernel->preemption.yield = yield_cores;
  atomic_init(&kernel->preemption.due_ns, kernel->charged_until_ns + TIME_SLICE_NS);
  atomic_init(&kernel->preemption.stopped, false);
  kernel->context = context;
  kernel->stream = stream;
  kernel->width = cores_needed(stream);
  kernel->has_spares = false;
  kernel->stream_thread = pthread_self();
}

static void run_kernel(struct ged_stream_threads *stream_threads, context_t *context,
                       stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (!context->status) context->status = ged_cancel_check(context->cancel);
  if (context->status) return;
  running_t kernel;
  start_kernel(&kernel, context, stream);
  LIST_INSERT_HEAD(&stream_threads->running, &kernel, link);
  stream->running = true;
  stream_threads->idle_cores -= kernel.width;
  context_t *waiting;
  if (stream_threads->idle_cores > 0 && next_stream(stream_threads, &waiting))
    pthread_cond_signal(&stream_threads->work);
  pthread_mutex_unlock(&stream_threads->mutex);
  ged_preemption = &kernel.preemption;
  ged_status_t status = launch(context, command, kernel.width);
  ged_preemption = NULL;
  ged_subnormals_restore();
  if (command->span) command->span->end_ns = ged_now_ns();
  pthread_mutex_lock(&stream_threads->mutex);
  LIST_REMOVE(&kernel, link);
  if (stream->suspended)
    resume(stream_threads, &kernel); /* It was overdue, and has ended without cores. */
  charge(stream_threads, &kernel);
  last_kernel_end_ns = kernel.charged_until_ns;
  stream->running = false;
  stream_threads->idle_cores += kernel.width;
  replaced = kernel.has_spares;
  if (replaced) ged_helpers_remove(stream_threads->helpers, kernel.width - 1);
  note_failure(context, status);
  if (command->ticket) context->parked = stream;
}

/* Runs a stream's first command, or takes it out of the collective or the vote in which it was
 * parked. */
static void advance(struct ged_stream_threads *stream_threads, context_t *context,
                    stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (stream == context->parked) {
    context->parked = NULL;
    note_failure(context,
                 ged_communicator_leave(context->common.communicator, context->common.rank));
    if (command->span) command->span->end_ns = ged_now_ns();
  } else {
    if (command->span) command->span->start_ns = command->span->end_ns = ged_now_ns();
    if (command->kernel) run_kernel(stream_threads, context, stream);
    if (command->awaits_vote) context->parked = stream;
  }
  bool waits = context->parked; /* If not, finishing may end the run and with it the context. */
  if (stream != context->parked) finish_command(stream_threads, context, stream);
  if (waits && context->watch && all_stalled(context->watch))
    pthread_cond_signal(&context->watch->changed);
}

/* Does one command or resumes one kernel, if there are the cores for the next. */
static bool serve(struct ged_stream_threads *stream_threads) {
  context_t *context;
  stream_t *stream = next_stream(stream_threads, &context);
  if (!stream || cores_needed(stream) > ged_max(stream_threads->idle_cores, 0)) return false;
  stream_threads->virtual_ns = ged_max(stream_threads->virtual_ns, context->virtual_ns);
  if (stream->suspended)
    resume(stream_threads, stream->suspended);
  else
    advance(stream_threads, context, stream);
  return true;
}

/* Called without the mutex. */
static void stream_thread_main(void *data) {
  struct ged_stream_threads *stream_threads = data;
  ged_helpers_use(stream_threads->helpers);
  pthread_mutex_lock(&stream_threads->mutex);
  while (!stream_threads->stopping && !replaced) {
    if (serve(stream_threads)) continue;
    last_kernel_end_ns = 0;
    pthread_cond_wait(&stream_threads->work, &stream_threads->mutex);
  }
  pthread_cond_signal(&stream_threads->work); /* Another takes over, or is the next to stop. */
  pthread_mutex_unlock(&stream_threads->mutex);
}

/* There are stream threads for all cores to have a kernel each, and helpers for one to have them
 * all. */
ged_status_t ged_stream_threads_start(int count, struct ged_stream_threads **out) {
  struct ged_stream_threads *stream_threads = *out = GED_CALLOC(struct ged_stream_threads);
  *stream_threads = (struct ged_stream_threads){
      PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,    PTHREAD_COND_INITIALIZER,
      .idle_cores = count,       .threads = GED_THREADS_INIT, .helpers = ged_helpers_create()};
  TAILQ_INIT(&stream_threads->contexts);
  ged_status_t status = add_threads(stream_threads, count);
  for (int i = 1; i < count && !status; i++) status = add_threads(stream_threads, 1);
  return ged_status_wrap(status, "threads is %d, for which the kernels need %d", count,
                         2 * count - 1);
}

void ged_stream_threads_stop(struct ged_stream_threads *stream_threads) {
  if (!stream_threads) return;
  pthread_mutex_lock(&stream_threads->mutex);
  stream_threads->stopping = true;
  pthread_cond_signal(&stream_threads->work);
  pthread_mutex_unlock(&stream_threads->mutex);
  ged_threads_join(&stream_threads->threads);
  ged_helpers_destroy(stream_threads->helpers);
  pthread_cond_destroy(&stream_threads->work);
  pthread_cond_destroy(&stream_threads->resumed);
  pthread_mutex_destroy(&stream_threads->mutex);
  free(stream_threads);
}

void ged_host_wake(ged_device_t *device) {
  struct ged_stream_threads *stream_threads = ((ged_host_t *)device)->stream_threads;
  pthread_mutex_lock(&stream_threads->mutex);
  pthread_cond_signal(&stream_threads->work);
  pthread_mutex_unlock(&stream_threads->mutex);
}

void ged_host_start(ged_context_t *common, ged_issue_fn issue, void *data) {
  context_t *context = (context_t *)common;
  struct ged_stream_threads *stream_threads = context->device->stream_threads;
  context->issue = issue;
  context->data = data;
  context->status = GED_OK;
  pthread_mutex_lock(&stream_threads->mutex);
  context->started = true;
  context->done = false;
  refill(stream_threads, context);
  if (!context->done) pthread_cond_signal(&stream_threads->work);
  pthread_mutex_unlock(&stream_threads->mutex);
}

static size_t first_ended(const watch_t *watch) {
  size_t i = 0;
  while (i < watch->count && !(watched(watch, i)->started && watched(watch, i)->done)) i++;
  return i;
}

ged_status_t ged_host_wait(ged_context_t *const *contexts, size_t count, size_t *out_index) {
  struct ged_stream_threads *stream_threads = ((context_t *)*contexts)->device->stream_threads;
  watch_t watch = {contexts, count, PTHREAD_COND_INITIALIZER};
  pthread_mutex_lock(&stream_threads->mutex);
  for (size_t i = 0; i < count; i++) watched(&watch, i)->watch = &watch;
  while ((*out_index = first_ended(&watch)) == count && !all_stalled(&watch))
    wait_and_supervise(stream_threads, &watch.changed);
  for (size_t i = 0; i < count; i++) watched(&watch, i)->watch = NULL;
  if (*out_index < count) watched(&watch, *out_index)->started = false;
  pthread_mutex_unlock(&stream_threads->mutex);
  pthread_cond_destroy(&watch.changed);
  return *out_index < count ? watched(&watch, *out_index)->status : GED_OK;
}
