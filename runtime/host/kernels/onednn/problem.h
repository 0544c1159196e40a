/* A problem is one convolution, pooling or matmul in the form that oneDNN takes: the shapes and
 * strides of its tensors, and its window. It may be a whole op, or one tile of it
 * (onednn/tiling.h).
 *
 * A problem is a plain value without addresses, so it can be split, compared and used as a cache's
 * key. oneDNN's own descriptors are opaque handles, which are made from it only when needed. */
#pragma once
#include "core/ir/kernel.h"
#include "runtime/host/kernels/onednn/api.h"

typedef enum {
  GED_PROBLEM_CONV,
  GED_PROBLEM_CONV_TRANSPOSE,
  GED_PROBLEM_FILTER_GRADIENT, /* Reads the source and the result, and writes the weights. */
  GED_PROBLEM_AVG_POOL,
  GED_PROBLEM_MATMUL,
} ged_problem_kind_t;

/* The roles of a problem's tensors, named as in the forward op. */
enum { GED_WEIGHTS, GED_SOURCE, GED_RESULT, GED_BIAS, GED_ROLE_COUNT };

enum { GED_MAX_SPATIAL = 3 };

/* Per spatial axis. `gaps` is the dilation less one, and `before` and `after` are the padding. */
typedef struct {
  int64_t strides[GED_MAX_SPATIAL], gaps[GED_MAX_SPATIAL], kernel[GED_MAX_SPATIAL];
  int64_t before[GED_MAX_SPATIAL], after[GED_MAX_SPATIAL];
} ged_problem_window_t;

/* Images are [N, C, spatial...], and a filter is [features, channels, kernel...], led by its groups
 * if there are several. The struct has no padding, so equal problems have equal bytes. */
typedef struct {
  ged_problem_kind_t kind;
  int accumulates;                      /* Whether the problem adds to the tensor that it writes. */
  ged_tensor_t tensors[GED_ROLE_COUNT]; /* Of rank 0 where there is none. */
  ged_problem_window_t window;
} ged_problem_t;

static inline bool ged_problem_has_window(const ged_problem_t *problem) {
  return problem->kind <= GED_PROBLEM_AVG_POOL;
}

/* The role of the tensor that the problem writes. */
static inline int ged_problem_output(const ged_problem_t *problem) {
  return problem->kind == GED_PROBLEM_FILTER_GRADIENT ? GED_WEIGHTS : GED_RESULT;
}

/* A tensor's DNNL_ARG_*. */
int ged_problem_argument(const ged_problem_t *problem, int role);

/* Whether oneDNN can use a tensor where it lies. That is false for an image that is not dense with
 * channels last, such as a tile of a larger one. The *primitive*, oneDNN's generated code, then
 * works on a dense copy. */
bool ged_problem_in_place(const ged_problem_t *problem, int role);

/* A tensor of the problem as it lies in memory. A dense image always gets the same strides. */
ged_tensor_t ged_problem_tensor(const ged_problem_t *problem, int role);

/* The problem that the primitive itself computes, once the copies around it are taken away: images
 * are dense, and a filter has no strides, because oneDNN chooses its layout. Problems that give the
 * same result here can share a primitive. */
ged_problem_t ged_problem_without_copies(const ged_problem_t *problem);

/* Asks oneDNN to choose an implementation for a result of ged_problem_without_copies. Gives
 * dnnl_unimplemented if it has none or refuses the shapes. The caller destroys *out. */
dnnl_status_t ged_problem_choose(const ged_problem_t *problem, dnnl_engine_t engine,
                                 const_dnnl_primitive_attr_t attributes,
                                 dnnl_primitive_desc_t *out);

/* oneDNN's descriptor of a tensor, which the caller destroys. */
dnnl_status_t ged_onednn_describe(const ged_tensor_t *tensor, dnnl_memory_desc_t *out);

/* Gives axes of extent 1 a stride that makes the tensor dense in oneDNN's eyes, if it is. */
void ged_settle_unit_axes(ged_tensor_t *tensor);
