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
  bool is_open; /* In the driver. */
  /* For memory and for preparing, on any thread. NULL until it is first needed. */
  ged_context_handle_t context;
  char *constants; /* On the device: a byte of 1, and then GED_CONSTANT_ZEROS bytes of 0. */
  ged_memory_t memory, pinned;
  /* These order its collectives: see device_group.c. Under the platform's mutex. */
  uint64_t tickets, tickets_served;
} ged_accelerator_t;

typedef struct ged_platform {
  ged_driver_t *driver;
  ged_backend_t backend;
  ged_device_t *host;
  pthread_mutex_t opening; /* Held while a device is opened. */

  /* For ranks that wait for one another, and threads that wait for them. */
  pthread_mutex_t mutex;
  pthread_cond_t changed;

  pthread_mutex_t capturing; /* For the list. */
  LIST_HEAD(, ged_capture) captures;

  uint32_t count;
  ged_accelerator_t *accelerators; /* In the order of the ranks. */
} ged_platform_t;

/* A driver's current context is the thread's, and threads come and go among contexts. So whatever
 * the executor or a session calls enters one first. */
static inline GED_MUST_USE ged_status_t ged_accelerator_enter(const ged_accelerator_t *accelerator,
                                                              ged_context_handle_t context) {
  return GED_DRIVER(accelerator->driver, make_current, context);
}

/* Releasing something cannot fail for its owner, so these only log a failure. */
void ged_accelerator_log_failure(const ged_accelerator_t *accelerator, ged_status_t status);
#define GED_RELEASE(accelerator, name, ...)                                                        \
  ged_accelerator_log_failure(accelerator, GED_DRIVER((accelerator)->driver, name, __VA_ARGS__))

/* Enters a context for such calls. */
void ged_accelerator_enter_to_release(const ged_accelerator_t *accelerator,
                                      ged_context_handle_t context);

/* memory.c: sets the device's two memories. */
void ged_accelerator_init_memory(ged_accelerator_t *accelerator);

/* With the device's context current: makes its constants. */
GED_MUST_USE ged_status_t ged_accelerator_make_constants(ged_accelerator_t *accelerator);

/* These queue the setting of pinned bytes, to 1 or to 0, as copies of the constants.
 * A driver may fill host memory at once, outside the stream and any capture. */
GED_MUST_USE ged_status_t ged_accelerator_queue_mark(const ged_accelerator_t *accelerator,
                                                     void *byte, ged_stream_handle_t stream);
GED_MUST_USE ged_status_t ged_accelerator_queue_clear(const ged_accelerator_t *accelerator,
                                                      char *bytes, size_t count,
                                                      ged_stream_handle_t stream);
