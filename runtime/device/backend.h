/* The device interface: all that the executor (runtime/exec/) asks of a back end.
 *
 * A back end prepares each kernel task of a program once, at load, and then takes submissions:
 * ranges of a program's tasks, to be put on the streams of a context. It pulls them from the
 * executor, by calling a ged_issue_fn, and so chooses the thread and the moment. The host asks from
 * the thread that has just finished the last kernel, which saves two thread switches a step. An
 * accelerator asks again at once, and so queues steps ahead of the device. The executor is written
 * to one contract that allows both, and never follows a device address. Every back end fills in
 * every member of ged_backend_t. An accelerator needs only a driver table
 * (runtime/accelerator/driver.h).
 *
 * A *program* is one of a plan's straight lists of tasks, and a *step* is one run of the plan.
 * device.h describes devices and contexts, and memory.h their memory. */
#pragma once
#include "runtime/collective/collective.h"
#include "runtime/collective/communicator.h"
#include "runtime/device/memory.h"

/* A back end's own structs start with these three. */

struct ged_device {
  const struct ged_backend *backend;
  ged_device_t *host; /* Runs the kernels that a plan leaves to the CPU. It may be this device. */
  const ged_target_t *target;
  ged_memory_t *memory;
  ged_memory_t *staging;  /* Host memory that its streams can copy from and to. */
  ged_budget_t *budget;   /* Counts and limits host memory. May be NULL. */
  const ged_link_t *link; /* To the ranks in other processes, or NULL. */
  uint32_t max_ranks;
  char description[160];
};

struct ged_context {
  ged_device_t *device;
  ged_context_t *sibling;           /* See ged_context_on. */
  ged_communicator_t *communicator; /* In which its collectives meet, or NULL. */
  uint32_t rank;
};

/* The prepared kernels of one program, which last until the set is destroyed. */
typedef struct {
  ged_device_t *device;
} ged_kernel_set_t;

/* Whether the device has a memory of its own, and kernels that cannot be stopped once queued. */
static inline bool ged_is_accelerator(const ged_device_t *device) { return device->host != device; }

/* A model's packed weights: copies of constants in the layouts that kernels want. Each is made once
 * for all the kernel sets that share this, and the ged_packed_t must outlive those. The sets may be
 * prepared on different threads. */
typedef struct ged_packed ged_packed_t;

/* A kernel task, ready to launch. The back end's `prepare` sets `handle`, `scratch_bytes` and
 * `absorbed`. */
typedef struct {
  ged_kernel_t decoded;
  /* The operands' addresses, then the workspace's. During `prepare`, only constant inputs have
   * one. */
  void **addresses;

  const void *handle;   /* The back end's own prepared kernel. */
  size_t scratch_bytes; /* What the kernel needs besides the plan's workspace. */
  /* A bit for each constant input that the kernel has copied, and will not read. */
  uint32_t absorbed;
} ged_launch_t;

/* The tasks of a program that one submission holds. All before `first` have been submitted. */
typedef struct {
  size_t first, end;
  const ged_cancel_t *cancel; /* May be NULL. */
  bool checked;               /* The indices that the tasks read are known to be in range. */
  bool yields; /* Other contexts may run before the next range, even if this one is empty. */
  /* The range is empty, and waits for the ranks' vote on committing the step: it lasts until
   * ged_communicator_released is true of the context's rank. */
  bool awaits_vote;
} ged_task_range_t;

/* A program of known shapes, as a back end sees it. */
typedef struct {
  const Ged__V1__Program *listed; /* As the plan has it. */
  /* `listed`, or its specialisation if only a run knows its shapes. */
  const Ged__V1__Program *message;
  ged_kernel_set_t *kernels;
  ged_launch_t *launches; /* By task. */
  /* Where each buffer starts, and after those each stream's scratch. Set for each submission. */
  char **bases;
  ged_task_range_t range; /* Set for each submission. */
} ged_device_program_t;

static inline void *ged_operand_address(const ged_device_program_t *work,
                                        const Ged__V1__Operand *operand) {
  char *base = work->bases[operand->buffer];
  if (!operand->offset) return base; /* An empty tensor of the caller's may be at NULL. */
  return base + operand->offset * ged_dtype_size((ged_dtype_t)operand->dtype);
}

