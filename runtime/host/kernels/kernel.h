/* How a host kernel is put together. Preparing one lists its stages; running it runs each stage in
 * turn, on one thread or on a team. Every loop whose length the graph decides has a preemption
 * point, ged_must_stop. */
#pragma once
#include "core/ir/kernel.h"
#include "runtime/host/device.h"
#include "runtime/host/preempt.h"

/* The most adjacent elements that a vectorised loop is given between two preemption points. */
enum { GED_LONGEST_ROW = 1 << 25 };

/* One thread's share of a stage. */
typedef struct {
  void *const *addresses; /* The operands', then the workspace's. */
  void *scratch;          /* This thread's own. */
  int part, parts;
  void *common; /* Scratch that all threads share, and that lasts from stage to stage. */
} ged_share_t;

typedef ged_status_t (*ged_stage_fn)(const void *state, const ged_share_t *share);

/* What preparing a kernel works from. */
typedef struct {
  const ged_kernel_t *kernel;
  const void *const *constants; /* Per input: its address if it never changes. */
  const ged_simd_t *simd;
  struct ged_onednn *onednn; /* NULL when folding, which must give the same bits everywhere. */
  ged_arena_t *arena;        /* For the stages' state. */
  int threads;
  struct ged_device_kernel *out;

  size_t steps_done; /* How many steps the stages so far compute. The rest are the epilogue. */
  uint32_t absorbed;
} ged_recipe_t;

/* As `work`: the stage has as many parts as the recipe has threads. */
#define GED_WHOLE_TEAM INT64_MAX

/* `work`, in elements, decides whether a team is worth waking. 0 keeps the stage on one thread. */
void ged_add_stage(ged_recipe_t *recipe, ged_stage_fn run, const void *state, int64_t work,
                   size_t scratch_bytes);

/* Sizes the common scratch. Call it before adding any stage. */
void ged_set_common_scratch(ged_recipe_t *recipe, size_t bytes);

/* Each adds the stages of the kernel's first step, whose result goes to the first output. */
typedef ged_status_t ged_prepare_fn(ged_recipe_t *recipe);
ged_prepare_fn ged_prepare_concat, ged_prepare_pad;                    /* join.c */
ged_prepare_fn ged_prepare_gather, ged_prepare_scatter;                /* index.c */
ged_prepare_fn ged_prepare_reduce;                                     /* reduce.c */
ged_prepare_fn ged_prepare_softmax, ged_prepare_layer_norm;            /* lines.c */
ged_prepare_fn ged_prepare_softmax_gradient;                           /* lines.c */
ged_prepare_fn ged_prepare_cumsum, ged_prepare_top_k;                  /* lines.c */
ged_prepare_fn ged_prepare_matmul, ged_prepare_conv, ged_prepare_pool; /* direct.c */
ged_prepare_fn ged_prepare_filter_gradient;                            /* direct.c */
ged_prepare_fn ged_prepare_pool_gradient;                              /* max_pool.c */
ged_prepare_fn ged_prepare_covariance;                                 /* covariance.c */
ged_prepare_fn ged_prepare_cross_entropy;                              /* cross_entropy.c */
ged_prepare_fn ged_prepare_random;                                     /* random.c */
ged_prepare_fn ged_prepare_sizes;                                      /* sizes.c */

/* oneDNN's filter gradient, divided by ged where that suits. It too may add no stage. */
ged_prepare_fn ged_prepare_split_filter_gradient; /* filter_gradient.c */

/* Prepares a kernel that one part of a stage is to run by itself, with ged_run_stages, and raises
 * *scratch_bytes to what that needs. Gives NULL if `prepare` adds no stage. */
GED_MUST_USE ged_status_t ged_prepare_inner(const ged_recipe_t *recipe, const ged_kernel_t *kernel,
                                            ged_prepare_fn *prepare,
                                            const struct ged_device_kernel **out,
                                            size_t *scratch_bytes);
GED_MUST_USE ged_status_t ged_run_stages(const struct ged_device_kernel *kernel,
                                         void *const *addresses, void *scratch);

/* It adds no stage for a type or layout that it lacks. */
ged_prepare_fn ged_prepare_max_pool; /* max_pool.c */

/* Convolutions and their gradients. It adds no stage where it would not pay. */
ged_prepare_fn ged_prepare_winograd;

static inline const ged_tensor_t *ged_first_output(const ged_kernel_t *kernel) {
  return &kernel->operands[kernel->input_count];
}

/* A thread's even share of `count` items. */
typedef struct {
  int64_t first, end;
} ged_range_t;

static inline ged_range_t ged_share_of(const ged_share_t *share, int64_t count) {
  return (ged_range_t){count * share->part / share->parts,
                       count * (share->part + 1) / share->parts};
}

static inline int64_t ged_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
