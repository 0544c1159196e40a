#include "runtime/exec/weights.h"

#include "core/plan/task.h"
#include "core/plan/tensor_info.h"

/* A streamed load runs tasks together until their operands have this size. */
enum { BATCH_BYTES = 8 << 20 };

/* A weight that an accelerator's plan keeps on the host. */
typedef struct {
  const uint64_t *offset; /* In the plan's weight region. */
  size_t bytes;
} resident_t;

typedef GED_VEC(resident_t *) residents_t;

static void list_residents(const Ged__V1__Program *program, ged_map_t *known,
                           residents_t *residents, ged_arena_t *arena) {
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space != GED__V1__SPACE__SPACE_WEIGHT ||
        buffer->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST)
      continue;
    void **slot = ged_map_slot(known, arena, &buffer->offset, sizeof buffer->offset);
    if (!*slot) GED_PUSH(arena, residents, *slot = GED_NEW(arena, resident_t, 1));
    resident_t *resident = *slot;
    resident->offset = &buffer->offset;
    if (buffer->bytes > resident->bytes) resident->bytes = buffer->bytes;
  }
}

static size_t room_for(const resident_t *resident) {
  return (size_t)ged_round_up((int64_t)resident->bytes, GED_TENSOR_ALIGNMENT);
}

/* The plan mixes them with the device's. Here they lie end to end. */
static ged_status_t fill_host_side(ged_frame_t *frame, ged_arena_t *arena) {
  const Ged__V1__Plan *plan = frame->plan;
  ged_map_t known = {0};
  residents_t residents = {0};
  for (size_t i = 0; i < plan->n_programs; i++)
    list_residents(plan->programs[i], &known, &residents, arena);
  if (!residents.size) return GED_OK;
  size_t bytes = 0;
  for (size_t i = 0; i < residents.size; i++)
    if (__builtin_add_overflow(bytes, room_for(residents.data[i]), &bytes)) bytes = SIZE_MAX;
  GED_TRY(ged_region_alloc_in(frame->device->staging, bytes, "the host's weights",
                              &frame->host.weights));
  char *home = frame->host.weights.base;
  for (size_t i = 0; i < residents.size; home += room_for(residents.data[i++])) {
    const resident_t *resident = residents.data[i];
    *ged_map_slot(&frame->host.homes, arena, resident->offset, sizeof *resident->offset) = home;
    if (*resident->offset >= plan->constants.len) continue;
    size_t left = plan->constants.len - *resident->offset;
    memcpy(home, plan->constants.data + *resident->offset,
           left < resident->bytes ? left : resident->bytes);
  }
  return GED_OK;
}

/* A program that runs once. */
typedef struct {
  ged_program_t program;
  ged_context_t *context;
  const ged_frame_t *frame;
  ged_task_range_t all;
  bool issued;
} submission_t;

static ged_status_t issue_once(void *data, bool may_block, bool *out_done) {
  (void)may_block;
  submission_t *submission = data;
  *out_done = submission->issued;
  submission->issued = true;
  if (*out_done) return GED_OK;
  submission->program.work.range = submission->all;
  return ged_program_issue(&submission->program, submission->context, submission->frame, NULL);
}

/* A weight in an external file starts wherever the one before it ended. */
static ged_status_t align_weight(ged_frame_tensor_t *weight, ged_arena_t *arena) {
  ged_type_t type = ged_tensor_info_type(weight->info);
  char **data = &weight->tensor.memory.base;
  if ((uintptr_t)*data % ged_dtype_size(type.dtype) == 0) return GED_OK;
  void *copy;
  GED_TRY(ged_arena_try_alloc(arena, (size_t)ged_type_bytes(&type), weight->info->name, &copy));
  *data = memcpy(copy, *data, (size_t)ged_type_bytes(&type));
  return GED_OK;
}

