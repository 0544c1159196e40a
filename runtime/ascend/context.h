/* Where one thread queues work on a device. The functions without a comment are as in
 * ged_backend_t.
 */
#pragma once
#include "runtime/ascend/acl_context.h"
#include "runtime/ascend/ops/operator.h"

/* A rank's share in a collective that has met. Its HCCL calls are due when the ticket is served. */
typedef struct {
  uint64_t ticket;
  ged_hccl_comm_t *channel; /* NULL if it is alone. */
  bool renews;              /* The channel is to be made first. */
  uint32_t size, index;     /* Of the channel, and the rank's in it. */
  bool sends;               /* Which half of a SendReceive it is. */
} ged_hccl_call_t;

typedef struct {
  ged_context_t common;
  ged_ascend_device_t *npu;
  ged_acl_context_t own;
  ged_acl_context_t *acl_context; /* In a run: its own, or that of its rank in the communicator. */
  const ged_cancel_t *cancel;
  ged_region_t host_scratch;

  /* The rest is under the meeting's lock. A context that is started has a thread of its own. */
  ged_hccl_call_t hccl_calls[2];
  size_t hccl_call_count;
  bool stalled; /* It waits in a collective, and has nothing queued. */
  enum { GED_RUN_NONE, GED_RUN_ASKED, GED_RUN_GOING, GED_RUN_ENDED, GED_RUN_NEVER_AGAIN } state;
  bool has_thread;
  pthread_t thread;
  ged_issue_fn issue;
  void *data;
  ged_status_t status;
} ged_ascend_context_t;

/* context.c */
ged_context_t *ged_ascend_create_context(ged_device_t *device);
void ged_ascend_destroy_context(ged_context_t *common);
void ged_ascend_start(ged_context_t *common, ged_issue_fn issue, void *data);
ged_status_t ged_ascend_wait(ged_context_t *const *contexts, size_t count, size_t *out_index);
void ged_ascend_wake(ged_device_t *device);

/* submit.c */
ged_status_t ged_ascend_submit(ged_context_t *common, const ged_device_program_t *work,
                               ged_span_t *spans);
ged_status_t ged_ascend_copy(ged_context_t *common, ged_direction_t direction, void *to,
                             const void *from, size_t bytes);
ged_status_t ged_ascend_flag(ged_context_t *common, uint8_t *byte);
ged_status_t ged_ascend_finish(ged_context_t *common);

/* fault.c: waits for a stream, unless another rank fails meanwhile. */
GED_MUST_USE ged_status_t ged_ascend_await(ged_ascend_context_t *context, size_t stream);

/* Takes over a failure, stops the ACL context and the other ranks, and gives the true cause.
 * `waited` says that a wait gave it, which does not know the node. Only the first call does
 * anything. */
GED_MUST_USE ged_status_t ged_ascend_diagnose(ged_ascend_context_t *context, ged_status_t status,
                                              bool waited);

/* Passes GED_OK through. Otherwise it diagnoses, and closes the ACL context for a fresh start. */
GED_MUST_USE ged_status_t ged_ascend_recover(ged_ascend_context_t *context, ged_status_t status);

/* fabric.c */
ged_device_group_t *ged_ascend_create_device_group(ged_device_t *device, uint32_t stages,
                                                   uint32_t replicas);
void ged_ascend_destroy_device_group(ged_device_group_t *device_group);
ged_status_t ged_ascend_carry(const ged_party_t *parties, uint32_t count, int threads);

/* The ACL context of a context that has joined a communicator. */
ged_acl_context_t *ged_device_group_acl_context(const ged_ascend_context_t *context);

/* What a sum among ranks needs besides HCCL. Those that its type does not need are NULL. */
typedef struct {
  /* HCCL cannot sum f64. So the ranks gather their terms, and each then adds them in the ranks'
   * order. This adds two vectors of the result's size. */
  ged_aclnn_operator_t *adder;
  /* HCCL may round each partial sum of 16-bit floats, so it is given f32. These cast a rank's terms
   * and its sums. */
  ged_aclnn_operator_t *widener, *narrower;
} ged_sum_operators_t;

/* A collective, where its rank is to queue it. */
typedef struct {
  ged_party_t party;
  const ged_sum_operators_t *sum;
  char *scratch;
  aclrtStream stream;
} ged_exchange_t;

/* Waits for the other ranks to come to the collective, and queues this one's share. */
GED_MUST_USE ged_status_t ged_device_group_meet(ged_ascend_context_t *context,
                                                const ged_exchange_t *exchange);

/* hccl.c: before communicators are made, has their sums go in a fixed order. */
GED_MUST_USE ged_status_t ged_hccl_fix_order(const ged_cann_t *cann);

size_t ged_hccl_scratch_bytes(const ged_collective_t *collective, const ged_sum_operators_t *sum,
                              uint32_t max_ranks);
GED_MUST_USE ged_status_t ged_hccl_queue(const ged_cann_t *cann, const ged_exchange_t *exchange,
                                         const ged_hccl_call_t *hccl_call);
