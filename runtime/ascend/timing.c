/* Profiles a program by timed events. CANN only measures between events of one stream, so each
 * stream starts from an origin, whose time on the host's clock is taken while the device is idle.
 */
#include "core/base/clock.h"
#include "runtime/ascend/kernels.h"

static size_t stamps_of(const Ged__V1__Task *task) {
  if (task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL) return 2;
  return task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
}

static ged_status_t set_origins(ged_ascend_context_t *context, uint32_t stream_count,
                                int64_t *origins_ns) {
  const ged_acl_context_t *acl_context = context->acl_context;
  GED_TRY(ged_ascend_await(context, 0));
  for (uint32_t i = 0; i < stream_count; i++) {
    GED_TRY(GED_CANN(context->npu->cann, aclrtRecordEvent,
                     acl_context->events[GED_EVENTS_TIMED].handles[i],
                     acl_context->streams.handles[i]));
    GED_TRY(ged_ascend_await(context, i));
    origins_ns[i] = ged_now_ns();
  }
  return GED_OK;
}

static ged_status_t read_stamps(const ged_acl_context_t *acl_context,
                                const ged_device_program_t *work, const int64_t *origins_ns,
                                ged_span_t *span) {
  const Ged__V1__Program *program = work->message;
  const aclrtEvent *origins = acl_context->events[GED_EVENTS_TIMED].handles,
                   *stamp = origins + program->stream_count;
  for (size_t i = work->range.first; i < work->range.end; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    for (size_t j = 0; j < stamps_of(task); j++) {
      float ms;
      GED_TRY(GED_CANN(acl_context->npu->cann, aclrtEventElapsedTime, &ms, origins[task->stream],
                       *stamp++));
      span->end_ns = origins_ns[task->stream] + (int64_t)((double)ms * 1e6);
      if (j == 0) span->start_ns = span->end_ns;
    }
    span += stamps_of(task) > 0;
  }
  return GED_OK;
}

static ged_status_t time_program(ged_ascend_context_t *context, const ged_device_program_t *work,
                                 int64_t *origins_ns, ged_span_t *spans) {
  const Ged__V1__Program *program = work->message;
  ged_acl_context_t *acl_context = context->acl_context;
  size_t count = program->stream_count;
  for (size_t i = 0; i < program->n_tasks; i++) count += stamps_of(program->tasks[i]);
  GED_TRY(ged_acl_context_reserve(acl_context, GED_EVENTS_TIMED, count));
  GED_TRY(set_origins(context, program->stream_count, origins_ns));
  GED_TRY(ged_passage_queue(
      &(ged_passage_t){context, work, GED_EVENTS_PLAIN,
                       acl_context->events[GED_EVENTS_TIMED].handles + program->stream_count}));
  GED_TRY(ged_ascend_await(context, 0));
  return read_stamps(acl_context, work, origins_ns, spans);
}

ged_status_t ged_ascend_time(ged_ascend_context_t *context, const ged_device_program_t *work,
                             ged_span_t *spans) {
  ged_arena_t scratch = {0};
  ged_status_t status =
      time_program(context, work, GED_NEW(&scratch, int64_t, work->message->stream_count), spans);
  ged_arena_clear(&scratch);
  return status;
}
