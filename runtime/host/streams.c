/* The host's contexts, and the submission of commands to their streams. */
#include "runtime/host/streams.h"

#include "core/base/alloc.h"

ged_context_t *ged_host_create_context(ged_device_t *device) {
  context_t *context = GED_CALLOC(context_t);
  *context = (context_t){{device}, (ged_host_t *)device};
  return &context->common;
}

void ged_host_destroy_context(ged_context_t *common) {
  context_t *context = (context_t *)common;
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

/* Nothing is unfinished. The streams' counts go on from one submission to the next, since a later
 * range of a program may wait for an event of an earlier one; only a new program can outgrow them.
 */
static void make_room(context_t *context, const Ged__V1__Program *program) {
  context->stream_count = program->stream_count ? program->stream_count : 1;
  context->events =
      reserve(context->events, &context->event_capacity, program->event_count, sizeof(mark_t));
  context->commands = reserve(context->commands, &context->command_capacity, program->n_tasks + 1,
                              sizeof(command_t));
  if (context->stream_count <= context->stream_capacity) return;
  context->streams =
      reserve(context->streams, &context->stream_capacity, context->stream_count, sizeof(stream_t));
  for (size_t i = 0; i < context->stream_count; i++) STAILQ_INIT(&context->streams[i].commands);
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
  make_room(context, work->message);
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
  if (work->range.awaits_vote || (work->range.yields && !context->unfinished))
    submit(context, 0, (command_t){.awaits_vote = work->range.awaits_vote});
  return GED_OK;
}
