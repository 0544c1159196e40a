/* A program's kernels on an accelerator: how each is prepared at load, and queued in a step. A
 * *program* is a straight list of a plan's tasks, and a *step* is one run of the plan
 * (runtime/exec/model.h). For the files of this folder.
 *
 * Preparing takes a kernel task of the plan, and decides by what means it will run: an operator of
 * the driver, a copy between host and device, a collective, or the host's kernel. The last is for
 * the tasks that the plan gives to the host, and for those that the driver has no operator for. A
 * step then only binds addresses and queues the work. The *kernel set*, which holds one program's
 * kernels, also keeps what is needed to explain a failure that the device reports late: which tasks
 * have completed, and whether indices are yet to be checked. */
#pragma once
#include "runtime/accelerator/context.h"

/* One kernel task: the `handle` of its ged_launch_t. */
typedef struct {
  enum {
    GED_BY_OPERATOR,
    GED_BY_HOST,           /* The plan gives the kernel to the host. */
    GED_BY_HOST_ON_COPIES, /* The driver has no operator for it: see ged_fallback_applies. */
    GED_BY_COPY,
    GED_BY_COLLECTIVE
  } means;
  ged_device_operator_t *op;
  const ged_collective_t *collective;
  ged_collective_operators_t operators;
  const void *host_kernel;
  size_t host_scratch_bytes;
} ged_accelerator_kernel_t;

/* The kernels of one program. */
typedef struct {
  ged_kernel_set_t common;
  ged_accelerator_t *accelerator;
  ged_arena_t arena;
  GED_VEC(ged_device_operator_t *) operators;
  /* Bytes counted against the memory budget for what the driver keeps for the operators. */
  size_t charged;

  ged_kernel_set_t *host_set; /* The kernels that the host runs. NULL until there is one. */
  ged_packed_t *packed;
  bool narrow;                /* Keeps each kernel that runs on the host to one core. */
  const ged_cancel_t *cancel; /* Of the task that is being prepared. */

  size_t count;
  bool takes_indices; /* One of the operators reads indices, which may be out of range. */
  bool unchecked; /* The program has been queued since its operators' indices were last checked. */
  size_t launched_end; /* The tasks before this one have been queued one by one, at some time. */
  unsigned replaced_captures; /* Joint ones that had to be made again for another rank's sake. */
  /* The host takes part in a kernel, or the driver has refused to capture the program. */
  bool never_captured;
  /* Pinned: a byte for each task, which is 0 until the task has run. See fault.c. */
  ged_region_t completed;
} ged_accelerator_kernels_t;

static inline ged_accelerator_kernels_t *ged_kernels_of(const ged_device_program_t *work) {
  return (ged_accelerator_kernels_t *)work->kernels;
}

/* Whether an operand is a weight that the load program (which prepares the weights, once) reads
 * where the client has it, in memory that is not pinned. */
static inline bool ged_is_unpinned_input(const ged_device_program_t *work,
                                         const Ged__V1__Operand *operand) {
  return work->message->role == GED__V1__ROLE__ROLE_LOAD &&
         work->message->buffers[operand->buffer]->space == GED__V1__SPACE__SPACE_INPUT;
}

/* Such inputs are copied into the scratch, behind the operator's own part. These give the bytes
 * that one takes there, and where the first lies. */
size_t ged_unpinned_input_bytes(const ged_device_program_t *work, const Ged__V1__Operand *operand);
size_t ged_unpinned_inputs_offset(const ged_accelerator_kernel_t *kernel);

/* kernels.c: as in ged_backend_t. */
ged_kernel_set_t *ged_accelerator_create_kernels(ged_device_t *device, ged_packed_t *packed,
                                                 uint32_t stream_count, bool narrow);
void ged_accelerator_destroy_kernels(ged_kernel_set_t *common);
size_t ged_accelerator_footprint(const ged_kernel_set_t *common);
ged_status_t ged_accelerator_prepare(ged_kernel_set_t *common, const ged_device_program_t *work,
                                     size_t task, const ged_cancel_t *cancel);

/* indices.c: clears the index errors that a failed run has left in a program that is not queued. */
GED_MUST_USE ged_status_t ged_indices_forget(const ged_device_program_t *work);

/* Notes that the program's indices will need ged_indices_check. Call it before queueing an operator
 * that reads indices. It does nothing for a range of tasks whose indices are known to be in
 * range. */
void ged_indices_expect(ged_stream_set_t *stream_set, const ged_device_program_t *work);

/* Gives GED_OUT_OF_RANGE if a program so noted has met an index out of range. The streams must be
 * idle. */
GED_MUST_USE ged_status_t ged_indices_check(ged_stream_set_t *stream_set);

/* Waits and checks, if any program is so noted. It comes before a rank meets the others, since they
 * could not tell that its data is wrong. */
GED_MUST_USE ged_status_t ged_indices_settle(ged_accelerator_context_t *context);

/* launch.c: queues one kernel task. If the host takes part, it first waits for the stream.
 */
GED_MUST_USE ged_status_t ged_accelerator_launch(ged_accelerator_context_t *context,
                                                 const ged_device_program_t *work, size_t task);

/* fallback.c: whether the host will compute a task on copies of its operands. That is for a kernel
 * that the plan gives the device and the driver has no operator for, such as one with an extent
 * that turns out too large at run time. */
bool ged_fallback_applies(const ged_device_program_t *work, size_t task);

/* The host memory that the copies take. */
size_t ged_fallback_bytes(const ged_kernel_t *kernel);

/* Computes such a kernel on the host. The stream must be idle. The copies lie at the start of the
 * context's host scratch. */
GED_MUST_USE ged_status_t ged_fallback_compute(ged_accelerator_context_t *context,
                                               ged_kernel_set_t *host_set,
                                               const ged_launch_t *launch);

/* The blocks of bytes that are contiguous in both tensors of a transfer. Each takes one copy.
 */
typedef struct {
  int outer_rank; /* The axes before this one index the blocks. */
  int64_t count;
  size_t bytes;
} ged_transfer_blocks_t;

ged_transfer_blocks_t ged_transfer_blocks(const ged_kernel_t *transfer);

/* submission.c: a program's range of tasks, as they are put on a stream set's streams. */
typedef struct {
  ged_accelerator_context_t *context;
  const ged_device_program_t *work;
  ged_event_use_t events; /* Plain or captured. */
  /* For a timed submission: two events for each kernel, and one for each profiling trace. */
  const ged_event_handle_t *stamps;
} ged_submission_t;

/* Queues the tasks. Their streams fork from the first stream, and join it again at the end.
 */
GED_MUST_USE ged_status_t ged_submission_queue(const ged_submission_t *submission);

/* timing.c: runs a range of a program, waits for it and fills `spans` with the tasks' times. */
GED_MUST_USE ged_status_t ged_accelerator_time(ged_accelerator_context_t *context,
                                               const ged_device_program_t *work, ged_span_t *spans);
