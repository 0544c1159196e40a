/* The host's streams: queues that a fixed set of threads, the lanes, serve for all contexts.
 *
 * A lane never blocks inside a stream: it takes only a kernel whose waits have passed, and leaves a
 * collective parked until the other ranks have come. So any number of streams runs on any number of
 * lanes without deadlock. The kernels running at once never use more cores than the device has. A
 * kernel of width w runs on one of the first count / w lanes, so that few lanes ever own an OpenMP
 * team: libgomp stops spinning between parallel regions, which makes each several times dearer,
 * once all teams together outnumber the CPUs. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "core/alloc.h"
#include "core/clock.h"
#include "runtime/host/device.h"
#include "runtime/rendezvous.h"

/* The point at which a stream has finished `count` commands. */
typedef struct {
  uint32_t stream;
  uint64_t count;
} mark_t;

typedef struct command {
  STAILQ_ENTRY(command) link;
  const struct ged_device_kernel *kernel; /* NULL for a wait or a stamp. */
  void *const *addresses;
  void *scratch;
  mark_t awaited;
  uint64_t ticket; /* A collective's number, from 1. They take place in that order. */
  ged_span_t *span;
} command_t;

typedef struct {
  STAILQ_HEAD(, command) commands;
  uint64_t submitted, finished;
  bool running;
} stream_t;

typedef struct context context_t;

/* The contexts that a thread waits for. */
typedef struct {
  ged_context_t *const *contexts;
  size_t count;
  pthread_cond_t changed;
} watch_t;

/* While it is in the lanes' queue, their mutex guards all of it. Otherwise one thread has it. */
struct context {
  ged_context_t common;
  const ged_host_t *device;
  TAILQ_ENTRY(context) link;
  pthread_cond_t ended;
  ged_issue_fn issue;
  void *data;
  const ged_cancel_t *cancel;
  ged_status_t status;
  bool done, started; /* It stays started until it has been waited for. */
  watch_t *watch;
  uint64_t tickets, tickets_served;
  stream_t *parked; /* Its first command is a collective that has been entered. */
  stream_t *streams;
  mark_t *events;
  command_t *commands;
  size_t stream_count, stream_capacity, event_capacity, command_capacity, unfinished;
};

typedef struct {
  struct ged_lanes *all;
  pthread_t thread;
} lane_t;

struct ged_lanes {
  pthread_mutex_t mutex;
  pthread_cond_t work;
  TAILQ_HEAD(, context) contexts; /* The one served longest ago is first. */
  int count, started, idle_cores;
  bool stopping;
  lane_t lanes[];
};

/* With the mutex held, gets the next work of a context that has none, or ends its run. Asking from
 * a lane saves the two thread switches that would otherwise separate short steps. */
static void refill(struct ged_lanes *lanes, context_t *context) {
  pthread_mutex_unlock(&lanes->mutex);
  bool done = false;
  while (!context->status && !done && context->unfinished == 0)
    context->status = context->issue(context->data, &done);
  pthread_mutex_lock(&lanes->mutex);
  context->done = context->unfinished == 0;
  if (context->done)
    pthread_cond_signal(context->watch ? &context->watch->changed : &context->ended);
  else
    TAILQ_INSERT_TAIL(&lanes->contexts, context, link);
}

static void finish_command(struct ged_lanes *lanes, context_t *context, stream_t *stream) {
  context->tickets_served += STAILQ_FIRST(&stream->commands)->ticket != 0;
  STAILQ_REMOVE_HEAD(&stream->commands, link);
  stream->finished++;
  if (--context->unfinished > 0) return;
  TAILQ_REMOVE(&lanes->contexts, context, link);
  refill(lanes, context);
}

