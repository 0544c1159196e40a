/* The host as a device. */
#include "runtime/host/device.h"

#include <stdlib.h>

#include "core/base/alloc.h"
#include "core/os/machine.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/host/collective.h"
#include "runtime/host/kernels/onednn/onednn.h"
#include "runtime/host/memory.h"
#include "runtime/host/preempt.h"
#include "runtime/host/remote_collectives.h"

enum { MAX_THREADS = 1024 };

static void close_host(ged_device_t *device) {
  ged_host_t *host = (ged_host_t *)device;
  ged_stream_threads_stop(host->stream_threads);
  ged_onednn_close(host->onednn);
  free(host);
}

static ged_status_t device_of_rank(ged_device_t *device, uint32_t rank, ged_device_t **out) {
  (void)rank;
  *out = device;
  return GED_OK;
}

/* A kernel may pack large weights now, and can be cancelled between their tiles. */
static ged_status_t prepare(ged_kernel_set_t *set, const ged_device_program_t *work, size_t task,
                            const ged_cancel_t *cancel) {
  ged_preemption_t preemption = {cancel}, *outer = ged_preemption;
  ged_preemption = &preemption;
  ged_status_t status = ged_host_prepare(set, work, task);
  ged_preemption = outer;
  return status;
}

/* The host asks for a submission only once those before it have finished. */
static ged_status_t synchronize(ged_context_t *context) {
  (void)context;
  return GED_OK;
}

/* Only ranks in other processes need anything kept: the buffers of their messages. */
static ged_device_group_t *create_device_group(ged_device_t *device, uint32_t stages,
                                               uint32_t replicas) {
  (void)stages;
  if (!device->link) return NULL;
  return (ged_device_group_t *)ged_remote_collectives_create(device->link, replicas,
                                                             device->budget);
}

static void destroy_device_group(ged_device_group_t *device_group) {
  ged_remote_collectives_destroy((ged_remote_collectives_t *)device_group);
}

static ged_status_t run_collective(const ged_party_t *parties, uint32_t count, int threads) {
  const ged_context_t *context = parties->context;
  if (!context->device->link) return ged_collective_run_locally(parties, count, threads);
  return ged_remote_collectives_run(
      (ged_remote_collectives_t *)ged_communicator_device_group(context->communicator), parties);
}

static const ged_backend_t backend = {
    .close = close_host,
    .device_of_rank = device_of_rank,
    .create_context = ged_host_create_context,
    .destroy_context = ged_host_destroy_context,
    .create_packed = ged_packed_create,
    .destroy_packed = ged_packed_destroy,
    .packed_bytes = ged_packed_bytes,
    .packed_count = ged_packed_count,
    .create_kernels = ged_host_create_kernels,
    .destroy_kernels = ged_host_destroy_kernels,
    .footprint = ged_host_footprint,
    .prepare = prepare,
    .start = ged_host_start,
    .wait = ged_host_wait,
    .submit = ged_host_submit,
    .synchronize = synchronize,
    .create_device_group = create_device_group,
    .destroy_device_group = destroy_device_group,
    .run_collective = run_collective,
    .wake = ged_host_wake,
};

ged_status_t ged_host_open(const ged_device_options_t *options, ged_device_t **out) {
  if (options->threads < 0 || options->threads > MAX_THREADS)
    return ged_invalid("threads is %d, outside 0 to %d", options->threads, MAX_THREADS);
  ged_host_t *host = GED_CALLOC(ged_host_t);
  ged_device_t *device = &host->common;
  *device = (ged_device_t){&backend,      device,          NULL,          &host->memory,
                           &host->memory, options->budget, options->link, UINT32_MAX};
  host->memory = ged_host_memory;
  host->threads =
      options->threads ? options->threads : (int)ged_min(ged_machine_cpus(), MAX_THREADS);
  host->max_call_flops = 1.2e10; /* About a tenth of a second. */
  host->stress_seed = options->stress_seed;
  ged_status_t status = ged_target_find("host", &device->target);
  if (!status) status = ged_simd_choose(getenv("GED_SIMD"), &host->simd);
  if (!status) status = ged_onednn_open(options->budget, &host->onednn);
  if (!status) status = ged_stream_threads_start(host->threads, &host->stream_threads);
  if (status) {
    close_host(device);
    return status;
  }
  snprintf(device->description, sizeof device->description, "host: %d thread%s, %s", host->threads,
           host->threads == 1 ? "" : "s", host->simd->name);
  *out = device;
  return GED_OK;
}