/* Gives the frame the weights that some tasks read. */
static ged_status_t place_weights(ged_frame_t *frame, const Ged__V1__Program *tasks,
                                  const void *const *weights, ged_arena_t *arena) {
  const Ged__V1__Plan *plan = frame->plan;
  frame->weight_inputs = GED_NEW(arena, ged_frame_tensor_t, plan->n_weights);
  for (size_t i = 0; i < plan->n_weights; i++)
    frame->weight_inputs[i] =
        (ged_frame_tensor_t){{.memory = {(char *)weights[i]}}, plan->weights[i]};
  for (size_t i = 0; i < tasks->n_tasks; i++) {
    for (size_t j = 0; j < tasks->tasks[i]->n_inputs; j++) {
      const Ged__V1__Buffer *buffer = tasks->buffers[tasks->tasks[i]->inputs[j]->buffer];
      if (buffer->space == GED__V1__SPACE__SPACE_INPUT)
        GED_TRY(align_weight(&frame->weight_inputs[buffer->index], arena));
    }
  }
  return GED_OK;
}

static ged_status_t run_submission(submission_t *submission, ged_preparer_t *preparer,
                                   const ged_cancel_t *cancel) {
  GED_TRY(ged_program_prepare(&submission->program, preparer, cancel));
  GED_TRY(ged_frame_fit_program(preparer->frame, &submission->program.needs));
  return ged_context_run(submission->context, issue_once, submission);
}

/* Runs the load program, or one with some of its tasks. Unless `out_failure` is NULL they must not
 * stop half way: a cancellation is heeded only before they start, and it gets their failure too. */
static ged_status_t run_tasks(ged_frame_t *frame, ged_context_t *context,
                              const Ged__V1__Program *tasks, const void *const *weights,
                              const ged_cancel_t *cancel, ged_status_t *out_failure) {
  submission_t submission = {
      {{tasks, tasks}}, context, frame, {0, tasks->n_tasks, out_failure ? NULL : cancel}};
  ged_arena_t scratch = {.budget = frame->device->budget};
  ged_preparer_t preparer = {frame, frame->device->backend->create_packed(frame->device), 1};
  ged_status_t status = place_weights(frame, tasks, weights, &scratch);
  if (!status) status = run_submission(&submission, &preparer, cancel);
  if (status && submission.issued && out_failure) *out_failure = ged_status_clone(status);
  frame->weight_inputs = NULL;
  ged_program_destroy(&submission.program);
  frame->device->backend->destroy_packed(preparer.packed);
  ged_arena_clear(&scratch);
  return status;
}

static const Ged__V1__Program *load_program(const Ged__V1__Plan *plan) {
  const Ged__V1__Program *last = plan->programs[plan->n_programs - 1];
  return last->role == GED__V1__ROLE__ROLE_LOAD ? last : NULL;
}

/* The load program leaves nothing behind but the weight region. */
ged_status_t ged_weights_load(ged_frame_t *frame, ged_context_t *context,
                              const void *const *weights, const ged_cancel_t *cancel,
                              ged_arena_t *arena) {
  const Ged__V1__Plan *plan = frame->plan;
  GED_TRY(ged_region_alloc(frame->device, plan->weight_bytes, "the weights", &frame->weights));
  GED_TRY(ged_region_write(&frame->weights, 0, plan->constants.data, plan->constants.len));
  if (ged_is_accelerator(frame->device)) GED_TRY(fill_host_side(frame, arena));
  if (!load_program(plan)) return GED_OK;
  ged_status_t status = run_tasks(frame, context, load_program(plan), weights, cancel, NULL);
  ged_frame_drop_arena(frame);
  return status;
}

bool ged_weights_can_stream(const Ged__V1__Plan *plan, const ged_device_t *device) {
  const Ged__V1__Program *load = plan->deployment ? NULL : load_program(plan);
  return load && load->stream_count == 1 && !load->event_count && !ged_is_accelerator(device) &&
         plan->weight_bytes > BATCH_BYTES;
}

static const Ged__V1__Buffer *operand_buffer(const Ged__V1__Program *program,
                                             const Ged__V1__Task *task, size_t index) {
  const Ged__V1__Operand *operand = ged_task_operand(task, index);
  return operand ? program->buffers[operand->buffer] : NULL;
}

/* The next tasks, as a program: one large task, or small ones. *written_end is raised to the end of
 * what they use of the weight region. */
