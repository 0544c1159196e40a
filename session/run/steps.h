/* The steps of one run request: takes and checks its input tensors, runs its steps on a model,
 * times them, and builds the response. A *step* executes the graph once, and a *model* is a plan
 * that is loaded on a device.
 *
 * A request asks for some repeats of some iterations (steps) each. Those may take hours, so they
 * run in time *slices* of about GED_SLICE_NS, and between slices the worker, the model and the
 * variables are free for other runs. gectl runs local plans through this too. For one thread at a
 * time.
 *
 * A *training loop* is a run whose batches and results are streamed (loop_io.h). A ged_loop_t
 * (runtime/exec/model.h) is something else: the runtime's request for several consecutive steps,
 * which every run uses. */
#pragma once
#include "core/api/message.h"
#include "session/run/profile.h"

enum { GED_MAX_REPEAT = 1000 * 1000, GED_SLICE_NS = 20 * 1000 * 1000 };

typedef struct ged_steps ged_steps_t;

/* Checks the request's inputs by name, dtype and shape, which must match a gear (a listed set of
 * input sizes) if the plan has any, and copies whatever values they carry. */
GED_MUST_USE ged_status_t ged_steps_create(ged_plan_t *plan,
                                           const Ged__V1__RunGraphRequest *request,
                                           ged_budget_t *budget, ged_steps_t **out);

/* As ged_steps_create, for a training loop, whose batches and results go through hooks. */
GED_MUST_USE ged_status_t ged_steps_create_loop(ged_plan_t *plan, const Ged__V1__LoopStart *start,
                                                ged_budget_t *budget, ged_steps_t **out);
void ged_steps_destroy(ged_steps_t *steps); /* Accepts NULL. */

/* Adds bytes to one of the request's inputs. */
GED_MUST_USE ged_status_t ged_steps_append(ged_steps_t *steps, const Ged__V1__TensorChunk *chunk);

/* Fails, naming the input, if one has not fully arrived. Call it before the first step. */
GED_MUST_USE ged_status_t ged_steps_check_inputs(const ged_steps_t *steps);

/* What a training loop does between steps, under the terms of ged_loop_t's callbacks. before_step
 * also gives the feeds' types. `profile` is NULL unless it was asked for. A failure ends the loop.
 * `data` is not NULL. */
typedef struct {
  bool (*before_step)(void *data, const void **feeds, ged_type_t *types);
  ged_status_t (*after_step)(void *data, const ged_model_t *model,
                             const Ged__V1__StepProfile *profile);
  ged_status_t (*before_commit)(void *data, size_t output_bytes);
  void *data;
} ged_step_hooks_t;

/* Decides before each step whether the slice goes on, so that the ranks of a group can agree on
 * that. It is called under the terms of ged_loop_t's callbacks. */
typedef struct {
  bool (*may_step)(void *data);
  void *data;
  void (*on_failure)(void *data, ged_status_t status); /* Borrows a hook's. May be NULL. */
} ged_slice_policy_t;

/* From now on the policy ends each slice, and the clock does not. */
void ged_steps_set_slice_policy(ged_steps_t *steps, ged_slice_policy_t policy);

/* Runs and times a slice: at least one step, unless a hook declines, and no more than start within
 * GED_SLICE_NS. `variables` are as in ged_loop_t (runtime/exec/model.h). Only a training loop has
 * `hooks`. */
GED_MUST_USE ged_status_t ged_steps_next(ged_steps_t *steps, ged_model_t *model,
                                         ged_context_t *context, ged_region_t *const *variables,
                                         const ged_step_hooks_t *hooks, const ged_cancel_t *cancel);

/* ged_steps_next as three calls, for a caller that runs several models at once. After
 * ged_steps_begin_slice, the caller runs each ged_loop_t that ged_steps_loop gives, perhaps with
 * fewer iterations, until that is NULL. It hands each outcome to ged_steps_count, which takes over
 * `status`, and whose failure ends the slice. No step is interrupted. */
GED_MUST_USE ged_status_t ged_steps_begin_slice(ged_steps_t *steps, const ged_model_t *model,
                                                ged_region_t *const *variables,
                                                const ged_step_hooks_t *hooks,
                                                const ged_cancel_t *cancel);
ged_loop_t *ged_steps_loop(ged_steps_t *steps);
GED_MUST_USE ged_status_t ged_steps_count(ged_steps_t *steps, ged_status_t status, uint64_t count,
                                          int64_t ns);

bool ged_steps_finished(const ged_steps_t *steps);
uint64_t ged_steps_left(const ged_steps_t *steps); /* Over all repeats, up to UINT64_MAX. */

/* From any thread: stops the current step even after its commit point, past which it writes
 * variables and would otherwise finish. See ged_model_take_torn. */
void ged_steps_abandon(ged_steps_t *steps);

/* Sets a check of the size of a step's outputs. A step that assigns to variables is undone if the
 * check refuses it. */
void ged_steps_limit_outputs(ged_steps_t *steps, ged_status_t (*check)(size_t bytes));

/* Whether a slice's time ran out in the middle of a step, within one of the graph's While ops. The
 * next ged_steps_next goes on with the step, and until then nothing else may use the model or the
 * variables. */
bool ged_steps_interrupted(const ged_steps_t *steps);

/* After the last step: puts the trace, if one was asked for, into the response. Takes time. */
GED_MUST_USE ged_status_t ged_steps_render_trace(ged_steps_t *steps);

/* The response of a finished run: the times and, unless it is a training loop, the outputs as
 * bytes. It lies in `steps`, and may be changed. */
Ged__V1__RunGraphResponse *ged_steps_response(ged_steps_t *steps);

/* The size of the outputs, in all. Those with dynamic extents count once it has finished. */
size_t ged_steps_output_bytes(const ged_steps_t *steps);
