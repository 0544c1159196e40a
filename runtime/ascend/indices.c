/* Indices out of range. An operator takes the nearest that is valid and raises an alarm on the
 * device, so no result may be believed, or sent to another rank, until the alarms have been read.
 */
#include "runtime/ascend/kernels.h"

/* Reading an alarm silences it. *stray gets the first that was raised, unless it has one. */
static ged_status_t read_alarms(const ged_device_program_t *work, ged_status_t *stray) {
  for (size_t i = 0; i < work->message->n_tasks; i++) {
    const ged_ascend_kernel_t *kernel = work->launches[i].handle;
    ged_status_t status = kernel && kernel->operation ? ged_aclnn_check(kernel->operation) : GED_OK;
    if (!status) continue;
    status = ged_status_wrap(status, "node \"%s\"", work->message->tasks[i]->node);
    if (ged_status_code(status) != GED_OUT_OF_RANGE) return status;
    if (*stray)
      ged_status_free(status);
    else
      *stray = status;
  }
  ged_kernels_of(work)->unchecked = false;
  return GED_OK;
}

ged_status_t ged_indices_forget(const ged_device_program_t *work) {
  ged_status_t stray = GED_OK;
  ged_status_t status = ged_kernels_of(work)->unchecked ? read_alarms(work, &stray) : GED_OK;
  ged_status_free(stray);
  return status;
}

void ged_indices_expect(ged_acl_context_t *acl_context, const ged_device_program_t *work) {
  if (!work->range.checked) acl_context->unchecked = ged_kernels_of(work)->unchecked = true;
}

ged_status_t ged_indices_check(ged_acl_context_t *acl_context) {
  ged_status_t status = GED_OK, stray = GED_OK;
  for (size_t i = 0; i < acl_context->queued.size && !status; i++)
    if (ged_kernels_of(acl_context->queued.data[i])->unchecked)
      status = read_alarms(acl_context->queued.data[i], &stray);
  if (stray) ged_status_free(status);
  GED_TRY(stray ? stray : status);
  acl_context->unchecked = false;
  acl_context->doubtful_flags.size = 0;
  return GED_OK;
}
