/* The host as a device. */
#include "runtime/host/device.h"

#include <stdlib.h>

#include "core/base/alloc.h"
#include "core/os/machine.h"
#include "runtime/host/collective.h"
#include "runtime/host/kernels/onednn/onednn.h"
#include "runtime/host/memory.h"

enum { MAX_THREADS = 1024 };

static void close_host(ged_device_t *device) {
  ged_host_t *host = (ged_host_t *)device;
  ged_stream_threads_stop(host->stream_threads);
  ged_onednn_close(host->onednn);
  free(host);
}

static const ged_backend_t backend = {
    .close = close_host,
    .create_context = ged_host_create_context,
    .destroy_context = ged_host_destroy_context,
    .create_kernels = ged_host_create_kernels,
    .destroy_kernels = ged_host_destroy_kernels,
    .footprint = ged_host_footprint,
    .prepare = ged_host_prepare,
    .reserve = ged_host_reserve,
    .run = ged_host_run,
    .start = ged_host_start,
    .wait = ged_host_wait,
    .submit = ged_host_submit,
    .yield = ged_host_yield,
    .carry = ged_host_carry,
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
