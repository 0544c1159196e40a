/* An accelerator as a ged_device_t, and the platform, which is all the accelerators of this process
 * together with their driver (driver.h). For the files of this folder.
 *
 * ged_accelerator_open makes the platform, with one device for each rank that it can run. A device
 * is opened only when a rank needs it, since other processes may be using the rest. Each has one
 * context of the driver for allocating memory and preparing kernels, on any thread. Running takes
 * other contexts (stream_set.h), so that one which fails can be replaced while weights and
 * variables stay. */
#pragma once
#include <pthread.h>
#include <sys/queue.h>

#include "runtime/accelerator/driver.h"
#include "runtime/device/backend.h"

enum { GED_CONSTANT_ZEROS = 4095 };

typedef struct ged_accelerator {
  ged_device_t common;
  struct ged_platform *platform;
  const ged_driver_t *driver;
  int32_t id;
  bool is_open; /* The driver's open_device has been called. */
  /* For memory and for preparing, on any thread. NULL until it is first needed. */
  ged_context_handle_t context;
  char *constants; /* On the device: a byte of 1, and then GED_CONSTANT_ZEROS bytes of 0. */
  ged_memory_t memory, pinned; /* The device's own memory, and pinned host memory. */
  /* The device's calls of the collective library each draw a ticket, and are made in that order:
   * see device_group.c. Under the platform's mutex. */
  uint64_t tickets, tickets_served;
} ged_accelerator_t;

typedef struct ged_platform {
  ged_driver_t *driver;
  ged_backend_t backend;
  ged_device_t *host;      /* The CPU device, for kernels that the accelerators do not run. */
  pthread_mutex_t opening; /* Held while a device is opened. */

  /* For ranks that wait for one another, and threads that wait for them. */
  pthread_mutex_t mutex;
  pthread_cond_t changed;

  pthread_mutex_t capturing; /* Guards `captures` (capture.h). */
  LIST_HEAD(, ged_capture) captures;

  uint32_t count;
  ged_accelerator_t *accelerators; /* In the order of the ranks. */
} ged_platform_t;

/* Makes a driver's context current for the calling thread. A thread may have worked in any other
 * context before, so every function that the executor or a session calls does this first. */
static inline GED_MUST_USE ged_status_t ged_accelerator_enter(const ged_accelerator_t *accelerator,
                                                              ged_context_handle_t context) {
  return GED_DRIVER(accelerator->driver, make_current, context);
}

/* Releasing something cannot fail for its owner, so these only log a failure. */
void ged_accelerator_log_failure(const ged_accelerator_t *accelerator, ged_status_t status);
#define GED_RELEASE(accelerator, name, ...)                                                        \
  ged_accelerator_log_failure(accelerator, GED_DRIVER((accelerator)->driver, name, __VA_ARGS__))

/* As ged_accelerator_enter, before GED_RELEASE: a failure is only logged. */
void ged_accelerator_enter_to_release(const ged_accelerator_t *accelerator,
                                      ged_context_handle_t context);

/* memory.c: sets the device's two memories. */
void ged_accelerator_init_memory(ged_accelerator_t *accelerator);

/* With the device's context current: allocates and fills accelerator->constants. */
GED_MUST_USE ged_status_t ged_accelerator_make_constants(ged_accelerator_t *accelerator);

/* These queue the setting of pinned bytes, to 1 or to 0, as copies of the constants.
 * A driver may fill host memory at once, outside the stream and any capture. */
GED_MUST_USE ged_status_t ged_accelerator_queue_mark(const ged_accelerator_t *accelerator,
                                                     void *byte, ged_stream_handle_t stream);
GED_MUST_USE ged_status_t ged_accelerator_queue_clear(const ged_accelerator_t *accelerator,
                                                      char *bytes, size_t count,
                                                      ged_stream_handle_t stream);
