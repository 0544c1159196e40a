/* The host's streams: queues that a fixed set of threads, the lanes, serve for all contexts.
 *
 * A lane never blocks inside a stream: it takes only a kernel whose waits have passed. So any
 * number of streams runs on any number of lanes without deadlock. The kernels running at once never
 * use more cores than the device has. A kernel of width w runs on one of the first count / w lanes,
 * so that few lanes ever own an OpenMP team: libgomp stops spinning between parallel regions, which
 * makes each several times dearer, once all teams together outnumber the CPUs. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "core/alloc.h"
#include "core/clock.h"
#include "runtime/host/device.h"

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
  ged_span_t *span;
} command_t;

typedef struct {
  STAILQ_HEAD(, command) commands;
  uint64_t submitted, finished;
  bool running;
} stream_t;

/* While it is in the lanes' queue, their mutex guards all of it. Otherwise one thread has it. */
struct ged_context {
  ged_device_t *device;
  TAILQ_ENTRY(ged_context) link;
  pthread_cond_t ended;
  ged_issue_fn issue;
  void *data;
  const ged_cancel_t *cancel;
  ged_status_t status;
  bool done;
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
  TAILQ_HEAD(, ged_context) contexts; /* The one served longest ago is first. */
  int count, started, idle_cores;
  bool stopping;
  lane_t lanes[];
};

/* With the mutex held, gets the next work of a context that has none, or ends its run. Asking from
 * a lane saves the two thread switches that would otherwise separate short steps. */
static void refill(struct ged_lanes *lanes, ged_context_t *context) {
  pthread_mutex_unlock(&lanes->mutex);
  bool done = false;
  while (!context->status && !done && context->unfinished == 0)
    context->status = context->issue(context->data, &done);
  pthread_mutex_lock(&lanes->mutex);
  context->done = context->unfinished == 0;
  if (context->done)
    pthread_cond_signal(&context->ended);
  else
    TAILQ_INSERT_TAIL(&lanes->contexts, context, link);
}

static void finish_command(struct ged_lanes *lanes, ged_context_t *context, stream_t *stream) {
  STAILQ_REMOVE_HEAD(&stream->commands, link);
  stream->finished++;
  if (--context->unfinished > 0) return;
  TAILQ_REMOVE(&lanes->contexts, context, link);
  refill(lanes, context);
}

/* A stream whose first command can start, or NULL. */
static stream_t *ready_stream(ged_context_t *context) {
  /* Under stress the first choice moves every few commands, so that streams also run far ahead. */
  uint64_t seed = context->device->stress_seed, phase = context->unfinished >> seed % 5;
  size_t first = seed ? ged_hash(seed, &phase, sizeof phase) % context->stream_count : 0;
  for (size_t i = first; i < first + context->stream_count; i++) {
    stream_t *s = &context->streams[i < context->stream_count ? i : i - context->stream_count];
    const command_t *next = STAILQ_FIRST(&s->commands);
    if (next && !s->running &&
        (next->kernel || context->streams[next->awaited.stream].finished >= next->awaited.count))
      return s;
  }
  return NULL;
}

/* The stream that is to be served next, or NULL. Nothing overtakes the first context that is ready,
 * so narrow kernels cannot starve a wide one. */
static stream_t *next_stream(struct ged_lanes *lanes, ged_context_t **out_context) {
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

static void run_kernel(struct ged_lanes *lanes, ged_context_t *context, stream_t *stream) {
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (!context->status) context->status = ged_cancel_check(context->cancel);
  if (context->status) return;
  int width = ged_kernel_width(command->kernel);
  stream->running = true;
  lanes->idle_cores -= width;
  TAILQ_REMOVE(&lanes->contexts, context, link);
  TAILQ_INSERT_TAIL(&lanes->contexts, context, link);
  ged_context_t *waiting;
  if (lanes->idle_cores > 0 && next_stream(lanes, &waiting)) pthread_cond_broadcast(&lanes->work);
  pthread_mutex_unlock(&lanes->mutex);
  ged_status_t status = ged_kernel_run(command->kernel, command->addresses, command->scratch);
  if (command->span) command->span->end_ns = ged_now_ns();
  pthread_mutex_lock(&lanes->mutex);
  stream->running = false;
  lanes->idle_cores += width;
  if (context->status)
    ged_status_free(status);
  else
    context->status = status;
}

/* Does one command, if there is one for this lane. */
static bool serve(struct ged_lanes *lanes, int lane) {
  ged_context_t *context;
  stream_t *stream = next_stream(lanes, &context);
  if (!stream || !can_take(lanes, lane, stream)) return false;
  const command_t *command = STAILQ_FIRST(&stream->commands);
  if (command->span) command->span->start_ns = command->span->end_ns = ged_now_ns();
  if (command->kernel) run_kernel(lanes, context, stream);
  finish_command(lanes, context, stream);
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

ged_status_t ged_context_create(ged_device_t *device, ged_context_t **out) {
  ged_context_t *context = *out = GED_CALLOC(ged_context_t);
  context->device = device;
  pthread_cond_init(&context->ended, NULL);
  return GED_OK;
}

void ged_context_destroy(ged_context_t *context) {
  if (!context) return;
  pthread_cond_destroy(&context->ended);
  free(context->streams);
  free(context->events);
  free(context->commands);
  free(context);
}

ged_device_t *ged_context_device(const ged_context_t *context) { return context->device; }

/* An array of at least `count` items, whose contents do not matter. */
static void *reserve(void *array, size_t *capacity, size_t count, size_t item_bytes) {
  if (count <= *capacity) return array;
  free(array);
  *capacity = count;
  return ged_allocated(calloc(count, item_bytes));
}

void ged_context_reserve(ged_context_t *context, uint32_t stream_count, uint32_t event_count,
                         size_t task_count) {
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

ged_status_t ged_context_run(ged_context_t *context, ged_issue_fn issue, void *data,
                             const ged_cancel_t *cancel) {
  struct ged_lanes *lanes = context->device->lanes;
  context->issue = issue;
  context->data = data;
  context->cancel = cancel;
  context->status = GED_OK;
  pthread_mutex_lock(&lanes->mutex);
  refill(lanes, context);
  if (!context->done) pthread_cond_broadcast(&lanes->work);
  while (!context->done) pthread_cond_wait(&context->ended, &lanes->mutex);
  pthread_mutex_unlock(&lanes->mutex);
  return context->status;
}

static void submit(ged_context_t *context, uint32_t stream, command_t command) {
  command_t *slot = &context->commands[context->unfinished++];
  *slot = command;
  STAILQ_INSERT_TAIL(&context->streams[stream].commands, slot, link);
  context->streams[stream].submitted++;
}

void ged_stream_launch(ged_context_t *context, uint32_t stream, const ged_prepared_t *kernel,
                       void *const *addresses, void *scratch, ged_span_t *span) {
  submit(context, stream, (command_t){.kernel = kernel->handle, addresses, scratch, .span = span});
}

void ged_stream_stamp(ged_context_t *context, uint32_t stream, ged_span_t *span) {
  submit(context, stream, (command_t){.span = span});
}

void ged_stream_record(ged_context_t *context, uint32_t stream, uint32_t event) {
  context->events[event] = (mark_t){stream, context->streams[stream].submitted};
}

void ged_stream_wait(ged_context_t *context, uint32_t stream, uint32_t event) {
  submit(context, stream, (command_t){.awaited = context->events[event]});
}
