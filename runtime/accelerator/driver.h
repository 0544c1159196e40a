/* The driver table: all that one vendor's accelerator has to supply in order to be a back end.
 *
 * The rest of runtime/accelerator/ turns such a table into the device interface
 * (runtime/device/backend.h). It puts tasks on streams, captures and replays programs, pins staging
 * memory, orders collectives, times kernels and recovers from faults, in the same way for every
 * vendor. So each member here is about one call of the vendor's library, and keeps no policy.
 * runtime/ascend/driver.c fills the table in from CANN.
 *
 * A driver embeds ged_driver_t at the start of its own struct. Its functions may be called from any
 * thread, and work on that thread's current context. One that fails names the vendor's call, and
 * leaves nothing to destroy. A lack of memory, streams or events is GED_RESOURCE_EXHAUSTED. Only
 * the members that say so may be NULL. */
#pragma once
#include "core/ir/kernel.h"
#include "runtime/device/memory.h"

typedef struct ged_driver ged_driver_t;

/* The vendor's own objects. A comm is a communicator of its collective library, such as HCCL. */
typedef void *ged_context_handle_t, *ged_stream_handle_t, *ged_event_handle_t,
    *ged_capture_handle_t, *ged_comm_handle_t;

/* The opaque bytes by which the ranks of a new comm find one another. */
typedef struct {
  char bytes[4352];
} ged_comm_id_t;

/* A kernel that has been prepared for the vendor's operator library. */
typedef struct {
  void *handle;
  size_t scratch_bytes; /* The device memory that a launch needs, padding included. */
  size_t host_bytes;    /* An estimate of what the library keeps on the host for it. */
  bool takes_indices;   /* The kernel reads indices, so check_indices must follow its launches. */
} ged_device_operator_t;

/* A sum over the ranks of a comm. Each rank gets `count` elements. */
typedef struct {
  void *terms, *sums;
  uint64_t count;
  ged_dtype_t dtype; /* An integer type, f32, or f64 if the driver has `sums_f64`. */
} ged_comm_sum_t;

struct ged_driver {
  const char *backend_name; /* As --backend takes it: "ascend". */
  const char *library_name; /* For messages: "CANN". */
  const char *library_path;
  bool sums_f64; /* Otherwise the ranks gather their f64 terms, and each adds them itself. */

  void (*destroy)(ged_driver_t *driver); /* Shuts the library down, and frees the driver. */

  /* Devices, numbered from 0. `identify` names the chip of the one that was just opened, and gives
   * the target to compile for. */
  ged_status_t (*count_devices)(const ged_driver_t *driver, uint32_t *out);
  ged_status_t (*open_device)(const ged_driver_t *driver, int32_t id);
  ged_status_t (*close_device)(const ged_driver_t *driver, int32_t id);
  ged_status_t (*identify)(const ged_driver_t *driver, const char **out_chip,
                           const ged_target_t **out_target);

  /* Contexts. A new one is current, and its operators give the same bits in every run. Memory that
   * one context has allocated serves all others of its device. */
  ged_status_t (*create_context)(const ged_driver_t *driver, int32_t id, ged_context_handle_t *out);
  ged_status_t (*destroy_context)(const ged_driver_t *driver, ged_context_handle_t context);
  ged_status_t (*make_current)(const ged_driver_t *driver, ged_context_handle_t context);

  /* Memory: the device's, and pinned host memory. `copy` and `zero` have finished on return. */
  ged_status_t (*allocate)(const ged_driver_t *driver, size_t bytes, void **out);
  ged_status_t (*release)(const ged_driver_t *driver, void *memory);
  ged_status_t (*allocate_pinned)(const ged_driver_t *driver, size_t bytes, void **out);
  ged_status_t (*release_pinned)(const ged_driver_t *driver, void *memory);
  ged_status_t (*measure_memory)(const ged_driver_t *driver, size_t *out_free_bytes,
                                 size_t *out_total_bytes);
  ged_status_t (*zero)(const ged_driver_t *driver, void *memory, size_t bytes);
  ged_status_t (*copy)(const ged_driver_t *driver, ged_direction_t direction, void *to,
                       const void *from, size_t bytes);

  /* These two do not wait. The host's side of the copy is pinned; the fill is on the device. */
  ged_status_t (*queue_copy)(const ged_driver_t *driver, ged_direction_t direction, void *to,
                             const void *from, size_t bytes, ged_stream_handle_t stream);
  ged_status_t (*queue_fill)(const ged_driver_t *driver, void *memory, uint8_t value, size_t bytes,
                             ged_stream_handle_t stream);

  /* Streams. After a task has failed, no later one may run, or it could write what the failed one
   * left into the variables. Destroying a stream waits for it. */
  ged_status_t (*create_stream)(const ged_driver_t *driver, ged_stream_handle_t *out);
  ged_status_t (*destroy_stream)(const ged_driver_t *driver, ged_stream_handle_t stream);
  ged_status_t (*query_stream)(const ged_driver_t *driver, ged_stream_handle_t stream,
                               bool *out_idle);

  /* Waits for a stream, and gives the failure of any of its tasks. A limit, other than -1, is given
   * only for a stream that has been seen idle or failed. Reaching it is no failure. */
  ged_status_t (*synchronize_stream)(const ged_driver_t *driver, ged_stream_handle_t stream,
                                     int32_t limit_ms, bool *out_finished);

