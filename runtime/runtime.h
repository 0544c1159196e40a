/* Runs plans. A process opens one device; each thread that works on it owns a context. */
#pragma once
#include "core/base/blob.h"
#include "core/base/cancel.h"
#include "core/ir/kernel.h"
#include "core/ir/loop.h"
#include "core/plan/plan.h"
#include "core/target/target.h"
#include "runtime/collective/link.h"

typedef struct ged_device ged_device_t;   /* Thread-safe. */
typedef struct ged_context ged_context_t; /* Streams and events, for one thread at a time. */
typedef struct ged_model ged_model_t;     /* A loaded plan, for one run at a time. */

/* Tensors in host memory start at a multiple of their element size, and are fastest at this. */
enum { GED_TENSOR_ALIGNMENT = 64 };

typedef struct {
  const char *backend;  /* "host" or "ascend". NULL is the first. */
  int threads;          /* For kernels, shared by all contexts. 0 means one per usable CPU. */
  ged_budget_t *budget; /* For the host memory that models take. May be NULL. */
  /* For tests. Unless it is 0, arenas start full of NaN and streams take turns in a seeded order.
   */
  uint64_t stress_seed;
  /* Unless it is NULL, only its rank of a deployed plan is here, and one such model runs at a time.
   * That has outputs only if it returns results, and assigns only its own part of the variables. */
  const ged_link_t *link;
  /* The accelerators to use, such as "2,3". NULL or "" is all. The first is the one that is opened.
   */
  const char *device_ids;
} ged_device_options_t;

GED_MUST_USE ged_status_t ged_device_open(const ged_device_options_t *options, ged_device_t **out);
void ged_device_close(ged_device_t *device); /* After its contexts and models. Accepts NULL. */

/* Such as "host: 2 threads, avx512". */
const char *ged_device_description(const ged_device_t *device);

/* What to plan for, if nothing else is asked. */
const ged_target_t *ged_device_target(const ged_device_t *device);

/* Refuses more ranks than there are devices for. It does not block. */
GED_MUST_USE ged_status_t ged_device_check_ranks(const ged_device_t *device, size_t count);

/* The device of a rank, which lasts as long as the one that was opened. The host has every rank. */
GED_MUST_USE ged_status_t ged_device_of_rank(ged_device_t *device, uint32_t rank,
                                             ged_device_t **out);

GED_MUST_USE ged_status_t ged_context_create(ged_device_t *device, ged_context_t **out);
void ged_context_destroy(ged_context_t *context); /* Accepts NULL. */

/* The context in which the same thread works on a device. `context` owns it, or is it. */
ged_context_t *ged_context_on(ged_context_t *context, ged_device_t *device);

/* Runs the load program and prepares the step. `weights` has the row-major bytes of each of the
 * plan's weights, at any alignment, whose sizes the caller has checked; they are not needed
 * afterwards. The model retains the plan, and may run in any context. It lies on this one's device,
 * or on the host if the plan is for the host. That of a deployed plan has all its ranks, and takes
 * and gives whole tensors like any other; its spans are the first rank's. */
GED_MUST_USE ged_status_t ged_model_load(ged_context_t *context, ged_plan_t *plan,
                                         const void *const *weights, const ged_cancel_t *cancel,
                                         ged_model_t **out);

/* The same in about half the memory, for a caller that gives up its weights. `blobs` has one for
 * each, or is NULL. Any may be released and set to NULL. After a failure *model is NULL, or
 * unfinished: the caller destroys it, or calls again with it and the same arguments. Start with
 * NULL. */
GED_MUST_USE ged_status_t ged_model_resume_load(ged_context_t *context, ged_plan_t *plan,
                                                const void *const *weights, ged_blob_t **blobs,
                                                const ged_cancel_t *cancel, ged_model_t **model);
void ged_model_destroy(ged_model_t *model); /* From any thread. Accepts NULL. */

/* One step of a plan without variables, queues or open extents in its inputs, over tensors as in
 * ged_loop_t. Cancelling stops it within moments. After a failure the outputs are undefined, and
 * the model and the context are still usable. */
GED_MUST_USE ged_status_t ged_model_run(ged_model_t *model, ged_context_t *context,
                                        const void *const *inputs, void *const *outputs,
                                        const ged_cancel_t *cancel);

/* Device memory, aligned and padded for its device. What is the host's counts against the budget.
 * It starts zeroed. A variable is one region. Thread-safe, but the caller orders accesses to the
 * same bytes. */
typedef struct {
  char *base; /* A device address: not for the host to follow. */
  size_t bytes;
  uint64_t edition; /* Names contents that ranks keep copies of. Any other change makes it 0. */
  struct ged_memory *memory; /* Where it lies. NULL is for host memory that someone else owns. */
  size_t discarded_bytes;    /* Those that have gone back to the system and to the budget. */
} ged_region_t;

