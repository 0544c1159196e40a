/* The host's contexts, and the submission of commands to their streams. */
#include "runtime/host/streams.h"

#include "core/base/alloc.h"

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

static void submit(context_t *context, uint32_t stream, command_t command) {
  command_t *slot = &context->commands[context->unfinished++];
  *slot = command;
  STAILQ_INSERT_TAIL(&context->streams[stream].commands, slot, link);
  context->streams[stream].submitted++;
}

static void submit_kernel(context_t *context, const ged_device_program_t *work, size_t task,
                          ged_span_t *span) {
  const ged_launch_t *launch = ged_bind_launch(work, task);
  uint32_t stream = work->message->tasks[task]->stream;
  command_t command = {
      .kernel = launch->handle, launch->addresses, ged_stream_scratch(work, stream), .span = span};
  if (context->common.communicator && ged_kernel_collective(command.kernel))
    command.ticket = ++context->tickets;
  submit(context, stream, command);
}

ged_status_t ged_host_submit(ged_context_t *common, const ged_device_program_t *work,
                             ged_span_t *spans) {
  context_t *context = (context_t *)common;
  context->cancel = work->range.cancel;
  for (size_t i = work->range.first; i < work->range.end; i++) {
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
                              void *const *addresses, void *scratch, const ged_cancel_t *cancel) {
  ged_host_reserve(common, 1, 0, 1);
  single_t single = {(context_t *)common, {.kernel = kernel, addresses, scratch}};
  return ged_host_run(common, issue_single, &single, cancel);
}
