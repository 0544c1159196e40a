/* A program's kernels, prepared for a device, and how they are queued. */
#pragma once
#include "runtime/ascend/context.h"

typedef struct {
  enum { GED_BY_ACLNN, GED_BY_HOST, GED_BY_HOST_ON_COPIES, GED_BY_COPY, GED_BY_HCCL } means;
  ged_aclnn_operator_t *operation;
  const ged_collective_t *collective;
  ged_sum_operators_t sum;
  const void *host_kernel;
  size_t host_scratch_bytes;
} ged_ascend_kernel_t;

typedef struct {
  ged_kernel_set_t common;
  ged_ascend_device_t *npu;
  ged_arena_t arena;
  GED_VEC(ged_aclnn_operator_t *) operations;
  size_t charged; /* For what CANN holds for those. */

  ged_kernel_set_t *host_set; /* Of the host engine's kernels. NULL until there is one. */
  ged_packed_t *packed;
  bool narrow;
  const ged_cancel_t *cancel; /* Of the task that is being prepared. */

  size_t count;
  bool takes_indices;  /* One of its operations does. */
  bool unchecked;      /* It has been queued since its operations last reported on their indices. */
  bool meets;          /* One is a collective, or asks for its rank. */
  bool never_captured; /* The host takes part in one, or CANN has refused. */
  ged_region_t trail;  /* Pinned: a byte for each task, which is 0 while it is yet to run. */
} ged_ascend_kernels_t;

static inline ged_ascend_kernels_t *ged_kernels_of(const ged_device_program_t *work) {
  return (ged_ascend_kernels_t *)work->kernels;
}

/* A weight that the load program reads where the client has it, in memory that is not pinned. */
static inline bool ged_is_guest(const ged_device_program_t *work, const Ged__V1__Operand *operand) {
  return work->message->role == GED__V1__ROLE__ROLE_LOAD &&
         work->message->buffers[operand->buffer]->space == GED__V1__SPACE__SPACE_INPUT;
}

/* The room in the scratch for a guest, to which it is copied behind the operation's own. */
size_t ged_guest_bytes(const ged_device_program_t *work, const Ged__V1__Operand *operand);
size_t ged_guests_offset(const ged_ascend_kernel_t *kernel);

/* kernels.c: as in ged_backend_t. */
ged_kernel_set_t *ged_ascend_create_kernels(ged_device_t *device, ged_packed_t *packed,
                                            uint32_t stream_count, bool narrow);
void ged_ascend_destroy_kernels(ged_kernel_set_t *common);
size_t ged_ascend_footprint(const ged_kernel_set_t *common);
ged_status_t ged_ascend_prepare(ged_kernel_set_t *common, const ged_device_program_t *work,
                                size_t task, const ged_cancel_t *cancel);

/* indices.c: drops what a run that failed has left of a program that is not queued. */
GED_MUST_USE ged_status_t ged_indices_forget(const ged_device_program_t *work);

/* Before an operator of the program that takes indices is queued. It does nothing for a range
 * whose indices have been checked. */
void ged_indices_expect(ged_acl_context_t *acl_context, const ged_device_program_t *work);

/* While the streams are idle: GED_OUT_OF_RANGE if any of those has met an index out of range. */
GED_MUST_USE ged_status_t ged_indices_check(ged_acl_context_t *acl_context);

/* launch.c: queues one kernel task. If the host takes part, it first waits for the task's stream.
 */
GED_MUST_USE ged_status_t ged_ascend_launch(ged_ascend_context_t *context,
                                            const ged_device_program_t *work, size_t task);

/* fallback.c: a kernel that the plan gives the device and aclnn cannot compute, such as one whose
 * open extent turns out too large. The host computes it, on copies of its operands. */
bool ged_fallback_applies(const ged_device_program_t *work, size_t task);

/* The host memory that the copies take. */
size_t ged_fallback_bytes(const ged_kernel_t *kernel);

/* While the stream is idle. The copies lie at the start of the context's host scratch. */
GED_MUST_USE ged_status_t ged_fallback_compute(ged_ascend_context_t *context,
                                               ged_kernel_set_t *host_set,
                                               const ged_launch_t *launch);

/* The stretches of bytes that lie together in both tensors of a transfer. */
typedef struct {
  int outer_rank; /* The axes before this one number them. */
  int64_t count;
  size_t bytes;
} ged_stretches_t;

ged_stretches_t ged_transfer_stretches(const ged_kernel_t *transfer);

/* streams.c: a work's range of tasks, as they are put on an ACL context's streams. */
typedef struct {
  ged_ascend_context_t *context;
  const ged_device_program_t *work;
  ged_event_use_t events;   /* Plain or captured. */
  const aclrtEvent *stamps; /* If it is timed: two for each kernel, and one for each trace. */
} ged_passage_t;

/* They start after all that the first stream has, and it goes on after them all. */
GED_MUST_USE ged_status_t ged_passage_queue(const ged_passage_t *passage);

/* timing.c: runs a range of a program, waits for it and fills its spans. */
GED_MUST_USE ged_status_t ged_ascend_time(ged_ascend_context_t *context,
                                          const ged_device_program_t *work, ged_span_t *spans);
