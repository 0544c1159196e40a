/* The primitives of one device. Kernels that ask for the same one share it. Each is counted against
 * the device's budget, and is freed with its last reference. Thread-safe.
 *
 * This replaces oneDNN's own cache, which keeps 1,024 primitives whatever their size. */
#pragma once
#include <dnnl.h>

#include "core/base/budget.h"
#include "runtime/host/kernels/onednn_problem.h"

typedef struct ged_onednn_cache ged_onednn_cache_t;

/* Equal requests have equal bytes, so zero it first. */
typedef struct {
  int threads;
  bool accumulates; /* The primitive adds to its result. */
  bool reorders;
  union {
    ged_descriptor_t op;
    struct {
      dnnl_memory_desc_t from, to;
    };
  };
} ged_primitive_request_t;

typedef struct {
  dnnl_primitive_t handle;
  const_dnnl_primitive_desc_t chosen;
  int slowdown; /* Roughly, against oneDNN's best kernels. */
  size_t bytes; /* What the budget counts for it. */
} ged_primitive_t;

GED_MUST_USE ged_status_t ged_onednn_status(dnnl_status_t code);

dnnl_engine_t ged_onednn_engine(const ged_onednn_cache_t *cache);

/* Gives NULL if oneDNN has no implementation. Adds its bytes to *made_bytes if it is new. */
GED_MUST_USE ged_status_t ged_primitive_acquire(ged_onednn_cache_t *cache,
                                                const ged_primitive_request_t *request,
                                                size_t *made_bytes, ged_primitive_t **out);
void ged_primitive_release(ged_onednn_cache_t *cache, ged_primitive_t *primitive);
