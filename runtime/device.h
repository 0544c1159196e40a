/* The device interface: all that the executor asks of a back end. The executor never reads or
 * writes device memory itself. Opening devices and contexts is in runtime.h. */
#pragma once
#include "runtime/communicator.h"

ged_device_t *ged_context_device(const ged_context_t *context);
ged_budget_t *ged_device_budget(const ged_device_t *device);
const ged_link_t *ged_device_link(const ged_device_t *device);

/* Copies the first bytes of one region into another. */
GED_MUST_USE ged_status_t ged_region_copy(ged_region_t *to, size_t offset, const ged_region_t *from,
                                          size_t bytes);

/* Hints: that all of a region is about to be written, and that some bytes will never be read again.
 */
void ged_region_commit(const ged_device_t *device, ged_region_t *region);
void ged_region_discard(ged_region_t *region, size_t offset, size_t bytes);

/* Constants in forms of the device's own. Each is made once for all the kernel sets that share
 * this, which it must outlive. They may be prepared on different threads. */
typedef struct ged_packed ged_packed_t;

ged_packed_t *ged_packed_create(ged_device_t *device);
void ged_packed_destroy(ged_packed_t *packed);

/* The prepared kernels of one program, which last until the set is destroyed. */
typedef struct ged_kernel_set ged_kernel_set_t;

typedef struct {
  const struct ged_device_kernel *handle;
  size_t scratch_bytes; /* What it needs besides the plan's workspace. */
  uint32_t absorbed;    /* A bit for each constant input that it copied, and will not read. */
} ged_prepared_t;

/* `stream_count` is how many of its kernels may run at once. `narrow` keeps each to one core. */
ged_kernel_set_t *ged_kernel_set_create(ged_device_t *device, ged_packed_t *packed,
                                        uint32_t stream_count, bool narrow);
void ged_kernel_set_destroy(ged_kernel_set_t *set); /* Accepts NULL. */

/* The host memory that it has charged to the device's budget. */
size_t ged_kernel_set_footprint(const ged_kernel_set_t *set);

/* `constants` has, per input, its address if it will never change and otherwise NULL. `kernel`, and
 * `node` for error messages, must outlive the set. */
GED_MUST_USE ged_status_t ged_kernel_prepare(ged_kernel_set_t *set, const ged_kernel_t *kernel,
                                             const void *const *constants, const char *node,
                                             ged_prepared_t *out);

/* Streams and events are the context's, named by number. This makes room for them, and for the most
 * tasks that will be submitted at once, so that running allocates nothing. */
void ged_context_reserve(ged_context_t *context, uint32_t stream_count, uint32_t event_count,
                         size_t task_count);

/* Submits work. It is called again, on one of the device's threads, whenever all that it has
 * submitted has finished, until it sets *out_done or fails. It must not block. */
typedef ged_status_t (*ged_issue_fn)(void *data, bool *out_done);

/* Runs until `issue` is done, and returns the first failure. After a failure or a cancellation,
 * what was submitted is skipped and `issue` is not called again. */
GED_MUST_USE ged_status_t ged_context_run(ged_context_t *context, ged_issue_fn issue, void *data,
                                          const ged_cancel_t *cancel);

/* Says among whom the context's collectives are, until the next call. NULL is for no one. */
void ged_context_join(ged_context_t *context, ged_communicator_t *communicator, uint32_t rank);

/* The same as a run, for the contexts of a communicator's ranks, of which one thread starts many.
 */
void ged_context_start(ged_context_t *context, ged_issue_fn issue, void *data,
                       const ged_cancel_t *cancel);

/* Waits for one of those that have been started to end, and gives its index and its failure. The
 * index is `count` if there is none, or all wait in collectives that none of them will complete.
 * They then touch nothing until another is started or the communicator is broken. */
GED_MUST_USE ged_status_t ged_contexts_wait(ged_context_t *const *contexts, size_t count,
                                            size_t *out_index);

/* For `issue` to call. `addresses` has the operands', then the workspace's; it and `span`, which
 * may be NULL, are used until the task has run. A wait binds to the event's latest record. */
void ged_stream_launch(ged_context_t *context, uint32_t stream, const ged_prepared_t *kernel,
                       void *const *addresses, void *scratch, ged_span_t *span);
void ged_stream_stamp(ged_context_t *context, uint32_t stream, ged_span_t *span);
void ged_stream_record(ged_context_t *context, uint32_t stream, uint32_t event);
void ged_stream_wait(ged_context_t *context, uint32_t stream, uint32_t event);
