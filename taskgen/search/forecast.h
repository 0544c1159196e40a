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
  GED_VEC(ged_prices_t) prices; /* With times by stage. */
  ged_arena_t *arena;
} ged_stage_layout_t;

/* The bytes on one stage's devices. */
typedef struct {
  double certain; /* Variables, weights, inputs and outputs. */
  double gradients, kept, working;
  double gathered, cheap, droppable; /* Parts of `kept`; see ged_layer_sums_t. */
  double replayed;                   /* What recomputation adds to `working`. */
  bool sums_wait;                    /* The gradients' sums are there beside all that is kept. */
} ged_stage_bytes_t;

typedef struct {
  const ged_profile_t *profile;        /* NULL if nothing is known. All figures are then 0. */
  double seconds[GED_TIME_KINDS];      /* At the lowest level, and without recomputation. */
  double gather_seconds, drop_seconds; /* What level 0 adds, and then the top level. */
  ged_stage_bytes_t fullest[2];        /* At the lowest level, and at the top. */
} ged_forecast_t;

/* The profile has at least stages * virtual_stages layers. The result lies in `arena`. */
ged_stage_layout_t ged_lay_out_stages(ged_profile_t *profile, int64_t stages,
                                      int64_t virtual_stages, ged_arena_t *arena);

ged_forecast_t ged_forecast(ged_stage_layout_t *layout, const ged_strategy_t *strategy);

/* A step at a level (taskgen/attempt.h). `parts` gets its GED_TIME_KINDS terms, unless it is NULL.
 */
double ged_forecast_seconds(const ged_forecast_t *forecast, int level, double *parts);

/* The fullest device at a level, if all that is not certain is `scale` times the forecast. */
double ged_forecast_bytes(const ged_forecast_t *forecast, int level, double scale);

/* The scale at which the fullest device holds `bytes`. */
double ged_forecast_scale(const ged_forecast_t *forecast, int level, double bytes);
