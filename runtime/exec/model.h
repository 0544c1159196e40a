/* Models and their steps: loads a compiled plan on a device, and runs it.
 *
 * A model is a loaded plan: its weights on the device, its kernels prepared, and the memory of its
 * steps allocated. A step runs the plan once, on the caller's inputs and one batch from each of the
 * plan's queues, and may assign to the caller's variables; it happens wholly or not at all. A loop
 * is many steps in one call, which follow one another on the device with no thread switch between
 * them. A deployed plan, one that is divided among several ranks, is still one model, and takes and
 * gives whole tensors. A model serves one run at a time. */
#pragma once
#include "core/base/blob.h"
#include "core/ir/loop.h"
#include "runtime/collective/communicator.h"
#include "runtime/device/memory.h"

typedef struct ged_model ged_model_t;

/* Loads a plan: runs its *load program*, which prepares the weights, and prepares the step's
 * kernels. `weights` has the row-major bytes of each of the plan's weights, at any alignment, whose
 * sizes the caller has checked; they are not needed afterwards. The model retains the plan, and may
 * run in any context. It lies on the device of `context`, or on the host if the plan is for the
 * host. A deployed plan's spans (timings of tasks) are its first rank's. */
GED_MUST_USE ged_status_t ged_model_load(ged_context_t *context, ged_plan_t *plan,
                                         const void *const *weights, const ged_cancel_t *cancel,
                                         ged_model_t **out);

/* Loads as ged_model_load does, in about half the memory, for a caller that gives up its weights.
 * `blobs` has the blob that holds each weight, or is NULL. The call may release any of them, and
 * sets those to NULL. After a failure *model is NULL, or unfinished: the caller destroys it, or
 * calls again with it and the same arguments. Set *model to NULL before the first call. */
GED_MUST_USE ged_status_t ged_model_resume_load(ged_context_t *context, ged_plan_t *plan,
                                                const void *const *weights, ged_blob_t **blobs,
                                                const ged_cancel_t *cancel, ged_model_t **model);
void ged_model_destroy(ged_model_t *model); /* From any thread. Accepts NULL. */

/* Where a step stands that was paused between two iterations of a While, so that a long step does
 * not keep its thread from other runs. Zero-initialise it. */
typedef struct {
  int64_t after_ns; /* By CLOCK_MONOTONIC: the time from which a step may be paused. */
  uint32_t program; /* The plan's program to start next, or 0 if no step is paused. */
  size_t span_count, repeated_spans; /* As in ged_progress_t (rank.h). */
} ged_resume_point_t;

/* A loop to run: steps that follow one another on the device. The callbacks come from the device's
 * threads, one at a time. They must not block, and either may be NULL. A device may queue steps, so
 * before_step may come for several before after_step comes for the first. */
typedef struct {
  const void *const *inputs; /* Row-major, in the plan's order, and the same for every step. */
  /* Where the outputs go. Each step overwrites them. The entry of an output with an *open* extent,
   * which only a run knows, is not used: see ged_model_output. */
  void *const *outputs;
  /* The variables, in the plan's order, and of at least its sizes. A plan that assigns to any may
   * move them all into the memory where it works. */
  ged_region_t *const *variables;
  uint64_t iterations; /* How many steps to run: at least 1. */
  bool timed;          /* Whether after_step gets spans, the timings of the tasks. */

  /* A step that assigns to variables can be cancelled up to its commit point
   * (runtime/exec/transaction.h). */
  const ged_cancel_t *cancel;

  /* Points `feeds` at the row-major tensors of one batch from each queue, numbered through all
   * queues, to stay valid until after_step or the end of the run. False ends the run here. */
  bool (*before_step)(void *data, const void **feeds);

  /* A step has finished: its batches are used up and its outputs are ready. Of a long While, only
   * the first iterations have spans. */
  void (*after_step)(void *data, const ged_span_t *spans, size_t span_count);
  void *data;

  /* The types of the inputs and then of the feeds. before_step may change the feeds' types. May be
   * NULL if none has an open extent. */
  const ged_type_t *types;

  /* Lets a long step be paused, unless it is NULL. The next call goes on with that step, in any
   * context, if the model has not run in between. */
  ged_resume_point_t *resume_point;

  const ged_cancel_t *abandon; /* Stops a step even after its commit point. May be NULL. */

  /* Called when a step that assigns is about to commit, with the total size of its outputs.
   * Returning a failure undoes the step. May be NULL. */
  ged_status_t (*before_commit)(void *data, size_t output_bytes);
} ged_loop_t;

/* Runs loop->iterations steps, or fewer if before_step returns false; *out_steps says how many
 * finished, also after a failure. To pause between steps, have before_step return false, and call
 * again for the rest. A step that fails changes no variable on any rank, unless ged_model_take_torn
 * then says so. */
GED_MUST_USE ged_status_t ged_model_loop(ged_model_t *model, ged_context_t *context,
                                         const ged_loop_t *loop, uint64_t *out_steps);

/* One rank of a *group*, separate models that train together: the model of a plan for one device,
 * and its loop, which has no resume point. */
typedef struct {
  ged_model_t *model;
  const ged_loop_t *loop;
  uint64_t steps;      /* Out: how many have finished. */
  ged_status_t status; /* Out: for the caller to own. */
} ged_group_loop_t;

/* Runs ged_model_loop for separate models at once, as ranks 0 to `count` - 1 of a communicator, in
 * which their collectives meet. The calling thread drives them all, and their loops must take the
 * same number of steps. A rank that fails aborts the communicator; reset it before the next call.
 */
void ged_models_loop(ged_communicator_t *communicator, ged_group_loop_t *ranks, uint32_t count);

/* Whether, since the last call, a step has stopped half-way through its updates and could not be
 * undone: because a device failed, or the step was abandoned. */
bool ged_model_take_torn(ged_model_t *model);

/* What the latest step gave, if it succeeded, until the model runs again: an output, and the number
 * of its gear if the plan has gears, which are the variants compiled for different input shapes. */
const ged_device_tensor_t *ged_model_output(const ged_model_t *model, size_t index);
uint32_t ged_model_gear(const ged_model_t *model);

/* What a model that is not running holds of its devices' and the host's memory: weights, packed
 * or not, arenas, scratch, tensors of open shapes, and its own copies of variables. */
size_t ged_model_bytes(const ged_model_t *model);

/* What a session's part of the budget counts for a model, which may grow on several threads. */
typedef struct {
  ged_budget_t *part;
  atomic_size_t bytes;
} ged_model_charge_t;

/* From now on, memory that steps add is first counted in `charge`, and a step fails if that has no
 * room. What they free stays counted, until the caller measures the model again. */
void ged_model_charge_growth(ged_model_t *model, ged_model_charge_t *charge);

/* Says what runs the model: its device, and whether that stands in for the plan's target or ranks.
 */
const char *ged_model_describe_device(const ged_model_t *model, ged_arena_t *arena);

/* How often, since the last call, kernels have had to be prepared for new sizes (instances.h). */
uint64_t ged_model_take_specialized(ged_model_t *model);