static Ged__V1__Program next_batch(const Ged__V1__Program *load, size_t first,
                                   size_t *written_end) {
  Ged__V1__Program batch = *load;
  batch.tasks += first;
  batch.n_tasks = 0;
  for (size_t bytes = 0; first + batch.n_tasks < load->n_tasks; batch.n_tasks++) {
    size_t end = *written_end;
    const Ged__V1__Buffer *buffer;
    for (size_t i = 0; (buffer = operand_buffer(load, batch.tasks[batch.n_tasks], i)); i++) {
      bytes += buffer->bytes;
      if (buffer->space == GED__V1__SPACE__SPACE_WEIGHT && buffer->offset + buffer->bytes > end)
        end = buffer->offset + buffer->bytes;
    }
    if (batch.n_tasks && bytes > BATCH_BYTES) break;
    *written_end = end;
  }
  return batch;
}

/* Whether a batch that stopped half way can be run again: it is one task, which overwrites none of
 * its inputs. */
static bool is_repeatable(const Ged__V1__Program *batch) {
  const Ged__V1__Task *task = batch->tasks[0];
  for (size_t i = 0; i < task->n_inputs; i++) {
    const Ged__V1__Buffer *in = operand_buffer(batch, task, i), *out;
    for (size_t j = task->n_inputs; (out = operand_buffer(batch, task, j)); j++)
      if (in->space == out->space && in->offset < out->offset + out->bytes &&
          out->offset < in->offset + in->bytes)
        return false;
  }
  return batch->n_tasks == 1;
}

/* By weight: how many of the load program's tasks must be done before it is no longer read. */
static const size_t *find_last_reads(const Ged__V1__Plan *plan, ged_arena_t *arena) {
  const Ged__V1__Program *load = load_program(plan);
  size_t *ends = GED_NEW(arena, size_t, plan->n_weights);
  for (size_t i = 0; i < load->n_tasks; i++) {
    const Ged__V1__Buffer *buffer;
    for (size_t j = 0; (buffer = operand_buffer(load, load->tasks[i], j)); j++)
      if (buffer->space == GED__V1__SPACE__SPACE_INPUT) ends[buffer->index] = i + 1;
  }
  return ends;
}

/* The region may move, which is harmless while no kernel is prepared. */
static ged_status_t grow_weights(ged_frame_t *frame, size_t bytes) {
  const Ged__V1__Plan *plan = frame->plan;
  bool is_new = !frame->weights.base;
  if (!is_new && bytes <= frame->weights.bytes) return GED_OK;
  GED_TRY(ged_region_grow(frame->device, &frame->weights,
                          ged_upload_capacity(bytes, plan->weight_bytes),
                          "the next of the weights"));
  return is_new ? ged_region_write(&frame->weights, 0, plan->constants.data, plan->constants.len)
                : GED_OK;
}

static ged_status_t run_batch(ged_frame_t *frame, ged_context_t *context,
                              const void *const *weights, const ged_cancel_t *cancel,
                              ged_load_progress_t *progress) {
  size_t written_end = frame->plan->constants.len;
  Ged__V1__Program batch =
      next_batch(load_program(frame->plan), progress->tasks_done, &written_end);
  GED_TRY(grow_weights(frame, written_end));
  GED_TRY(run_tasks(frame, context, &batch, weights, cancel,
                    is_repeatable(&batch) ? NULL : &progress->failure));
  progress->tasks_done += batch.n_tasks;
  return GED_OK;
}

/* The arena holds what one batch leaves for the next, so it outlasts a failure. */
ged_status_t ged_weights_stream(ged_frame_t *frame, ged_context_t *context,
                                const void *const *weights, ged_blob_t **blobs,
                                const ged_cancel_t *cancel, ged_load_progress_t *progress) {
  if (progress->failure) return ged_status_clone(progress->failure);
  const Ged__V1__Plan *plan = frame->plan;
  ged_arena_t scratch = {0};
  const size_t *last_reads = find_last_reads(plan, &scratch);
  ged_status_t status = GED_OK;
  while (!status && progress->tasks_done < load_program(plan)->n_tasks) {
    status = run_batch(frame, context, weights, cancel, progress);
    for (size_t i = 0; i < plan->n_weights; i++) {
      if (last_reads[i] > progress->tasks_done) continue;
      ged_blob_release(blobs[i]);
      blobs[i] = NULL;
    }
  }
  ged_arena_clear(&scratch);
  GED_TRY(status);
  ged_frame_drop_arena(frame);
  return grow_weights(frame, plan->weight_bytes);
}
