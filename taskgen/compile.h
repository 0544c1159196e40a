/* The compiler's entry point: from a model's bytes and build options to a verified plan, the list
 * of kernels, streams and buffer offsets that a device runs.
 *
 * The model comes as a *skeleton*, an ONNX file without its weights' data, so compiling is quick
 * and a plan serves any weights. compile.c lists the passes in order: import, distribution over
 * devices, the graph passes (passes/), scheduling and memory planning (schedule/, memory/),
 * linking, and the verifier. Compiles share nothing, so any number may run at once. The output is
 * deterministic, so a plan can be cached under ged_compile_key. */
#pragma once
#include "core/base/digest.h"
#include "core/ir/graph.h"
#include "core/plan/plan.h"
#include "core/target/options.h"
#include "onnx/onnx.pb-c.h"

/* What on_pass is told of a finished pass. The strings last only for the callback. */
typedef struct {
  const char *name;
  uint32_t index, count; /* Pass `index`, from 0, of `count`. */
  double seconds;
  uint32_t nodes; /* How many the graph has after the pass. */
  const char *ir; /* With `dump`, the graph's text after a pass that works on it. Else NULL. */
} ged_pass_report_t;

typedef struct {
  ged_graph_env_t env; /* The memory budget, the cancellation flag and the constant folder. */
  bool dump;           /* Whether each report has the graph's text. */
  void (*on_pass)(void *context, const ged_pass_report_t *report); /* May be NULL. */
  /* Calls run(data, i) for each i below `count`, on any threads, and returns once all have. If
   * `parallel` is NULL, the calls are made in turn. on_pass is only ever called from the compile's
   * own thread. */
  void (*parallel)(void *context, size_t count, void (*run)(void *data, size_t index), void *data);
  void *context; /* Passed to both callbacks. */
} ged_compile_hooks_t;

/* A parallel for: calls run(data, i) for each i below `count`, by hooks->parallel if there is
 * one. */
static inline void ged_side_by_side(const ged_compile_hooks_t *hooks, size_t count,
                                    void (*run)(void *data, size_t index), void *data) {
  if (hooks->parallel && count > 1)
    hooks->parallel(hooks->context, count, run, data);
  else
    for (size_t i = 0; i < count; i++) run(data, i);
}

/* The compiler's version and a digest of its sources. */
const char *ged_compiler_id(void);

/* The cache key of a compile. Equal keys give equal plans, byte for byte. `graph` is the digest of
 * a skeleton. Options that are spelt differently but mean the same give one key. */
ged_digest_t ged_compile_key(const ged_digest_t *graph, const ged_options_t *options);

/* A skeleton's bytes, and what the caller may have derived from them already. */
typedef struct {
  const void *data;
  size_t size;
  const ged_digest_t *digest;     /* Of the bytes, or NULL. */
  const Onnx__ModelProto *parsed; /* Or NULL. */
  ged_arena_t arena;              /* Holds `parsed`. The compile clears it after the import. */
} ged_skeleton_t;

/* Compiles a skeleton from ged_onnx_split. The plan lists only the weights that it needs. */
GED_MUST_USE ged_status_t ged_compile(ged_skeleton_t *skeleton, const ged_options_t *options,
                                      const ged_compile_hooks_t *hooks, ged_plan_t **out);

/* The rest of ged_compile, after the import. It destroys the graph, which was made with
 * hooks->env. `digest` stands for the graph in the plan's key. The graph cannot be compiled twice,
 * so recompute=auto adds nothing to what it marks, and parallel=auto chooses nothing. */
GED_MUST_USE ged_status_t ged_compile_graph(ged_graph_t *graph, const ged_digest_t *digest,
                                            const ged_options_t *options,
                                            const ged_compile_hooks_t *hooks, ged_plan_t **out);
