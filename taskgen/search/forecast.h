/* Forecasts a strategy's step and memory from a profile (profile.h), in time that grows only with
 * its stages. The formulas follow what passes/distribute/ would write: the balance of stages, their
 * schedule, the sums of gradients and the levels of shard. What they miss, search.c learns from
 * whole compiles. */
#pragma once
#include "taskgen/search/profile.h"
#include "taskgen/search/strategy.h"

/* A profile's layers, divided among stages. */
typedef struct {
  ged_profile_t *profile;
  int64_t stages, virtual_stages;
  int64_t *stage_of; /* By layer. */
  struct ged_stage_sums *sums;
  double stalls; /* What unequal runs of layers add to the slowest stage, as a part of its time. */
  GED_VEC(ged_prices_t) prices; /* With times by stage. */
  ged_arena_t *arena;
} ged_stage_layout_t;

typedef struct {
  bool is_known;                /* Otherwise all figures are 0. */
  double parts[GED_TIME_KINDS]; /* Of the step at the lowest level. */
  struct {
    float seconds;
    /* On the fullest device: parameters and their sums, inputs and outputs; and the rest. */
    float certain_bytes, other_bytes;
  } levels[GED_LEVELS];
} ged_forecast_t;

/* The profile has at least stages * virtual_stages layers. The result lies in `arena`. */
ged_stage_layout_t ged_lay_out_stages(ged_profile_t *profile, int64_t stages,
                                      int64_t virtual_stages, ged_arena_t *arena);

ged_forecast_t ged_forecast(ged_stage_layout_t *layout, const ged_strategy_t *strategy);

/* A step at a level (taskgen/attempt.h). `parts` gets its GED_TIME_KINDS terms, unless it is NULL.
 */
double ged_forecast_seconds(const ged_forecast_t *forecast, int level, double *parts);

/* The fullest device at a level, if all that is not certain is `scale` times the forecast. */
static inline double ged_forecast_bytes(const ged_forecast_t *forecast, int level, double scale) {
  return forecast->levels[ged_level_index(level)].certain_bytes +
         scale * forecast->levels[ged_level_index(level)].other_bytes;
}
