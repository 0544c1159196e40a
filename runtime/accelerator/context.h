/* An accelerator's ged_context_t: where one thread queues a model's work on a device. For the files
 * of this folder.
 *
 * A context pulls *submissions*, ranges of a program's tasks, from the executor
 * (runtime/device/backend.h) and queues them on a stream set (stream_set.h), ahead of the device. A
 * model that runs alone uses the context's own set, on the caller's thread. A rank of a
 * communicator (runtime/collective/communicator.h) uses the set that the communicator keeps for it,
 * and runs on a thread of the context's own, because a collective library's calls block until the
 * other ranks have made theirs. This header also declares what a running context needs: recovery
 * from faults, and collectives. */
#pragma once
#include "runtime/accelerator/stream_set.h"

/* A rank's turn to queue its share in a collective to which all ranks have come. The turn comes
 * when its device has served all earlier tickets. */
typedef struct {
  uint64_t ticket;
  ged_comm_t *comm;     /* The vendor's communicator. NULL if the rank is alone. */
  bool renews;          /* The comm must be created before the call. */
  uint32_t size, index; /* The comm's number of ranks, and this rank's index in it. */
  bool sends;           /* For a SendReceive: this call is the send, not the receive. */
} ged_comm_call_t;

typedef struct ged_proposal ged_proposal_t; /* See joint_capture.h. */

typedef struct {
  ged_context_t common;
  ged_accelerator_t *accelerator;
  ged_stream_set_t own;
  ged_stream_set_t *stream_set; /* In a run: its own, or that of its rank in the communicator. */
  const ged_cancel_t *cancel;
  ged_region_t host_scratch; /* For kernels that the host computes. */
  bool captures_jointly;     /* All its collectives are then queued within one turn. */

  /* The rest is under the platform's mutex. A context with a communicator runs on its own thread.
   */
  ged_comm_call_t comm_calls[2];
  size_t comm_call_count;
  /* What it comes to the other ranks with, in place of a collective itself; or NULL. */
  ged_proposal_t *proposal;
  bool meets_again; /* Another rank came with a proposal, so its collective has not been queued. */
  bool stalled;     /* The context waits for other ranks, and has nothing queued. */
  enum { GED_RUN_NONE, GED_RUN_ASKED, GED_RUN_GOING, GED_RUN_ENDED, GED_RUN_NEVER_AGAIN } state;
  bool has_thread;
  pthread_t thread;
  ged_issue_fn issue;
  void *data;
  ged_status_t status;
} ged_accelerator_context_t;

/* context.c: as in ged_backend_t. */
ged_context_t *ged_accelerator_create_context(ged_device_t *device);
void ged_accelerator_destroy_context(ged_context_t *common);
void ged_accelerator_start(ged_context_t *common, ged_issue_fn issue, void *data);
ged_status_t ged_accelerator_wait(ged_context_t *const *contexts, size_t count, size_t *out_index);
void ged_accelerator_wake(ged_device_t *device);

/* queue.c: as in ged_backend_t and ged_transfers_t. */
ged_status_t ged_accelerator_submit(ged_context_t *common, const ged_device_program_t *work,
                                    ged_span_t *spans);
ged_status_t ged_accelerator_queue_copy(ged_context_t *common, ged_direction_t direction, void *to,
                                        const void *from, size_t bytes);
ged_status_t ged_accelerator_queue_flag(ged_context_t *common, uint8_t *byte);
ged_status_t ged_accelerator_synchronize(ged_context_t *common);

/* fault.c: waits for a stream, unless another rank fails meanwhile. */
GED_MUST_USE ged_status_t ged_accelerator_await(ged_accelerator_context_t *context, size_t stream);

/* Takes ownership of a failure, stops the streams and the other ranks, and returns the true cause.
 * `waited` says that the failure came from waiting for a stream, and so does not name the node at
 * fault. Only the first call does anything. */
GED_MUST_USE ged_status_t ged_accelerator_diagnose(ged_accelerator_context_t *context,
                                                   ged_status_t status, bool waited);

/* Passes GED_OK through. Diagnoses any other status, and closes the stream set for a fresh
 * start. */
GED_MUST_USE ged_status_t ged_accelerator_recover(ged_accelerator_context_t *context,
                                                  ged_status_t status);

/* device_group.c: as in ged_backend_t. */
ged_device_group_t *ged_accelerator_create_device_group(ged_device_t *device, uint32_t stages,
                                                        uint32_t replicas);
void ged_accelerator_destroy_device_group(ged_device_group_t *device_group);
ged_status_t ged_accelerator_run_collective(const ged_party_t *parties, uint32_t count,
                                            int threads);

/* The stream set of a context that has joined a communicator. */
ged_stream_set_t *ged_device_group_stream_set(const ged_accelerator_context_t *context);

/* What a collective needs besides the collective library. Operators that it does not need are NULL.
 */
typedef struct {
  /* Where the driver cannot sum f64, the ranks gather their terms, and each then adds them in the
   * ranks' order. `adder` adds two vectors of the result's size. */
  ged_device_operator_t *adder;
  /* The library may round each partial sum of 16-bit floats, so it is given f32. These cast a
   * rank's terms and its sums. */
  ged_device_operator_t *widener, *narrower;
  /* The library gathers the ranks' tensors one after another. Where a rank's rows do not lie
   * together in the result, this copies them from there to their places. */
  ged_device_operator_t *interleaver;
} ged_collective_operators_t;

/* One rank's call of a collective, with the scratch memory and the stream to queue it on. */
typedef struct {
  ged_party_t party;
  const ged_collective_operators_t *operators;
  char *scratch;
  ged_stream_handle_t stream;
} ged_exchange_t;

/* Waits for the other ranks to come to the collective, and queues this one's share. If the context
 * has a proposal, it gets the verdict on that and acts on it instead. */
GED_MUST_USE ged_status_t ged_device_group_meet(ged_accelerator_context_t *context,
                                                const ged_exchange_t *exchange);

/* The rank's side of a collective within its stage, for which it has its turn already. Returns
 * false unless the group has a comm, or needs none. */
bool ged_device_group_find_comm(ged_accelerator_context_t *context,
                                const ged_collective_t *collective, ged_comm_call_t *out);

/* Has the ranks of that collective's group make a new comm when they next meet. */
void ged_device_group_give_up(ged_accelerator_context_t *context,
                              const ged_collective_t *collective);

/* How many ranks each stage of the context's communicator has. */
uint32_t ged_device_group_replicas(const ged_accelerator_context_t *context);

/* Waits for the streams, and then until the rank is released from its wait for the ranks' vote on
 * committing a step (runtime/exec/transaction.h). */
GED_MUST_USE ged_status_t ged_device_group_await_vote(ged_accelerator_context_t *context);

/* collectives.c: whether a collective is an AllGather of equal shares, from several ranks. */
bool ged_gathers_evenly(const ged_collective_t *collective);

/* The scratch that a collective needs, and the queueing of one rank's share. */
size_t ged_collective_scratch_bytes(const ged_collective_t *collective,
                                    const ged_collective_operators_t *operators,
                                    uint32_t max_ranks);
GED_MUST_USE ged_status_t ged_collective_queue(const ged_driver_t *driver,
                                               const ged_exchange_t *exchange,
                                               const ged_comm_call_t *comm_call);
