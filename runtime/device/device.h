/* Devices and contexts, as their callers see them, whatever the back end.
 *
 * A device is where plans run: the host's cores, or one accelerator. It is thread-safe, and
 * ged_device_open (runtime/runtime.h) makes it. A context holds the streams and events on which one
 * thread submits work to a device, so threads with a context each never wait for a lock to submit.
 * A rank is one of the devices among which a plan or a group of sessions divides a training step.
 * What a back end has to implement is in runtime/device/backend.h. */
#pragma once
#include "core/base/budget.h"
#include "core/plan/plan.h"
#include "core/target/target.h"
#include "runtime/collective/link.h"

typedef struct ged_device ged_device_t;
typedef struct ged_context ged_context_t; /* For one thread at a time. */

typedef struct {
  const char *backend;  /* "host" or "ascend". NULL is "host". */
  int threads;          /* For host kernels, shared by all contexts. 0 is one per usable CPU. */
  ged_budget_t *budget; /* For the host memory that models take. May be NULL. */
  /* For tests. Unless it is 0, arenas start full of NaN and streams run in a seeded order. */
  uint64_t stress_seed;
  /* Unless it is NULL, this process runs only the link's rank of a plan for several devices, and
   * one model (a loaded plan) at a time. The model then has outputs only if that rank returns
   * results, and assigns only that rank's part of the variables. */
  const ged_link_t *link;
  /* The accelerators to use, such as "2,3". NULL or "" is all. Rank 0 has the first. */
  const char *device_ids;
} ged_device_options_t;

void ged_device_close(ged_device_t *device); /* After its contexts and models. Accepts NULL. */

/* Such as "host: 2 threads, avx512". */
const char *ged_device_description(const ged_device_t *device);

/* The target to compile for, unless the build options name another. */
const ged_target_t *ged_device_target(const ged_device_t *device);

/* Refuses more ranks than there are devices for. It does not block. */
GED_MUST_USE ged_status_t ged_device_check_ranks(const ged_device_t *device, size_t count);

/* The device of a rank, which lasts as long as `device`. The host is the device of every rank. */
GED_MUST_USE ged_status_t ged_device_of_rank(ged_device_t *device, uint32_t rank,
                                             ged_device_t **out);

GED_MUST_USE ged_status_t ged_context_create(ged_device_t *device, ged_context_t **out);
void ged_context_destroy(ged_context_t *context); /* Accepts NULL. */

/* The context in which the same thread works on `device`. `context` owns the result, or is it. */
ged_context_t *ged_context_on(ged_context_t *context, ged_device_t *device);

/* A *span*: when a kernel or a profiling trace ran, by CLOCK_MONOTONIC. The task lies in the
 * plan. */
typedef struct {
  const Ged__V1__Task *task;
  int64_t start_ns, end_ns;
} ged_span_t;
