/* An op as oneDNN sees it, or a piece of one: its tensors as they lie, and its attributes. */
#pragma once
#include <dnnl.h>

#include "core/ir/kernel.h"

typedef enum {
  GED_PROBLEM_CONV,
  GED_PROBLEM_CONV_TRANSPOSE,
  GED_PROBLEM_FILTER_GRADIENT, /* It reads the source and the result, and writes the weights. */
  GED_PROBLEM_AVG_POOL,
  GED_PROBLEM_MATMUL,
} ged_problem_kind_t;

/* A problem's tensors, named as in the forward op. */
enum { GED_WEIGHTS, GED_SOURCE, GED_RESULT, GED_BIAS, GED_ROLE_COUNT };

enum { GED_MAX_SPATIAL = 3 };

typedef struct {
  int64_t strides[GED_MAX_SPATIAL], gaps[GED_MAX_SPATIAL], kernel[GED_MAX_SPATIAL];
  int64_t before[GED_MAX_SPATIAL], after[GED_MAX_SPATIAL];
} ged_problem_window_t;

/* It has no padding, so equal problems have equal bytes. Images are [N, C, spatial...], and a
 * filter is [features, channels, kernel...], led by its groups if there are several. */
typedef struct {
  ged_problem_kind_t kind;
  int accumulates;                      /* It adds to the tensor that it writes. */
  ged_tensor_t tensors[GED_ROLE_COUNT]; /* Of rank 0 where there is none. */
  ged_problem_window_t window;
} ged_problem_t;

static inline bool ged_problem_has_window(const ged_problem_t *problem) {
  return problem->kind <= GED_PROBLEM_AVG_POOL;
}

/* The role of the tensor that it writes. */
static inline int ged_problem_output(const ged_problem_t *problem) {
  return problem->kind == GED_PROBLEM_FILTER_GRADIENT ? GED_WEIGHTS : GED_RESULT;
}

/* A tensor's DNNL_ARG_*. */
int ged_problem_argument(const ged_problem_t *problem, int role);

/* Where a tensor's elements lie. */
dnnl_memory_desc_t ged_problem_layout(const ged_problem_t *problem, int role);

/* False for a part of an image that has gaps. The primitive then works on a dense copy. */
bool ged_problem_in_place(const ged_problem_t *problem, int role);

typedef union {
  dnnl_convolution_desc_t conv;
  dnnl_pooling_desc_t pool;
  dnnl_matmul_desc_t matmul;
} ged_descriptor_t;

/* False if oneDNN refuses the shapes. A filter's layout is left for it to choose. */
bool ged_problem_describe(const ged_problem_t *problem, ged_descriptor_t *out);

/* Gives axes of extent 1 a stride that makes the tensor dense in oneDNN's eyes, if it is. */
void ged_settle_unit_axes(ged_tensor_t *tensor);
