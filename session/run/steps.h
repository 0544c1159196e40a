/* A run request carried out: its tensors, checked against the plan, and its timed steps. For one
 * thread at a time. */
#pragma once
#include "core/api/message.h"
#include "session/run/profile.h"

enum { GED_MAX_REPEAT = 1000 * 1000, GED_SLICE_NS = 20 * 1000 * 1000 };

typedef struct ged_steps ged_steps_t;

/* Checks the request's inputs by name, dtype, shape and gear, and copies whatever values they
 * carry. */
GED_MUST_USE ged_status_t ged_steps_create(ged_plan_t *plan,
                                           const Ged__V1__RunGraphRequest *request,
                                           ged_budget_t *budget, ged_steps_t **out);

/* The same for a loop, whose batches and results go through hooks. */
GED_MUST_USE ged_status_t ged_steps_create_loop(ged_plan_t *plan, const Ged__V1__LoopStart *start,
                                                ged_budget_t *budget, ged_steps_t **out);
void ged_steps_destroy(ged_steps_t *steps); /* Accepts NULL. */

/* Adds bytes to one of the request's inputs. */
GED_MUST_USE ged_status_t ged_steps_append(ged_steps_t *steps, const Ged__V1__TensorChunk *chunk);

/* Names an input that is not whole. Call it before the first step. */
GED_MUST_USE ged_status_t ged_steps_check_inputs(const ged_steps_t *steps);

/* What a loop does between steps, under the terms of ged_loop_t's callbacks. before_step also gives
 * the feeds' types. `profile` is NULL unless it was asked for. A failure ends the loop. */
typedef struct {
  bool (*before_step)(void *data, const void **feeds, ged_type_t *types);
  ged_status_t (*after_step)(void *data, const ged_model_t *model,
                             const Ged__V1__StepProfile *profile);
  ged_status_t (*before_commit)(void *data, size_t output_bytes);
  void *data;
} ged_step_hooks_t;

/* Decides before each step whether it starts, under the same terms. */
typedef struct {
  bool (*may_step)(void *data);
  void *data;
} ged_pace_t;

/* From now on the pace ends each call of ged_steps_next, and the clock does not. */
void ged_steps_pace(ged_steps_t *steps, ged_pace_t pace);

/* Runs and times the next steps: at least one, unless a hook declines, and no more than start
 * within GED_SLICE_NS. `variables` are as in ged_loop_t. Only a loop has `hooks`. */
GED_MUST_USE ged_status_t ged_steps_next(ged_steps_t *steps, ged_model_t *model,
                                         ged_context_t *context, ged_region_t *const *variables,
                                         const ged_step_hooks_t *hooks, const ged_cancel_t *cancel);
bool ged_steps_finished(const ged_steps_t *steps);
uint64_t ged_steps_left(const ged_steps_t *steps); /* In all repeats, or UINT64_MAX if more. */

/* From any thread: stops the step even after its commit point. See ged_model_take_torn. */
void ged_steps_abandon(ged_steps_t *steps);

/* A step that assigns is undone if `check` refuses the size of its outputs. */
void ged_steps_limit_outputs(ged_steps_t *steps, ged_status_t (*check)(size_t bytes));

/* Whether that time ran out within a While. The next call goes on with the step, and until then
 * nothing else may use the model or the variables. */
bool ged_steps_interrupted(const ged_steps_t *steps);

/* After the last step: puts the trace, if one was asked for, into the response. Takes time. */
GED_MUST_USE ged_status_t ged_steps_render_trace(ged_steps_t *steps);

/* Once finished: the times and, unless it is a loop, the outputs as bytes. It lies in `steps`, and
 * may be changed. */
Ged__V1__RunGraphResponse *ged_steps_response(ged_steps_t *steps);

/* The size of the outputs, in all. Those with open extents count once it has finished. */
size_t ged_steps_output_bytes(const ged_steps_t *steps);
