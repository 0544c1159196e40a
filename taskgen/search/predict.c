#include <math.h>

#include "taskgen/search/candidates.h"

/* The weight of the bare forecast, which is that of a compile at a distance of 15. */
static const double prior_weight = 1. / (16 * 16 * 16);
/* How far off a forecast may be that no compile has corrected, and one that many have. */
static const double time_doubts[] = {0.12, 0.02}, memory_doubts[] = {0.1, 0.02};

ged_correction_t ged_note_trial(ged_candidate_t *candidate, const ged_trial_t *trial) {
  double seconds = ged_forecast_seconds(&candidate->forecast, trial->level, NULL);
  double certain = ged_forecast_bytes(&candidate->forecast, trial->level, 0);
  double other = ged_forecast_bytes(&candidate->forecast, trial->level, 1) - certain;
  ged_correction_t correction = {candidate->strategy, 1, 1};
  if (seconds > 0 && trial->step_ns)
    correction.time_factor = 1e-9 * (double)trial->step_ns / seconds;
  if (other > 0 && trial->bytes < UINT64_MAX)
    correction.memory_factor = fmax((double)trial->bytes - certain, 0) / other;
  *(trial->fits ? &candidate->within : &candidate->over) = *trial;
  candidate->compiled = true;
  candidate->weight = 1;
  candidate->time_factor = correction.time_factor;
  candidate->memory_factor = correction.memory_factor;
  return correction;
}

/* A gross error has a cause of its own, which other strategies seldom share. */
static double moderate(double factor) { return fmin(fmax(factor, 0.5), 2); }

void ged_correct(ged_candidates_t *candidates, const ged_correction_t *correction) {
  for (ged_candidate_t *c = candidates->data; c < candidates->data + candidates->size; c++) {
    if (c->compiled) continue;
    double distance = 1 + ged_strategy_distance(&c->strategy, &correction->strategy);
    double weight = 1 / (distance * distance * distance);
    c->weight += weight;
    c->time_factor += weight * moderate(correction->time_factor);
    c->memory_factor += weight * moderate(correction->memory_factor);
  }
}

/* Doubt halves with one compile at a distance of 3. */
static double factor(const ged_candidate_t *c, double weighted, const double *doubts, double hope) {
  if (c->compiled) return weighted;
  double doubt = doubts[1] + (doubts[0] - doubts[1]) / (1 + 64 * c->weight);
  return (weighted + prior_weight) / (c->weight + prior_weight) * (1 - hope * doubt);
}

ged_prediction_t ged_predict(const ged_candidate_t *c, const ged_options_t *options, double hope) {
  double scale = factor(c, c->memory_factor, memory_doubts, hope);
  double limit = (double)options->memory_limit;
  int low = c->over.bytes ? c->over.level + 1 : c->lowest_level;
  int high = c->within.fits ? c->within.level - 1 : ged_highest_level(options);
  ged_prediction_t out = {(int)ged_max(high, c->lowest_level)};
  for (int level = low; level <= high && !out.fits; level++)
    out = (ged_prediction_t){level, ged_forecast_bytes(&c->forecast, level, scale) <= limit};
  out.bytes = ged_forecast_bytes(&c->forecast, out.level, scale);
  out.seconds = ged_forecast_seconds(&c->forecast, out.level, NULL) *
                factor(c, c->time_factor, time_doubts, hope > 0 ? fmax(hope, 0.5) : 0);
  if (!out.fits && options->deploy.swap) {
    ged_cost_model_t costs = ged_cost_model(options);
    out.seconds += ged_transfer_seconds(&costs, fmax(out.bytes - limit, 0));
    out.bytes = limit;
    out.fits = true;
  }
  return out;
}