  /* Ends the tasks of a stream that waits for a rank which has failed. May be NULL. */
  ged_status_t (*abort_stream)(const ged_driver_t *driver, ged_stream_handle_t stream);

  /* Events. A wait is for the record that was queued last before it. */
  ged_status_t (*create_event)(const ged_driver_t *driver, bool timed, ged_event_handle_t *out);
  ged_status_t (*destroy_event)(const ged_driver_t *driver, ged_event_handle_t event);
  ged_status_t (*record_event)(const ged_driver_t *driver, ged_event_handle_t event,
                               ged_stream_handle_t stream);
  ged_status_t (*wait_event)(const ged_driver_t *driver, ged_stream_handle_t stream,
                             ged_event_handle_t event);
  ged_status_t (*elapsed_ms)(const ged_driver_t *driver, ged_event_handle_t start,
                             ged_event_handle_t end, float *out); /* Both of one stream. */

  /* Capture of what this thread queues on a stream, and on those that wait for it. Where the
   * library has none, begin_capture is NULL. *out_refused says that a failure concerns only the
   * capture, so that the kernels can still be launched one by one. If end_capture sets *out, that
   * is to be destroyed, failure or not. */
  ged_status_t (*begin_capture)(const ged_driver_t *driver, ged_stream_handle_t stream,
                                bool *out_refused);
  ged_status_t (*end_capture)(const ged_driver_t *driver, ged_stream_handle_t stream,
                              ged_capture_handle_t *out, bool *out_refused);
  ged_status_t (*replay_capture)(const ged_driver_t *driver, ged_capture_handle_t capture,
                                 ged_stream_handle_t stream);
  ged_status_t (*destroy_capture)(const ged_driver_t *driver, ged_capture_handle_t capture);

  /* Operators. A kernel that the driver has none for runs on the host. An operator may overwrite
   * the padding behind a buffer, so `output_extents` has, for each output, the bytes from its first
   * element to that padding. It is NULL if each output ends its buffer. `workspace_bytes` is
   * the size of the workspace that the plan gives the kernel, whose address follows the operands'.
   */
  bool (*has_operator)(const ged_driver_t *driver, const ged_kernel_t *kernel);
  ged_status_t (*prepare_operator)(const ged_driver_t *driver, const ged_kernel_t *kernel,
                                   const size_t *output_extents, size_t workspace_bytes,
                                   ged_device_operator_t *out);
  void (*destroy_operator)(const ged_device_operator_t *op);

  /* Queues an operator on the operands at `addresses`. It never waits, so it can be captured. */
  ged_status_t (*launch_operator)(const ged_device_operator_t *op, void *const *addresses,
                                  void *scratch, ged_stream_handle_t stream);

  /* Once its launches have finished: GED_OUT_OF_RANGE if any since the last check has met an index
   * out of range. Such a launch must stay within its operands. */
  ged_status_t (*check_indices)(const ged_device_operator_t *op);

  /* Collectives. One rank makes an id, and then all call create_comm at once, each on its own
   * thread. Sums are taken in the same order in every run. */
  ged_status_t (*create_comm_id)(const ged_driver_t *driver, ged_comm_id_t *out);
  ged_status_t (*create_comm)(const ged_driver_t *driver, const ged_comm_id_t *id, uint32_t size,
                              uint32_t index, ged_comm_handle_t *out);
  ged_status_t (*destroy_comm)(const ged_driver_t *driver, ged_comm_handle_t comm);
  ged_status_t (*all_reduce)(const ged_driver_t *driver, const ged_comm_sum_t *sum,
                             ged_comm_handle_t comm, ged_stream_handle_t stream);
  ged_status_t (*reduce_scatter)(const ged_driver_t *driver, const ged_comm_sum_t *sum,
                                 ged_comm_handle_t comm, ged_stream_handle_t stream);
  ged_status_t (*all_gather)(const ged_driver_t *driver, void *part, void *whole, size_t part_bytes,
                             ged_comm_handle_t comm, ged_stream_handle_t stream);
  /* `given` has a part for each rank, and `taken`, which is other memory, gets one from each. */
  ged_status_t (*all_to_all)(const ged_driver_t *driver, void *given, void *taken,
                             size_t part_bytes, ged_comm_handle_t comm, ged_stream_handle_t stream);
  ged_status_t (*send)(const ged_driver_t *driver, void *data, size_t bytes, uint32_t to,
                       ged_comm_handle_t comm, ged_stream_handle_t stream);
  ged_status_t (*receive)(const ged_driver_t *driver, void *data, size_t bytes, uint32_t from,
                          ged_comm_handle_t comm, ged_stream_handle_t stream);
};

/* Calls a member that takes the driver first. */
#define GED_DRIVER(driver, member, ...) (driver)->member(driver, __VA_ARGS__)

/* Opens the driver's accelerators that the options list, and gives the first. `host` runs the
 * kernels that they cannot. It takes over `driver` and `host`, also when it fails. */
GED_MUST_USE ged_status_t ged_accelerator_open(ged_driver_t *driver, ged_device_t *host,
                                               const ged_device_options_t *options,
                                               ged_device_t **out);
