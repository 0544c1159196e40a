#include "taskgen/fit.h"

#include <math.h>

#include "core/plan/statistics.h"
#include "core/plan/task.h"

enum { SWAP_HALVINGS = 3 };

typedef struct {
  ged_compiler_t *compiler;
  const ged_options_t *options;
  ged_attempt_t *best;
} fitter_t;

static ged_status_t try_level(const fitter_t *f, int level, ged_trial_t *out) {
  ged_attempt_t attempt;
  ged_status_t status = ged_attempt(f->compiler, f->options, level, &attempt);
  if (!status) ged_time_attempt(&attempt);
  *out = attempt.trial;
  if (!status && out->fits && !f->options->deploy.swap) ged_discard_attempt(f->best);
  if (!status) ged_keep_better(f->best, &attempt);
  ged_discard_attempt(&attempt);
  return status;
}

/* Memory falls about linearly, but has plateaus, so each guess keeps away from the ends of the
 * interval. */
static int interpolate(uint64_t limit, const ged_trial_t *over, const ged_trial_t *within) {
  double part = (double)(over->bytes - limit) / (double)(over->bytes - within->bytes);
  int steps = (int)ceil(fmin(fmax(part, 0.15), 0.75) * (within->level - over->level));
  return (int)ged_min(over->level + steps, within->level - 1);
}

/* Until a level is known not to fit, this goes down in ever longer strides. */
ged_status_t ged_lower_level(ged_compiler_t *compiler, const ged_options_t *options,
                             const ged_trial_t *over, ged_attempt_t *best) {
  int lowest = ged_lowest_level(options);
  ged_trial_t below = over ? *over : (ged_trial_t){lowest - 1}, within = best->trial, trial;
  for (int stride = 1; within.level - below.level > 1; stride *= 2) {
    int level = below.level < lowest ? (int)ged_max(within.level - stride, lowest)
                                     : interpolate(options->memory_limit, &below, &within);
    GED_TRY(try_level(&(fitter_t){compiler, options, best}, level, &trial));
    *(trial.fits ? &within : &below) = trial;
  }
  return GED_OK;
}

/* Swapping is free while it hides behind kernels and dear beyond that, so the time has a valley.
 * This looks on both sides of the best so far, at ever smaller distances. */
static ged_status_t find_fastest(const fitter_t *f) {
  for (int i = 1; i <= SWAP_HALVINGS && f->best->trial.fits; i++) {
    int centre = (int)ged_max(f->best->trial.level, 0);
    for (int side = -1; side <= 1; side += 2) {
      int level = centre + side * (GED_TOP_LEVEL >> i);
      if (level > 0 && level < GED_TOP_LEVEL) GED_TRY(try_level(f, level, &(ged_trial_t){0}));
    }
  }
  return GED_OK;
}

static bool fits_outright(const ged_attempt_t *attempt) {
  if (!attempt->trial.fits) return false;
  const Ged__V1__Plan *plan = attempt->draft.message;
  for (size_t i = 0; plan->deployment && i < plan->deployment->n_classes; i++)
    if (plan->deployment->classes[i]->swapped_bytes) return false;
  return plan->deployment || !ged_plan_swapped_bytes(plan);
}

ged_status_t ged_fit(ged_compiler_t *compiler, const ged_options_t *options, ged_attempt_t *out) {
  fitter_t f = {compiler, options, out};
  GED_TRY(ged_attempt(compiler, options, ged_lowest_level(options), out));
  if (!compiler->skeleton || fits_outright(out)) return GED_OK;
  ged_time_attempt(out);
  ged_trial_t first = out->trial, full;
  if (first.level < 0) GED_TRY(try_level(&f, 0, &first));
  if (fits_outright(out) || !ged_highest_level(options)) return GED_OK;
  GED_TRY(try_level(&f, GED_TOP_LEVEL, &full));
  if (full.fits == first.fits && full.step_ns == first.step_ns && full.bytes == first.bytes)
    return GED_OK;
  if (options->deploy.swap) return find_fastest(&f);
  return full.fits ? ged_lower_level(compiler, options, &first, out) : GED_OK;
}

/* Whether a collective may have a stream of its own. */
static bool may_overlap(const Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_programs; i++)
    for (size_t j = 0; j < plan->programs[i]->n_tasks && plan->programs[i]->stream_count > 1; j++)
      if (ged_task_collective(plan->programs[i]->tasks[j]) != GED_OP_COUNT) return true;
  return false;
}

ged_status_t ged_fit_without_overlap(ged_compiler_t *compiler, ged_options_t *options,
                                     ged_attempt_t *best) {
  if (best->trial.fits || !compiler->skeleton || options->deploy.hcom_parallel ||
      best->trial.bytes / 2 > options->memory_limit || !may_overlap(best->draft.message))
    return GED_OK;
  options->overlaps_less = true;
  ged_discard_attempt(best);
  return ged_fit(compiler, options, best);
}
