/* Finds the cause of a failure, and recovers from it. A device reports a fault at some later call,
 * which does not say of which kernel. So each kernel is followed by a copy that sets its completion
 * flag, and a failed task stops all that comes after it: the culprit is a kernel that was free to
 * start and has not set its flag. A vendor's exception callback would name a stream and a task, but
 * a replay runs on streams that the library made. */
#include <inttypes.h>

#include "runtime/accelerator/kernels.h"

enum { POLL_MS = 50, MAX_SUSPECTS = 4 };

ged_status_t ged_accelerator_await(ged_accelerator_context_t *context, size_t stream) {
  ged_communicator_t *communicator = context->common.communicator;
  for (;;) {
    bool finished;
    ged_status_t status =
        ged_stream_set_await(context->stream_set, stream, communicator ? POLL_MS : -1, &finished);
    if (status) return ged_accelerator_diagnose(context, status, true);
    if (finished) return GED_OK;
    GED_TRY(ged_communicator_check(communicator));
  }
}

static const char *name_node(const Ged__V1__Task *task, ged_arena_t *arena) {
  return ged_arena_printf(arena, "node \"%s\" (%s)", task->node, task->steps[0]->op);
}

/* Several streams may each have had one running. NULL if every kernel has set its completion flag.
 */
static const char *name_suspects(const ged_device_program_t *work, ged_arena_t *arena) {
  const Ged__V1__Program *program = work->message;
  const char *completed = ged_kernels_of(work)->completed.base, *names = NULL;
  bool *held = GED_NEW(arena, bool, program->stream_count),
       *missed = GED_NEW(arena, bool, program->event_count);
  for (size_t i = 0, count = 0; i < program->n_tasks && count < MAX_SUSPECTS; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD)
      missed[task->event] = held[task->stream];
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT)
      held[task->stream] |= missed[task->event];
    if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL || completed[i] || held[task->stream])
      continue;
    held[task->stream] = true;
    names = count++ ? ged_arena_printf(arena, "%s or %s", names, name_node(task, arena))
                    : name_node(task, arena);
  }
  return names;
}

static const Ged__V1__Task *last_kernel(const Ged__V1__Program *program) {
  size_t i = program->n_tasks - 1;
  while (program->tasks[i]->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL) i--;
  return program->tasks[i];
}

static ged_status_t blame(ged_stream_set_t *stream_set, ged_status_t status) {
  for (size_t i = 0; i < stream_set->queued.size; i++) {
    const char *names = name_suspects(stream_set->queued.data[i], &stream_set->memory);
    if (names) return ged_status_wrap(status, "%s", names);
  }
  if (!stream_set->queued.size) return status;
  const Ged__V1__Task *last = last_kernel(stream_set->queued.data[0]->message);
  return ged_status_wrap(status, "outside the kernels of the program that ends in %s",
                         name_node(last, &stream_set->memory));
}

/* A call may have failed only because an earlier task had. */
static ged_status_t find_cause(ged_stream_set_t *stream_set, ged_status_t status, bool waited) {
  ged_status_t late = ged_stream_set_quiesce(stream_set);
  if (late && (!waited || strlen(ged_status_message(late)) > strlen(ged_status_message(status)))) {
    ged_status_free(status);
    return blame(stream_set, late);
  }
  ged_status_free(late);
  return waited ? blame(stream_set, status) : status;
}

ged_status_t ged_accelerator_diagnose(ged_accelerator_context_t *context, ged_status_t status,
                                      bool waited) {
  ged_stream_set_t *stream_set = context->stream_set;
  ged_communicator_t *communicator = context->common.communicator;
  if (stream_set->failed) return status;
  stream_set->failed = true;
  ged_status_t others = communicator ? ged_communicator_check(communicator) : GED_OK;
  if (others) {
    ged_status_free(status);
    return others;
  }
  status = find_cause(stream_set, status, waited);
  if (communicator)
    ged_communicator_abort(communicator, ged_status_wrap(ged_status_clone(status), "rank %" PRIu32,
                                                         context->common.rank));
  return status;
}

ged_status_t ged_accelerator_recover(ged_accelerator_context_t *context, ged_status_t status) {
  if (!status) return GED_OK;
  ged_stream_set_t *stream_set = context->stream_set;
  status = ged_accelerator_diagnose(context, status, false);
  ged_stream_set_close(stream_set);
  return status;
}
