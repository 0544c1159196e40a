/* The CPU back end: the host's cores as a ged_device_t (runtime/device/backend.h).
 *
 * ged_host_open takes the device options, picks the widest instruction set that the CPU has, and
 * starts the threads that run kernels. All contexts share those threads, so sessions divide the
 * cores fairly and never oversubscribe them. An accelerator opens one too, for the kernels that it
 * leaves to the CPU. The rest of this header is for runtime/host/: the device's state, and the
 * functions that fill its ged_backend_t. */
#pragma once
#include "runtime/device/backend.h"
#include "runtime/host/evaluate.h"
#include "runtime/host/simd/simd.h"

struct ged_device_kernel;

typedef struct {
  ged_device_t common;
  ged_memory_t memory;
  int threads;
  uint64_t stress_seed; /* See ged_device_options_t. */
  const ged_simd_t *simd;
  struct ged_onednn_cache *onednn;
  /* The most work for each thread in one call of oneDNN, which cannot be interrupted. Tests lower
   * it. */
  double max_call_flops;
  struct ged_stream_threads *stream_threads;
} ged_host_t;

GED_MUST_USE ged_status_t ged_host_open(const ged_device_options_t *options, ged_device_t **out);

/* stream_threads.c: the threads that run every context's streams. */
GED_MUST_USE ged_status_t ged_stream_threads_start(int count, struct ged_stream_threads **out);
void ged_stream_threads_stop(struct ged_stream_threads *stream_threads); /* Accepts NULL. */

/* These and the next few are as in ged_backend_t. */
ged_context_t *ged_host_create_context(ged_device_t *device);
void ged_host_destroy_context(ged_context_t *common);
void ged_host_start(ged_context_t *common, ged_issue_fn issue, void *data);
ged_status_t ged_host_wait(ged_context_t *const *contexts, size_t count, size_t *out_index);
ged_status_t ged_host_submit(ged_context_t *common, const ged_device_program_t *work,
                             ged_span_t *spans);
void ged_host_wake(ged_device_t *device);

/* kernels/onednn/packed.c: as in ged_backend_t. */
ged_packed_t *ged_packed_create(ged_device_t *device);
void ged_packed_destroy(ged_packed_t *packed);
size_t ged_packed_bytes(const ged_packed_t *packed);
size_t ged_packed_count(const ged_packed_t *packed);

/* kernels/kernel.c: as in ged_backend_t. */
ged_kernel_set_t *ged_host_create_kernels(ged_device_t *device, ged_packed_t *packed,
                                          uint32_t stream_count, bool narrow);
void ged_host_destroy_kernels(ged_kernel_set_t *common);
size_t ged_host_footprint(const ged_kernel_set_t *common);
ged_status_t ged_host_prepare(ged_kernel_set_t *common, const ged_device_program_t *work,
                              size_t task);

/* The collective that the kernel is, or NULL. Such a kernel goes to ged_kernel_run only if there is
 * no communicator, and so no other rank. */
const ged_collective_t *ged_kernel_collective(const struct ged_device_kernel *kernel);

/* Runs a prepared kernel on the calling thread and its helper threads (parallel.h). The thread's
 * ged_preemption (preempt.h) can cancel or suspend it. */
GED_MUST_USE ged_status_t ged_kernel_run(const struct ged_device_kernel *kernel,
                                         void *const *addresses, void *scratch);

/* How many cores the kernel may keep busy. */
int ged_kernel_width(const struct ged_device_kernel *kernel);
