/* The host device's state, shared by its memory, its streams and its kernels. */
#pragma once
#include "runtime/device.h"
#include "runtime/host/collective.h"
#include "runtime/host/simd/simd.h"

struct ged_device {
  int threads;
  ged_budget_t *budget;
  uint64_t stress_seed;
  const ged_link_t *link;
  const ged_simd_t *simd;
  struct dnnl_engine *engine;
  struct ged_lanes *lanes;
  char description[64];
};

/* The threads that run every context's streams. */
GED_MUST_USE ged_status_t ged_lanes_start(int count, struct ged_lanes **out);
void ged_lanes_stop(struct ged_lanes *lanes); /* Accepts NULL. */

/* Has them look again for what can go on. */
void ged_lanes_wake(struct ged_lanes *lanes);

/* What the kernel asks of a rank, or NULL. Running it instead is for a model that is no rank. */
const ged_collective_t *ged_kernel_collective(const struct ged_device_kernel *kernel);

/* Runs a prepared kernel on the calling thread and its OpenMP team. */
GED_MUST_USE ged_status_t ged_kernel_run(const struct ged_device_kernel *kernel,
                                         void *const *addresses, void *scratch);

/* How many cores the kernel may keep busy. */
int ged_kernel_width(const struct ged_device_kernel *kernel);
