/* The Ascend devices of this process, each a device. */
#pragma once
#include <pthread.h>
#include <sys/queue.h>

#include "runtime/ascend/cann.h"
#include "runtime/device/backend.h"

enum { GED_CONSTANT_ZEROS = 4095 };

typedef struct ged_ascend_device {
  ged_device_t common;
  struct ged_ascend_devices *all;
  const ged_cann_t *cann;
  int32_t id;
  bool is_set;
  aclrtContext context; /* For memory and for preparing, on any thread. NULL until it is opened. */
  char *constants;      /* On the device: a byte of 1, and then GED_CONSTANT_ZEROS bytes of 0. */
  ged_memory_t memory, pinned;
  uint64_t tickets, tickets_served; /* The order of its HCCL calls, under the meeting's lock. */
} ged_ascend_device_t;

typedef struct ged_ascend_devices {
  ged_cann_t cann;
  bool initialised;
  ged_backend_t backend;
  ged_device_t *host;
  pthread_mutex_t opening;

  pthread_mutex_t
      meeting; /* For ranks that wait for one another, and threads that wait for them. */
  pthread_cond_t changed;

  pthread_mutex_t capturing; /* For the list. */
  LIST_HEAD(, ged_capture) captures;

  uint32_t count;
  ged_ascend_device_t *npus; /* In the order of the ranks. */
} ged_ascend_devices_t;

GED_MUST_USE ged_status_t ged_ascend_open(const ged_device_options_t *options,
                                          ged_status_t (*open_host)(const ged_device_options_t *,
                                                                    ged_device_t **),
                                          ged_device_t **out);

/* CANN's current context is the thread's, and threads come and go among contexts. So whatever the
 * executor or a session calls enters one first. */
static inline GED_MUST_USE ged_status_t ged_npu_enter(const ged_ascend_device_t *npu,
                                                      aclrtContext context) {
  return GED_CANN(npu->cann, aclrtSetCurrentContext, context);
}

/* Giving something back cannot fail for its owner, so a failure is only logged. */
void ged_npu_note(const ged_ascend_device_t *npu, ged_status_t status);
#define GED_RELEASE(npu, name, ...) ged_npu_note(npu, GED_CANN((npu)->cann, name, __VA_ARGS__))

/* Enters a context for such calls. */
void ged_npu_enter_to_release(const ged_ascend_device_t *npu, aclrtContext context);

/* Makes a context and enters it, with deterministic operators. After a failure too, *out is to be
 * destroyed unless it is NULL. */
GED_MUST_USE ged_status_t ged_npu_create_context(const ged_ascend_device_t *npu, aclrtContext *out);

/* memory.c: sets the device's two memories. */
void ged_npu_init_memory(ged_ascend_device_t *npu);

/* With the device's context current: makes its constants. */
GED_MUST_USE ged_status_t ged_npu_make_constants(ged_ascend_device_t *npu);

/* These queue the setting of pinned bytes, to 1 or to 0, as copies of the constants.
 * aclrtMemsetAsync would set host memory at once, outside the stream and any capture. */
GED_MUST_USE ged_status_t ged_npu_queue_mark(const ged_ascend_device_t *npu, void *byte,
                                             aclrtStream stream);
GED_MUST_USE ged_status_t ged_npu_queue_clear(const ged_ascend_device_t *npu, char *bytes,
                                              size_t count, aclrtStream stream);

int ged_memcpy_kind(ged_direction_t direction);
