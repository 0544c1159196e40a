/* The *candidates* of a search (search.h): every strategy that the model and the user allow, each
 * with its forecast and with what whole compiles have shown of it.
 *
 * A compile also corrects the forecasts of the other candidates, the more the more alike they are.
 * Each has two factors, for its time and for the uncertain part of its memory. They are weighted
 * means of those that would have made the compiled candidates' forecasts exact. */
#pragma once
#include "taskgen/search/forecast.h"

typedef struct {
  ged_strategy_t strategy;
  ged_forecast_t forecast;
  int lowest_level;
  double weight, time_factor, memory_factor; /* The factors are times the weight. */
  bool compiled, closed;                     /* Nothing more is to be learnt of a closed one. */
  /* Its highest level that did not fit, and its lowest that did. `bytes` is 0 if there is none. */
  ged_trial_t over, within;
  const char *refusal;
} ged_candidate_t;

typedef GED_VEC(ged_candidate_t) ged_candidates_t;

/* A model's profiles, which serve any number of devices. Set the first four members. */
typedef struct {
  ged_graph_t *graph; /* From ged_prepare_model. */
  const ged_options_t *options;
  ged_arena_t *arena;
  int64_t profiles_left;
  GED_VEC(struct ged_degrees *) degrees;
} ged_profiles_t;

/* enumerate.c: lists the candidates for that many devices, simpler ones first. */
GED_MUST_USE ged_status_t ged_list_candidates(ged_profiles_t *profiles, int64_t devices,
                                              ged_arena_t *arena, ged_candidates_t *out);

/* The rest is in predict.c. */

/* What a compile has shown of a forecast. */
typedef struct {
  ged_strategy_t strategy;
  double time_factor, memory_factor;
} ged_correction_t;

/* What is expected of a candidate at one level. */
typedef struct {
  int level;
  bool fits;
  double seconds, bytes;
} ged_prediction_t;

/* Records a timed trial of a candidate. */
ged_correction_t ged_note_trial(ged_candidate_t *candidate, const ged_trial_t *trial);

void ged_correct(ged_candidates_t *candidates, const ged_correction_t *correction);

/* The lowest level that is expected to fit, of those whose outcome is still open, or else the
 * highest of those. With a `hope` of 1 it takes the forecast to err in the candidate's favour, by
 * as much as it well might. With 0 it gives the likeliest figures. */
ged_prediction_t ged_predict(const ged_candidate_t *candidate, const ged_options_t *options,
                             double hope);