static bool can_start(const context_t *context, const stream_t *stream) {
  const command_t *next = STAILQ_FIRST(&stream->commands);
  if (!next || stream->running) return false;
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
static stream_t *next_stream(struct ged_lanes *lanes, context_t **out_context) {
  TAILQ_FOREACH (*out_context, &lanes->contexts, link) {
    stream_t *stream = ready_stream(*out_context);
    if (stream) return stream;
  }
  return NULL;
}

static bool can_take(const struct ged_lanes *lanes, int lane, const stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (!command->kernel) return true;
  int width = ged_kernel_width(command->kernel);
  return width <= lanes->idle_cores && lane < lanes->count / width;
}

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

static void run_kernel(struct ged_lanes *lanes, context_t *context, stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (!context->status) context->status = ged_cancel_check(context->cancel);
  if (context->status) return;
  int width = ged_kernel_width(command->kernel);
  stream->running = true;
  lanes->idle_cores -= width;
  TAILQ_REMOVE(&lanes->contexts, context, link);
  TAILQ_INSERT_TAIL(&lanes->contexts, context, link);
  context_t *waiting;
  if (lanes->idle_cores > 0 && next_stream(lanes, &waiting)) pthread_cond_broadcast(&lanes->work);
  pthread_mutex_unlock(&lanes->mutex);
  ged_status_t status = launch(context, command, width);
  if (command->span) command->span->end_ns = ged_now_ns();
  pthread_mutex_lock(&lanes->mutex);
  stream->running = false;
  lanes->idle_cores += width;
  note_failure(context, status);
  if (command->ticket) context->parked = stream;
}

/* Runs a stream's first command, or takes it out of the collective in which it was parked. */
static void advance(struct ged_lanes *lanes, context_t *context, stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (stream == context->parked) {
    context->parked = NULL;
    note_failure(context,
                 ged_communicator_leave(context->common.communicator, context->common.rank));
    if (command->span) command->span->end_ns = ged_now_ns();
  } else {
    if (command->span) command->span->start_ns = command->span->end_ns = ged_now_ns();
    if (command->kernel) run_kernel(lanes, context, stream);
  }
  bool waits = context->parked; /* If not, finishing may end the run and with it the context. */
  if (stream != context->parked) finish_command(lanes, context, stream);
  if (waits && context->watch && all_stalled(context->watch))
    pthread_cond_signal(&context->watch->changed);
}

/* Does one command, if there is one for this lane. */
static bool serve(struct ged_lanes *lanes, int lane) {
  context_t *context;
  stream_t *stream = next_stream(lanes, &context);
  if (!stream || !can_take(lanes, lane, stream)) return false;
  advance(lanes, context, stream);
  /* The first lane can take any kernel. What another has freed may be for a sleeping one. */
  stream = lane > 0 ? next_stream(lanes, &context) : NULL;
  if (stream && !can_take(lanes, lane, stream)) pthread_cond_broadcast(&lanes->work);
  return true;
}

static void *lane_main(void *argument) {
  lane_t *lane = argument;
  struct ged_lanes *lanes = lane->all;
  pthread_mutex_lock(&lanes->mutex);
  while (!lanes->stopping)
    if (!serve(lanes, (int)(lane - lanes->lanes))) pthread_cond_wait(&lanes->work, &lanes->mutex);
  pthread_mutex_unlock(&lanes->mutex);
  return NULL;
}

ged_status_t ged_lanes_start(int count, struct ged_lanes **out) {
  struct ged_lanes *lanes = *out =
      ged_allocated(calloc(1, sizeof *lanes + (size_t)count * sizeof(lane_t)));
  pthread_mutex_init(&lanes->mutex, NULL);
  pthread_cond_init(&lanes->work, NULL);
  TAILQ_INIT(&lanes->contexts);
  lanes->count = lanes->idle_cores = count;
  for (; lanes->started < count; lanes->started++) {
    lane_t *lane = &lanes->lanes[lanes->started];
    lane->all = lanes;
    int error = pthread_create(&lane->thread, NULL, lane_main, lane);
    if (error)
      return ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
    pthread_setname_np(lane->thread, "ged-kernels");
  }
  return GED_OK;
}

void ged_lanes_stop(struct ged_lanes *lanes) {
  if (!lanes) return;
  pthread_mutex_lock(&lanes->mutex);
  lanes->stopping = true;
  pthread_cond_broadcast(&lanes->work);
  pthread_mutex_unlock(&lanes->mutex);
  for (int i = 0; i < lanes->started; i++) pthread_join(lanes->lanes[i].thread, NULL);
  pthread_cond_destroy(&lanes->work);
  pthread_mutex_destroy(&lanes->mutex);
  free(lanes);
}

void ged_host_wake(ged_device_t *device) {
  struct ged_lanes *lanes = ((ged_host_t *)device)->lanes;
  pthread_mutex_lock(&lanes->mutex);
  pthread_cond_broadcast(&lanes->work);
  pthread_mutex_unlock(&lanes->mutex);
}

ged_context_t *ged_host_create_context(ged_device_t *device) {
  context_t *context = GED_CALLOC(context_t);
  *context = (context_t){{device}, (ged_host_t *)device, .ended = PTHREAD_COND_INITIALIZER};
  return &context->common;
}

void ged_host_destroy_context(ged_context_t *common) {
  context_t *context = (context_t *)common;
  pthread_cond_destroy(&context->ended);
  free(context->streams);
  free(context->events);
  free(context->commands);
  free(context);
}

/* An array of at least `count` items, whose contents do not matter. */
static void *reserve(void *array, size_t *capacity, size_t count, size_t item_bytes) {
  if (count <= *capacity) return array;
  free(array);
  *capacity = count;
  return ged_allocated(calloc(count, item_bytes));
}

void ged_host_reserve(ged_context_t *common, uint32_t stream_count, uint32_t event_count,
                      size_t task_count) {
  context_t *context = (context_t *)common;
  context->streams =
      reserve(context->streams, &context->stream_capacity, stream_count, sizeof(stream_t));
  context->events = reserve(context->events, &context->event_capacity, event_count, sizeof(mark_t));
  context->commands =
      reserve(context->commands, &context->command_capacity, task_count, sizeof(command_t));
  context->stream_count = stream_count;
  for (uint32_t i = 0; i < stream_count; i++) {
    context->streams[i] = (stream_t){0};
    STAILQ_INIT(&context->streams[i].commands);
  }
}

void ged_host_start(ged_context_t *common, ged_issue_fn issue, void *data,
                    const ged_cancel_t *cancel) {
  context_t *context = (context_t *)common;
  struct ged_lanes *lanes = context->device->lanes;
  context->issue = issue;
  context->data = data;
  context->cancel = cancel;
  context->status = GED_OK;
  pthread_mutex_lock(&lanes->mutex);
  context->started = true;
  refill(lanes, context);
  if (!context->done) pthread_cond_broadcast(&lanes->work);
  pthread_mutex_unlock(&lanes->mutex);
}

ged_status_t ged_host_run(ged_context_t *common, ged_issue_fn issue, void *data,
                          const ged_cancel_t *cancel) {
  context_t *context = (context_t *)common;
  struct ged_lanes *lanes = context->device->lanes;
  ged_host_start(common, issue, data, cancel);
  pthread_mutex_lock(&lanes->mutex);
  while (!context->done) pthread_cond_wait(&context->ended, &lanes->mutex);
  context->started = false;
  pthread_mutex_unlock(&lanes->mutex);
  return context->status;
}

static size_t first_ended(const watch_t *watch) {
  size_t i = 0;
  while (i < watch->count && !(watched(watch, i)->started && watched(watch, i)->done)) i++;
  return i;
}

ged_status_t ged_host_wait(ged_context_t *const *contexts, size_t count, size_t *out_index) {
  struct ged_lanes *lanes = ((context_t *)*contexts)->device->lanes;
  watch_t watch = {contexts, count, PTHREAD_COND_INITIALIZER};
  pthread_mutex_lock(&lanes->mutex);
  for (size_t i = 0; i < count; i++) watched(&watch, i)->watch = &watch;
  while ((*out_index = first_ended(&watch)) == count && !all_stalled(&watch))
    pthread_cond_wait(&watch.changed, &lanes->mutex);
  for (size_t i = 0; i < count; i++) watched(&watch, i)->watch = NULL;
  if (*out_index < count) watched(&watch, *out_index)->started = false;
  pthread_mutex_unlock(&lanes->mutex);
  pthread_cond_destroy(&watch.changed);
  return *out_index < count ? watched(&watch, *out_index)->status : GED_OK;
}

static void submit(context_t *context, uint32_t stream, command_t command) {
  command_t *slot = &context->commands[context->unfinished++];
  *slot = command;
  STAILQ_INSERT_TAIL(&context->streams[stream].commands, slot, link);
  context->streams[stream].submitted++;
}

static void submit_kernel(context_t *context, const ged_work_t *work, size_t task,
                          ged_span_t *span) {
  const ged_launch_t *launch = ged_work_aim(work, task);
  uint32_t stream = work->message->tasks[task]->stream;
  command_t command = {
      .kernel = launch->handle, launch->addresses, ged_work_scratch(work, stream), .span = span};
  if (context->common.communicator && ged_kernel_collective(command.kernel))
    command.ticket = ++context->tickets;
  submit(context, stream, command);
}

ged_status_t ged_host_submit(ged_context_t *common, const ged_work_t *work, ged_span_t *spans) {
  context_t *context = (context_t *)common;
  for (size_t i = 0; i < work->message->n_tasks; i++) {
    const Ged__V1__Task *task = work->message->tasks[i];
    switch (task->kind) {
    case GED__V1__TASK_KIND__TASK_KIND_KERNEL:
      submit_kernel(context, work, i, spans ? spans++ : NULL);
      break;
    case GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE:
      if (spans) submit(context, task->stream, (command_t){.span = spans++});
      break;
    case GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD:
      context->events[task->event] =
          (mark_t){task->stream, context->streams[task->stream].submitted};
      break;
    case GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT:
      submit(context, task->stream, (command_t){.awaited = context->events[task->event]});
      break;
    default: break;
    }
  }
  return GED_OK;
}

void ged_host_yield(ged_context_t *common) { submit((context_t *)common, 0, (command_t){0}); }

typedef struct {
  context_t *context;
  command_t command;
} single_t;

static ged_status_t issue_single(void *data, bool *out_done) {
  single_t *single = data;
  *out_done = !single->command.kernel;
  if (!*out_done) submit(single->context, 0, single->command);
  single->command.kernel = NULL;
  return GED_OK;
}

ged_status_t ged_host_compute(ged_context_t *common, const struct ged_device_kernel *kernel,
                              void *const *addresses, void *scratch) {
  ged_host_reserve(common, 1, 0, 1);
  single_t single = {(context_t *)common, {.kernel = kernel, addresses, scratch}};
  return ged_host_run(common, issue_single, &single, NULL);
}
