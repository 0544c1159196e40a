/* A device's cache of oneDNN primitives. A primitive is code that oneDNN has generated for one
 * *problem*, an op at given shapes and strides (problem.h), or for one reorder, which copies a
 * tensor to another layout.
 *
 * Kernels that make the same request share a primitive. Each primitive is counted against the
 * device's memory budget, and is freed with its last reference. oneDNN's own cache is turned off,
 * because it keeps 1,024 primitives whatever their size. Thread-safe. */
#pragma once
#include "core/base/budget.h"
#include "runtime/host/kernels/onednn/problem.h"

typedef struct ged_onednn_cache ged_onednn_cache_t;

typedef enum {
  GED_PRIMITIVE_COMPUTE,
  GED_PRIMITIVE_COPY_IN,  /* A reorder from `tensor` to `layout`. */
  GED_PRIMITIVE_COPY_OUT, /* A reorder from `layout` to `tensor`. */
  GED_PRIMITIVE_ADD_OUT,  /* A reorder from `layout` that adds to `tensor`. */
} ged_primitive_action_t;

/* What a primitive is to do: the cache's key. The members that the action does not use are zero. */
typedef struct {
  ged_primitive_action_t action;
  int threads;
  ged_problem_t problem; /* A result of ged_problem_without_copies. */
  ged_tensor_t tensor;
  const_dnnl_memory_desc_t layout; /* One that oneDNN chose. Borrowed for the call. */
} ged_primitive_request_t;

typedef struct {
  dnnl_primitive_t handle;
  const_dnnl_primitive_desc_t chosen; /* The implementation, which knows its tensors' layouts. */
  int slowdown; /* Roughly how many times slower it is than oneDNN's best kernels. */
  size_t bytes; /* What the budget counts for it. */
} ged_primitive_t;

/* GED_OK for dnnl_success, or else an error that names the code. */
GED_MUST_USE ged_status_t ged_onednn_status(dnnl_status_t code);

dnnl_engine_t ged_onednn_engine(const ged_onednn_cache_t *cache);

/* Takes a reference to the primitive for a request. Gives NULL if oneDNN cannot compute the
 * problem. A primitive that had to be made adds its bytes to *made_bytes. */
GED_MUST_USE ged_status_t ged_primitive_acquire(ged_onednn_cache_t *cache,
                                                const ged_primitive_request_t *request,
                                                size_t *made_bytes, ged_primitive_t **out);
void ged_primitive_release(ged_onednn_cache_t *cache, ged_primitive_t *primitive);