static inline char *ged_stream_scratch(const ged_device_program_t *work, uint32_t stream) {
  return work->bases[work->message->n_buffers + stream];
}

/* Sets the addresses of a kernel task. */
const ged_launch_t *ged_bind_launch(const ged_device_program_t *work, size_t task);

/* Makes a context's next submission, or sets *out_done. The back end calls it again and again, one
 * call at a time, until it is done or fails. Submissions run in order, but an earlier one may still
 * be running, so the function calls `synchronize` before it touches what they use. Each call makes
 * at most one `submit`, as its last act. Unless it `may_block`, the thread also serves other
 * contexts, and must not be kept long. */
typedef ged_status_t (*ged_issue_fn)(void *data, bool may_block, bool *out_done);

/* What a back end keeps for a communicator. */
typedef struct ged_device_group ged_device_group_t;

typedef struct ged_backend {
  void (*close)(ged_device_t *device);
  ged_status_t (*device_of_rank)(ged_device_t *device, uint32_t rank, ged_device_t **out);
  ged_context_t *(*create_context)(ged_device_t *device);
  void (*destroy_context)(ged_context_t *context);

  /* Preparing. packed_bytes and packed_count are called only while no kernel is being prepared. */
  ged_packed_t *(*create_packed)(ged_device_t *device);
  void (*destroy_packed)(ged_packed_t *packed);
  size_t (*packed_bytes)(const ged_packed_t *packed);
  size_t (*packed_count)(const ged_packed_t *packed);

  /* `stream_count` is how many of its kernels may run at once. `narrow` keeps each to one core. */
  ged_kernel_set_t *(*create_kernels)(ged_device_t *device, ged_packed_t *packed,
                                      uint32_t stream_count, bool narrow);
  void (*destroy_kernels)(ged_kernel_set_t *set);
  size_t (*footprint)(const ged_kernel_set_t *set); /* What the set has charged to the budget. */
  /* Fills in a task's launch. `work` must outlive the set. */
  ged_status_t (*prepare)(ged_kernel_set_t *set, const ged_device_program_t *work, size_t task,
                          const ged_cancel_t *cancel);

  /* Running. Has a context call `issue` until that is done. After a failure or a cancellation
   * `issue` is not called again, and what was submitted may be skipped. If the context has a
   * communicator this returns without waiting, so that one thread can start all its ranks. */
  void (*start)(ged_context_t *context, ged_issue_fn issue, void *data);

  /* Waits for one of the started contexts to end, and gives its index and its first failure.
   * Nothing of that context runs afterwards. The index is `count` if no context is started, or if
   * every started one waits in a collective or for a vote that none of them will complete. They
   * then touch nothing until another is started or the communicator is aborted. */
  ged_status_t (*wait)(ged_context_t *const *contexts, size_t count, size_t *out_index);

  /* These two are for `issue` to call. `submit` submits work->range, except for a jump to another
   * program, which the executor follows. Unless `spans` is NULL, each kernel and profiling trace
   * writes its times to the next span. `synchronize` returns once all earlier submissions have
   * finished, with their first failure. */
  ged_status_t (*submit)(ged_context_t *context, const ged_device_program_t *work,
                         ged_span_t *spans);
  ged_status_t (*synchronize)(ged_context_t *context);

  /* Collectives, for a communicator to call. A group may be NULL, if nothing needs keeping. */
  ged_device_group_t *(*create_device_group)(ged_device_t *device, uint32_t stages,
                                             uint32_t replicas);
  void (*destroy_device_group)(ged_device_group_t *device_group);

  /* Runs or queues a collective for all its parties in this process, which are waiting in it: the
   * ranks of a group in order, or a sender and then its receiver. It may use that many host
   * threads. */
  ged_status_t (*run_collective)(const ged_party_t *parties, uint32_t count, int threads);
  void (*wake)(ged_device_t *device); /* Ranks that wait in collectives may have been released. */
} ged_backend_t;

/* Starts a context that has no communicator, and waits for it to end. */
GED_MUST_USE ged_status_t ged_context_run(ged_context_t *context, ged_issue_fn issue, void *data);

/* Runs one kernel of the context's device, at the addresses that its launch has, and waits. */
GED_MUST_USE ged_status_t ged_context_run_kernel(ged_context_t *context, ged_kernel_set_t *set,
                                                 ged_launch_t *launch, char *scratch,
                                                 const ged_cancel_t *cancel);
