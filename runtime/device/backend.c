#include "runtime/device/backend.h"

#include "core/plan/task.h"

const ged_launch_t *ged_bind_launch(const ged_device_program_t *work, size_t task) {
  const Ged__V1__Task *message = work->message->tasks[task];
  const ged_launch_t *launch = &work->launches[task];
  for (size_t i = 0; ged_task_operand(message, i); i++)
    launch->addresses[i] = ged_operand_address(work, ged_task_operand(message, i));
  return launch;
}

ged_status_t ged_context_run(ged_context_t *context, ged_issue_fn issue, void *data) {
  const ged_backend_t *backend = context->device->backend;
  size_t index;
  backend->start(context, issue, data);
  return backend->wait(&context, 1, &index);
}

typedef struct {
  ged_context_t *context;
  ged_device_program_t work;
  bool issued;
} single_kernel_t;

static ged_status_t issue_kernel(void *data, bool may_block, bool *out_done) {
  (void)may_block;
  single_kernel_t *single = data;
  *out_done = single->issued;
  single->issued = true;
  if (*out_done) return GED_OK;
  return single->context->device->backend->submit(single->context, &single->work, NULL);
}

/* The task has no operands, so that binding it leaves the launch's addresses as they are. */
ged_status_t ged_context_run_kernel(ged_context_t *context, ged_kernel_set_t *set,
                                    ged_launch_t *launch, char *scratch,
                                    const ged_cancel_t *cancel) {
  Ged__V1__Task task = {.kind = GED__V1__TASK_KIND__TASK_KIND_KERNEL}, *tasks = &task;
  Ged__V1__Program program = {.n_tasks = 1, .tasks = &tasks, .stream_count = 1};
  char *bases[1];
  bases[0] = scratch;
  single_kernel_t single = {context, {&program, &program, set, launch, bases, {0, 1, cancel}}};
  return ged_context_run(context, issue_kernel, &single);
}