GED_MUST_USE ged_status_t ged_region_alloc(ged_device_t *device, size_t bytes, const char *what,
                                           ged_region_t *out);
void ged_region_free(ged_device_t *device, ged_region_t *region); /* Accepts a zeroed one. */
GED_MUST_USE ged_status_t ged_region_write(ged_region_t *region, size_t offset, const void *data,
                                           size_t bytes);
GED_MUST_USE ged_status_t ged_region_read(const ged_region_t *region, size_t offset, void *data,
                                          size_t bytes);

/* A row-major tensor at the start of some device memory. */
typedef struct {
  ged_type_t type;
  ged_region_t memory;
} ged_device_tensor_t;

/* When a kernel or a trace task ran, by CLOCK_MONOTONIC. The task lies in the plan. */
typedef struct {
  const Ged__V1__Task *task;
  int64_t start_ns, end_ns;
} ged_span_t;

/* Where a step stands that was left between two iterations of a While. Zero-initialise it. */
typedef struct {
  int64_t after_ns; /* By CLOCK_MONOTONIC: the time from which a step may be left. */
  uint32_t program; /* The next to start, or 0 if no step has been left. */
  size_t span_count, repeated_spans;
} ged_bookmark_t;

/* Steps that follow one another on the device. The callbacks come from one of its threads, one at
 * a time. They must not block, and either may be NULL. An accelerator queues steps, so before_step
 * may come for several before after_step comes for the first. */
typedef struct {
  const void *const *inputs; /* Row-major, in the plan's order, and the same for every step. */
  /* Each step overwrites them. One with an open extent is not used: see ged_model_output. */
  void *const *outputs;
  /* In the plan's order, and of at least its sizes. A plan that assigns to any may move them all
   * into the memory where it works. */
  ged_region_t *const *variables;
  uint64_t iterations; /* At least 1. */
  bool timed;          /* Whether after_step gets spans. */

  /* A step that assigns heeds this up to its commit point (runtime/exec/transaction.h). */
  const ged_cancel_t *cancel;

  /* Points `feeds` at the row-major tensors of one batch from each queue, numbered through all
   * queues, to stay valid until after_step or the end of the run. False ends the run here. */
  bool (*before_step)(void *data, const void **feeds);

  /* A step has finished: its batches are used up and its outputs are ready. Of a long While, only
   * the first iterations have spans. */
  void (*after_step)(void *data, const ged_span_t *spans, size_t span_count);
  void *data;

  /* Of the inputs and then the feeds, whose types before_step may change. It may be NULL if none
   * has an open extent. */
  const ged_type_t *types;

  /* Lets a long step be left, unless it is NULL. The next call goes on with that step, in any
   * context, if the model has not run in between. */
  ged_bookmark_t *bookmark;

  const ged_cancel_t *abandon; /* Stops a step even after its commit point. May be NULL. */

  /* A step that assigns is about to commit, and its outputs will have so many bytes in all. A
   * failure undoes it. May be NULL. */
  ged_status_t (*before_commit)(void *data, size_t output_bytes);
} ged_loop_t;

/* Runs any plan for that many steps, or until before_step declines; *out_steps says how many
 * finished, also after a failure. To pause, decline, and call again for the rest. A step that fails
 * changes no variable on any rank, unless ged_model_take_torn then says so. */
GED_MUST_USE ged_status_t ged_model_loop(ged_model_t *model, ged_context_t *context,
                                         const ged_loop_t *loop, uint64_t *out_steps);

/* Whether, since the last call, a step has stopped half-way through its updates and could not be
 * undone: because a device failed, or the step was abandoned. */
bool ged_model_take_torn(ged_model_t *model);

/* What the latest step gave, if it succeeded, until the model runs again: an output, and the number
 * of its gear if the plan has gears. */
const ged_device_tensor_t *ged_model_output(const ged_model_t *model, size_t index);
uint32_t ged_model_gear(const ged_model_t *model);

/* What a model that is not running holds of its devices' and the host's memory: weights, packed
 * or not, arenas, scratch, tensors of open shapes, and its own copies of variables. */
size_t ged_model_bytes(const ged_model_t *model);

/* Says what runs the model: its device, and whether that stands in for the plan's target or ranks.
 */
const char *ged_model_describe_device(const ged_model_t *model, ged_arena_t *arena);

/* How often, since the last call, a program has been prepared for sizes that were new to it. */
uint64_t ged_model_take_resolved(ged_model_t *model);

/* The portable host kernels, as the ged_evaluate_fn that constant folding needs. */
GED_MUST_USE ged_status_t ged_host_evaluate(const ged_kernel_t *kernel, void *const *addresses,
                                            const ged_cancel_t *cancel);
