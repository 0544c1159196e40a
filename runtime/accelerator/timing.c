/* Profiles a program by timed events. A driver only measures between events of one stream, so each
 * stream starts from an origin, whose time on the host's clock is taken while the device is idle.
 */
#include "core/base/clock.h"
#include "runtime/accelerator/kernels.h"

static size_t stamps_of(const Ged__V1__Task *task) {
  if (task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL) return 2;
  return task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
}

static ged_status_t set_origins(ged_accelerator_context_t *context, uint32_t stream_count,
                                int64_t *origins_ns) {
  const ged_stream_set_t *stream_set = context->stream_set;
  GED_TRY(ged_accelerator_await(context, 0));
  for (uint32_t i = 0; i < stream_count; i++) {
    GED_TRY(GED_DRIVER(context->accelerator->driver, record_event,
                       stream_set->events[GED_EVENTS_TIMED].handles[i],
                       stream_set->streams.handles[i]));
    GED_TRY(ged_accelerator_await(context, i));
    origins_ns[i] = ged_now_ns();
  }
  return GED_OK;
}

static ged_status_t read_stamps(const ged_stream_set_t *stream_set,
                                const ged_device_program_t *work, const int64_t *origins_ns,
                                ged_span_t *span) {
  const Ged__V1__Program *program = work->message;
  const ged_event_handle_t *origins = stream_set->events[GED_EVENTS_TIMED].handles,
                           *stamp = origins + program->stream_count;
  for (size_t i = work->range.first; i < work->range.end; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    for (size_t j = 0; j < stamps_of(task); j++) {
      float ms;
      GED_TRY(GED_DRIVER(stream_set->accelerator->driver, elapsed_ms, origins[task->stream],
                         *stamp++, &ms));
      span->end_ns = origins_ns[task->stream] + (int64_t)((double)ms * 1e6);
      if (j == 0) span->start_ns = span->end_ns;
    }
    span += stamps_of(task) > 0;
  }
  return GED_OK;
}

static ged_status_t time_program(ged_accelerator_context_t *context,
                                 const ged_device_program_t *work, int64_t *origins_ns,
                                 ged_span_t *spans) {
  const Ged__V1__Program *program = work->message;
  ged_stream_set_t *stream_set = context->stream_set;
  size_t count = program->stream_count;
  for (size_t i = 0; i < program->n_tasks; i++) count += stamps_of(program->tasks[i]);
  GED_TRY(ged_stream_set_reserve_events(stream_set, GED_EVENTS_TIMED, count));
  GED_TRY(set_origins(context, program->stream_count, origins_ns));
  GED_TRY(ged_submission_queue(
      &(ged_submission_t){context, work, GED_EVENTS_PLAIN,
                          stream_set->events[GED_EVENTS_TIMED].handles + program->stream_count}));
  GED_TRY(ged_accelerator_await(context, 0));
  return read_stamps(stream_set, work, origins_ns, spans);
}

ged_status_t ged_accelerator_time(ged_accelerator_context_t *context,
                                  const ged_device_program_t *work, ged_span_t *spans) {
  ged_arena_t scratch = {0};
  ged_status_t status =
      time_program(context, work, GED_NEW(&scratch, int64_t, work->message->stream_count), spans);
  ged_arena_clear(&scratch);
  return status;
}
