/* The device interface: all that the executor asks of a back end, and what a back end fills in. The
 * executor never follows a device address itself. Opening devices and contexts is in runtime.h. */
#pragma once
#include "runtime/collective/collective.h"
#include "runtime/collective/communicator.h"
#include "runtime/device/memory.h"

/* A back end's own structs start with these three. */

struct ged_device {
  const struct ged_backend *backend;
  ged_device_t *host; /* The one that runs the host engine. It may be this. */
  const ged_target_t *target;
  ged_memory_t *memory;
  ged_memory_t *staging; /* Host memory that its streams can copy from and to. */
  ged_budget_t *budget;
  const ged_link_t *link;
  uint32_t max_ranks;
  char description[160];
};

struct ged_context {
  ged_device_t *device;
  ged_context_t *sibling;           /* See ged_context_on. */
  ged_communicator_t *communicator; /* Among whom its collectives are, or NULL. */
  uint32_t rank;
};

/* The prepared kernels of one program, which last until the set is destroyed. */
typedef struct {
  ged_device_t *device;
} ged_kernel_set_t;

/* An accelerator has a memory of its own, and queues: see ged_issue_fn. */
static inline bool ged_is_accelerator(const ged_device_t *device) { return device->host != device; }

/* Constants in forms of the host's own. Each is made once for all the kernel sets that share this,
 * which it must outlive. They may be prepared on different threads. */
typedef struct ged_packed ged_packed_t;

ged_packed_t *ged_packed_create(ged_device_t *device);
void ged_packed_destroy(ged_packed_t *packed);

/* Its memory and the number of its forms, while nothing is being prepared. */
size_t ged_packed_bytes(const ged_packed_t *packed);
size_t ged_packed_count(const ged_packed_t *packed);

/* A kernel task. Preparing it sets the members below the gap. */
typedef struct {
  ged_kernel_t decoded;
  /* The operands', then the workspace's. While it is prepared, only constant inputs have one. */
  void **addresses;

  const void *handle;
  size_t scratch_bytes; /* What it needs besides the plan's workspace. */
  uint32_t absorbed;    /* A bit for each constant input that it copied, and will not read. */
} ged_launch_t;

/* The tasks of a program that one submission holds. All before `first` have been submitted. */
typedef struct {
  size_t first, end;
  const ged_cancel_t *cancel; /* Takes the place of the run's from here on. May be NULL. */
  bool checked;               /* Their indices are known to be in range. */
} ged_task_range_t;

/* A program of known shapes, as a back end sees it. */
typedef struct {
  const Ged__V1__Program *listed;  /* As the plan has it. */
  const Ged__V1__Program *message; /* The same, or resolved. */
  ged_kernel_set_t *kernels;
  ged_launch_t *launches; /* By task. */
  /* Where each buffer starts, and after those each stream's scratch. Set for each submission. */
  char **bases;
  ged_task_range_t range; /* Likewise. */
} ged_device_program_t;

static inline void *ged_operand_address(const ged_device_program_t *work,
                                        const Ged__V1__Operand *operand) {
  char *base = work->bases[operand->buffer];
  size_t offset = operand->offset * ged_dtype_size((ged_dtype_t)operand->dtype);
  return offset ? base + offset : base; /* An empty tensor of the caller's may be at NULL. */
}

static inline char *ged_stream_scratch(const ged_device_program_t *work, uint32_t stream) {
  return work->bases[work->message->n_buffers + stream];
}

/* Sets the addresses of a kernel task. */
const ged_launch_t *ged_bind_launch(const ged_device_program_t *work, size_t task);

/* Submits work, until it sets *out_done or fails. The host calls it again, on one of its threads,
 * whenever all that it has submitted has finished, and there it must not block. An accelerator
 * calls it again at once, and runs each submission after the one before. */
typedef ged_status_t (*ged_issue_fn)(void *data, bool *out_done);

/* What a communicator holds for its back end. */
typedef struct ged_device_group ged_device_group_t;

typedef struct ged_backend {
  void (*close)(ged_device_t *device);
  /* May be NULL, if this one has them all. */
  ged_status_t (*device_of_rank)(ged_device_t *device, uint32_t rank, ged_device_t **out);
  ged_context_t *(*create_context)(ged_device_t *device);
  void (*destroy_context)(ged_context_t *context);

  /* `stream_count` is how many of its kernels may run at once. `narrow` keeps each to one core. */
  ged_kernel_set_t *(*create_kernels)(ged_device_t *device, ged_packed_t *packed,
                                      uint32_t stream_count, bool narrow);
  void (*destroy_kernels)(ged_kernel_set_t *set);
  size_t (*footprint)(const ged_kernel_set_t *set); /* What it has charged to the budget. */
  /* The work must outlive the set. */
  ged_status_t (*prepare)(ged_kernel_set_t *set, const ged_device_program_t *work, size_t task);

  /* May be NULL. Makes room for the most streams, events and tasks of a submission, before a run.
   */
  void (*reserve)(ged_context_t *context, uint32_t stream_count, uint32_t event_count,
                  size_t task_count);

  /* Runs until `issue` is done, and returns the first failure. After a failure or a cancellation
   * `issue` is not called again, and what was submitted may be skipped. Nothing runs afterwards. */
  ged_status_t (*run)(ged_context_t *context, ged_issue_fn issue, void *data,
                      const ged_cancel_t *cancel);

  /* The same, for the contexts of a communicator's ranks, of which one thread starts many. */
  void (*start)(ged_context_t *context, ged_issue_fn issue, void *data, const ged_cancel_t *cancel);

  /* Waits for one of those that have been started to end, and gives its index and its failure. The
   * index is `count` if there is none, or all wait in collectives that none of them will complete.
   * They then touch nothing until another is started or the communicator is broken. */
  ged_status_t (*wait)(ged_context_t *const *contexts, size_t count, size_t *out_index);

  /* For `issue` to call. Submits the range, but no control task. Unless `spans` is NULL, each
   * kernel and trace fills the times of the next of them. */
  ged_status_t (*submit)(ged_context_t *context, const ged_device_program_t *work,
                         ged_span_t *spans);

  /* Only the host has this: a submission that does nothing, but lets other contexts have a turn. */
  void (*yield)(ged_context_t *context);

  /* Only an accelerator has these, also for `issue`. It copies between its memory and its staging,
   * sets a byte of its staging to 1, and waits for all that has been submitted. After a failure, a
   * byte is 1 only if all that came before it can be believed. */
  ged_status_t (*copy)(ged_context_t *context, ged_direction_t direction, void *to,
                       const void *from, size_t bytes);
  ged_status_t (*flag)(ged_context_t *context, uint8_t *byte);
  ged_status_t (*finish)(ged_context_t *context);

  /* For a communicator: carries out a collective for the replicas of a stage, or for a sender and
   * then its receiver, all of whom wait. The host may use that many threads. */
  ged_status_t (*carry)(const ged_party_t *parties, uint32_t count, int threads);
  void (*wake)(ged_device_t *device); /* Ranks that wait may have been released. */
  ged_device_group_t *(*create_device_group)(ged_device_t *device, uint32_t stages,
                                             uint32_t replicas);
  void (*destroy_device_group)(
      ged_device_group_t *device_group); /* The host has neither of these two. */
} ged_backend_t;

GED_MUST_USE ged_status_t ged_host_open(const ged_device_options_t *options, ged_device_t **out);
GED_MUST_USE ged_status_t ged_ascend_open(const ged_device_options_t *options, ged_device_t **out);
