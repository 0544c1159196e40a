/* Failures. A device reports one at some later call, which does not say of which kernel. So each
 * kernel is followed by a copy that marks its byte of the program's trail, and a failed task stops
 * all that comes after it: the culprit is a kernel that was free to start and left no mark. CANN's
 * exception callback names a stream and a task, but a replay runs on streams that CANN made. */
#include <inttypes.h>

#include "runtime/ascend/kernels.h"

enum { POLL_MS = 50, MAX_SUSPECTS = 4 };

ged_status_t ged_ascend_await(ged_ascend_context_t *context, size_t stream) {
  ged_communicator_t *communicator = context->common.communicator;
  for (;;) {
    bool finished;
    ged_status_t status =
        ged_acl_context_await(context->acl_context, stream, communicator ? POLL_MS : -1, &finished);
    if (status) return ged_ascend_diagnose(context, status, true);
    if (finished) return GED_OK;
    GED_TRY(ged_communicator_check(communicator));
  }
}

static const char *name_node(const Ged__V1__Task *task, ged_arena_t *arena) {
  return ged_arena_printf(arena, "node \"%s\" (%s)", task->node, task->steps[0]->op);
}

/* Several streams may each have had one running. NULL if every kernel has left its mark. */
static const char *name_suspects(const ged_device_program_t *work, ged_arena_t *arena) {
  const Ged__V1__Program *program = work->message;
  const char *trail = ged_kernels_of(work)->trail.base, *names = NULL;
  bool *held = GED_NEW(arena, bool, program->stream_count),
       *missed = GED_NEW(arena, bool, program->event_count);
  for (size_t i = 0, count = 0; i < program->n_tasks && count < MAX_SUSPECTS; i++) {
    const Ged__V1__Task *task = program->tasks[i];
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD)
      missed[task->event] = held[task->stream];
    if (task->kind == GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT)
      held[task->stream] |= missed[task->event];
    if (task->kind != GED__V1__TASK_KIND__TASK_KIND_KERNEL || trail[i] || held[task->stream])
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

static ged_status_t blame(ged_acl_context_t *acl_context, ged_status_t status) {
  for (size_t i = 0; i < acl_context->queued.size; i++) {
    const char *names = name_suspects(acl_context->queued.data[i], &acl_context->memory);
    if (names) return ged_status_wrap(status, "%s", names);
  }
  if (!acl_context->queued.size) return status;
  const Ged__V1__Task *last = last_kernel(acl_context->queued.data[0]->message);
  return ged_status_wrap(status, "outside the kernels of the program that ends in %s",
                         name_node(last, &acl_context->memory));
}

/* A call may have failed only because an earlier task had. */
static ged_status_t find_cause(ged_acl_context_t *acl_context, ged_status_t status, bool waited) {
  ged_status_t late = ged_acl_context_quiesce(acl_context);
  if (late && (!waited || strlen(ged_status_message(late)) > strlen(ged_status_message(status)))) {
    ged_status_free(status);
    return blame(acl_context, late);
  }
  ged_status_free(late);
  return waited ? blame(acl_context, status) : status;
}

ged_status_t ged_ascend_diagnose(ged_ascend_context_t *context, ged_status_t status, bool waited) {
  ged_acl_context_t *acl_context = context->acl_context;
  ged_communicator_t *communicator = context->common.communicator;
  if (acl_context->failed) return status;
  acl_context->failed = true;
  ged_status_t others = communicator ? ged_communicator_check(communicator) : GED_OK;
  if (others) {
    ged_status_free(status);
    return others;
  }
  status = find_cause(acl_context, status, waited);
  if (communicator)
    ged_communicator_abort(communicator, ged_status_wrap(ged_status_clone(status), "rank %" PRIu32,
                                                         context->common.rank));
  return status;
}

ged_status_t ged_ascend_recover(ged_ascend_context_t *context, ged_status_t status) {
  if (!status) return GED_OK;
  ged_acl_context_t *acl_context = context->acl_context;
  status = ged_ascend_diagnose(context, status, false);
  ged_acl_context_close(acl_context);
  return status;
}
