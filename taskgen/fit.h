/* Finds how much time a plan that does not fit should trade for memory.
 *
 * Gathering again comes first, and then, under recompute=auto, recomputation. The activations are
 * ranked by the cost model (passes/recompute/recompute.h), so one number says all that is done: the
 * level (attempt.h). What a level saves depends on all later passes, such as sharding, fusion and
 * the placing of buffers, so each is judged by compiling it. That takes a bounded number of
 * compiles, and the same ones every time. */
#pragma once
#include "taskgen/attempt.h"

/* Leaves in *out the attempt that is to be the plan, or that is to be refused. That is the lowest
 * level that fits or, with swap, the fastest that it finds. The caller discards *out, also after an
 * error. */
GED_MUST_USE ged_status_t ged_fit(ged_compiler_t *compiler, const ged_options_t *options,
                                  ged_attempt_t *out);

/* Replaces a timed attempt that fits without swap by the lowest level that does. `over` is a lower
 * level that is known not to fit, or NULL. */
GED_MUST_USE ged_status_t ged_lower_level(ged_compiler_t *compiler, const ged_options_t *options,
                                          const ged_trial_t *over, ged_attempt_t *best);

/* Overlapping collectives takes some memory, and is the last thing to give up before a refusal. If
 * *best does not fit and that may help, this notes it in the options and fits them anew. */
GED_MUST_USE ged_status_t ged_fit_without_overlap(ged_compiler_t *compiler, ged_options_t *options,
                                                  ged_attempt_t *best);
